//! Making a bundle. It takes no secret unless arguments go into it.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result, anyhow, ensure};

use super::{comes_after, horizon};
use crate::event::{Period, Time};
use crate::ledger::bundle::{Bytes, Header, Item, Line, Writer};
use crate::ledger::{Checkpoints, Ledger, ReadError, Row, SegmentReader, StoredCheckpoint};
use crate::receipt::merkle::Tree;
use crate::receipt::seal::{self, DataKey, DisclosureSecret};
use crate::receipt::{Checkpoint, FORMAT, SegmentNumber};

pub enum Selection {
    Period(Period),
    Receipts(BTreeSet<(SegmentNumber, u64)>),
}

pub struct Packing<'a> {
    pub ledger: &'a Ledger,
    pub selection: Selection,
    /// To put arguments in, in clear.
    pub secret: Option<DisclosureSecret>,
}

#[derive(Default)]
pub struct Packed {
    pub receipts: u64,
    /// Where the period was cut short, because no checkpoint covers what came later.
    pub cut_at: Option<Time>,
    /// It has no checkpoint. A bundle's segments are consecutive, so those after it are left out too.
    pub stopped_by: Option<SegmentNumber>,
    /// Execs whose arguments were asked for, and are gone or do not open.
    pub withheld: u64,
}

impl Packed {
    fn cut(&mut self, from: Option<Time>, period: Period) {
        self.cut_at = self.cut_at.into_iter().chain(from.filter(|time| *time <= period.until)).min();
    }

    fn uncovered(&self) -> String {
        self.stopped_by.map_or(UNCOVERED.into(), |segment| {
            format!("segment {segment} has no checkpoint: run `sudo witness checkpoint`, which makes one unless it is damaged")
        })
    }
}

/// A segment, as far as its latest checkpoint goes.
struct Part {
    segment: SegmentNumber,
    /// The latest first.
    checkpoints: Vec<(Checkpoint, StoredCheckpoint)>,
}

