//! Asking the recorders that are running.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::socket::{getsockopt, sockopt};
use serde_json::Value;

use super::{
    MAX_MESSAGE_BYTES, Message, PATIENCE, REQUEST_PATIENCE, Request, Resumption, Task, connect, is_dead, prefix,
    sockets,
};
use crate::event::Label;
use crate::ledger::Ledger;
use crate::recorder::Status;
use crate::recorder::inquiry::{Inquiry, Reply};
use crate::recorder::wire::{Answer, receive, send};

fn greet(path: PathBuf) -> Result<(Status, UnixStream)> {
    let recorder = connect(&path).with_context(|| format!("the recorder at {} does not answer", path.display()))?;
    recorder.set_nonblocking(false).and_then(|()| recorder.set_read_timeout(Some(PATIENCE)))?;
    let pid = getsockopt(&recorder, sockopt::PeerCredentials)?.pid();
    let status: Option<Status> =
        receive(&recorder).ok().with_context(|| format!("recorder {pid} does not answer: it is stopped or stuck"))?;
    let status =
        status.context("only the ledger's readers can ask its recorders: use sudo, or join the group `witness`")?;
    Ok((status, recorder))
}

fn recorders(ledger: &Ledger) -> Result<impl Iterator<Item = Result<(Status, UnixStream)>>> {
    Ok(sockets(&prefix(ledger)?).into_iter().filter(|path| !is_dead(path)).map(greet))
}

/// The answer of each of the ledger's recorders that is running.
pub fn ask(ledger: &Ledger) -> Result<Vec<Result<Status>>> {
    Ok(recorders(ledger)?.map(|greeted| Ok(greeted?.0)).collect())
}

/// Returns once each of the ledger's recorders has done it, or has stopped.
pub fn order(ledger: &Ledger, task: Task) -> Result<()> {
    request_of_each(ledger, |_| Some(Request::Scribe(task)))
}

/// `user` is whoever used sudo.
pub fn resume(ledger: &Ledger, scope: &Label, user: Option<u32>) -> Result<()> {
    let resumption = || Request::Resume(Resumption { scope: scope.clone(), user, pid: std::process::id() });
    request_of_each(ledger, |status| status.paused.contains(scope).then(resumption))
}

fn request_of_each(ledger: &Ledger, request: impl Fn(&Status) -> Option<Request>) -> Result<()> {
    recorders(ledger)?.try_for_each(|greeted| {
        let (status @ Status { pid, .. }, recorder) = greeted?;
        let Some(request) = request(&status) else { return Ok(()) };
        recorder.set_read_timeout(Some(REQUEST_PATIENCE))?;
        match send(&recorder, &Message::Request(request)).and_then(|()| receive::<Answer<()>>(&recorder)) {
            Ok(answer) => answer.map_err(|error| anyhow!("recorder {pid}: {error}")),
            Err(error)
                if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::WouldBlock) =>
            {
                Err(anyhow!("recorder {pid} does not answer: it is stopped or stuck"))
            }
            Err(_it_is_closing_its_segment) => Ok(()),
        }
    })
}

/// Asks a recorder that watches this process. The ledger's own come first, though it need not be readable.
pub fn inquire(ledger: &Ledger, inquiry: Inquiry) -> Result<Value> {
    let (own, message) = (prefix(ledger).map(|prefix| sockets(&prefix)).unwrap_or_default(), Message::Inquiry(inquiry));
    ensure!(serde_json::to_vec(&message)?.len() < MAX_MESSAGE_BYTES as usize, "the arguments are longer than 8 KiB");
    let ask = |path: &PathBuf| {
        let recorder = connect(path)?;
        recorder.set_nonblocking(false).and(recorder.set_read_timeout(Some(PATIENCE)))?;
        receive::<Option<Status>>(&recorder)?;
        recorder.set_read_timeout(Some(REQUEST_PATIENCE))?;
        send(&recorder, &message).and_then(|()| receive::<Reply>(&recorder))
    };
    let others = sockets("").into_iter().filter(|path| !own.contains(path));
    let answer = own.iter().cloned().chain(others).find_map(|path| ask(&path).ok()?);
    answer
        .context("no recorder that watches this process answers: have the agent start it")?
        .map_err(anyhow::Error::msg)
}
