//! Going through a ledger, one batch at a time.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};

use super::page::Opener;
use super::{Cursor, Filter, Page, Withheld};
use crate::audit::Ending;
use crate::event::{Label, Period, Time};
use crate::ledger::foreign::FileKind;
use crate::ledger::{Ledger, ReadError, Row, SegmentReader};
use crate::receipt::seal::{DataKey, DisclosureSecret};
use crate::receipt::{SegmentNumber, Start};
use crate::rules::{Rule, Rules};

#[derive(Clone)]
pub struct Reading {
    pub ledger: Ledger,
    /// None for a bundle.
    pub segments: Vec<SegmentNumber>,
    pub(super) is_bundle: bool,
    /// What is said of the first segment that is missing.
    pub(super) hole: Option<String>,
    /// What cannot pass it may be skipped unread.
    pub filter: Filter,
    pub secret: Option<DisclosureSecret>,
    /// Where to begin in a segment, if not at its first receipt.
    pub first_receipts: BTreeMap<SegmentNumber, u64>,
    /// The segments that it has finished are passed over.
    pub after: Cursor,
}

/// What a segment's two ends say.
pub struct Segment {
    pub number: SegmentNumber,
    pub start: Start,
    pub started: Time,
    /// When its last receipt was issued.
    pub ended: Time,
    pub live: bool,
    pub ending: Ending,
    /// The text of the rules in force.
    pub rules: Vec<u8>,
    pub(super) parsed_rules: OnceLock<Option<Rules>>,
    pub(super) key: Result<Opener, Withheld>,
}

impl Segment {
    pub fn rule(&self, name: &Label) -> Option<&Rule> {
        let parse = || Rules::stored(str::from_utf8(&self.rules).ok()?).ok();
        self.parsed_rules.get_or_init(parse).as_ref()?.rule(name)
    }
}

