//! The operator's rules file. Only this, and looking up its programs, touches the disk.

use std::collections::BTreeMap;
use std::io::ErrorKind::NotFound;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::Rules;
use super::layer::MAX_RULES_BYTES;
use crate::plumbing::read_typed;

const FOUND_HEADING: &str = "# What the charter's programs were, on the machine that read it.\n";

/// It need not exist.
pub const DEFAULT_FILE: &str = "/etc/witness/rules.toml";

impl Rules {
    /// With the file that was named, or else the default one.
    pub fn with_file(self, named: Option<&Path>) -> Result<Self> {
        let (path, is_absent) = (named.unwrap_or(Path::new(DEFAULT_FILE)), |kind| named.is_none() && kind == NotFound);
        let Some(text) = read_typed(path, "the rules", MAX_RULES_BYTES as u64, is_absent)? else { return Ok(self) };
        self.with(&text).map_err(|mistake| anyhow!("{}, {mistake}", path.display()))?.with_programs_as_found()
    }

    /// With a last layer that says what the charter's programs are on this machine now, in place of any earlier one.
    pub fn with_programs_as_found(mut self) -> Result<Self> {
        let Some(programs) = self.charter().and_then(|charter| charter.programs.as_ref()) else { return Ok(self) };
        let layer = toml::to_string(&BTreeMap::from([("found", super::installed::find(programs)?)]))?;
        let earlier = self.text.rfind(super::SEPARATOR).filter(|at| self.text[at + 1..].starts_with(FOUND_HEADING));
        self.text.truncate(earlier.unwrap_or(self.text.len()));
        Ok(self.with(&[FOUND_HEADING, &layer].concat())?)
    }
}
