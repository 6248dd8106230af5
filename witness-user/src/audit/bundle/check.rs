//! Checking a bundle: each receipt against its key, its body and its segment's checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};

use super::{comes_after, horizon};
use crate::audit::anchors::Marks;
use crate::audit::batch::{self, Failure, Sound};
use crate::audit::checkpoints::{Inspector, SignedCheckpoint};
use crate::audit::{Check, Outcome, Question, Reason, Verdict, completeness, confessed};
use crate::event::{Kind, Label, Period, Time};
use crate::ledger::bundle::{Bytes, Header, Item, Line, Reader};
use crate::ledger::{ReadError, Stored, StoredCheckpoint};
use crate::receipt::seal::Unsealed;
use crate::receipt::{Checkpoint, Identity, Lineage, Receipt, SegmentNumber, Start, Unverified, Verified};

/// Lines are checked together until they hold this many receipts, so that small batches use every core too.
const RECEIPTS_AT_ONCE: usize = 512;
const BYTES_AT_ONCE: usize = 4 << 20;

pub fn verify(question: &Question) -> Result<Verdict> {
    let path = question.ledger.directory();
    let (header, mut reader) = Reader::open(path).map_err(|error| error.in_file(path))?;
    let mut verdict = Verdict::under(question.trusted.as_ref());
    let lineage = match &question.trusted {
        Some(trusted) => trusted.clone(),
        None => verdict.distrust(claimed_issuer(question)?).through_notes(header.rotation_notes()),
    };
    let inspector = Inspector::new(question, lineage.clone(), header.ledger, &mut verdict.reasons);
    let mut audit = Audit {
        question,
        header,
        lineage,
        verdict,
        inspector,
        part: None,
        generation: 0,
        waiting: Vec::new(),
        waiting_bytes: 0,
        span: None,
        open: BTreeMap::new(),
        crashes: BTreeMap::new(),
        scopes: BTreeSet::new(),
    };
    let broken = audit.read(&mut reader).err();
    let broken = broken.or_else(|| audit.check_period());
    let Audit { header, lineage, mut verdict, inspector, generation, crashes, scopes, .. } = audit;
    if broken.is_none() && generation + 1 < lineage.generations().len() {
        verdict.note(
            "It ends under a key that has been retired, and cannot show that it was signed before that. An anchor can.",
        );
    }
    (verdict.good, verdict.is_excerpt) = (verdict.receipts, true);
    verdict.reasons.extend(broken);
    for segment in crashes.into_keys() {
        let text = "its recorder ended without warning, so later events may be missing";
        verdict.reasons.push(Reason::unproven(Check::Completeness, Some(segment), text));
    }
    for segment in inspector.held.keys() {
        verdict.reasons.push(Reason::unproven(Check::Anchors, Some(*segment), "it is not in the bundle"));
    }
    match header.period {
        Some(period) => {
            let scopes = Vec::from_iter(scopes.iter().map(Label::as_str).take(20)).join(", ");
            verdict
                .note(format_args!("It is a bundle of the time from {} to {}, in {scopes}.", period.from, period.until))
        }
        None => {
            let text = "It is a bundle of chosen receipts, and says nothing of any others.";
            verdict.reasons.push(Reason::new(Outcome::Proven, Check::Completeness, text));
        }
    }
    inspector.conclude(&mut verdict);
    Ok(verdict)
}

fn claimed_issuer(question: &Question) -> Result<Identity> {
    let path = question.ledger.directory();
    let find = || {
        let (_, mut reader) = Reader::open(path)?;
        while let Some(line) = reader.next_line()? {
            let Line::Receipts(items) = line else { continue };
            let first = items.first().and_then(|item| Unverified::parse(item.receipt.as_bytes()).ok());
            if let Some(identity) = first.and_then(|first| Identity::from_did(first.claimed().issuer.id.as_str())) {
                return Ok(identity);
            }
            break;
        }
        Err(ReadError::Damaged("it names no issuer".into()))
    };
    find().map_err(|error| error.in_file(path))
}

/// One segment of the bundle.
struct Part {
    /// The latest first. There is at least one.
    checkpoints: Vec<Checkpoint>,
    marks: Marks,
    /// What its first receipt says, and when that was.
    start: Option<(Start, Time)>,
    /// The last receipt so far, and whether it came with its body.
    last: Option<(Verified, bool)>,
}

