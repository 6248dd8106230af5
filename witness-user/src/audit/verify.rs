//! Holding a ledger's segments against one another, and against their heads and checkpoints.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use uuid::Uuid;

use super::anchors::Marks;
use super::checkpoints::{Inspector, SignedCheckpoint};
use super::completeness::Completeness;
use super::segment::{self, Expected, Followed};
use super::{Check, Outcome, Provenance, Question, Reason, Verdict};
use crate::event::Time;
use crate::ledger::foreign::FileKind;
use crate::ledger::{CheckpointName, Checkpoints, Ledger, ReadError, StoredHead};
use crate::receipt::{Digest, End, Identity, Lineage, Link, Pruned, SegmentNumber, Start};

const ATTEMPTS: usize = 5;
/// Each can cost as much as a sound one, however small its file.
const MAX_ALTERED: usize = 100;

/// An error means that the question could not be answered.
pub fn verify(question: &Question) -> Result<Verdict> {
    match FileKind::of(question.ledger.directory())? {
        None => verify_as_it_stands(question),
        Some(FileKind::Bundle) => super::bundle::verify(question),
        Some(kind) => super::foreign::verify(question, kind),
    }
}

/// Upkeep in the middle of a reading can look like an alteration, and always shows in the list of segments.
fn verify_as_it_stands(question: &Question) -> Result<Verdict> {
    for _ in 1..ATTEMPTS {
        let before = question.ledger.segments()?;
        let verdict = verify_ledger(question, SegmentNumber(u32::MAX));
        if verdict.as_ref().is_ok_and(|it| it.outcome() != Outcome::Altered) || question.ledger.segments()? == before {
            return verdict;
        }
    }
    verify_ledger(question, SegmentNumber(u32::MAX))
}

/// The first of the segments up to `last` that is missing or altered. Later ones are not read.
pub fn first_altered(question: &Question, last: SegmentNumber) -> Result<Option<SegmentNumber>> {
    let reasons = verify_ledger(question, last)?.reasons.into_iter().filter(|it| it.outcome == Outcome::Altered);
    Ok(reasons.filter_map(|reason| reason.segment).filter(|segment| *segment <= last).min())
}

fn verify_ledger(question: &Question, last: SegmentNumber) -> Result<Verdict> {
    let (ledger, mut verdict) = (&question.ledger, Verdict::under(question.trusted.as_ref()));
    // A writer makes a segment before its head or a checkpoint, so in this order a new one never looks removed.
    let checkpoints = ledger.checkpoints()?;
    if question.is_archived() && ledger.segments()?.is_empty() && !checkpoints.0.keys().any(|it| it.is_end()) {
        verdict.reasons.extend(question.held.refused.iter().cloned());
        verdict.reasons.push(Reason::unproven(Check::Completeness, None, "no segment has been archived yet"));
        return Ok(verdict);
    }
    let lineage = match (&question.trusted, question.trusted.is_none().then(|| claimed_issuer(ledger)).transpose()?) {
        (Some(trusted), _) => trusted.clone().through_notes(ledger.rotations().notes()?),
        (None, Some(Some(claimed))) => verdict.distrust(claimed).through_notes(ledger.rotations().notes()?),
        (None, _) => {
            let first = ledger.existing_segments()?[0];
            verdict.reasons.push(Reason::altered(Check::Format, first, "neither it nor any later segment can be read"));
            return Ok(verdict);
        }
    };
    let (id, with_heads) = match &question.provenance {
        Provenance::Archived(id) => (*id, Vec::new()),
        Provenance::Host(heads) => {
            // With no id, no start is signed by the key, and each segment will fail at its first receipt.
            let held = question.held.checkpoints.first().map(|(checkpoint, _)| checkpoint.ledger);
            let id = ledger.id(heads, &lineage)?.or(held).unwrap_or_default();
            (id, heads.segments(id)?)
        }
    };
    let (segments, inspector) =
        (ledger.segments()?, Inspector::new(question, lineage.clone(), id, &mut verdict.reasons));
    let held = inspector.held.last_key_value().map(|(segment, _)| *segment);
    let highest = [with_heads.last().copied(), segments.last().copied(), checkpoints.highest(), held];
    let highest = highest.into_iter().flatten().max().ok_or_else(|| ledger.absent())?;
    let first_kept = ledger.first_kept(&segments, Some(&lineage))?;
    let (known, named, completeness) = Default::default();
    let mut audit = Audit {
        question,
        lineage,
        id,
        verdict,
        checkpoints,
        inspector,
        first_kept,
        generation: 0,
        altered: 0,
        sound_reasons: 0,
        forgotten: None,
        known,
        named,
        completeness,
    };
    let mut before = 0;
    for segment in segments.iter().filter(|segment| **segment <= last) {
        audit.report_absent(before, segment.0.saturating_sub(1));
        audit.check_segment(*segment)?;
        if audit.altered > MAX_ALTERED {
            audit
                .verdict
                .note(format_args!("More than {MAX_ALTERED} segments are altered, so the rest were not read."));
            return Ok(audit.verdict);
        }
        before = segment.0;
    }
    audit.report_absent(before, highest.0);
    audit.finish(&segments, highest)
}

