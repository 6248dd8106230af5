//! One round of anchoring. The ledger is the queue: a checkpoint is due until it has its token, and a file until it
//! is on the archive's list.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use uuid::Uuid;

use crate::ledger::keys::Keys;
use crate::ledger::{CheckpointName, Ledger};
use crate::offsite::{Notary, Store, StoreAddress};
use crate::receipt::{Digest, SegmentNumber};

/// A ledger, as those who anchor it need to know it.
#[derive(Clone)]
pub struct Source {
    pub ledger: Ledger,
    pub keys: Keys,
    pub id: Uuid,
    pub host: String,
}

impl Source {
    /// When the latest checkpoint that has the notary's token got it.
    pub fn last_stamp(&self, notary: &Notary) -> Option<SystemTime> {
        let (suffix, checkpoints) = (notary.suffix(), self.ledger.checkpoints().ok()?);
        let token = checkpoints.0.into_values().flatten().rfind(|token| token.ends_with(&suffix))?;
        self.ledger.checkpoint_file(token).metadata().ok()?.modified().ok()
    }

    /// The latest first, since it covers the others. `stored` is called after each token.
    pub fn stamp(&self, notary: &mut Notary, stored: impl Fn()) -> Result<()> {
        let suffix = notary.suffix();
        for (name, tokens) in self.ledger.checkpoints()?.0.into_iter().rev() {
            let token = format!("{name}{suffix}");
            if tokens.contains(&token) {
                continue;
            }
            let Some(checkpoint) = self.ledger.checkpoint(name, &[])? else { continue };
            let answer = notary.attest(Digest::of(&checkpoint.note))?;
            // Another recorder of the ledger may have asked too, or pruned it meanwhile.
            let _lock = self.keys.lock()?;
            if self.ledger.checkpoint_file(name).exists() && !self.ledger.checkpoint_file(&token).exists() {
                self.ledger.add_checkpoint_file(token, &answer)?;
                stored();
            }
        }
        Ok(())
    }
}

pub struct Shipper {
    source: Source,
    address: StoreAddress,
    with_data_keys: bool,
    /// The archive has something else under these names, so they are not tried again.
    taken: BTreeSet<String>,
}

enum Parcel {
    Required(PathBuf),
    /// Only a crashed segment has a log, and a data key may have been destroyed.
    Optional(PathBuf),
    /// If one was asked for twice, the archive has the earlier, which is the better.
    Token(PathBuf),
}

/// No file goes unless those before it have gone.
#[derive(Default)]
struct Consignment {
    parcels: Vec<Parcel>,
    /// The archive cannot be verified without it, from this segment on.
    needed_from: Option<SegmentNumber>,
}

impl Shipper {
    pub fn new(source: Source, address: StoreAddress, with_data_keys: bool) -> Self {
        Self { source, address, with_data_keys, taken: BTreeSet::new() }
    }

    pub fn last_shipment(&self) -> Option<SystemTime> {
        self.source.keys.last_shipment(self.source.id, &self.address.to_string())
    }

    /// For the segments up to `confirm`, the archive is asked what it has, whatever the list says.
    pub fn ship(&mut self, confirm: Option<SegmentNumber>) -> Result<()> {
        self.send(self.consignments(&[])?, confirm)
    }

    /// On return the archive has each of these segments, even one with no last checkpoint. None may be live.
    pub fn hand_over(&mut self, segments: &[SegmentNumber]) -> Result<()> {
        self.send(self.consignments(segments)?, segments.last().copied())
    }

    fn send(&mut self, consignments: Vec<Consignment>, confirm: Option<SegmentNumber>) -> Result<()> {
        let Source { ledger, keys, id, host } = &self.source;
        let mut shipments = keys.shipments(*id, &self.address.to_string())?;
        // Early and late in a boot, a directory on another machine is only an empty place to mount it.
        ensure!(
            confirm.is_some() || shipments.is_empty() || !self.address.is_directory_without(host),
            "what was sent to it is not there: mount it, or run `witness anchor` to send it all again"
        );
        let store = LazyCell::new(|| Store::open(&self.address, Some(host)));
        let store = || store.as_ref().map_err(|error| anyhow!("{error:#}"));
        let mut conflict = None;
        for Consignment { parcels, needed_from } in consignments {
            let is_confirmed = needed_from.is_some() && needed_from <= confirm;
            for parcel in &parcels {
                let (Parcel::Required(path) | Parcel::Optional(path) | Parcel::Token(path)) = parcel;
                let name = ledger.name_of(path);
                if shipments.has(&name) && !is_confirmed {
                    continue;
                }
                let file = match File::open(path) {
                    Err(error) if error.kind() == ErrorKind::NotFound && matches!(parcel, Parcel::Required(_)) => break,
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    file => file.with_context(|| format!("cannot read {}", path.display()))?,
                };
                let object = format!("{host}/{id}/{name}");
                if shipments.has(&name) && store()?.size_of(&object)? == Some(file.metadata()?.len()) {
                    continue;
                }
                if !self.taken.contains(&name) && store()?.create(&object, &file)? || matches!(parcel, Parcel::Token(_))
                {
                    shipments.add(name)?;
                } else {
                    self.taken.insert(conflict.insert(name).clone());
                    break;
                }
            }
        }
        conflict
            .map_or(Ok(()), |name| bail!("it has another {name} than this ledger: run `witness verify --against` it"))
    }

    /// The small ones come first. A segment goes with its last checkpoint, or without if it is among `leaving`.
    fn consignments(&self, leaving: &[SegmentNumber]) -> Result<Vec<Consignment>> {
        let ledger = &self.source.ledger;
        let of_segment = |segment| {
            let [log, file] = ledger.segment_files(segment);
            let key = self.with_data_keys.then(|| Parcel::Optional(ledger.data_key_file(segment)));
            let parcels = key.into_iter().chain([Parcel::Optional(log), Parcel::Required(file)]).collect();
            Consignment { parcels, needed_from: Some(segment) }
        };
        let of_checkpoint = |(name, tokens): (CheckpointName, Vec<String>)| {
            let mut consignment = if name.is_end() { of_segment(name.segment) } else { Consignment::default() };
            consignment.parcels.push(Parcel::Required(ledger.checkpoint_file(name)));
            consignment.parcels.extend(tokens.iter().map(|token| Parcel::Token(ledger.checkpoint_file(token))));
            consignment
        };
        let of_rotation =
            |file| Consignment { parcels: vec![Parcel::Required(file)], needed_from: Some(SegmentNumber(0)) };
        let listed = ledger.checkpoints()?;
        let unclosed = Vec::from_iter(leaving.iter().copied().filter(|it| !listed.has_end_of(*it)).map(of_segment));
        let mut checkpoints = Vec::from_iter(listed.0);
        checkpoints.sort_by_key(|(name, _)| name.is_end());
        let rotations = ledger.rotations().files()?.into_iter().map(of_rotation);
        Ok(rotations.chain(checkpoints.into_iter().map(of_checkpoint)).chain(unclosed).collect())
    }
}
