//! Running the rules again over the stored events. It takes no key, and proves nothing about who wrote them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};

use crate::event::{Breach, Detail, Event, GapCause, Label, Period};
use crate::ledger::{Ledger, ReadError, Row};
use crate::receipt::block::{Allowance, Numbered};
use crate::receipt::{Digest, Receipt, SegmentNumber, Start, Unverified, seal};
use crate::rules::{Class, Judge, Meter, Risk, Rules};

#[derive(Clone, PartialEq, Eq)]
pub struct Classification {
    pub action: Label,
    pub risk: Risk,
    pub findings: Vec<Label>,
}

/// What a replay has to tell.
pub enum Told<'a> {
    Difference(Difference<'a>),
    /// The record and the charter disagree on whether the event was a breach, or on what kind.
    Decision {
        place: (SegmentNumber, &'a Receipt),
        signed: Option<&'a Breach>,
        derived: Option<Breach>,
        is_excused: bool,
    },
    /// A charter that is being tried would have raised this.
    Raised {
        place: (SegmentNumber, &'a Receipt),
        event: &'a Event,
        breach: Breach,
    },
}

pub struct Difference<'a> {
    pub segment: SegmentNumber,
    pub receipt: &'a Receipt,
    /// `None` for a receipt that has none.
    pub event: Option<&'a Event>,
    pub signed: Classification,
    pub derived: Classification,
    /// It is in rules that remember, and the recorder saw events that are not here.
    pub is_excused: bool,
}

#[derive(Default)]
pub struct Replayed {
    pub receipts: u64,
    pub events: u64,
    /// Only a charter was tried.
    pub is_only_a_charter: bool,
    /// Where the record is not what was written, and so could not be replayed any further.
    pub damage: Option<anyhow::Error>,
}

/// What one recorder's rules remember.
struct Memory {
    judge: Judge,
    meter: Meter,
    /// The breaches that the last event made, which are stored next.
    due: VecDeque<Breach>,
    is_whole: bool,
}

struct Replay<'a, T> {
    other_rules: Option<&'a Path>,
    /// The last segment's layers below the operator's, and what the other rules made of them.
    tried: Option<(String, Arc<Rules>)>,
    take: T,
    /// By the recorder's first segment.
    memories: BTreeMap<SegmentNumber, Memory>,
    replayed: Replayed,
}

/// One receipt of a row, which commits to its events.
struct Unpacked {
    receipt: Receipt,
    hash: Digest,
    events: Vec<Numbered>,
}

/// `other_rules` takes the place of the operator's own layer.
pub fn replay(
    ledger: &Ledger,
    other_rules: Option<&Path>,
    take: impl FnMut(Told) -> Result<ControlFlow<()>>,
) -> Result<Replayed> {
    let segments = ledger.existing_segments()?;
    let mut replay =
        Replay { other_rules, tried: None, take, memories: BTreeMap::new(), replayed: Replayed::default() };
    replay.replayed.damage = ledger.first_hole()?;
    for segment in segments {
        match replay.segment(ledger, segment) {
            Ok(ControlFlow::Continue(())) => {}
            Ok(ControlFlow::Break(())) => break,
            Err(ReadError::Unreadable(error)) => return Err(error),
            Err(damaged) => return Ok(Replayed { damage: Some(damaged.in_segment(segment)), ..replay.replayed }),
        }
    }
    Ok(replay.replayed)
}