fn claimed_issuer(ledger: &Ledger) -> Result<Option<Identity>> {
    let issuer =
        |segment| ReadError::unless_damaged(ledger.read(segment).and_then(|mut reader| reader.claimed_issuer()));
    ledger.segments()?.into_iter().find_map(|segment| issuer(segment).transpose()).transpose()
}

/// A segment whose chain is unbroken.
struct Known {
    first: Digest,
    end: End,
    /// It has a head, or a checkpoint that was kept elsewhere.
    is_held: bool,
}

struct Audit<'a> {
    question: &'a Question,
    lineage: Lineage,
    id: Uuid,
    verdict: Verdict,
    checkpoints: Checkpoints,
    inspector: Inspector<'a>,
    /// Those before it were pruned.
    first_kept: SegmentNumber,
    /// The keys before this one have been retired.
    generation: usize,
    /// How many segments are altered in themselves.
    altered: usize,
    /// So many of the verdict's first reasons are known to be no alteration.
    sound_reasons: usize,
    /// Looked for once a data key is missing.
    forgotten: Option<BTreeSet<SegmentNumber>>,
    known: BTreeMap<SegmentNumber, Known>,
    /// The segments whose ends a later segment signs. Its writer declared a gap if there was one.
    named: BTreeSet<SegmentNumber>,
    completeness: Completeness,
}

