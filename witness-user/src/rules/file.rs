//! The operator's rules file. Only this, and looking up its programs, touches the disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Result, anyhow, bail};

use super::Rules;
use super::layer::MAX_RULES_BYTES;

const FOUND_HEADING: &str = "# What the charter's programs were, on the machine that read it.\n";

/// It need not exist.
pub const DEFAULT_FILE: &str = "/etc/witness/rules.toml";

impl Rules {
    /// With the file that was named, or else the default one.
    pub fn with_file(self, named: Option<&Path>) -> Result<Self> {
        let (path, mut bytes) = (named.unwrap_or(Path::new(DEFAULT_FILE)), Vec::new());
        let shown = path.display();
        match File::open(path).and_then(|file| file.take(MAX_RULES_BYTES as u64 + 1).read_to_end(&mut bytes)) {
            Err(error) if named.is_none() && error.kind() == ErrorKind::NotFound => return Ok(self),
            Err(error) => bail!("cannot read the rules in {shown}: {error}"),
            Ok(length) if length > MAX_RULES_BYTES => bail!("{shown} is longer than {MAX_RULES_BYTES} bytes"),
            Ok(_) => {}
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            anyhow!("{shown}, line {line}: this is not UTF-8: save the file in that encoding")
        })?;
        self.with(text).map_err(|mistake| anyhow!("{shown}, {mistake}"))?.with_programs_as_found()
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
