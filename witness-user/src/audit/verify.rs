//! Holding a ledger's segments against one another and against their heads.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use uuid::Uuid;

use super::segment::{self, Followed};
use super::{Abandoned, Check, Coverage, Ending, Outcome, Reason, Verdict};
use crate::event::{Detail, Period, Time};
use crate::ledger::{Heads, Ledger, ReadError, StoredHead};
use crate::receipt::{Digest, End, Identity, Link, SegmentNumber, Start};

pub struct Question {
    pub ledger: Ledger,
    pub heads: Heads,
    /// A key from the evidence itself is never this.
    pub trusted: Option<Identity>,
    /// Narrows completeness only. Integrity is always checked in full.
    pub period: Period,
}

/// An error means that the question could not be answered.
pub fn verify(question: &Question) -> Result<Verdict> {
    let Question { ledger, heads, trusted, .. } = question;
    let mut verdict = Verdict { trusted: trusted.as_ref().map(|key| key.did().clone()), ..Verdict::default() };
    let Some(identity) = trusted.clone().map_or_else(|| claimed_issuer(ledger), |key| Ok(Some(key)))? else {
        let first = ledger.existing_segments()?[0];
        verdict.reasons.push(Reason::altered(Check::Format, first, "neither it nor any later segment can be read"));
        return Ok(verdict);
    };
    if trusted.is_none() {
        let text =
            format!("no trusted key: the ledger names {}, but anyone can make a key; give --key", identity.did());
        verdict.reasons.push(Reason::unproven(Check::Signatures, None, text));
    }
    // With no id, no start is signed by the key, and each segment will fail at its first receipt.
    let id = ledger.id(heads, &identity)?.unwrap_or_default();

    // A writer makes a segment before its head, so in this order a new segment never looks like a removed one.
    let with_heads = heads.segments(id)?;
    let segments = ledger.segments()?;
    let highest = with_heads.last().max(segments.last()).copied().ok_or_else(|| ledger.absent())?;
    let mut audit = Audit {
        question,
        identity,
        id,
        verdict,
        known: BTreeMap::new(),
        named: BTreeSet::new(),
        coverage: Coverage::default(),
        watched: false,
    };
    let mut before = 0;
    for segment in segments {
        audit.report_absent(before, segment.0.saturating_sub(1));
        audit.check_segment(segment)?;
        before = segment.0;
    }
    audit.report_absent(before, highest.0);
    audit.finish(highest)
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
    has_head: bool,
}

struct Audit<'a> {
    question: &'a Question,
    identity: Identity,
    id: Uuid,
    verdict: Verdict,
    known: BTreeMap<SegmentNumber, Known>,
    /// The segments whose ends a later segment signs. Its writer declared a gap if there was one.
    named: BTreeSet<SegmentNumber>,
    coverage: Coverage,
    /// Whether any of the period in question was recorded.
    watched: bool,
}

