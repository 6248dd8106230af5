//! Looking up a charter's programs on this machine.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::charter::{Found, FoundProgram, Name, Programs};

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
            let (sha256, is_script) = contents.with_context(|| format!("cannot read {path}"))?.unzip();
            forbidden.push(FoundProgram { name: name.0.clone(), path, sha256, is_script: is_script == Some(true) });
        }
    }
    Ok(Found {
        allowed: programs.names.allow.iter().flatten().flat_map(Name::files).collect(),
        forbidden,
        loaders: LOADERS.into_iter().filter_map(resolved).collect(),
    })
}

/// Its hash, and whether it is a script.
fn read(path: &str) -> std::io::Result<(String, bool)> {
    let (mut file, mut hasher) = (BufReader::with_capacity(128 << 10, File::open(path)?), Sha256::new());
    let is_script = file.fill_buf()?.starts_with(b"#!");
    while let chunk @ [_, ..] = file.fill_buf()? {
        let length = chunk.len();
        hasher.update(chunk);
        file.consume(length);
    }
    Ok((const_hex::encode(hasher.finalize()), is_script))
}
