//! Holding checkpoints against the keys, their tokens against them, and then both against the receipts.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::anchors::{Anchor, AnchorKind, Timeline};
use super::{Check, Outcome, Question, Reason, Verdict};
use crate::event::Label;
use crate::ledger::StoredCheckpoint;
use crate::receipt::anchor::calendar::Proof;
use crate::receipt::anchor::time_stamp::Token;
use crate::receipt::merkle::Root;
use crate::receipt::{Checkpoint, Digest, Lineage, SegmentNumber};

/// A checkpoint that the keys signed, which may yet be of another history.
#[derive(Clone)]
pub(super) struct SignedCheckpoint {
    pub checkpoint: Checkpoint,
    /// Where it was kept, unless with the evidence.
    pub holder: Option<Label>,
    anchors: Vec<Anchor>,
}

pub(super) struct Inspector<'a> {
    question: &'a Question,
    lineage: Lineage,
    ledger: Uuid,
    /// Those that have not been taken yet.
    pub held: BTreeMap<SegmentNumber, Vec<SignedCheckpoint>>,
    pub timeline: Timeline,
    matched: u64,
    unchecked_stamps: BTreeMap<String, u64>,
    calendars: BTreeSet<Label>,
}

impl<'a> Inspector<'a> {
    /// Reports what is wrong with the held checkpoints, whatever the receipts are.
    pub fn new(question: &'a Question, lineage: Lineage, ledger: Uuid, reasons: &mut Vec<Reason>) -> Self {
        reasons.extend(question.held.refused.iter().cloned());
        let (mut held, mut others) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (checkpoint, anchor) in &question.held.checkpoints {
            if checkpoint.ledger == ledger {
                // A directory that is the evidence cannot vouch for itself.
                let anchors = Vec::from_iter(
                    Some(anchor.clone())
                        .filter(|it| it.at.is_some() || it.kind == AnchorKind::File || !question.is_archived()),
                );
                let signed = SignedCheckpoint { checkpoint: *checkpoint, holder: Some(anchor.by.clone()), anchors };
                held.entry(checkpoint.segment).or_default().push(signed);
            } else if others.insert(checkpoint.ledger) {
                let text =
                    format!("{} has a checkpoint by the same key of another ledger, {}", anchor.by, checkpoint.ledger);
                // Starting afresh looks like this, unless the host really has both.
                let is_beside = anchor.kind == AnchorKind::Archive
                    && question.heads().is_some_and(|it| it.has_path_for(checkpoint.ledger));
                reasons.push(Reason::new(
                    if is_beside { Outcome::Unproven } else { Outcome::Altered },
                    Check::Anchors,
                    text,
                ));
            }
        }
        let empty = question.held.empty.iter().map(|archive| format!("{archive} has no checkpoint by the trusted key"));
        reasons.extend(empty.map(|text| Reason::unproven(Check::Anchors, None, text)));
        let (timeline, unchecked_stamps, calendars) = Default::default();
        Self { question, lineage, ledger, held, timeline, matched: 0, unchecked_stamps, calendars }
    }

    /// One that is kept with the evidence.
    pub fn open(&mut self, stored: &StoredCheckpoint, segment: SegmentNumber) -> Result<SignedCheckpoint, Reason> {
        let altered = |check, text: String| Reason::altered(check, segment, text);
        let digest = Digest::of(&stored.note);
        let checkpoint = (self.question.held.opened(digest))
            .map_or_else(|| Checkpoint::open_file(&stored.note, &self.lineage), Ok)
            .map_err(|refusal| {
                altered(Check::of_refusal(refusal, Check::Signatures), format!("a checkpoint {refusal}"))
            })?;
        if (checkpoint.ledger, checkpoint.segment) != (self.ledger, segment) {
            return Err(altered(Check::MerkleRoot, "a checkpoint belongs to another segment or ledger".into()));
        }
        let (size, mut anchors) = (checkpoint.root.size, Vec::new());
        let is_foreign =
            |what| altered(Check::Anchors, format!("{what} of its checkpoint at receipt {size} is for another"));
        for reply in &stored.time_stamps {
            let stamp = match (Token::open(reply), &self.question.authorities) {
                (Err(error), _) => return Err(altered(Check::Anchors, format!("a time stamp is damaged: {error}"))),
                (Ok(token), _) if token.digest != digest => return Err(is_foreign("a time stamp")),
                (Ok(token), Some(authorities)) => token.trusted_by(authorities).map_err(|error| error.to_string()),
                (Ok(_), None) => Err("name the authority's certificate with --tsa-ca".into()),
            };
            match stamp {
                Ok(it) => anchors.push(Anchor { kind: AnchorKind::TimeStamp, by: it.authority, at: Some(it.time) }),
                Err(why) => *self.unchecked_stamps.entry(why).or_default() += 1,
            }
        }
        for proof in &stored.calendar_proofs {
            let proof =
                Proof::parse(proof).ok_or_else(|| altered(Check::Anchors, "a calendar's proof is damaged".into()))?;
            if proof.digest != digest {
                return Err(is_foreign("a calendar's proof"));
            }
            self.calendars.extend(proof.submitted_to);
        }
        Ok(SignedCheckpoint { checkpoint, holder: None, anchors })
    }

