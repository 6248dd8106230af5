//! What an operator does to a ledger. Each act is signed first, in a segment of its own, and then carried out.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Settings;
use super::board::Board;
use super::control::{self, Task};
use super::delivery::{Shipper, Source};
use super::office::{Office, OpenSegment};
use super::survey::Since;
use crate::audit::{self, Provenance, Question};
use crate::event::{Label, Period, Time};
use crate::ledger::keys::{Keys, KeysLock, SystemEntropy};
use crate::ledger::{CheckpointName, Ledger, ReadError};
use crate::offsite::StoreAddress;
use crate::plumbing::require_root;
use crate::plumbing::sudo_user;
use crate::receipt::{Act, Identity, KeyRotation, Pruned, SegmentNumber, Stop, Upkeep};
use crate::rules::Rules;
use crate::sensor::Host;

/// A writer that watches nothing. It holds the keys' lock for as long as it lives.
struct Clerk {
    office: Office,
    lock: KeysLock,
}

impl Clerk {
    fn new(settings: &Settings) -> Result<Self> {
        require_root("sign")?;
        let ledger = Ledger::at(&settings.ledger);
        ledger.existing_segments()?;
        ensure!(
            is_original(settings)?,
            "no recorder has written to {} with these keys, so it may be a copy: name the ledger itself",
            ledger.directory().display()
        );
        Self::open(settings)
    }

    fn open(settings: &Settings) -> Result<Self> {
        let board = Board::new(settings.space(), Vec::new(), Label::new("none"), Vec::new());
        let (office, lock) = Office::open(Host::inspect()?, settings.clone(), Rules::built_in().into(), board)?;
        office.alerts.start()?;
        Ok(Self { office, lock })
    }

    /// Gives each segment that has ended its last checkpoint, and lets go of the lock.
    fn take_stock(settings: &Settings) -> Result<Office> {
        let mut clerk = Self::new(settings)?;
        clerk.office.take_stock(&clerk.lock)?;
        Ok(clerk.office)
    }

    fn begin(&mut self) -> Result<OpenSegment> {
        self.office.start_segment(&self.lock, Time::now(), Since::Start { idle: &[], boot: None })
    }

    /// Durable on return.
    fn sign(&mut self, mut segment: OpenSegment, act: Act) -> Result<()> {
        let upkeep = Upkeep { uid: sudo_user().unwrap_or(0), act };
        self.office.close(&mut segment, Time::now(), Stop::default(), Some(upkeep))
    }
}

/// In a copy, a segment that is still being written would look ended.
fn is_original(settings: &Settings) -> Result<bool> {
    Ok(Keys::at(&settings.keys).heads().id_at(&Ledger::at(&settings.ledger))?.is_some())
}

/// Makes the keys and the ledger's directory, as a recorder's first start would.
pub(super) fn prepare(settings: &Settings) -> Result<()> {
    Clerk::open(settings).map(drop)
}

/// Has all that is in the ledger covered by a checkpoint.
pub fn checkpoint(settings: &Settings) -> Result<()> {
    let ledger = Ledger::at(&settings.ledger);
    if !is_original(settings)? {
        return Ok(());
    }
    control::order(&ledger, Task::Checkpoint)?;
    for segment in ledger.existing_segments()? {
        if !ledger.checkpoint_file(CheckpointName::end_of(segment)).exists() && !is_live(&ledger, segment)? {
            return Clerk::take_stock(settings).map(drop);
        }
    }
    Ok(())
}

/// How we learn what an archive lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thoroughness {
    ByTheList,
    /// It takes a request for each file.
    ByAsking,
}

/// Sends each anchor all that it lacks, and returns how each fared.
pub fn anchor(settings: &Settings, thoroughness: Thoroughness) -> Result<Vec<(String, Result<()>)>> {
    let source = Clerk::take_stock(settings)?.source();
    control::order(&source.ledger, Task::Checkpoint)?;
    let confirm = (thoroughness == Thoroughness::ByAsking).then_some(SegmentNumber(u32::MAX));
    let mut results =
        Vec::from_iter(settings.anchors.notaries().map(|mut it| (it.to_string(), source.stamp(&mut it, || ()))));
    results.extend(settings.anchors.archive.clone().map(|address| {
        (format!("the archive {address}"), Shipper::new(source, address, settings.anchors.with_data_keys).ship(confirm))
    }));
    Ok(results)
}

/// Returns the new key.
pub fn rotate(settings: &Settings) -> Result<Identity> {
    let mut clerk = Clerk::new(settings)?;
    let (segment, Source { ledger, keys, .. }) = (clerk.begin()?, clerk.office.source());
    let old = clerk.office.signers().clone();
    let new = keys.commit_rotation(&clerk.lock, &old, &mut SystemEntropy)?;
    ledger.rotations().copy_from(&keys.rotations())?;
    clerk.sign(segment, Act::Rotate(KeyRotation::between(old.classical.identity(), &new).into()))?;
    keys.finish_rotation(&clerk.lock)?;
    drop(clerk);
    control::order(&ledger, Task::Roll).context("the keys are rotated, but a recorder still has the old ones")?;
    Ok(new)
}

