//! Small jobs that several modules share, none of them particular to Witness.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
#[cfg(feature = "record")]
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use sha2::{Digest, Sha256};

/// `None` if there is more than `most`.
pub fn read_within(input: impl Read, most: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let length = input.take(most + 1).read_to_end(&mut bytes)?;
    Ok((length as u64 <= most).then_some(bytes))
}

/// A file that someone named, which may be a pipe. `what` says in the error what it holds. `None` if it cannot be
/// opened for a reason that `is_absent` takes.
pub fn read_named(
    path: &Path,
    what: &str,
    most: u64,
    is_absent: impl Fn(ErrorKind) -> bool,
) -> Result<Option<Vec<u8>>> {
    match File::open(path).and_then(|file| read_within(file, most)) {
        Err(error) if is_absent(error.kind()) => Ok(None),
        Err(error) => bail!("cannot read {what} in {}: {error}", path.display()),
        Ok(None) => bail!("{} is longer than {most} bytes", path.display()),
        Ok(bytes) => Ok(bytes),
    }
}

/// The same, for one that people type.
pub fn read_typed(path: &Path, what: &str, most: u64, is_absent: impl Fn(ErrorKind) -> bool) -> Result<Option<String>> {
    read_named(path, what, most, is_absent)?.map(String::from_utf8).transpose().map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        anyhow!("{}, line {line}: this is not UTF-8: save the file in that encoding", path.display())
    })
}

/// Counted from 1.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// A clause that names the one of `known` that was probably meant.
pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    // No name is this long, and comparing one would take time.
    let typed = &typed[..typed.floor_char_boundary(256)];
    let near = known.map(|name| (strsim::jaro_winkler(typed, name), name)).filter(|(likeness, _)| *likeness > 0.8);
    near.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, name)| format!("; the nearest is `{name}`"))
}

pub fn sha256(file: impl Read) -> io::Result<[u8; 32]> {
    let (mut reader, mut hasher) = (BufReader::with_capacity(128 << 10, file), Sha256::new());
    while let chunk @ [_, ..] = reader.fill_buf()? {
        let length = chunk.len();
        hasher.update(chunk);
        reader.consume(length);
    }
    Ok(hasher.finalize().into())
}

/// `to` is what only root can do.
#[cfg(feature = "record")]
pub fn require_root(to: &str) -> Result<()> {
    anyhow::ensure!(nix::unistd::geteuid().is_root(), "only root can {to}: use sudo");
    Ok(())
}

/// A thread starts at the recorder's raised priority. On Linux this is for the calling thread alone, and it fails
/// only where the priority is lower already.
#[cfg(feature = "record")]
pub fn lower_priority(nice: i32) {
    let _lower_already = rustix::process::setpriority_process(None, nice);
}

/// The user who ran sudo to start this process, unless that was root.
pub fn sudo_user() -> Option<u32> {
    sudo_id("SUDO_UID").filter(|uid| *uid != 0)
}

pub fn sudo_group() -> Option<u32> {
    sudo_id("SUDO_GID")
}

fn sudo_id(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok().filter(|id| *id != u32::MAX)
}

/// By name or number.
#[cfg(feature = "record")]
pub fn uid_of(user: &str) -> Option<u32> {
    user.parse().ok().or_else(|| Some(nix::unistd::User::from_name(user).ok()??.uid.as_raw()))
}

/// Ends once the listener has been shut down.
#[cfg(feature = "record")]
pub fn clients(listener: &UnixListener) -> impl Iterator<Item = UnixStream> {
    let is_open = |client: &io::Result<_>| !client.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput);
    let wait = |_out_of_descriptors: &io::Error| std::thread::sleep(std::time::Duration::from_millis(100));
    listener.incoming().take_while(is_open).filter_map(move |client| client.inspect_err(wait).ok())
}
