//! One round of anchoring. The ledger is the queue: a checkpoint is due until it has its token, and a file until it
//! is on the archive's list.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use crate::ledger::keys::Keys;
use crate::ledger::{CheckpointName, Ledger, Shipments};
use crate::offsite::{Notary, Store, StoreAddress};
use crate::receipt::Digest;

/// A ledger, as those who anchor it need to know it.
#[derive(Clone)]
pub struct Source {
    pub ledger: Ledger,
    pub keys: Keys,
    pub id: Uuid,
    pub host: String,
}

impl Source {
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
    pub address: StoreAddress,
    with_data_keys: bool,
    /// The archive has something else under these names, so they are not tried again.
    taken: BTreeSet<String>,
}

impl Shipper {
    pub fn new(source: Source, address: StoreAddress, with_data_keys: bool) -> Self {
        Self { source, address, with_data_keys, taken: BTreeSet::new() }
    }

    pub fn shipments(&self) -> Result<Shipments> {
        self.source.keys.shipments(self.source.id, &self.address.to_string())
    }

    pub fn ship(&mut self) -> Result<()> {
        let (mut shipments, mut store) = (self.shipments()?, None);
        let Source { ledger, id, host, .. } = &self.source;
        for group in self.groups()? {
            for path in group {
                let name = ledger.name_of(&path);
                if shipments.has(&name) {
                    continue;
                }
                if self.taken.contains(&name) {
                    break;
                }
                let file = match File::open(&path) {
                    // Only a crashed segment has a log, and a data key may have been destroyed.
                    Err(error)
                        if error.kind() == ErrorKind::NotFound && path.extension() != Some("sqlite".as_ref()) =>
                    {
                        continue;
                    }
                    Err(error) if error.kind() == ErrorKind::NotFound => break,
                    file => file.with_context(|| format!("cannot read {}", path.display()))?,
                };
                let store = match &store {
                    Some(store) => store,
                    None => &*store.insert(Store::open(&self.address, Some(host))?),
                };
                // If a token was asked for twice, the archive has the earlier one.
                let is_token = CheckpointName::behind(name.rsplit('/').next().unwrap_or_default()).is_some()
                    && path.extension() != Some("checkpoint".as_ref());
                if store.create(&format!("{host}/{id}/{name}"), &file)? || is_token {
                    shipments.add(name)?;
                } else {
                    self.taken.insert(name);
                    break;
                }
            }
        }
        let taken = self.taken.first();
        ensure!(
            taken.is_none(),
            "it has another {} than this ledger: run `witness verify --against` it",
            taken.map_or("", String::as_str)
        );
        Ok(())
    }

    /// No file goes unless those before it in its group have gone. The small ones come first.
    fn groups(&self) -> Result<Vec<Vec<PathBuf>>> {
        let ledger = &self.source.ledger;
        let mut checkpoints = Vec::from_iter(ledger.checkpoints()?.0);
        checkpoints.sort_by_key(|(name, _)| name.is_end());
        let group = |(name, tokens): (CheckpointName, Vec<String>)| {
            let mut files = Vec::new();
            if name.is_end() {
                files.extend(self.with_data_keys.then(|| ledger.data_key_file(name.segment)));
                files.extend(ledger.segment_files(name.segment));
            }
            files.extend([name.to_string()].iter().chain(&tokens).map(|file| ledger.checkpoint_file(file)));
            files
        };
        let rotations = ledger.rotations().files()?.into_iter().map(|file| vec![file]);
        Ok(rotations.chain(checkpoints.into_iter().map(group)).collect())
    }
}
