//! An archive, or a copy of one, in a directory: `HOST/LEDGER/` holds what that ledger's own directory does.

use std::path::{Path, PathBuf};

use anyhow::Result;
use uuid::Uuid;

use super::{Ledger, names_in};
use crate::event::Label;

pub struct Archive {
    pub directory: PathBuf,
    /// As the auditor named it.
    pub name: Label,
    /// Each file's time is when a server took it, which the host could not choose.
    pub is_dated: bool,
}

impl Archive {
    pub fn is_host(name: &str) -> bool {
        name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    pub fn hosts(directory: &Path) -> Result<Vec<String>> {
        Ok(names_in(directory)?.into_iter().filter(|name| Self::is_host(name)).collect())
    }

    pub fn ledgers(&self, host: &str) -> Result<Vec<(Uuid, Ledger)>> {
        let directory = self.directory.join(host);
        let ledger = |name: String| Some((name.parse().ok()?, Ledger::at(directory.join(name))));
        Ok(names_in(&directory)?.into_iter().filter_map(ledger).collect())
    }
}