/// A live segment is closed first, since its writer has the key in memory.
pub fn forget(settings: &Settings, segments: &[SegmentNumber]) -> Result<()> {
    let ledger = Ledger::at(&settings.ledger);
    let live = || segments.iter().find(|segment| is_live(&ledger, **segment).unwrap_or(true));
    require_root("sign")?;
    if live().is_some() {
        control::order(&ledger, Task::Roll)?;
    }
    let mut clerk = Clerk::new(settings)?;
    if let Some(segment) = live() {
        bail!("segment {segment} is being written, and its recorder did not close it: stop that first");
    }
    let segment = clerk.begin()?;
    clerk.sign(segment, Act::Forget(segments.to_vec()))?;
    segments.iter().try_for_each(|segment| ledger.destroy_data_key(*segment))
}

/// The oldest segments, up to the first that is live or has anything from `before` on.
pub fn older_than(ledger: &Ledger, before: Time) -> Result<Vec<SegmentNumber>> {
    let (segments, mut count) = (ledger.existing_segments()?, 0);
    for (place, segment) in segments.iter().enumerate() {
        match ledger.last_receipt(*segment, None)? {
            _ if is_live(ledger, *segment)? => break,
            Some(last) if last.issuance_date >= before => break,
            Some(_) => count = place + 1,
            // It has no time of its own, and goes with the next that has.
            None => {}
        }
    }
    Ok(segments[..count].to_vec())
}

/// Removes every segment up to one, once each archive that the ledger has ever been given is seen to have them.
pub fn prune(settings: &Settings, through: SegmentNumber, without_archive: bool) -> Result<Pruned> {
    let office = Clerk::take_stock(settings)?;
    let source = office.source();
    let Source { ledger, keys, id, .. } = &source;
    let (segments, lineage) = (ledger.segments()?, keys.lineage()?);
    let leaving = &segments[..segments.partition_point(|segment| *segment <= through)];
    let mut pruned = ledger.pruned(lineage.as_ref())?.unwrap_or(Pruned { damaged: None, through, until: Time(0) });
    for segment in leaving {
        ensure!(!is_live(ledger, *segment)?, "segment {segment} is being written");
        pruned.until =
            ledger.last_receipt(*segment, None)?.map_or(pruned.until, |it| it.issuance_date.max(pruned.until));
    }
    // Looked for first, since one that is written while the others are sent would be left behind.
    let listed = ledger.checkpoints()?;
    let unclosed = leaving.iter().find(|segment| !listed.has_end_of(**segment));
    // Before the verifying, which would otherwise be repeated for as long as an archive is down.
    let is_archived = !without_archive && archive(&source, settings, leaving)?;
    // So that pruning launders nothing.
    let question = Question::new(ledger.clone(), Provenance::Host(keys.heads()), lineage, Period::ALWAYS)?;
    pruned.damaged =
        pruned.damaged.map_or_else(|| audit::first_altered(&question, through), |earlier| Ok(Some(earlier)))?;
    pruned.through = pruned.through.max(through);
    // A damaged segment never gets one. For a sound one it could not be written, and the archive needs it.
    if let Some(segment) = unclosed.filter(|_| is_archived && pruned.damaged.is_none()) {
        bail!(
            "nothing was pruned, since segment {segment} has no last checkpoint to archive: \
             make sure that {} can be written, or use `witness prune --without-archive`",
            ledger.checkpoint_file(CheckpointName::end_of(*segment)).display()
        );
    }

    let mut clerk = Clerk { lock: keys.lock()?, office };
    ensure!(ledger.segments()?.first() == segments.first(), "the ledger was pruned meanwhile: try again");
    let segment = clerk.begin()?;
    clerk.sign(segment, Act::Prune(pruned.clone()))?;
    // The heads go first, or the next writer would miss their segments.
    keys.heads().remove_through(*id, pruned.through)?;
    ledger.remove_through(pruned.through)?;
    Ok(pruned)
}

/// False if the ledger has no archive.
fn archive(source: &Source, settings: &Settings, segments: &[SegmentNumber]) -> Result<bool> {
    let mut urls = BTreeSet::from_iter(source.keys.archives(source.id)?);
    urls.extend(settings.anchors.archive.as_ref().map(StoreAddress::to_string));
    for url in &urls {
        let named = settings.anchors.archive.clone().filter(|named| named.to_string() == *url);
        let with_data_keys = named.is_some() && settings.anchors.with_data_keys;
        let mut shipper =
            Shipper::new(source.clone(), named.map_or_else(|| StoreAddress::parse(url), Ok)?, with_data_keys);
        shipper.hand_over(segments).map_err(|error| {
            anyhow!(
                "nothing was pruned, since {url} may not have it ({error:#}): \
                 mend that, or use `witness prune --without-archive`"
            )
        })?;
    }
    Ok(!urls.is_empty())
}

/// Prunes what is older than `kept`.
pub(super) fn retain(settings: &Settings, kept: Duration) -> Result<()> {
    let (ledger, before) = (Ledger::at(&settings.ledger), Time::now().0.saturating_sub(kept.as_micros().try_into()?));
    let due = older_than(&ledger, Time(before))?;
    // A pruning is not worth a receipt that only takes the place of another's.
    let is_pruning = |segment| Ok(ledger.last_receipt(segment, None)?.is_some_and(|it| it.statement().prune.is_some()));
    let is_worthwhile = due.iter().copied().map(is_pruning).collect::<Result<Vec<_>>>()?.contains(&false);
    if let Some(through) = due.last().filter(|_| is_worthwhile) {
        prune(settings, *through, false)?;
        log::info!("pruned the ledger through segment {through}");
    }
    Ok(())
}

fn is_live(ledger: &Ledger, segment: SegmentNumber) -> Result<bool> {
    Ok(ReadError::unless_damaged(ledger.read(segment))?.is_some_and(|reader| reader.was_live()))
}
