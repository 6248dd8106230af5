//! Looking up a charter's programs on this machine.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};

use super::charter::{Found, FoundProgram, Name, Programs};
use crate::plumbing::sha256;

/// A larger program is known by its file alone.
pub const MAX_HASHED_BYTES: u64 = 1 << 30;
const LOADERS: [&str; 7] = [
    "/lib64/ld-linux-x86-64.so.2",
    "/lib/ld-linux.so.2",
    "/lib/ld-linux-aarch64.so.1",
    "/lib/ld-linux-armhf.so.3",
    "/lib/ld-musl-x86_64.so.1",
    "/lib/ld-musl-aarch64.so.1",
    "/usr/bin/ld.so",
];

fn resolved(path: &str) -> Option<String> {
    Path::new(path).canonicalize().ok()?.into_os_string().into_string().ok()
}

impl Name {
    /// The files or directories that it stands for now.
    pub fn files(&self) -> std::collections::BTreeSet<String> {
        self.paths().iter().filter_map(|path| resolved(path)).collect()
    }
}

pub fn find(programs: &Programs) -> Result<Found> {
    let mut forbidden = Vec::new();
    for name in programs.names.forbid.iter().flatten() {
        for path in name.files() {
            let contents = Path::new(&path).is_file().then(|| read(&path)).transpose();
            let (sha256, is_script) = contents.with_context(|| format!("cannot read {path}"))?.flatten().unzip();
            forbidden.push(FoundProgram { name: name.0.clone(), path, sha256, is_script: is_script == Some(true) });
        }
    }
    Ok(Found {
        allowed: programs.names.allow.iter().flatten().flat_map(Name::files).collect(),
        forbidden,
        loaders: LOADERS.into_iter().filter_map(resolved).collect(),
    })
}

/// Its hash, and whether it is a script. `None` if it is no file, or too large for the sensor to hash.
fn read(path: &str) -> io::Result<Option<(String, bool)>> {
    // The agent may be able to put a pipe there at any moment.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let Some(size) = Some(file.metadata()?).filter(Metadata::is_file).map(|found| found.len()) else { return Ok(None) };
    if size > MAX_HASHED_BYTES {
        return Ok(None);
    }
    let mut start = [0; 2];
    file.read_at(&mut start, 0)?;
    Ok(Some((const_hex::encode(sha256(file.take(size))?), start == *b"#!")))
}
