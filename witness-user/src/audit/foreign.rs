//! Checking the chains of any Agent Receipts issuer.

use std::collections::BTreeMap;

use anyhow::Result;
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};

use super::batch::Failure;
use super::completeness::is_gap;
use super::{Check, Outcome, Question, Reason, Verdict};
use crate::event::{Label, Period, Time};
use crate::ledger::foreign::{self, FileKind, ForeignRow};
use crate::ledger::{MAX_ROTATIONS, ReadError};
use crate::receipt::foreign::Foreign;
use crate::receipt::{Digest, Identity};

/// Of one that is kept in memory, to be followed ahead of its chain.
const MAX_ROTATION_BYTES: usize = 16 << 10;

/// Where a chain has got to.
struct Chain {
    issuer: String,
    /// `None` if there is no key to check it with.
    key: Option<Identity>,
    length: u64,
    last: Digest,
    is_closed: bool,
}

struct Audit<'a> {
    question: &'a Question,
    verdict: Verdict,
    /// The keys with which a chain may begin: the trusted ones, and those that they were rotated to.
    keys: Vec<Identity>,
    /// Finding them takes another reading, so that waits until a signature is not a trusted key's.
    has_successors: bool,
    chains: BTreeMap<Label, Chain>,
    /// The key of the last receipt, which is most likely that of the next.
    likely: Option<Identity>,
}

pub(super) fn verify(question: &Question, kind: FileKind) -> Result<Verdict> {
    anyhow::ensure!(question.held.is_nothing(), "checkpoints can be held only against a ledger or a bundle");
    let generations = question.trusted.iter().flat_map(|trusted| trusted.generations());
    let keys = Vec::from_iter(generations.map(|generation| generation.identity.clone()));
    let (verdict, likely) = (Verdict::under(question.trusted.as_ref()), keys.first().cloned());
    let mut audit = Audit { question, verdict, keys, has_successors: false, chains: BTreeMap::new(), likely };
    match foreign::each_chunk(question.ledger.directory(), kind, |rows| audit.take_rows(&rows, kind)) {
        Ok(()) => {}
        Err(ReadError::Damaged(why)) => audit.verdict.reasons.push(Reason::new(Outcome::Altered, Check::Format, why)),
        Err(ReadError::Unreadable(error)) => return Err(error),
    }
    Ok(audit.finish())
}

/// A chain that begins under a later key may come before the one that rotates to it.
fn with_successors(mut keys: Vec<Identity>, question: &Question, kind: FileKind) -> Result<Vec<Identity>> {
    let (mut rotations, word) = (Vec::new(), memchr::memmem::Finder::new("keyRotation"));
    let collect = |rows: Vec<ForeignRow>| {
        let receipts = rows
            .iter()
            .filter(|row| word.find(&row.json).is_some() && row.json.len() <= MAX_ROTATION_BYTES)
            .flat_map(|row| Foreign::parse(&row.json));
        rotations.extend(receipts.filter(|receipt| receipt.rotation.is_some()).take(MAX_ROTATIONS));
        Ok(rotations.len() < MAX_ROTATIONS)
    };
    ReadError::unless_damaged(foreign::each_chunk(question.ledger.directory(), kind, collect))?;
    let mut done = 0;
    while let Some(old) = keys.get(done).cloned() {
        let successor = |receipt: &Foreign| receipt.rotation.as_ref()?.successor_of(&old);
        let own = rotations.extract_if(.., |receipt| successor(receipt).is_some() && receipt.is_signed_by(&old));
        keys.extend(own.filter_map(|receipt| successor(&receipt)));
        done += 1;
    }
    Ok(keys)
}

