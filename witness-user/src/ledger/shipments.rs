//! Which of a ledger's files an archive has taken. Those that are not on its list are the queue.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use uuid::Uuid;

use super::access::{Mode, make_public_directory};
use super::keys::Keys;
use super::{Ledger, hashed_name, names_in};

/// A line with the archive's URL, and then one for each file. Only one process at a time has it open.
pub struct Shipments {
    file: File,
    sent: BTreeSet<String>,
}

impl Keys {
    fn shipments_directory(&self, ledger: Uuid) -> PathBuf {
        self.directory().join("archived").join(ledger.to_string())
    }

    /// Waits for whoever else is sending to the same archive.
    pub fn shipments(&self, ledger: Uuid, url: &str) -> Result<Shipments> {
        let directory = self.shipments_directory(ledger);
        let path = directory.join(hashed_name(url));
        let open = || {
            make_public_directory(&directory)?;
            let mut file =
                File::options().read(true).append(true).create(true).mode(Mode::Secret as u32).open(&path)?;
            file.lock()?;
            let text = std::io::read_to_string(&file)?;
            if text.is_empty() {
                file.write_all(url.as_bytes()).and_then(|()| file.sync_all())?;
            }
            Ok::<_, std::io::Error>(Shipments { file, sent: text.lines().skip(1).map(str::to_owned).collect() })
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    /// When an archive last took a file.
    pub fn last_shipment(&self, ledger: Uuid, url: &str) -> Option<SystemTime> {
        let list = self.shipments_directory(ledger).join(hashed_name(url)).metadata().ok()?;
        list.modified().ok().filter(|_| list.len() > url.len() as u64)
    }

    /// The URLs of the archives that the ledger has been given.
    pub fn archives(&self, ledger: Uuid) -> Result<Vec<String>> {
        let directory = self.shipments_directory(ledger);
        let url = |name| Ok(std::fs::read_to_string(directory.join(name))?.lines().next().map(str::to_owned));
        names_in(&directory)?.into_iter().filter_map(|name| url(name).transpose()).collect()
    }
}

impl Shipments {
    pub fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    /// `name` is a path within the ledger.
    pub fn has(&self, name: &str) -> bool {
        self.sent.contains(name)
    }

    /// A crash can lose this, after which the file is found to be there already.
    pub fn add(&mut self, name: String) -> Result<()> {
        self.file.write_all(format!("\n{name}").as_bytes()).context("cannot note what was archived")?;
        self.sent.insert(name);
        Ok(())
    }
}

impl Ledger {
    /// The path of one of its files, from its directory.
    pub fn name_of(&self, file: &Path) -> String {
        file.strip_prefix(&self.directory).unwrap_or(file).display().to_string()
    }
}
