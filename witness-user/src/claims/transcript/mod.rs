//! OpenClaw's transcripts. The file is the agent's, so it is read by a process of its own with the agent's rights.

pub mod apart;
#[cfg(feature = "record")]
pub mod broker;
mod database;
pub(super) mod entry;
#[cfg(feature = "record")]
mod follower;
mod lines;
mod scan;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

#[cfg(feature = "record")]
pub use follower::Follower;

use crate::event::{Arguments, Claim, Label, Source, Text, Time, Transcript};
use scan::Request;

/// A longer entry is neither read nor signed.
const MAX_ENTRY_BYTES: usize = 16 << 20;

type WithParameters = (Claim, Option<Arguments>);

fn path_of(text: &Text) -> &Path {
    Path::new(OsStr::from_bytes(text.bytes()))
}

/// What the entries of a transcript say now, from a time on. `None` if it is not there.
pub fn read(file: &Transcript, scope: &Label, since: Time) -> Result<Option<Vec<WithParameters>>> {
    /// Of names and parameters. A file of a few bytes can unpack to any number.
    const MAX_BYTES: usize = 1 << 30;
    const LEAST_PATIENCE: Duration = Duration::from_secs(60);
    const SLOWEST_BYTES_A_SECOND: u64 = 1 << 20;
    let (mut request, mut claims, mut bytes) = (Request { file: file.clone(), since, after: None }, Vec::new(), 0);
    let size = path_of(&file.path).metadata().map_or(0, |found| found.len());
    let (patience, began) = (LEAST_PATIENCE + Duration::from_secs(size / SLOWEST_BYTES_A_SECOND), Instant::now());
    loop {
        let Some(batch) = apart::read(&request)? else { return Ok(None) };
        for (entry, said) in batch.entries {
            let (claim, parameters) = said.into_claim(scope.clone(), Source::Transcript { file: file.clone(), entry });
            bytes += 2 * size_of::<Claim>() + parameters.as_ref().map_or(0, |parameters| parameters.bytes().len());
            claims.push((claim, parameters));
        }
        anyhow::ensure!(bytes <= MAX_BYTES, "it has more than 1 GiB of claims: ask about less time, with --since");
        if !batch.has_more {
            return Ok(Some(claims));
        }
        anyhow::ensure!(began.elapsed() < patience, "it takes more than {} s to read", patience.as_secs());
        request.after = batch.last;
    }
}
