//! What an operator does to a ledger. Each act is signed first, in a segment of its own, and then carried out.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::control::{self, Board, Request};
use super::delivery::{Shipper, Source};
use super::office::{Office, OpenSegment};
use super::survey::Since;
use super::{Settings, sudo_user};
use crate::audit;
use crate::event::{Label, Time};
use crate::ledger::keys::{Keys, KeysLock};
use crate::ledger::{CheckpointName, Ledger, ReadError, StoredHead};
use crate::offsite::StoreAddress;
use crate::receipt::{Act, Identity, KeyRotation, Pruned, SegmentNumber, Stop, SystemEntropy, Upkeep};
use crate::rules::Rules;
use crate::sensor::Host;

/// A writer that watches nothing. It holds the keys' lock for as long as it lives.
struct Clerk {
    office: Office,
    lock: KeysLock,
}

impl Clerk {
    fn new(settings: &Settings) -> Result<Self> {
        ensure!(nix::unistd::geteuid().is_root(), "only root can sign: use sudo");
        Ledger::at(&settings.ledger).existing_segments()?;
        let board = Board::new(Vec::new(), Label::new("none"), Vec::new());
        let (office, lock) = Office::open(Host::inspect()?, settings.clone(), Rules::built_in().into(), board)?;
        office.alerts.start()?;
        Ok(Self { office, lock })
    }

    /// Also gives each segment that has ended its last checkpoint.
    fn source(settings: &Settings) -> Result<Source> {
        let mut clerk = Self::new(settings)?;
        clerk.office.take_stock(&clerk.lock)?;
        Ok(clerk.office.source())
    }

    fn begin(&mut self) -> Result<OpenSegment> {
        self.office.start_segment(&self.lock, Time::now(), Since::Start { idle: &[] })
    }

    /// Durable on return.
    fn sign(&mut self, mut segment: OpenSegment, act: Act) -> Result<()> {
        let (stop, upkeep) =
            (Stop { continued: false, idle: Vec::new() }, Upkeep { uid: sudo_user().unwrap_or(0), act });
        self.office.close(&mut segment, Time::now(), stop, Some(upkeep))
    }
}

/// Has all that is in the ledger covered by a checkpoint.
pub fn checkpoint(settings: &Settings) -> Result<()> {
    let ledger = Ledger::at(&settings.ledger);
    control::order(&ledger, Request::Checkpoint)?;
    for segment in ledger.existing_segments()? {
        if !ledger.checkpoint_file(CheckpointName::end_of(segment)).exists() && !is_live(&ledger, segment)? {
            return Clerk::source(settings).map(drop);
        }
    }
    Ok(())
}