impl Part {
    fn latest(&self) -> Checkpoint {
        self.checkpoints[0]
    }
}

struct Audit<'a> {
    question: &'a Question,
    header: Header,
    lineage: Lineage,
    verdict: Verdict,
    inspector: Inspector<'a>,
    part: Option<Part>,
    /// The keys before this one have been retired.
    generation: usize,
    waiting: Vec<Item>,
    waiting_bytes: usize,
    /// From the first segment's start to when the last receipt was issued.
    span: Option<Period>,
    /// The segments that stop short of the period's end, at a checkpoint that does not close them.
    open: BTreeMap<SegmentNumber, u64>,
    /// The segments that end in a crash, with the scopes that were not watched again before the time asked about.
    crashes: BTreeMap<SegmentNumber, Vec<Label>>,
    scopes: BTreeSet<Label>,
}

fn malformed(why: impl std::fmt::Display) -> Reason {
    Reason::new(Outcome::Altered, Check::Format, why)
}

impl Audit<'_> {
    /// No signature covers the header, so it may claim no more time than the receipts show.
    fn check_period(&self) -> Option<Reason> {
        let asked = self.question.period;
        let Some(claimed) = self.header.period else {
            let text = "a period was asked about, and the bundle has only chosen receipts";
            return (asked != Period::ALWAYS).then(|| Reason::unproven(Check::Completeness, None, text));
        };
        if !self.span.is_some_and(|span| span.holds(claimed)) {
            return Some(Reason::new(
                Outcome::Altered,
                Check::Sequence,
                "the bundle's segments do not reach over its period",
            ));
        }
        let is_beyond = |time: &Time| ![Time::MIN, Time::MAX].contains(time) && !claimed.holds(Period::at(*time));
        let text = "the period that was asked about reaches beyond the bundle's";
        [asked.from, asked.until].iter().any(is_beyond).then(|| Reason::unproven(Check::Completeness, None, text))
    }

    /// Stops at the first alteration.
    fn read(&mut self, reader: &mut Reader) -> Result<(), Reason> {
        let mut next = || reader.next_line().map_err(|error| malformed(error.in_file("the bundle".as_ref())));
        loop {
            match next()?.ok_or_else(|| malformed("the bundle is cut short"))? {
                Line::Checkpoint { note, consistency, time_stamps, calendar_proofs } => {
                    let plain = |tokens: Vec<Bytes>| tokens.into_iter().map(|token| token.0).collect();
                    let (time_stamps, calendar_proofs) = (plain(time_stamps), plain(calendar_proofs));
                    self.take_checkpoint(
                        StoredCheckpoint { note: note.into(), time_stamps, calendar_proofs },
                        &consistency.0,
                    )?;
                }
                Line::Receipts(items) if !items.is_empty() => {
                    self.waiting_bytes += items.iter().map(Item::bytes).sum::<usize>();
                    self.waiting.extend(items);
                    if self.waiting.len() >= RECEIPTS_AT_ONCE || self.waiting_bytes >= BYTES_AT_ONCE {
                        self.take_waiting()?;
                    }
                }
                Line::End { receipts } => {
                    self.end_part()?;
                    let is_whole = receipts == self.verdict.receipts && receipts > 0 && next()?.is_none();
                    let text =
                        format!("the bundle should end after {receipts} receipts, and has {}", self.verdict.receipts);
                    return if is_whole { Ok(()) } else { Err(Reason::new(Outcome::Altered, Check::Sequence, text)) };
                }
                _ => return Err(malformed("a line of the bundle is out of place")),
            }
        }
    }

    fn take_checkpoint(&mut self, stored: StoredCheckpoint, consistency: &[u8]) -> Result<(), Reason> {
        let segment = stored.claimed().ok_or_else(|| malformed("a checkpoint is not one that Witness writes"))?.segment;
        let signed = self.inspector.open(&stored, segment)?;
        let checkpoint = signed.checkpoint;
        let forked = || Reason::altered(Check::MerkleRoot, segment, "its checkpoints are not of one history");
        let before = self.part.as_ref().map(|part| part.latest().segment);
        if before != Some(segment) {
            self.end_part()?;
            let may_skip = self.header.period.is_none();
            if before.is_some_and(|before| before > segment || !may_skip && before.0 + 1 != segment.0) {
                return Err(Reason::altered(Check::Sequence, segment, "it does not follow the segment before it"));
            }
            self.part = Some(Part { checkpoints: vec![checkpoint], marks: Marks::default(), start: None, last: None });
        } else {
            let Some(part) = self.part.as_mut().filter(|part| part.last.is_none() && self.waiting.is_empty()) else {
                return Err(malformed("a checkpoint comes after its segment's receipts"));
            };
            // In descending order, so that copies of one cannot multiply the work.
            let place = |it: &Checkpoint| (it.root.size, it.closed);
            if part.checkpoints.last().is_some_and(|later| place(&checkpoint) >= place(later)) {
                return Err(forked());
            }
            part.checkpoints.push(checkpoint);
        }
        let latest = self.part.as_ref().map_or(checkpoint, Part::latest).root;
        if !latest.extends(checkpoint.root, consistency) {
            return Err(forked());
        }
        self.inspector.hold(signed, Some(checkpoint.root), latest.size).map_or(Ok(()), Err)
    }

    fn take_waiting(&mut self) -> Result<(), Reason> {
        let items = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        let Some(part) = &mut self.part else {
            return if items.is_empty() { Ok(()) } else { Err(malformed("receipts come before any checkpoint")) };
        };
        if part.last.is_none() {
            part.marks = Marks::at(part.checkpoints.iter().map(|checkpoint| checkpoint.root.size));
        }
        let (latest, asked) = (part.latest(), self.question.period);
        for checked in items.par_iter().map(|item| check(item, latest, &self.lineage)).collect::<Vec<_>>() {
            let next = part.last.as_ref().map_or(1, |(last, _)| last.receipt().sequence() + 1);
            let altered = |check, why: String| Reason::altered(check, latest.segment, why).at(next);
            let (verified, sound) = checked.map_err(|(check, why)| altered(check, why))?;
            let receipt = verified.receipt();
            if !follows(receipt, sound.is_some(), part.last.as_ref().map(|(last, _)| last), self.header.period) {
                let text = match receipt.sequence() {
                    found if found == next => "its events are missing".into(),
                    found => format!("it is missing: receipt {found} comes next"),
                };
                return Err(altered(Check::Sequence, text));
            }
            if part.last.as_ref().is_some_and(|(last, _)| last.receipt().issuer.id != receipt.issuer.id) {
                return Err(altered(Check::Signatures, "it was issued under another key than its segment".into()));
            }
            if self.lineage.find(&receipt.issuer.id) < Some(self.generation) {
                return Err(altered(Check::Signatures, "it was issued under a retired key".into()));
            }
            self.generation = self.lineage.first_in_force_after(receipt);
            if let Some(Sound { tally, gaps, earliest, period, .. }) = &sound {
                part.marks.add(receipt.sequence(), *earliest, receipt.issuance_date);
                let is_asked = |it: Period| asked.overlaps(it) && self.header.period.is_none_or(|all| all.overlaps(it));
                let gaps = gaps.iter().filter(|gap| is_asked(gap.period()));
                self.verdict
                    .reasons
                    .extend(gaps.filter_map(|gap| completeness::gap(gap, latest.segment, receipt.sequence())));
                self.verdict.reasons.extend(receipt.statement().start.as_deref().and_then(confessed));
                self.verdict.receipts += 1;
                self.verdict.events = self.verdict.events.saturating_add(tally.total(Kind::ALL));
                if receipt.sequence() > 1 {
                    self.verdict.add_recorded(*period);
                }
            }
            let shown = Period::at(receipt.issuance_date);
            self.span = Some(shown.joined_to(self.span));
            if let Some(start) = &receipt.statement().start {
                let started = receipt.action().timestamp;
                self.span = self.span.map(|span| span.joined(Period::at(started)));
                part.start = Some((Start::clone(start), started));
                if started < asked.from {
                    self.crashes.retain(|_, scopes| {
                        scopes.retain(|scope| !start.scopes.contains(scope));
                        !scopes.is_empty()
                    });
                }
                self.scopes.extend(start.scopes.iter().cloned());
                if let Some(end) =
                    start.closed.iter().find(|end| self.open.get(&end.segment).is_some_and(|it| *it < end.sequence))
                {
                    let text =
                        format!("it is missing: segment {} signs an end at receipt {}", start.segment, end.sequence);
                    return Err(Reason::altered(Check::Sequence, end.segment, text).at(self.open[&end.segment] + 1));
                }
            }
            part.last = Some((verified, sound.is_some()));
        }
        Ok(())
    }

    fn end_part(&mut self) -> Result<(), Reason> {
        self.take_waiting()?;
        let Some(Part { checkpoints, marks, start, last }) = self.part.take() else { return Ok(()) };
        let (latest, segment) = (checkpoints[0], checkpoints[0].segment);
        let (last, has_body) = last.ok_or_else(|| Reason::altered(Check::Sequence, segment, "it has no receipts"))?;
        let (last, is_at_end) = (last.receipt(), last.receipt().sequence() == latest.root.size);
        if let Some(period) = self.header.period.filter(|period| has_body || last.issuance_date <= horizon(*period)) {
            if !is_at_end {
                let text = "it is missing, though it may have events of the bundle's period";
                return Err(Reason::altered(Check::Sequence, segment, text).at(last.sequence() + 1));
            }
            if latest.closed && last.statement().stop.is_none() {
                let (start, started) = start.ok_or_else(|| malformed("a segment's first receipt is no start"))?;
                if start.unsure_from(started, last.action().timestamp) <= self.question.period.until {
                    self.crashes.insert(segment, start.scopes);
                }
            } else if !latest.closed && last.issuance_date < period.until {
                let text = format!("it was still open, and nothing shows what it has after {}", last.issuance_date);
                self.verdict.reasons.push(Reason::unproven(Check::Completeness, Some(segment), text));
                self.open.insert(segment, latest.root.size);
            }
        }
        for held in self.inspector.held.remove(&segment).unwrap_or_default() {
            self.hold(held, &checkpoints)?;
        }
        self.verdict.segments += 1;
        self.inspector.timeline.add(segment, marks, Vec::new());
        Ok(())
    }

    /// A bundle has too few receipts to work a root out from, so only one of the same size can be compared.
    fn hold(&mut self, held: SignedCheckpoint, checkpoints: &[Checkpoint]) -> Result<(), Reason> {
        let latest = checkpoints[0];
        let (segment, size): (SegmentNumber, _) = (latest.segment, held.checkpoint.root.size);
        match checkpoints.iter().find(|checkpoint| checkpoint.root.size == size) {
            Some(same) => return self.inspector.hold(held, Some(same.root), latest.root.size).map_or(Ok(()), Err),
            None => {
                let text =
                    format!("the bundle has no checkpoint at receipt {size} to compare with the one that was kept");
                self.verdict.reasons.push(Reason::unproven(Check::Anchors, Some(segment), text));
            }
        }
        Ok(())
    }
}

