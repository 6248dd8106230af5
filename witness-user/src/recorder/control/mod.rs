//! The control socket, on which a recorder tells whoever can read its ledger how it is doing, takes root's requests,
//! and answers those that it watches.

mod client;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::Result;
use nix::sys::socket::{getsockopt, sockopt};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedSender;

pub use client::{ask, inquire, order, resume};

use super::board::Board;
use super::inquiry::{Inquiries, Inquiry};
use super::wire::{Answer, receive_within, send};
use crate::claims::Seats;
use crate::event::Label;
use crate::ledger::{Ledger, access};
use crate::receipt::SegmentNumber;

const DIRECTORY: &str = "/run/witness";
const PATIENCE: Duration = Duration::from_secs(2);
/// A request waits for all that is in the ring.
const REQUEST_PATIENCE: Duration = Duration::from_secs(60);
const CALLERS_A_USER: usize = 16;
const MAX_MESSAGE_BYTES: u64 = 8 << 10;

/// What a caller may send, once it has been sent the status.
#[derive(Serialize, Deserialize)]
enum Message {
    Request(Request),
    Inquiry(Inquiry),
}

/// What root may ask for.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Scribe(Task),
    Resume(Resumption),
}

#[derive(Serialize, Deserialize)]
pub struct Resumption {
    pub scope: Label,
    pub user: Option<u32>,
    pub pid: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Task {
    Checkpoint,
    /// Close the segment, and go on in a new one.
    Roll,
}

pub type Requested = (Request, SyncSender<Answer<()>>);

/// Removes its socket when dropped.
pub struct Control {
    path: PathBuf,
    listener: UnixListener,
}

/// What the names of the sockets of a ledger's recorders start with.
fn prefix(ledger: &Ledger) -> Result<String> {
    use std::os::unix::fs::MetadataExt;
    let directory = ledger.directory().metadata().map_err(|_| ledger.absent())?;
    Ok(format!("{}-{}-", directory.dev(), directory.ino()))
}

fn sockets(prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(DIRECTORY).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

impl Control {
    /// `first` is the recorder's first segment, which no other recorder of the ledger has.
    pub fn bind(ledger: &Ledger, first: SegmentNumber) -> Result<Self> {
        access::make_public_directory(Path::new(DIRECTORY))?;
        // Another recorder binds and listens under this lock too, so a socket that refuses is a dead one's.
        let directory = fs::File::options().append(true).create(true).open(Path::new(DIRECTORY).join(".lock"))?;
        directory.set_permissions(Permissions::from_mode(0o600)).and_then(|()| directory.lock())?;
        for stale in sockets("").into_iter().filter(|path| path.extension().is_some() && is_dead(path)) {
            let _gone_already = fs::remove_file(stale);
        }
        let path = Path::new(DIRECTORY).join(format!("{}{:08}.sock", prefix(ledger)?, first.0));
        let control = Self { listener: UnixListener::bind(&path)?, path };
        fs::set_permissions(&control.path, Permissions::from_mode(0o666))?;
        Ok(control)
    }

    /// On a thread of its own, so that it answers however busy the others are.
    pub fn serve(
        &self,
        ledger: Ledger,
        board: Board,
        requests: UnboundedSender<Requested>,
        inquiries: Inquiries,
    ) -> Result<()> {
        let (listener, seats) = (self.listener.try_clone()?, Seats::for_each_user(CALLERS_A_USER));
        let shared = Arc::new((requests, inquiries));
        let answer = move |client: UnixStream| {
            let (uid, shared) = (getsockopt(&client, sockopt::PeerCredentials)?.uid(), shared.clone());
            client.set_nonblocking(true)?;
            send(&client, &access::may_read(&ledger, uid).then(|| board.snapshot()))?;
            let hear = move |client: &UnixStream| drop(hear(client, uid == 0, &shared.0, &shared.1));
            // Nothing that an agent does may keep an operator out.
            if uid == 0 {
                std::thread::Builder::new().name("request".into()).spawn(move || hear(&client))?;
            } else {
                let _hangs_up = seats.serve(client, hear);
            }
            anyhow::Ok(())
        };
        let serve = move || {
            crate::plumbing::lower_priority(0);
            crate::plumbing::clients(&listener).for_each(|client| drop(answer(client)));
        };
        Ok(std::thread::Builder::new().name("control".into()).spawn(serve).map(drop)?)
    }
}

fn hear(
    client: &UnixStream,
    is_root: bool,
    requests: &UnboundedSender<Requested>,
    inquiries: &Inquiries,
) -> Result<()> {
    let patience = Some(if is_root { REQUEST_PATIENCE } else { PATIENCE });
    client.set_nonblocking(false).and(client.set_read_timeout(patience)).and(client.set_write_timeout(patience))?;
    match receive_within(client, MAX_MESSAGE_BYTES)? {
        Message::Request(Request::Resume(_)) if is_root && inquiries.is_from_a_scope(client) => {
            send(client, &Answer::<()>::Err("nothing that is being watched may resume a scope".into()))
        }
        Message::Request(mut request) if is_root => {
            if let Request::Resume(Resumption { user, pid, .. }) = &mut request {
                *pid = getsockopt(client, sockopt::PeerCredentials)?.pid().cast_unsigned();
                let login = fs::read_to_string(format!("/proc/{pid}/loginuid")).ok().and_then(|uid| uid.parse().ok());
                *user = login.filter(|uid| ![0, u32::MAX].contains(uid)).or(*user);
            }
            let (answer, answered) = mpsc::sync_channel(1);
            requests.send((request, answer))?;
            send(client, &answered.recv()?)
        }
        Message::Request(_) => send(client, &Answer::<()>::Err("only root may ask for that".into())),
        Message::Inquiry(inquiry) => inquiries.reply(client, inquiry),
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _gone_already = fs::remove_file(&self.path);
    }
}

/// Does not wait, since a recorder that is stopped may have a full queue.
fn connect(path: &Path) -> nix::Result<UnixStream> {
    use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
    use std::os::fd::AsRawFd;
    let socket = socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, None)?;
    connect(socket.as_raw_fd(), &UnixAddr::new(path)?).map(|()| socket.into())
}

fn is_dead(path: &Path) -> bool {
    matches!(connect(path), Err(nix::Error::ECONNREFUSED | nix::Error::ENOENT))
}
