//! What a recorder notes of a scope, for the next one.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Keys;
use crate::event::Label;
use crate::ledger::access::{self, Mode};
use crate::ledger::hashed_name;

impl Keys {
    /// The units that were last being followed for a scope.
    pub fn followed(&self, scope: &Label) -> Result<Vec<String>> {
        let path = self.followed_file(scope);
        let text = if path.exists() { std::fs::read_to_string(&path) } else { Ok(String::new()) };
        Ok(text.with_context(|| format!("cannot read {}", path.display()))?.lines().map(str::to_owned).collect())
    }

    pub fn remember_followed(&self, scope: &Label, units: &[String]) -> Result<()> {
        let lines: String = units.iter().map(|unit| format!("{unit}\n")).collect();
        access::replace(&self.followed_file(scope), lines.as_bytes(), Mode::Secret)
    }

    /// What a recorder noted when it paused the scope, if it is paused still.
    pub fn pause_note(&self, scope: &Label) -> Result<Option<Vec<u8>>> {
        crate::ledger::read_small(&self.pause_file(scope))
    }

    pub fn remember_pause(&self, scope: &Label, note: Option<&[u8]>) -> Result<()> {
        let path = self.pause_file(scope);
        match note {
            Some(note) => access::replace(&path, note, Mode::Secret),
            None => access::remove(&path),
        }
    }

    fn pause_file(&self, scope: &Label) -> PathBuf {
        self.directory.join(format!("paused-{}", hashed_name(scope.as_str())))
    }

    fn followed_file(&self, scope: &Label) -> PathBuf {
        self.directory.join(format!("followed-{}", hashed_name(scope.as_str())))
    }
}