impl Packing<'_> {
    pub fn write(&self, output: impl Write) -> Result<Packed> {
        let (mut packed, listed) = (Packed::default(), self.ledger.checkpoints()?);
        let parts = self.parts(&listed, &mut packed)?;
        let ledger = parts.first().with_context(|| packed.uncovered())?.checkpoints[0].0.ledger;
        let period = match self.selection {
            Selection::Period(period) => Some(self.clipped(period, &parts, &packed)?),
            Selection::Receipts(_) => None,
        };
        let rotations =
            self.ledger.rotations().notes()?.into_iter().map(String::from_utf8).collect::<Result<_, _>>()?;
        let mut writer = Writer::new(output)?;
        writer.write(&Line::Header(Header { format: FORMAT, ledger, period, rotations }))?;
        for part in parts {
            let segment = part.segment;
            self.write_part(part, period, &mut writer, &mut packed).map_err(|error| error.in_segment(segment))?;
        }
        writer.write(&Line::End { receipts: packed.receipts })?;
        writer.finish()?;
        Ok(packed)
    }

    fn parts(&self, listed: &Checkpoints, packed: &mut Packed) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for segment in self.segments()? {
            let mut checkpoints = Vec::new();
            for (name, tokens) in listed.of(segment).rev() {
                let stored = self.ledger.checkpoint(name, tokens)?.context("a checkpoint was removed just now")?;
                let claimed = stored.claimed().with_context(|| format!("{name} is damaged: run `witness verify`"))?;
                checkpoints.push((claimed, stored));
            }
            let covered = checkpoints.first().map_or(0, |(latest, _)| latest.root.size);
            match &self.selection {
                Selection::Receipts(chosen) => {
                    ensure!(chosen.iter().all(|it| it.0 != segment || it.1 <= covered), UNCOVERED)
                }
                Selection::Period(period) if covered == 0 || packed.stopped_by.is_some() => {
                    // Its gaps and repeats reach back before its start.
                    let span = self.span(segment).map_err(|error| error.in_segment(segment))?;
                    packed.cut(span.map(|span| span.from), *period);
                    packed.stopped_by.get_or_insert(segment);
                    continue;
                }
                Selection::Period(period) => packed
                    .cut(self.uncovered_from(segment, covered).map_err(|error| error.in_segment(segment))?, *period),
            }
            parts.push(Part { segment, checkpoints });
        }
        Ok(parts)
    }

    /// For a period, from the first segment that has any of it to the last.
    fn segments(&self) -> Result<Vec<SegmentNumber>> {
        let period = match &self.selection {
            Selection::Period(period) => *period,
            Selection::Receipts(chosen) => {
                return Ok(Vec::from_iter(BTreeSet::from_iter(chosen.iter().map(|it| it.0))));
            }
        };
        if let Some(hole) = self.ledger.first_hole()? {
            return Err(hole);
        }
        let mut overlapping = Vec::new();
        let mut segments = self.ledger.existing_segments()?;
        for segment in segments.iter().copied() {
            let span = self.span(segment).map_err(|error| error.in_segment(segment))?;
            overlapping.extend(span.filter(|span| span.overlaps(period)).map(|_| segment.0));
        }
        let (first, last) = overlapping.first().zip(overlapping.last()).context(UNRECORDED)?;
        segments.retain(|segment| (*first..=*last).contains(&segment.0));
        Ok(segments)
    }

    fn span(&self, segment: SegmentNumber) -> Result<Option<Period>, ReadError> {
        let last = self.ledger.read(segment)?.indices_before(u64::MAX, 1)?.pop();
        Ok(last.map(|last| last.totals()).transpose()?.and_then(|totals| totals.period))
    }

    /// When the last receipt that is covered was issued, if there are more.
    fn uncovered_from(&self, segment: SegmentNumber, covered: u64) -> Result<Option<Time>, ReadError> {
        let mut reader = self.ledger.read(segment)?;
        if reader.length()? <= covered {
            return Ok(None);
        }
        Ok(Some(reader.claimed(covered)?.issuance_date))
    }

    /// Within the time that the receipts themselves can show.
    fn clipped(&self, period: Period, parts: &[Part], packed: &Packed) -> Result<Period> {
        let shown = |Part { segment, checkpoints }: &Part| {
            let ends = self
                .ledger
                .read(*segment)
                .and_then(|mut it| Ok((it.claimed_first()?, it.claimed(checkpoints[0].0.root.size)?)));
            let (first, last) = ends.map_err(|error| error.in_segment(*segment))?;
            Ok(Period::between(first.action().timestamp, last.issuance_date))
        };
        let all = parts
            .iter()
            .map(shown)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .reduce(Period::joined)
            .context(UNCOVERED)?;
        let clipped = Period {
            from: period.from.max(all.from),
            until: period.until.min(all.until).min(packed.cut_at.unwrap_or(Time::MAX)),
        };
        ensure!(
            clipped.from <= clipped.until,
            if packed.cut_at.is_some() { packed.uncovered() } else { UNRECORDED.into() }
        );
        Ok(clipped)
    }

    fn write_part(
        &self,
        Part { segment, checkpoints }: Part,
        period: Option<Period>,
        writer: &mut Writer<impl Write>,
        packed: &mut Packed,
    ) -> Result<(), ReadError> {
        let mut write =
            |line| writer.write(&line).map_err(|error| ReadError::Unreadable(anyhow!("cannot write: {error}")));
        let (mut reader, root) = (self.ledger.read(segment)?, checkpoints[0].0.root);
        let (tree, run) = survey(&mut reader, root.size, period)?;
        if tree.root() != root {
            return Err(ReadError::Damaged("its receipts are not those that its checkpoint signs".into()));
        }
        for (checkpoint, StoredCheckpoint { note, time_stamps, calendar_proofs }) in checkpoints {
            write(Line::Checkpoint {
                note: String::from_utf8_lossy(&note).into_owned(),
                consistency: Bytes(tree.prove_extension(checkpoint.root.size).unwrap_or_default()),
                time_stamps: time_stamps.into_iter().map(Bytes).collect(),
                calendar_proofs: calendar_proofs.into_iter().map(Bytes).collect(),
            })?;
        }
        let key = self.data_key(segment, &mut reader)?;
        let is_whole = |sequence: u64| match &self.selection {
            Selection::Period(_) => run.is_whole(sequence),
            Selection::Receipts(chosen) => chosen.contains(&(segment, sequence)),
        } || sequence == 1;
        let is_wanted = |sequence: &u64| *sequence <= root.size && (is_whole(*sequence) || run.shows(*sequence));
        reader.seek(1);
        reader.each_row(|row: Row| {
            let sequences = row.index.first_sequence..=row.index.last_sequence.min(root.size);
            if !sequences.clone().any(|sequence| is_wanted(&sequence)) {
                return Ok(());
            }
            let (batch, mut items) = (row.unpack()?, Vec::new());
            for (sequence, stored) in sequences.zip(batch.receipts()?).filter(|(sequence, _)| is_wanted(sequence)) {
                let is_opened = is_whole(sequence) && self.secret.is_some() && !stored.sealed.is_empty();
                let arguments = key.as_ref().filter(|_| is_opened).and_then(|key| key.decrypt(sequence, stored.sealed));
                packed.withheld += u64::from(is_opened && arguments.is_none());
                items.push(Item {
                    receipt: String::from_utf8_lossy(stored.line).into_owned(),
                    inclusion: Bytes(tree.prove_inclusion(sequence - 1).unwrap_or_default()),
                    body: is_whole(sequence).then(|| Bytes(stored.body.to_vec())),
                    sealed: seal::hash(stored.sealed),
                    arguments: arguments.map(Bytes),
                });
            }
            packed.receipts += items.iter().filter(|item| item.body.is_some()).count() as u64;
            write(Line::Receipts(items))
        })
    }

    fn data_key(&self, segment: SegmentNumber, reader: &mut SegmentReader) -> Result<Option<DataKey>, ReadError> {
        let Some(secret) = &self.secret else { return Ok(None) };
        let (wrapped, first) =
            (self.ledger.wrapped_key(segment).map_err(ReadError::Unreadable)?, reader.claimed_first()?);
        Ok(wrapped.and_then(|wrapped| DataKey::unwrap(&wrapped, secret, &first.subject.chain.chain_id)))
    }
}