pub enum Visit<'a> {
    Begin(&'a Segment),
    Page(&'a Page<'a>),
    End(&'a Segment),
}

impl Reading {
    /// All of a ledger or a bundle, with nothing unsealed.
    pub fn of(ledger: Ledger) -> Result<Self> {
        let is_bundle = FileKind::of(ledger.directory())? == Some(FileKind::Bundle);
        Ok(Self {
            segments: if is_bundle { Vec::new() } else { ledger.existing_segments()? },
            hole: if is_bundle { None } else { ledger.first_hole()?.map(|hole| hole.to_string()) },
            is_bundle,
            ledger,
            filter: Filter::default(),
            secret: None,
            first_receipts: BTreeMap::new(),
            after: Cursor::default(),
        })
    }

    /// It has no index, so every question is answered by a visit.
    pub fn bundle(&self) -> Option<&Path> {
        self.is_bundle.then(|| self.ledger.directory())
    }

    /// The labels that what was typed can mean: a whole label, its last part with or without `.service`, or a uid.
    pub fn scopes_named(&self, typed: &[String]) -> Result<Vec<Label>> {
        let first =
            |segment: &SegmentNumber| self.ledger.read(*segment).and_then(|mut reader| reader.claimed_first()).ok();
        let segments = self.segments.iter().filter(|_| !typed.is_empty());
        let starts = segments.filter_map(first).filter_map(|first| first.issuer.runtime.witness.start);
        let mut known: BTreeSet<_> = starts.flat_map(|start| start.scopes).collect();
        if self.is_bundle && !typed.is_empty() {
            self.visit(|visit| {
                if let Visit::Begin(segment) = visit {
                    known.extend(segment.start.scopes.iter().cloned());
                }
                Ok(())
            })?;
        }
        let mut meant = Vec::new();
        for typed in typed {
            let is_meant = |label: &&Label| label.is_scope_called(typed);
            let listed = || known.iter().take(20).map(Label::as_str).collect::<Vec<_>>().join(", ");
            ensure!(
                known.iter().any(|it| is_meant(&it)),
                "the ledger has no scope called {typed}: it has {}",
                listed()
            );
            meant.extend(known.iter().filter(is_meant).cloned());
        }
        Ok(meant)
    }

    /// Visits segment after segment, and returns the first damage.
    pub fn visit(&self, mut visitor: impl FnMut(Visit) -> Result<()>) -> Result<Option<anyhow::Error>> {
        self.visit_while(|visit| visitor(visit).map(|()| true))
    }

    pub(super) fn visit_while(&self, mut visitor: impl FnMut(Visit) -> Result<bool>) -> Result<Option<anyhow::Error>> {
        let goes_on = Cell::new(true);
        let mut visitor = |visit: Visit| {
            goes_on.set(goes_on.get() && visitor(visit).map_err(ReadError::Unreadable)?);
            Ok(())
        };
        if let Some(path) = self.bundle() {
            return match super::bundle::visit(path, self, visitor) {
                Err(ReadError::Unreadable(error)) => Err(error),
                visited => Ok(visited.err().map(|damaged| damaged.in_file(path))),
            };
        }
        self.each_segment_while(|segment, reader| {
            visitor(Visit::Begin(segment))?;
            // Otherwise the times of all its rows would be read.
            let is_elsewhere = |recorded| !self.filter.period.overlaps(recorded);
            if self.filter.period != Period::ALWAYS && reader.period().is_ok_and(|it| it.is_some_and(is_elsewhere)) {
                return visitor(Visit::End(segment)).map(|()| goes_on.get());
            }
            self.first_receipts.get(&segment.number).into_iter().for_each(|first| reader.seek(*first));
            // Other cores unpack the next rows while this one visits the last, and then fetches those after them.
            let (mut rows, mut pages) = (reader.next_rows(self.filter.period), Vec::new());
            while goes_on.get() {
                let mut next = Vec::new();
                let later = rayon::in_place_scope(|scope| {
                    let rows: &[Row] = rows.as_deref().unwrap_or_default();
                    scope.spawn(|_| next = rows.par_iter().map(|row| Page::of(segment, row, &self.filter)).collect());
                    pages.drain(..).try_for_each(|page: Result<Page, _>| visitor(Visit::Page(&page?)))?;
                    Ok::<_, ReadError>(if rows.is_empty() {
                        Ok(Vec::new())
                    } else {
                        reader.next_rows(self.filter.period)
                    })
                })?;
                if std::mem::replace(&mut rows, later)?.is_empty() {
                    break;
                }
                pages = next;
            }
            visitor(Visit::End(segment)).map(|()| goes_on.get())
        })
    }

    /// A segment that is damaged does not hide the others: the first such is returned.
    pub(super) fn each_segment(
        &self,
        mut take: impl FnMut(&Segment, &mut SegmentReader) -> Result<(), ReadError>,
    ) -> Result<Option<anyhow::Error>> {
        self.each_segment_while(|segment, reader| take(segment, reader).map(|()| true))
    }

    pub(super) fn each_segment_while(
        &self,
        mut take: impl FnMut(&Segment, &mut SegmentReader) -> Result<bool, ReadError>,
    ) -> Result<Option<anyhow::Error>> {
        let mut damage = self.hole.clone().map(anyhow::Error::msg);
        for &number in self.segments.iter().filter(|number| !self.after.has_finished(**number)) {
            match self
                .ledger
                .read(number)
                .and_then(|mut reader| take(&self.describe(number, &mut reader)?, &mut reader))
            {
                Ok(true) => {}
                Ok(false) => break,
                Err(ReadError::Unreadable(error)) => return Err(error),
                Err(damaged) => drop(damage.get_or_insert(damaged.in_segment(number))),
            }
        }
        Ok(damage)
    }

    pub(super) fn describe(&self, number: SegmentNumber, reader: &mut SegmentReader) -> Result<Segment, ReadError> {
        let (first, last) = (reader.claimed_first()?, reader.claimed_last()?);
        let (start, rules) = reader.claimed_start()?;
        let key = match &self.secret {
            _ if start.discard_arguments => Err(Withheld::Discarded),
            None => Err(Withheld::NoSecret),
            Some(secret) => (self.ledger.wrapped_key(number).map_err(ReadError::Unreadable)?)
                .ok_or(Withheld::NoDataKey)
                .and_then(|it| DataKey::unwrap(&it, secret, &first.subject.chain.chain_id).ok_or(Withheld::Unopenable))
                .map(|key| Opener::Key(Arc::new(key))),
        };
        Ok(Segment {
            number,

            started: first.action().timestamp,
            ended: last.issuance_date,
            live: reader.was_live(),
            ending: Ending::of(&start, first.action().timestamp, &last, reader.was_live()),
            start,
            rules,
            parsed_rules: OnceLock::new(),
            key,
        })
    }
}
