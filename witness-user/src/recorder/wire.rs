//! Lines of JSON between a recorder and its callers.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The error is a line for the user.
pub type Answer<T> = Result<T, String>;

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(socket.write_all(&[&serde_json::to_vec(message)?[..], b"\n"].concat())?)
}

/// Each side waits for its answer before it goes on, so nothing can be read beyond the line.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> Result<T> {
    receive_within(socket, 1 << 20)
}

pub(super) fn receive_within<T: DeserializeOwned>(socket: &UnixStream, bytes: u64) -> Result<T> {
    let mut line = Vec::new();
    BufReader::new(socket.take(bytes)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