impl Audit<'_> {
    /// False after the first alteration.
    fn take_rows(&mut self, rows: &[ForeignRow], kind: FileKind) -> Result<bool> {
        let guess = self.likely.clone();
        let parse = |row: &ForeignRow| {
            Foreign::parse(&row.json).map(|receipt| (guess.as_ref().filter(|key| receipt.is_signed_by(key)), receipt))
        };
        for (row, parsed) in rows.iter().zip(rows.par_iter().map(parse).collect::<Vec<_>>()) {
            let place = format!("{} {}", if kind == FileKind::Store { "row" } else { "line" }, row.number);
            let take = |audit: &mut Self| match &parsed {
                Ok((signer, receipt)) => audit.take(row, receipt, *signer, &place),
                Err(why) => Err((Check::Format, format!("it is not a receipt: {why}"))),
            };
            let mut taken = take(self);
            if matches!(taken, Err((Check::Signatures, _))) && !std::mem::replace(&mut self.has_successors, true) {
                self.keys = with_successors(std::mem::take(&mut self.keys), self.question, kind)?;
                taken = take(self);
            }
            if let Err((check, why)) = taken {
                self.verdict.reasons.push(Reason::new(Outcome::Altered, check, format_args!("{place}: {why}")));
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `signer` is a key that is known to have signed it.
    fn take(
        &mut self,
        row: &ForeignRow,
        receipt: &Foreign,
        signer: Option<&Identity>,
        place: &str,
    ) -> Result<(), Failure> {
        let (position, fail) = (&receipt.position, |check, why: &str| Err((check, why.to_owned())));
        let has_signed = |key: &Identity| signer == Some(key) || receipt.is_signed_by(key);
        let chain = self.chains.get(&position.chain_id);
        let key = match chain {
            Some(chain) => chain.key.clone(),
            None if self.keys.is_empty() => Identity::from_did(receipt.issuer()),
            None => Some(self.keys.iter().find(|key| has_signed(key)).cloned().ok_or_else(|| {
                (Check::Signatures, "it was edited, or signed with another key than the trusted one (--key)".to_owned())
            })?),
        };
        if key.as_ref().is_some_and(|key| !has_signed(key)) {
            return fail(Check::Signatures, "its signature does not match its contents");
        }
        let next = chain.map_or(1, |chain| chain.length + 1);
        if position.sequence != next {
            let (id, found) = (&position.chain_id, position.sequence);
            return fail(Check::Sequence, &format!("receipt {next} of chain {id} should come here, and {found} does"));
        }
        if position.previous_receipt_hash != chain.map(|chain| chain.last.to_string()) {
            return fail(Check::Chain, "it does not link to the receipt before it");
        }
        if chain.is_some_and(|chain| chain.is_closed) {
            return fail(Check::Chain, "it comes after the terminal receipt");
        }
        if chain.is_some_and(|chain| chain.issuer != receipt.issuer()) {
            return fail(Check::Chain, "it has another issuer than its chain");
        }
        if let Some(column) = row.false_column(receipt) {
            return fail(Check::Format, &format!("its column {column} does not match the receipt"));
        }
        let key = match (&receipt.rotation, key) {
            (Some(rotation), Some(old)) => {
                Some(rotation.successor_of(&old).ok_or((Check::Signatures, "its key rotation is not valid".into()))?)
            }
            (_, key) => key,
        };
        self.likely.clone_from(&key);
        let chain = Chain {
            issuer: receipt.issuer().into(),
            key,
            length: next,
            last: receipt.hash,
            is_closed: position.terminal,
        };
        self.chains.insert(position.chain_id.clone(), chain);
        self.count(receipt, place);
        Ok(())
    }

    fn count(&mut self, receipt: &Foreign, place: &str) {
        let verdict = &mut self.verdict;
        verdict.receipts += 1;
        let time = receipt.action("timestamp").parse::<jiff::Timestamp>().ok().map(|time| Period::at(Time::from(time)));
        time.into_iter().for_each(|time| verdict.add_recorded(time));
        let mut doubt =
            |check, why: &str| verdict.reasons.push(Reason::unproven(check, None, format_args!("{place}: {why}")));
        if !receipt.has_fitting_proof() {
            doubt(Check::Signatures, "the time or the key in its proof does not fit it, and no signature covers them");
        }
        // What was lost came before the receipt that tells of it.
        let is_asked = time.is_none_or(|time| time.until >= self.question.period.from);
        if is_asked && is_gap(receipt.action("type")) {
            doubt(Check::Completeness, "it says that events may be missing");
        }
        if is_asked && receipt.position.status.as_ref().is_some_and(|status| status.as_str() == "interrupted") {
            doubt(Check::Completeness, "it says that its chain was interrupted");
        }
    }

    fn finish(self) -> Verdict {
        let Self { mut verdict, chains, question, .. } = self;
        (verdict.good, verdict.segments, verdict.is_foreign) = (verdict.receipts, chains.len() as u64, true);
        verdict.is_excerpt = true;
        let mut doubts = Vec::new();
        if question.trusted.is_none() {
            doubts.push((Check::Signatures, "no trusted key: give the issuer's with --key".to_owned()));
        }
        if verdict.outcome() != Outcome::Altered {
            doubts.extend(chains.is_empty().then(|| (Check::Completeness, "there are no receipts".to_owned())));
            let is_apart = verdict.recorded.is_some_and(|recorded| !recorded.overlaps(question.period));
            doubts.extend(
                is_apart.then(|| (Check::Completeness, "no receipt is of the period that was asked about".to_owned())),
            );
            let open = chains.iter().filter(|(_, chain)| !chain.is_closed);
            doubts.extend(
                open.map(|(id, _)| {
                    (Check::Heads, format!("chain {id} has no terminal receipt, so a cut would not show"))
                }),
            );
        }
        verdict.reasons.extend(doubts.into_iter().map(|(check, text)| Reason::unproven(check, None, text)));
        let text = "These are receipts alone, with no events, checkpoints or anchors. A chain that was removed whole would not show.";
        let unchecked = [Check::EventBlocks, Check::MerkleRoot, Check::PostQuantum, Check::Anchors];
        verdict.reasons.extend(unchecked.map(|check| Reason::new(Outcome::Proven, check, text)));
        verdict
    }
}