impl Audit<'_> {
    /// Reports the segments after `before`, up to `last`.
    fn report_absent(&mut self, before: u32, last: u32) {
        if before < last {
            let others =
                if before + 1 < last { format!(", as is each one up to segment {last}") } else { String::new() };
            let text = format!("it is missing from the ledger{others}");
            self.verdict.reasons.push(Reason::altered(Check::Sequence, SegmentNumber(before + 1), text));
        }
    }

    fn check_segment(&mut self, segment: SegmentNumber) -> Result<()> {
        let Question { ledger, heads, .. } = self.question;
        // A head is written after its receipts, so in this order a live segment is never behind it.
        let head = heads.read(self.id, segment, &self.identity)?;
        let valid = if let StoredHead::Valid(head) = head { Some(head) } else { None };
        let mut followed = segment::follow(ledger, self.id, segment, &self.identity, valid)?;

        let mut reasons = Vec::new();
        if let Some((_, _, start)) = &followed.start {
            reasons.extend(self.check_start(start)?.into_iter().map(|reason| reason.at(1)));
        }
        let unbroken = followed.broken.is_none();
        reasons.extend(followed.broken.take().or_else(|| against_head(&followed, &head)));
        self.count(&followed, reasons.first());
        self.verdict.reasons.extend(reasons);
        self.note_completeness(&followed);

        if let (true, Some((first, started, start)), Some(last)) = (unbroken, &followed.start, &followed.last) {
            self.coverage.add(start, Ending::of(start, *started, last.receipt(), followed.live));
            // A writer that has only just started may not have got to its first head, or had not when we looked.
            let has_head = !matches!(head, StoredHead::Absent)
                || followed.live && heads.is_kept_for(self.id) && followed.length() == 1 + followed.gaps.len() as u64
                || matches!(heads.read(self.id, segment, &self.identity)?, StoredHead::Valid(_));
            self.known.insert(segment, Known { first: *first, end: last.end(segment), has_head });
        }
        Ok(())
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
        if let Some(End { segment, sequence, .. }) = start.missing.first() {
            let text =
                format!("its writer found segment {segment} without the receipt {sequence} that a head had signed");
            reasons.push(altered(Check::Heads, text));
        }
        match self.question.ledger.wrapped_key(start.segment)? {
            Some(key) if Digest::of(&key) == start.data_key => {}
            Some(_) => reasons.push(altered(Check::EventBlocks, "its data key file is not the one it signs".into())),
            None => reasons.push(altered(Check::EventBlocks, "its data key file is missing".into())),
        }
        Ok(reasons)
    }

    fn count(&mut self, followed: &Followed, first_alteration: Option<&Reason>) {
        let verdict = &mut self.verdict;
        if verdict.outcome() != Outcome::Altered {
            verdict.good +=
                first_alteration.map_or(followed.length(), |reason| reason.sequence.map_or(0, |bad| bad - 1));
        }
        verdict.segments += 1;
        verdict.live_segments += u64::from(followed.live);
        verdict.receipts += followed.length();
        verdict.events = verdict.events.saturating_add(followed.events);
    }

    fn note_completeness(&mut self, followed: &Followed) {
        let (Some((_, started, start)), Some(last)) = (&followed.start, &followed.last) else { return };
        let (asked, verdict) = (self.question.period, &mut self.verdict);
        let recorded = Period::between(*started, last.receipt().issuance_date);
        verdict.recorded = Some(verdict.recorded.map_or(recorded, |earlier| earlier.joined(recorded)));
        self.watched |= asked.overlaps(if followed.live { recorded.joined(Period::at(Time::now())) } else { recorded });
        for unwatched in &start.unwatched {
            if asked.overlaps(Period::between(unwatched.from, unwatched.until)) {
                verdict.unwatched.push(unwatched.clone());
                self.watched = true;
            }
        }
        for (sequence, event) in followed.gaps.iter().filter(|(_, event)| asked.overlaps(event.period())) {
            let Detail::Gap(gap) = &event.detail else { continue };
            let scope = gap.scope.as_ref().map_or_else(String::new, |scope| format!(" in {scope}"));
            let text = format!("a gap{scope} from {} to {}: {}", gap.from, event.time, gap.explanation());
            verdict.reasons.push(Reason::unproven(Check::Completeness, Some(followed.segment), text).at(*sequence));
            self.watched = true;
        }
    }

    fn finish(mut self, highest: SegmentNumber) -> Result<Verdict> {
        let (asked, reasons) = (self.question.period, &mut self.verdict.reasons);
        let has_grown = self.question.ledger.segments()?.last() > Some(&highest);
        for (segment, known) in self.known.iter().filter(|(segment, _)| !self.named.contains(segment)) {
            if !known.has_head {
                let text = "there is no head to hold its end against, so a cut would not show; give --keys";
                reasons.push(Reason::unproven(Check::Heads, Some(*segment), text));
            }
        }
        for Abandoned { segment, scope, from } in self.coverage.abandoned(asked, has_grown) {
            let text =
                format!("its recorder ended without warning, so events of {scope} may be missing from {from} on");
            reasons.push(Reason::unproven(Check::Completeness, Some(segment), text));
            self.watched = true;
        }
        self.verdict.left = self.coverage.left(asked);
        if !self.watched && self.verdict.outcome() != Outcome::Altered {
            let text = "no recorder was running at any time in the period that was asked about";
            self.verdict.reasons.push(Reason::unproven(Check::Completeness, None, text));
        }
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
