//! What is given up as the ledger nears its ceiling, or its disk fills. Nothing that is stored is ever deleted for room.

use std::time::Duration;

use bytesize::ByteSize;

use crate::event::{Detail, GapCause, Label, Limit, Observation};
use crate::ledger::{Reserve, Space, Usage};
use crate::rules::Class;

/// The share of the ceiling, in per cent, at which the operator is warned.
const WARNING: u64 = 50;
/// Each worth is given up from this share on.
const SHARES: [(Worth, u64); 4] = [(Worth::Ordinary, 70), (Worth::Read, 80), (Worth::Call, 90), (Worth::Vital, 100)];
/// So many reads with a finding are stored after other reads have been given up. More would hide what follows them.
const SPARE_READS: u64 = 1000;
/// How old a measurement may be, while there is plenty of room and after that.
const AT_EASE: Duration = Duration::from_secs(60);
pub const WHEN_SHORT: Duration = Duration::from_secs(2);

/// The order in which events are given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    /// An ordinary read, or a claim.
    Ordinary,
    Read,
    /// A change, a connection or the use of a power.
    Call,
    /// A fork, an exec, an exit, or anything with a finding.
    Vital,
}

impl Worth {
    pub fn of(observation: &Observation) -> Self {
        if observation.findings.is_empty() { Self::without_findings(observation) } else { Self::Vital }
    }

    fn without_findings(observation: &Observation) -> Self {
        match &observation.event.detail {
            _ if observation.ordinary => Self::Ordinary,
            Detail::Call(call) if Class::of_call(call).only_reads() => Self::Read,
            Detail::Call(_) => Self::Call,
            // A flood of reads brings these with it.
            Detail::Breach(breach) if breach.limit == Limit::Reads => Self::Read,
            Detail::Gap(gap) if gap.cause == GapCause::Overflow => Self::Read,
            Detail::Brake { .. } => Self::Read,
            _ => Self::Vital,
        }
    }

    fn and_less(self) -> &'static str {
        match self {
            Self::Ordinary => "ordinary reads are",
            Self::Read => "reads are",
            Self::Call => "reads, changes and connections are",
            Self::Vital => "all events are",
        }
    }
}

/// How short of room the ledger is. A later one is worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    Warning,
    /// This worth and all below it are counted, and not stored.
    Shedding(Worth),
}

impl Pressure {
    pub fn of(usage: Usage) -> Self {
        Self::of_ceiling(usage).max(Self::of_disk(usage))
    }

    fn of_ceiling(Usage { bytes, max_bytes, .. }: Usage) -> Self {
        let is_past = |share: u64| bytes >= max_bytes / 100 * share;
        let shed = SHARES.iter().rfind(|(_, share)| is_past(*share)).map(|(worth, _)| Self::Shedding(*worth));
        shed.unwrap_or(if is_past(WARNING) { Self::Warning } else { Self::None })
    }

    /// The rest is written until a write fails.
    fn of_disk(usage: Usage) -> Self {
        match usage.disk {
            Some(disk) if disk.free < disk.low / 2 => Self::Shedding(Worth::Read),
            Some(disk) if disk.free < disk.low => Self::Shedding(Worth::Ordinary),
            Some(disk) if disk.free < disk.low * 4 => Self::Warning,
            _ => Self::None,
        }
    }

    /// What an operator must know, and can do. `None` while there is plenty of room.
    pub fn explain(usage: Usage) -> Option<Label> {
        let effect = match Self::of(usage) {
            Self::None => return None,
            Self::Warning => "nothing is lost yet".into(),
            Self::Shedding(worth) => format!("{} counted and not stored", worth.and_less()),
        };
        Some(Label::new(match usage.disk.filter(|_| Self::of_disk(usage) > Self::of_ceiling(usage)) {
            Some(disk) => format!("the ledger's disk has {} free, and {effect}: make room", ByteSize(disk.free)),
            None => format!(
                "the ledger has {} of its {}, and {effect}: raise --max-disk, set --retain, or run `witness prune`",
                ByteSize(usage.bytes),
                ByteSize(usage.max_bytes)
            ),
        }))
    }
}

pub struct Room {
    space: Space,
    pub reserve: Reserve,
    pressure: Pressure,
    spare_reads: u64,
}

impl Room {
    pub fn new(space: Space) -> Self {
        Self { space, reserve: Reserve::default(), pressure: Pressure::None, spare_reads: SPARE_READS }
    }

    /// Looks again. If things have got worse, it returns what to tell the operator.
    pub fn review(&mut self) -> Option<Label> {
        self.reserve.take(&self.space);
        let usage = self.space.usage(if self.is_shedding() { WHEN_SHORT } else { AT_EASE });
        let earlier = std::mem::replace(&mut self.pressure, Pressure::of(usage));
        if !self.is_shedding() {
            self.spare_reads = SPARE_READS;
        }
        (self.pressure > earlier).then(|| Pressure::explain(usage))?
    }

    pub fn is_shedding(&self) -> bool {
        self.pressure > Pressure::Warning
    }

    pub fn admits(&mut self, observation: &Observation) -> bool {
        let Pressure::Shedding(shed) = self.pressure else { return true };
        let plain = Worth::without_findings(observation);
        if matches!(observation.event.detail, Detail::Hold(_)) {
            // The operator must hear of a pause, and a paused scope can add little else.
            true
        } else if Worth::of(observation) <= shed {
            false
        } else if plain <= shed.min(Worth::Read) {
            self.spare_reads.checked_sub(1).map(|left| self.spare_reads = left).is_some()
        } else {
            true
        }
    }
}