/// In a bundle of a period, receipts may be left out only before one that was issued before the period.
fn follows(receipt: &Receipt, has_body: bool, last: Option<&Verified>, period: Option<Period>) -> bool {
    let Some(last) = last else { return has_body && receipt.sequence() == 1 };
    let (sequence, next) = (receipt.sequence(), last.receipt().sequence() + 1);
    match period {
        None => has_body && sequence >= next,
        Some(_) if has_body => sequence == next,
        Some(period) if receipt.issuance_date < period.from => next == 2 && sequence >= next,
        Some(period) => comes_after(receipt, period) && sequence == next,
    }
}

fn check(item: &Item, latest: Checkpoint, lineage: &Lineage) -> Result<(Verified, Option<Sound>), Failure> {
    let line = item.receipt.as_bytes();
    let verified = Unverified::parse(line).and_then(|parsed| parsed.verify_in(lineage)).map_err(batch::failure)?;
    let receipt = verified.receipt();
    if !latest.root.includes(verified.hash().bytes(), receipt.sequence().wrapping_sub(1), &item.inclusion.0) {
        return Err((Check::MerkleRoot, "its segment's checkpoint does not include it".into()));
    }
    let is_committed = |plaintext: &Bytes| Unsealed::of(&plaintext.0, receipt.statement().arguments?);
    if item.arguments.as_ref().is_some_and(|plaintext| is_committed(plaintext).is_none()) {
        return Err((Check::EventBlocks, "its arguments are not those it signs".into()));
    }
    let contents = |body: &Bytes| {
        batch::check_contents(verified.clone(), &Stored { line, body: &body.0, sealed: &[] }, item.sealed)
    };
    let sound = item.body.as_ref().map(contents).transpose()?;
    Ok((verified, sound.map(|(sound, _)| sound)))
}