impl Audit<'_> {
    /// Reports the segments after `before`, up to `last`.
    fn report_absent(&mut self, before: u32, last: u32) {
        let before = before.max(self.first_kept.0 - 1);
        if before < last && !self.question.is_archived() {
            let others =
                if before + 1 < last { format!(", as is each one up to segment {last}") } else { String::new() };
            let text = format!("it is missing from the ledger{others}");
            self.verdict.reasons.push(Reason::altered(Check::Sequence, SegmentNumber(before + 1), text));
        }
    }

    fn head(&self, segment: SegmentNumber) -> Result<StoredHead> {
        self.question.heads().map_or(Ok(StoredHead::Absent), |heads| heads.read(self.id, segment, &self.lineage))
    }

    fn check_segment(&mut self, segment: SegmentNumber) -> Result<()> {
        // A head is written after its receipts, so in this order a live segment is never behind it.
        let head = self.head(segment)?;
        let held = self.inspector.held.remove(&segment).unwrap_or_default();
        let (is_held, mut signed) = (!held.is_empty(), Vec::from_iter(held.into_iter().map(Ok)));
        let names = Vec::from_iter(self.checkpoints.of(segment).map(|(name, _)| name).filter(|name| !name.is_end()));
        for name in names {
            signed.extend(self.open_checkpoint(name)?);
        }
        let expected = Expected {
            ledger: self.id,
            keys: &self.lineage.generations()[self.generation..],
            head: if let StoredHead::Valid(head) = head { Some(head) } else { None },
            marks: Marks::at(signed.iter().flatten().map(|signed| signed.checkpoint.root.size)),
        };
        let mut followed = segment::follow(&self.question.ledger, segment, expected)?;
        let mut reasons = Vec::new();
        if let Some((_, _, start)) = &followed.start {
            reasons.extend(self.check_start(start)?.into_iter().map(|reason| reason.at(1)));
        }
        let unbroken = followed.broken.is_none();
        reasons.extend(followed.broken.take().or_else(|| against_head(&followed, &head)));
        if unbroken {
            reasons.extend(self.check_checkpoints(&followed, signed)?);
        }
        self.count(&followed, reasons.iter().find(|reason| reason.outcome == Outcome::Altered));
        self.verdict.reasons.extend(reasons);
        self.completeness.add(&followed, unbroken, self.question.period, &mut self.verdict);
        if let (true, Some((first, _, start)), Some(last)) = (unbroken, &followed.start, &followed.last) {
            // A writer that has only just started may not have got to its first head, or had not when we looked.
            let is_new = followed.live && followed.length() == 1 + followed.gaps.len() as u64;
            let is_held = is_held
                || !matches!(head, StoredHead::Absent)
                || is_new && self.question.heads().is_some_and(|heads| heads.is_kept_for(self.id))
                || matches!(self.head(segment)?, StoredHead::Valid(_));
            self.known.insert(segment, Known { first: *first, end: last.end(segment), is_held });
            self.generation = self.lineage.first_in_force_after(last.receipt());
            self.check_pruning(segment, last.receipt().statement().prune.as_ref());
            let ends = start.closed.iter().map(|end| (end.segment, end.sequence));
            let commits_to = ends.chain(start.previous.map(|previous| (previous.segment, 1))).collect();
            self.inspector.timeline.add(segment, followed.marks, commits_to);
        }
        Ok(())
    }

    fn open_checkpoint(&mut self, name: CheckpointName) -> Result<Option<Result<SignedCheckpoint, Reason>>> {
        let stored = self.question.ledger.checkpoint(name, self.checkpoints.0.get(&name).map_or(&[], Vec::as_slice))?;
        Ok(stored.map(|stored| self.inspector.open(&stored, name.segment)))
    }

    /// The first fault of each kind.
    fn check_checkpoints(
        &mut self,
        followed: &Followed,
        mut all: Vec<Result<SignedCheckpoint, Reason>>,
    ) -> Result<Vec<Reason>> {
        let (segment, length, mut reasons) = (followed.segment, followed.length(), Vec::<Reason>::new());
        // A segment stays live until it has its last checkpoint, so this one is read after it.
        match self.open_checkpoint(CheckpointName::end_of(segment))? {
            Some(Ok(end)) if !end.checkpoint.closed => {
                reasons.push(Reason::altered(Check::MerkleRoot, segment, "its last checkpoint does not close it"));
            }
            Some(Ok(end)) if followed.live && end.checkpoint.root.size > length => {}
            None if !followed.live
                && followed.last.as_ref().is_some_and(|it| it.receipt().statement().stop.is_some()) =>
            {
                reasons.push(Reason::unproven(
                    Check::MerkleRoot,
                    Some(segment),
                    "it is closed, but has no last checkpoint",
                ));
            }
            end => all.extend(end),
        }
        for signed in all {
            let reason = signed.map_or_else(Some, |signed| {
                let found = followed.root_at(signed.checkpoint.root.size);
                self.inspector.hold(signed, found, length)
            });
            let is_news = |new: &Reason| reasons.iter().all(|old| (old.check, old.outcome) != (new.check, new.outcome));
            reasons.extend(reason.filter(is_news));
        }
        Ok(reasons)
    }

    /// Holds what a first receipt says of other segments against those segments. One that is missing or broken
    /// has been reported already.
    fn check_start(&mut self, start: &Start) -> Result<Vec<Reason>> {
        let altered = |check, text: String| Reason::altered(check, start.segment, text);
        let mut reasons = Vec::new();
        let before = SegmentNumber(start.segment.0.saturating_sub(1));
        if let Some(known) = self.known.get(&before)
            && start.previous != Some(Link { hash: known.first, segment: before })
        {
            reasons.push(altered(Check::Chain, format!("it followed another segment {before} than the one here")));
        }
        for end in &start.closed {
            self.named.insert(end.segment);
            if let Some(known) = self.known.get(&end.segment).filter(|known| known.end != *end) {
                let (segment, signed, found) = (end.segment, end.sequence, known.end.sequence);
                let text = format!(
                    "it signs an end of segment {segment} at receipt {signed}, and another is here, at {found}"
                );
                reasons.push(altered(Check::Chain, text));
            }
        }
        reasons.extend(super::confessed(start));
        match self.question.ledger.wrapped_key(start.segment)? {
            Some(key) if Digest::of(&key) == start.data_key => {}
            Some(_) => reasons.push(altered(Check::EventBlocks, "its data key file is not the one it signs".into())),
            None if self.question.is_archived() || self.is_forgotten(start.segment)? => {}
            None => reasons.push(altered(Check::EventBlocks, "its data key file is missing".into())),
        }
        Ok(reasons)
    }

    fn is_forgotten(&mut self, segment: SegmentNumber) -> Result<bool> {
        if self.forgotten.is_none() {
            self.forgotten = Some(self.question.ledger.forgotten(&self.lineage)?);
        }
        let is_forgotten = self.forgotten.as_ref().is_some_and(|forgotten| forgotten.contains(&segment));
        self.verdict.forgotten.extend(is_forgotten.then_some(segment));
        Ok(is_forgotten)
    }

    fn check_pruning(&mut self, segment: SegmentNumber, pruned: Option<&Pruned>) {
        let Some(pruned) = pruned.filter(|_| self.first_kept.0 > 1) else { return };
        if let Some(damaged) = pruned.damaged.filter(|damaged| !self.known.contains_key(damaged)) {
            let text = format!("it signs that segment {damaged} was missing or altered before it was pruned");
            self.verdict.reasons.push(Reason::altered(Check::Sequence, segment, text));
        }
        self.verdict.pruned = Some(pruned.clone());
    }

    fn count(&mut self, followed: &Followed, first_alteration: Option<&Reason>) {
        let verdict = &mut self.verdict;
        let unseen = verdict.reasons[self.sound_reasons..].iter();
        self.sound_reasons += unseen.take_while(|reason| reason.outcome != Outcome::Altered).count();
        self.altered += usize::from(first_alteration.is_some());
        if self.sound_reasons == verdict.reasons.len() {
            verdict.good +=
                first_alteration.map_or(followed.length(), |reason| reason.sequence.map_or(0, |bad| bad - 1));
        }
        verdict.segments += 1;
        verdict.live_segments += u64::from(followed.live);
        verdict.receipts += followed.length();
        verdict.events = verdict.events.saturating_add(followed.events);
    }

    /// A host sends a segment when it closes, and only then its last checkpoint and the segments that name its end.
    fn check_archive(&mut self, present: &[SegmentNumber]) {
        let first = present.first().map_or(self.first_kept, |first| self.first_kept.min(*first));
        let holes = [first.0.saturating_sub(1)]
            .into_iter()
            .chain(present.iter().map(|it| it.0))
            .zip(present)
            .filter(|(before, next)| before + 1 < next.0);
        let mut absent = BTreeSet::from_iter(holes.map(|(before, _)| SegmentNumber(before + 1)));
        absent
            .extend(self.checkpoints.0.keys().map(|name| name.segment).filter(|it| present.binary_search(it).is_err()));
        for segment in absent {
            let is_pruned = segment < self.first_kept;
            let text = match present.last() {
                _ if self.checkpoints.has_end_of(segment) || self.named.contains(&segment) && !is_pruned => {
                    self.verdict.reasons.push(Reason::altered(
                        Check::Sequence,
                        segment,
                        "it is missing from the archive",
                    ));
                    continue;
                }
                _ if is_pruned => "it was pruned, and never archived",
                Some(last) if segment < *last => "it has not been archived yet, though later segments have",
                _ => {
                    self.verdict
                        .note(format_args!("Segment {segment} has not been archived yet, only checkpoints of it."));
                    continue;
                }
            };
            self.verdict.reasons.push(Reason::unproven(Check::Completeness, Some(segment), text));
            self.inspector.timeline.add_unseen(segment);
        }
    }

    /// What is still held is of segments that the archive lacks. It answers to those only if it has the same checkpoint.
    fn check_unarchived_checkpoints(&mut self) -> Result<()> {
        for (segment, held) in self.inspector.held.split_off(&self.first_kept) {
            for SignedCheckpoint { checkpoint, .. } in held {
                let archived = self.question.ledger.checkpoint(CheckpointName::of(&checkpoint), &[])?;
                if archived.and_then(|stored| stored.claimed()) != Some(checkpoint) {
                    let text = "a checkpoint of it was kept, and the archive has neither that nor the segment";
                    self.verdict.reasons.push(Reason::unproven(Check::Anchors, Some(segment), text));
                    break;
                }
            }
        }
        Ok(())
    }

    fn finish(mut self, present: &[SegmentNumber], highest: SegmentNumber) -> Result<Verdict> {
        let is_archived = self.question.is_archived();
        if is_archived {
            self.check_archive(present);
            self.check_unarchived_checkpoints()?;
        }
        self.verdict.reasons.extend(self.inspector.unanswered(self.first_kept));
        for (segment, _) in self.known.iter().filter(|(segment, it)| !it.is_held && !self.named.contains(segment)) {
            let text = "there is no head or checkpoint to hold its end against, so a cut would not show; \
                        give --keys or --against";
            self.verdict.reasons.push(Reason::unproven(Check::Heads, Some(*segment), text));
        }
        let asked = self.question.period;
        if let Some(pruned) =
            self.verdict.pruned.as_ref().filter(|it| asked.from != Time::MIN && asked.from <= it.until)
        {
            let text = format!("the record up to {} was pruned", pruned.until);
            self.verdict.reasons.push(Reason::unproven(Check::Completeness, None, text));
        }
        let has_grown = is_archived || self.question.ledger.segments()?.last() > Some(&highest);
        self.completeness.conclude(asked, has_grown, &mut self.verdict);
        self.inspector.conclude(&mut self.verdict);
        Ok(self.verdict)
    }
}

fn against_head(followed: &Followed, head: &StoredHead) -> Option<Reason> {
    let altered = |text: String| Reason::altered(Check::Heads, followed.segment, text);
    let head = match head {
        StoredHead::Absent => return None,
        StoredHead::Invalid => return Some(altered("its head is not one that the key signed for it".into())),
        StoredHead::Valid(head) => head,
    };
    let (length, signed) = (followed.length(), head.end.sequence);
    if length < signed {
        Some(
            altered(format!("it is missing: the segment ends at {length}, and its head signs {signed}")).at(length + 1),
        )
    } else if followed.sought != Some(head.end.hash) {
        Some(altered(format!("it was rewritten: its head signs another receipt {signed}")))
    } else {
        None
    }
}
