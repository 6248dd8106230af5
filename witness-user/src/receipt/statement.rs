//! What a receipt says beyond the spec, under `issuer.runtime.witness`.
//!
//! As in the credential, fields are declared in the order of their names.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Digest;
use crate::event::{Label, Time};

/// The version of the stored format.
pub const FORMAT: u32 = 1;
/// Starts the label of a scope that was made for one command.
pub const TRANSIENT_SCOPE_PREFIX: &str = "run-";

/// A segment's place in its ledger, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentNumber(pub u32);

impl SegmentNumber {
    /// The `chain_id` of this segment of `ledger`. It is safe as a file name, and sorts in order.
    pub fn chain_id(self, ledger: Uuid) -> Label {
        Label::new(format_args!("witness-{ledger}-{:08}", self.0))
    }
}

impl fmt::Display for SegmentNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    /// The salted commitment to an exec's arguments, or to the parameters of a claim or a query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Digest>,
    /// How many events the receipt covers, repeats included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    /// The rules by which a person should look at each of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Label>,
    /// The segments whose data keys are destroyed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forget: Vec<SegmentNumber>,
    /// The masked command line, if the operator asked for it in clear.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prune: Option<Pruned>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Box<Start>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
}

impl Statement {
    /// Readers do something for each pair of these and of the events, so their lengths must have a limit.
    pub(super) fn check_lengths(&self) -> Result<(), String> {
        const SCOPES: usize = 64;
        let started = self.start.as_ref().map_or(0, |start| start.scopes.len().max(start.unwatched.len()));
        let stopped = self.stop.as_ref().map_or(0, |stop| stop.idle.len().max(stop.shut_down.len()));
        let lists =
            [("findings", self.findings.len(), crate::rules::MAX_RULES), ("scopes", started.max(stopped), SCOPES)];
        let long = lists.into_iter().find(|(_, length, most)| length > most);
        long.map_or(Ok(()), |(name, _, most)| Err(format!("it has more than {most} {name}")))
    }
}

/// The first receipt of a segment. Its body is the text of the rules.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    /// What the hooks cannot see, by name.
    pub blind_spots: Vec<Label>,
    /// The kernel's boot id.
    pub boot: Label,
    /// Where each segment ended that no earlier first receipt names.
    pub closed: Vec<End>,
    /// The same writer's previous segment, which this one carries on without a break.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<SegmentNumber>,
    /// The hash of the wrapped data key.
    pub data_key: Digest,
    /// The sealed values hold a salt and no arguments.
    pub discard_arguments: bool,
    pub format: u32,
    pub hooks: Label,
    pub kernel: Label,
    pub ledger: Uuid,
    /// Heads that the ledger fell short of when this segment began. With any, it is not intact.
    pub missing: Vec<End>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Link>,
    /// The first segment of the same process, whose rules remember what they have seen since.
    pub recorder: SegmentNumber,
    /// None for a segment that only records upkeep.
    pub scopes: Vec<Label>,
    pub segment: SegmentNumber,
    /// The earliest event that its writer had neither stored nor declared lost, as after a disk has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unstored_from: Option<Time>,
    /// Time since the last writer in which a scope provably did nothing.
    pub unwatched: Vec<Unwatched>,
    /// Of Witness.
    pub version: Label,
}

impl Start {
    /// From when events may be missing, if the writer crashed after its receipt of the time `last`. It may have been
    /// counting repeats, or had a backlog.
    pub fn unsure_from(&self, started: Time, last: Time) -> Time {
        let began = if self.continues.is_some() { Time::MIN } else { started };
        let counting = last.plus(-(super::repeats::LONGEST_WAIT.as_micros() as i64)).max(began).min(last);
        counting.min(self.unstored_from.unwrap_or(Time::MAX))
    }
}

/// Every segment up to one is removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pruned {
    /// The first of them that was found missing or altered. With one, the ledger is not intact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damaged: Option<SegmentNumber>,
    pub through: SegmentNumber,
    /// The latest time in them.
    pub until: Time,
}

/// The last receipt of a segment, as someone saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct End {
    pub hash: Digest,
    pub segment: SegmentNumber,
    pub sequence: u64,
}

/// The first receipt of another segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub hash: Digest,
    pub segment: SegmentNumber,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unwatched {
    pub from: Time,
    pub scope: Label,
    pub until: Time,
}

/// The last receipt of a segment. It has no body.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// The writer goes on in another segment.
    pub continued: bool,
    /// The scopes that were empty.
    pub idle: Vec<Idle>,
    /// The scopes that were empty when the machine had stopped its services, on its way down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shut_down: Vec<Label>,
}

impl Stop {
    pub fn continued() -> Self {
        Self { continued: true, ..Self::default() }
    }
}

/// An empty scope. If a later writer on the same boot finds an equal one, nothing ran there in between.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Idle {
    /// The cgroup's id. This and the next are strings because they can pass 2^53.
    pub cgroup: Label,
    pub cpu_microseconds: Label,
    pub scope: Label,
}

#[cfg(test)]
mod tests {
    use crate::event::Time;
    use crate::receipt::Unverified;
    use crate::testing::signed_chain;

    #[test]
    fn a_crash_reaches_back_to_a_backlog_however_old() {
        let first = Unverified::parse(&signed_chain(Vec::new())[0].receipt).unwrap().claimed();
        let (mut start, minutes) = (first.issuer.runtime.witness.start.unwrap(), |count: i64| Time(count * 60_000_000));
        for (unstored_from, expected) in [(None, 90), (Some(95), 90), (Some(5), 5)] {
            start.unstored_from = unstored_from.map(minutes);
            assert_eq!(start.unsure_from(minutes(99), minutes(100)), minutes(expected));
        }
    }
}