/// Sends each anchor all that it lacks, and returns how each fared.
pub fn anchor(settings: &Settings) -> Result<Vec<(String, Result<()>)>> {
    let source = Clerk::source(settings)?;
    control::order(&source.ledger, Request::Checkpoint)?;
    let mut results =
        Vec::from_iter(settings.anchors.notaries().map(|mut it| (it.to_string(), source.stamp(&mut it, || ()))));
    results.extend(settings.anchors.archive.clone().map(|address| {
        (format!("the archive {address}"), Shipper::new(source, address, settings.anchors.with_data_keys).ship())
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
    control::order(&ledger, Request::Roll).context("the keys are rotated, but a recorder still has the old ones")?;
    Ok(new)
}

/// A live segment is closed first, since its writer has the key in memory.
pub fn forget(settings: &Settings, segments: &[SegmentNumber]) -> Result<()> {
    let ledger = Ledger::at(&settings.ledger);
    let live = || segments.iter().find(|segment| is_live(&ledger, **segment).unwrap_or(true));
    ensure!(nix::unistd::geteuid().is_root(), "only root can sign: use sudo");
    if live().is_some() {
        control::order(&ledger, Request::Roll)?;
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

/// Removes every segment up to one, after making sure that each archive has them. With `None` those are the archives
/// that the ledger has been given.
pub fn prune(settings: &Settings, through: SegmentNumber, archives: Option<Vec<StoreAddress>>) -> Result<Pruned> {
    let source = Clerk::source(settings)?;
    let remembered = || source.keys.archives(source.id)?.iter().map(|url| StoreAddress::parse(url)).collect();
    for address in archives.map_or_else(remembered, Ok)? {
        let mut shipper = Shipper::new(source.clone(), address, settings.anchors.with_data_keys);
        if first_unsent(&source, &shipper, through)?.is_some() {
            let shipped = shipper.ship();
            if let Some(segment) = first_unsent(&source, &shipper, through)? {
                let why = shipped.err().map_or_else(String::new, |error| format!(" ({error:#})"));
                bail!(
                    "nothing was pruned, since {} has not taken segment {segment}{why}: mend that, or give --without-archive",
                    shipper.address
                );
            }
        }
    }
    remove(&source, settings, through)
}

/// Prunes what is older than `kept`, as far as the archive has it.
pub(super) fn retain(source: &Source, settings: &Settings, kept: Duration) -> Result<()> {
    let before = Time(Time::now().0.saturating_sub(kept.as_micros().try_into()?));
    let mut due = older_than(&source.ledger, before)?;
    if let Some((address, through)) = settings.anchors.archive.clone().zip(due.last()) {
        let unsent = first_unsent(source, &Shipper::new(source.clone(), address, false), *through)?;
        due.retain(|segment| unsent.is_none_or(|unsent| *segment < unsent));
    }
    // A pruning is not worth a receipt that takes the place of another's.
    let is_pruning =
        |segment| Ok(source.ledger.last_receipt(segment, None)?.is_some_and(|it| it.statement().prune.is_some()));
    let is_worthwhile = due.iter().copied().map(is_pruning).collect::<Result<Vec<_>>>()?.contains(&false);
    if let Some(through) = due.last().filter(|_| is_worthwhile) {
        remove(source, settings, *through)?;
        log::info!("pruned the ledger through segment {through}");
    }
    Ok(())
}

/// A segment that is too damaged for a last checkpoint is never sent, and not waited for.
fn first_unsent(source: &Source, shipper: &Shipper, through: SegmentNumber) -> Result<Option<SegmentNumber>> {
    let (shipments, ledger) = (shipper.shipments()?, &source.ledger);
    for segment in ledger.segments()?.into_iter().filter(|it| *it <= through && !shipments.has_segment(ledger, *it)) {
        if ledger.checkpoint_file(CheckpointName::end_of(segment)).exists() || is_sound(source, segment)? {
            return Ok(Some(segment));
        }
    }
    Ok(None)
}

fn is_sound(Source { ledger, keys, id, .. }: &Source, segment: SegmentNumber) -> Result<bool> {
    let lineage = Keys::lineage(keys)?.context("the keys directory has no witness.pub")?;
    match keys.heads().read(*id, segment, &lineage)? {
        StoredHead::Invalid => Ok(false),
        StoredHead::Absent => audit::is_unbroken(ledger, *id, segment, &lineage, None),
        StoredHead::Valid(head) => audit::is_unbroken(ledger, *id, segment, &lineage, Some(head)),
    }
}

/// The segments are checked first, so that pruning launders nothing.
fn remove(source: &Source, settings: &Settings, through: SegmentNumber) -> Result<Pruned> {
    let Source { ledger, keys, id, .. } = source;
    let (segments, lineage) = (ledger.segments()?, keys.lineage()?);
    let earlier = ledger.pruned(lineage.as_ref())?;
    let mut pruned = earlier.map_or(Pruned { damaged: None, through: SegmentNumber(0), until: Time(0) }, |it| Pruned {
        damaged: None,
        ..it
    });
    for segment in (pruned.through.0 + 1..=through.0).map(SegmentNumber) {
        let is_here = segments.binary_search(&segment).is_ok();
        ensure!(!is_here || !is_live(ledger, segment)?, "segment {segment} is being written");
        match is_here && is_sound(source, segment)? {
            true => {
                pruned.until =
                    ledger.last_receipt(segment, None)?.map_or(pruned.until, |it| it.issuance_date.max(pruned.until))
            }
            false => pruned.damaged = pruned.damaged.or(Some(segment)),
        }
        pruned.through = segment;
    }
    let mut clerk = Clerk::new(settings)?;
    ensure!(ledger.segments()?.first() == segments.first(), "the ledger was pruned meanwhile: try again");
    let segment = clerk.begin()?;
    clerk.sign(segment, Act::Prune(pruned.clone()))?;
    // The heads go first, or the next writer would miss their segments.
    keys.heads().remove_through(*id, pruned.through)?;
    ledger.remove_through(pruned.through)?;
    Ok(pruned)
}

fn is_live(ledger: &Ledger, segment: SegmentNumber) -> Result<bool> {
    Ok(ReadError::unless_damaged(ledger.read(segment))?.is_some_and(|reader| reader.was_live()))
}