const UNRECORDED: &str = "nothing was recorded in that period";
const UNCOVERED: &str = "no checkpoint covers that yet: run `sudo witness checkpoint` first";

/// The receipts of a segment that a bundle of a period needs.
#[derive(Default)]
struct Run {
    /// All before it were issued before the period.
    first: u64,
    /// From `first` on, whether each needs its body.
    bodies: Vec<bool>,
}

impl Run {
    fn is_whole(&self, sequence: u64) -> bool {
        sequence.checked_sub(self.first).and_then(|place| self.bodies.get(place as usize)) == Some(&true)
    }

    /// With or without its body. The one before the run shows where the period begins.
    fn shows(&self, sequence: u64) -> bool {
        (self.first.saturating_sub(1)..self.first + self.bodies.len() as u64).contains(&sequence)
    }
}

/// The tree of the first `size` receipts, and the run of them that has all of the period.
fn survey(reader: &mut SegmentReader, size: u64, period: Option<Period>) -> Result<(Tree, Run), ReadError> {
    let (mut tree, mut bodies, mut needed) = (Tree::default(), Vec::new(), 0);
    reader.each_row(|row| {
        if row.index.first_sequence > size {
            return Ok(());
        }
        for (receipt, hash) in row.claimed()?.into_iter().filter(|(receipt, _)| receipt.sequence() <= size) {
            tree.push(hash);
            let Some(period) = period else { continue };
            let overlaps = period.overlaps(row.index.period);
            if overlaps || receipt.issuance_date >= period.from || !bodies.is_empty() {
                bodies.push(!comes_after(&receipt, period));
            }
            if overlaps || receipt.issuance_date <= horizon(period) {
                needed = bodies.len();
            }
        }
        Ok(())
    })?;
    let first = (size + 1).saturating_sub(bodies.len() as u64);
    // It ends with the first that shows that no more is to come.
    if let Some(edge) = bodies[needed..].iter().position(|has_body| !has_body) {
        bodies.truncate(needed + edge + 1);
    }
    Ok((tree, period.map_or_else(Run::default, |_| Run { first, bodies })))
}
