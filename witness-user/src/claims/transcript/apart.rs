//! The process that reads one batch of a transcript. It is this same program, with no more rights than the agent.

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{Gid, Uid, geteuid};

use super::scan::{self, Batch, Request};

/// The only argument with which either binary acts as the reader.
pub const ARGUMENT: &str = "--read-transcript";
const PATIENCE_SECONDS: u32 = 20;
/// A full batch, and the largest entry on top. It is less than a row of the ledger can hold.
pub(super) const MAX_ANSWER_BYTES: u64 = 10 << 20;

type Answer = Result<Option<Batch>, String>;

pub(super) fn read(request: &Request) -> Result<Option<Batch>> {
    decode(&ask(&postcard::to_vec(request)?)?)
}

pub(super) fn decode(answer: &[u8]) -> Result<Option<Batch>> {
    postcard::from_bytes::<Answer>(answer).ok().context("its reader failed")?.map_err(anyhow::Error::msg)
}

pub(super) fn refusal(error: &anyhow::Error) -> Result<Vec<u8>> {
    Ok(postcard::to_vec(&Answer::Err(format!("{error:#}")))?)
}

/// Neither the request nor the answer is looked into.
pub(super) fn ask(request: &[u8]) -> Result<Vec<u8>> {
    let own = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut reader = Command::new(own);
    reader.arg0("witness-transcript").arg(ARGUMENT).env_clear().current_dir("/");
    let mut reader = reader.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let sent = reader.stdin.take().expect("it is piped").write_all(request);
    let (output, mut answer) = (reader.stdout.take().expect("it is piped"), Vec::new());
    let asked = sent.and_then(|()| output.take(MAX_ANSWER_BYTES).read_to_end(&mut answer));
    match reader.wait()?.signal() {
        Some(libc::SIGALRM) => Err(anyhow!("a part of it took more than {PATIENCE_SECONDS} s to read")),
        _ => asked.map(|_| answer).map_err(Into::into),
    }
}

/// The reader's own side.
pub fn main() -> Result<()> {
    // SAFETY: it takes no memory. Its signal ends the process.
    unsafe { libc::alarm(PATIENCE_SECONDS) };
    let mut request = Vec::new();
    io::stdin().read_to_end(&mut request)?;
    let request: Request = postcard::from_bytes(&request)?;
    if geteuid().is_root() {
        give_up_root(Uid::from_raw(request.file.uid), Gid::from_raw(request.file.gid))?;
    }
    let answer = scan::scan(&request).and_then(|batch| Ok(postcard::to_vec(&Answer::Ok(batch))?)).and_then(|answer| {
        ensure!(answer.len() as u64 <= MAX_ANSWER_BYTES, "one of its entries has more than 6 MiB of calls");
        Ok(answer)
    });
    Ok(io::stdout().write_all(&answer.or_else(|error| refusal(&error))?)?)
}

/// Only the effective ids become the agent's, so it can neither signal nor trace this process. An agent that is
/// root keeps its uid, and no capability.
#[cfg(feature = "record")]
fn give_up_root(uid: Uid, gid: Gid) -> Result<()> {
    use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
    const NOBODY: u32 = 65_534;
    nix::unistd::setgroups(&[])?;
    nix::unistd::setresgid(Gid::from_raw(NOBODY), gid, Gid::from_raw(NOBODY))?;
    nix::unistd::setresuid(Uid::from_raw(NOBODY), uid, Uid::from_raw(NOBODY))?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(set_no_new_privs(true)?)
}

/// As far as POSIX goes.
#[cfg(not(feature = "record"))]
fn give_up_root(uid: Uid, gid: Gid) -> Result<()> {
    // SAFETY: the list is empty.
    nix::Error::result(unsafe { libc::setgroups(0, std::ptr::null()) })?;
    Ok(nix::unistd::setgid(gid).and_then(|()| nix::unistd::setuid(uid))?)
}