    /// `found` is the root of the segment's receipts at the checkpoint's size, if there are as many.
    pub fn hold(&mut self, signed: SignedCheckpoint, found: Option<Root>, length: u64) -> Option<Reason> {
        let Checkpoint { segment, root, closed, .. } = signed.checkpoint;
        let (check, which) = match &signed.holder {
            Some(holder) => (Check::Anchors, format!("the checkpoint in {holder}")),
            None => (Check::MerkleRoot, "its checkpoint".into()),
        };
        let (size, altered) = (root.size, |text| Reason::altered(check, segment, text));
        match found {
            _ if closed && length > size && found.is_none_or(|found| found == root) => {
                Some(altered(format!("it was added after {which} closed the segment")).at(size + 1))
            }
            None => Some(
                altered(format!("it is missing: the segment ends at {length}, and {which} signs {size}"))
                    .at(length + 1),
            ),
            Some(found) if found != root => {
                Some(altered(format!("it was rewritten: {which} signs other receipts up to {size}")))
            }
            Some(_) => {
                self.matched += 1;
                self.timeline.anchors.extend(signed.anchors.into_iter().map(|anchor| ((segment, size), anchor)));
                None
            }
        }
    }

    /// A checkpoint says nothing of receipts that are gone. Pruning must not be a way out of answering to one.
    pub fn unanswered(&self, first_kept: SegmentNumber) -> Vec<Reason> {
        let all = || self.question.held.checkpoints.iter().filter(|(checkpoint, _)| checkpoint.ledger == self.ledger);
        let is_any_kept = all().any(|(checkpoint, _)| checkpoint.segment >= first_kept);
        let mut reasons = Vec::new();
        for (kind, holder) in BTreeSet::from_iter(all().map(|(_, anchor)| (anchor.kind, &anchor.by))) {
            let own = || all().filter(|(_, anchor)| anchor.by == *holder).map(|(checkpoint, _)| checkpoint);
            let Some(first) = own().map(|it| it.segment).min().filter(|first| *first < first_kept) else { continue };
            let closed = BTreeSet::from_iter(own().filter(|it| it.closed).map(|it| it.segment));
            let unsent = (first.0..first_kept.0).map(SegmentNumber).find(|segment| !closed.contains(segment));
            let (segment, text) = match (kind, unsent) {
                (AnchorKind::Archive, Some(unsent)) => (unsent, format!("it was pruned, and {holder} never got it")),
                _ if is_any_kept => continue,
                _ => (first, format!("it was pruned, so the checkpoint in {holder} proves nothing")),
            };
            reasons.push(Reason::unproven(Check::Anchors, Some(segment), text));
        }
        reasons
    }

    pub fn conclude(self, verdict: &mut Verdict) {
        let is_intact = verdict.is_intact();
        let mut remark = |check, text: String| verdict.reasons.push(Reason::new(Outcome::Proven, check, text));
        if self.matched == 0 {
            remark(Check::MerkleRoot, "No checkpoint was checked.".into());
        }
        if self.lineage.first().post_quantum.is_none() {
            remark(
                Check::PostQuantum,
                "No ML-DSA signature was checked: give witness-pq.pub with another --key.".into(),
            );
        } else if self.matched == 0 {
            remark(Check::PostQuantum, "No ML-DSA signature was checked: they are on checkpoints.".into());
        }
        let (through, anchors) =
            if is_intact { self.timeline.conclude(self.question.period) } else { Default::default() };
        if through.is_none() {
            remark(
                Check::Anchors,
                "Not anchored: root on the recording host could rewrite the ledger and its heads together.".into(),
            );
        }
        for late in anchors.iter().filter(|party| party.late) {
            let Some(delay) = late.delay else { continue };
            let (by, from, until) = (&late.by, delay.from.timestamp(), delay.until.timestamp());
            remark(
                Check::Anchors,
                format!(
                    "Late: {by} vouches only from {until:.0} for events of {from:.0}. Root could have rewritten them until then."
                ),
            );
        }
        let uncounted =
            |(why, count): (String, u64)| Label::new(format_args!("Time stamps that do not count: {count}; {why}."));
        verdict.notes.extend(self.unchecked_stamps.into_iter().map(uncounted));
        (verdict.anchored_through, verdict.anchors, verdict.submitted_to) = (through, anchors, self.calendars);
    }
}