impl<T: FnMut(Told) -> Result<ControlFlow<()>>> Replay<'_, T> {
    fn segment(&mut self, ledger: &Ledger, segment: SegmentNumber) -> Result<ControlFlow<()>, ReadError> {
        let mut reader = ledger.read(segment)?;
        let (start, text) = reader.claimed_start()?;
        let mut memory = self.memory(&start, &text)?;
        let (mut last, mut goes_on) = (None, true);
        loop {
            let rows = reader.next_rows(Period::ALWAYS)?;
            if rows.is_empty() {
                break;
            }
            for batch in rows.par_iter().map(unpack).collect::<Vec<_>>() {
                let batch = batch?;
                for Unpacked { receipt, hash, .. } in &batch {
                    let (next, link) = last.map_or((1, None), |(sequence, hash)| (sequence + 1, Some(hash)));
                    if receipt.sequence() != next {
                        return Err(ReadError::Damaged(format!("receipt {next} is missing")));
                    }
                    // After a receipt that differs, so that an edit of its class is told as that.
                    if receipt.subject.chain.previous_receipt_hash != link {
                        if self.batch(segment, &batch, &mut memory).map_err(ReadError::Unreadable)?.is_break() {
                            return Ok(ControlFlow::Break(()));
                        }
                        return Err(ReadError::Damaged(format!("receipt {next} does not link to the one before it")));
                    }
                    last = Some((next, *hash));
                    goes_on = receipt.statement().stop.as_ref().is_none_or(|stop| stop.continued);
                }
                if self.batch(segment, &batch, &mut memory).map_err(ReadError::Unreadable)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        self.memories.extend(goes_on.then_some((start.recorder, memory)));
        Ok(ControlFlow::Continue(()))
    }

    fn memory(&mut self, start: &Start, text: &[u8]) -> Result<Memory, ReadError> {
        let damaged = |why: &dyn std::fmt::Display| ReadError::Damaged(format!("its rules cannot be read: {why}"));
        let text = str::from_utf8(text).map_err(|error| damaged(&error))?;
        let rules: Arc<Rules> = match self.other_rules {
            None => Rules::stored(text).map_err(|mistake| damaged(&mistake))?.into(),
            Some(file) => {
                let below = Rules::stored_without_operators(text).map_err(|mistake| damaged(&mistake))?;
                let tried = match self.tried.take().filter(|(text, _)| text == below.text()) {
                    Some(tried) => tried,
                    None => (below.text().into(), below.with_file(Some(file)).map_err(ReadError::Unreadable)?.into()),
                };
                Arc::clone(&self.tried.insert(tried).1)
            }
        };
        let memory = match self.memories.remove(&start.recorder) {
            Some(memory) if memory.judge.rules().text() == rules.text() => Ok(memory),
            Some(mut memory) => memory.judge.change_rules(rules).map(|()| memory),
            None => Judge::new(rules).map(|judge| Memory {
                judge,
                meter: Meter::new(self.other_rules.is_none()),
                due: VecDeque::new(),
                is_whole: start.recorder == start.segment,
            }),
        };
        memory.map_err(ReadError::Unreadable)
    }

    fn batch(&mut self, segment: SegmentNumber, batch: &[Unpacked], memory: &mut Memory) -> Result<ControlFlow<()>> {
        let mut all = Vec::new();
        for Unpacked { receipt, events, .. } in batch {
            all.extend(events.iter().map(|numbered| (Some(numbered.ordinal), receipt, Some(&numbered.event))));
            all.extend(events.is_empty().then_some((None, receipt, None)));
        }
        all.sort_by_key(|(ordinal, ..)| *ordinal);
        let is_dropped = |event: &Event| matches!(&event.detail, Detail::Gap(gap) if gap.cause == GapCause::Storage);
        memory.is_whole &= !all.iter().flat_map(|(.., event)| *event).any(is_dropped);
        self.replayed.receipts += batch.len() as u64;
        let rules = memory.judge.rules().clone();
        self.replayed.is_only_a_charter = self.other_rules.is_some() && rules.is_only_a_charter();
        for (_, receipt, event) in all {
            self.replayed.events = self.replayed.events.saturating_add(event.map_or(0, Event::count));
            if self.decide((segment, receipt), event, memory)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            // A draft is not held against the decisions of another charter, nor against findings unless it has rules.
            let is_decision = event.is_some_and(|it| matches!(it.detail, Detail::Breach(_) | Detail::Hold(_)));
            if self.other_rules.is_some() && (is_decision || rules.is_only_a_charter()) {
                continue;
            }
            let class = event.map_or_else(|| class_of_bare(receipt), |event| Class::of(&event.detail));
            let findings = event.map(|event| memory.judge.findings(event)).unwrap_or_default();
            let (action, risk, claimed) = (&rules.action(class).name, rules.risk(class, &findings), receipt.action());
            if (action, risk, &findings) == (&claimed.name, claimed.risk, &receipt.statement().findings) {
                continue;
            }
            let derived = Classification { action: action.clone(), risk, findings };
            let signed = Classification {
                action: claimed.name.clone(),
                risk: claimed.risk,
                findings: receipt.statement().findings.clone(),
            };
            let is_excused = !memory.is_whole && differ_by_memory(&signed, &derived, class, &rules);
            if (self.take)(Told::Difference(Difference { segment, receipt, event, signed, derived, is_excused }))?
                .is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn decide(
        &mut self,
        place: (SegmentNumber, &Receipt),
        event: Option<&Event>,
        memory: &mut Memory,
    ) -> Result<ControlFlow<()>> {
        let (signed, is_trial) = (event.and_then(|event| event.detail.breach()), self.other_rules.is_some());
        let derived = memory.due.pop_front();
        if !is_trial && signed != derived.as_ref() {
            memory.due.clear();
            if (self.take)(Told::Decision { place, signed, derived, is_excused: !memory.is_whole })?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        let Some((event, charter)) = event.filter(|_| signed.is_none()).zip(memory.judge.rules().charter()) else {
            return Ok(ControlFlow::Continue(()));
        };
        memory.due.extend(memory.meter.breaches(charter, event));
        for breach in memory.due.drain(..if is_trial { memory.due.len() } else { 0 }) {
            if (self.take)(Told::Raised { place, event, breach })?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn unpack(row: &Row) -> Result<Vec<Unpacked>, ReadError> {
    let (batch, mut allowance) = (row.unpack()?, Allowance::default());
    let unpack = |stored: crate::ledger::Stored| {
        let parsed = Unverified::parse(stored.line)?;
        let (hash, receipt, mut events) = (parsed.hash(), parsed.claimed(), Vec::new());
        let is_sound = receipt.commits_to(stored.body, seal::hash(stored.sealed))
            && stored.each_event(&receipt, &mut allowance, |event| events.push(event)).is_some();
        let damaged =
            || ReadError::Damaged(format!("the events of receipt {} are not those it signs", receipt.sequence()));
        if is_sound { Ok(Unpacked { receipt, hash, events }) } else { Err(damaged()) }
    };
    batch.receipts()?.into_iter().map(unpack).collect()
}

fn class_of_bare(receipt: &Receipt) -> Class {
    let statement = receipt.statement();
    match statement {
        _ if statement.start.is_some() => Class::Start,
        _ if statement.prune.is_some() => Class::Prune,
        _ if !statement.forget.is_empty() => Class::Forget,
        _ if receipt.subject.key_rotation.is_some() => Class::Rotate,
        _ => Class::Stop,
    }
}

fn differ_by_memory(signed: &Classification, derived: &Classification, class: Class, rules: &Rules) -> bool {
    let [one, other] = [signed, derived].map(|it| BTreeSet::from_iter(&it.findings));
    signed.action == derived.action
        && signed.risk == rules.risk(class, &signed.findings)
        && one.symmetric_difference(&other).all(|name| rules.rule(name).is_some_and(|rule| rule.remembers()))
}
