//! The process that starts readers for a recorder, which gives up the right to change its ids.
//!
//! Each message is a four-byte length and then its bytes. The broker passes them on unread.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::{SigHandler, Signal, signal};

use super::apart::{self, MAX_ANSWER_BYTES};
use super::scan::{Batch, Request};

/// The only argument with which either binary acts as the broker.
pub const ARGUMENT: &str = "--broker";

/// It ends when this is dropped.
pub struct Broker(Child);

impl Broker {
    pub fn start() -> Result<Self> {
        let mut broker = Command::new("/proc/self/exe");
        broker.arg0("witness-broker").arg(ARGUMENT).env_clear().current_dir("/").process_group(0);
        let broker = broker.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        broker.map(Self).context("cannot start the process that reads transcripts")
    }

    pub(super) fn read(&mut self, request: &Request) -> Result<Option<Batch>> {
        let (Some(input), Some(output)) = (&mut self.0.stdin, &mut self.0.stdout) else {
            unreachable!("they are piped")
        };
        let answer = send(input, &postcard::to_vec(request)?).and_then(|()| receive(output));
        apart::decode(&answer.ok().context("the process that starts its readers has gone")?)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _closes_its_input_first = self.0.wait();
    }
}

fn send(output: &mut impl Write, message: &[u8]) -> io::Result<()> {
    output.write_all(&(message.len() as u32).to_be_bytes())?;
    output.write_all(message).and_then(|()| output.flush())
}

fn receive(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let mut message = vec![0; u64::from(u32::from_be_bytes(length)).min(MAX_ANSWER_BYTES) as usize];
    input.read_exact(&mut message).map(|()| message)
}

/// The broker's own side.
pub fn main() -> Result<()> {
    crate::claims::give_way();
    // systemd signals the whole unit, and the recorder has a last look to take after that.
    // SAFETY: no handler is installed.
    unsafe { signal(Signal::SIGTERM, SigHandler::SigIgn) }?;
    while let Ok(request) = receive(&mut io::stdin()) {
        send(&mut io::stdout(), &apart::ask(&request).or_else(|error| apart::refusal(&error))?)?;
    }
    Ok(())
}
