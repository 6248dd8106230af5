//! Going through a bundle as through a ledger.

use std::collections::BTreeMap;
use std::path::Path;

use super::page::Opener;
use super::{Page, Reading, Segment, Visit};
use crate::audit::Ending;
use crate::event::Time;
use crate::ledger::bundle::{Item, Line, Reader};
use crate::ledger::{ReadError, Stored};
use crate::receipt::{Receipt, Unverified};

pub(super) fn visit(
    path: &Path,
    Reading { filter, after, .. }: &Reading,
    mut visitor: impl FnMut(Visit) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let mut visitor = |visit: Visit| {
        let (Visit::Begin(segment) | Visit::Page(&Page { segment, .. }) | Visit::End(segment)) = visit;
        if after.has_finished(segment.number) { Ok(()) } else { visitor(visit) }
    };
    let mut ends = BTreeMap::new();
    each_batch(path, |items| {
        let last = claimed(&items[items.len() - 1])?;
        ends.insert(last.subject.chain.chain_id, last.issuance_date);
        Ok(())
    })?;
    let mut current: Option<Segment> = None;
    each_batch(path, |items| {
        let first = claimed(&items[0])?;
        if let Some(start) = first.statement().start.as_deref() {
            current.iter().try_for_each(|segment| visitor(Visit::End(segment)))?;
            let ended = ends.get(&first.subject.chain.chain_id).copied().unwrap_or(Time::MAX);
            visitor(Visit::Begin(current.insert(Segment {
                number: start.segment,
                start: start.clone(),
                started: first.action().timestamp,
                ended,
                live: false,
                ending: Ending::out_of_sight(ended),
                rules: stored(&items[0]).body.to_vec(),
                parsed_rules: Default::default(),
                key: Ok(Opener::InClear),
            })))?;
        }
        let segment = current.as_ref().ok_or_else(|| ReadError::Damaged("it has no start".into()))?;
        visitor(Visit::Page(&Page::of_stored(segment, items.iter().map(stored).collect(), filter)?))
    })?;
    current.iter().try_for_each(|segment| visitor(Visit::End(segment)))
}

/// Each with at least one receipt, and only those that have their bodies.
fn each_batch(path: &Path, mut take: impl FnMut(Vec<Item>) -> Result<(), ReadError>) -> Result<(), ReadError> {
    let (_, mut reader) = Reader::open(path)?;
    while let Some(line) = reader.next_line()? {
        let Line::Receipts(mut items) = line else { continue };
        items.retain(|item| item.body.is_some());
        if !items.is_empty() {
            take(items)?;
        }
    }
    Ok(())
}

fn claimed(item: &Item) -> Result<Receipt, ReadError> {
    Ok(Unverified::parse(item.receipt.as_bytes())?.claimed())
}

fn stored(item: &Item) -> Stored<'_> {
    let [body, sealed] = [&item.body, &item.arguments].map(|part| part.as_ref().map_or(&[][..], |bytes| &bytes.0));
    Stored { line: item.receipt.as_bytes(), body, sealed }
}
