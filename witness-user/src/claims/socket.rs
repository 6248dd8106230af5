//! The emitter socket: frames of a four-byte length and then JSON, which are never answered.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{Shutdown, getsockopt, shutdown, sockopt};

use super::frame::{Frame, MAX_FRAME_BYTES};
use super::{Inbox, Seats};
use crate::event::{Actor, Label};
use crate::ledger::access;

const CONNECTIONS_A_USER: usize = 128;
/// For the first byte of a connection, and for the rest of a frame. Between frames a sender may idle for ever.
const PATIENCE: Duration = Duration::from_secs(5);
/// A scope's longer frames take turns, so that many that are half sent hold little memory.
const SHORT_FRAME_BYTES: usize = 32 << 10;
const BETWEEN_COMPLAINTS: Duration = Duration::from_secs(60);

/// Removes its file when dropped.
pub struct Socket {
    path: PathBuf,
    inode: u64,
    listener: UnixListener,
    serving: Option<JoinHandle<()>>,
}

impl Socket {
    pub fn bind(path: &Path) -> Result<Self> {
        let bind = || {
            path.parent().map_or(Ok(()), access::make_public_directory)?;
            if let Ok(found) = path.symlink_metadata() {
                ensure!(found.file_type().is_socket(), "a file is there already");
                ensure!(UnixStream::connect(path).is_err(), "another program is listening there");
                fs::remove_file(path)?;
            }
            let listener = UnixListener::bind(path)?;
            // The directory may be the agent's, so the name is not followed to some other file.
            let made = fs::File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)?;
            let facts = made.metadata()?;
            ensure!(facts.file_type().is_socket() && facts.nlink() == 1, "something has replaced the socket");
            fs::set_permissions(format!("/proc/self/fd/{}", made.as_raw_fd()), Permissions::from_mode(0o666))?;
            Ok(Self { path: path.into(), inode: facts.ino(), listener, serving: None })
        };
        bind().with_context(|| format!("cannot take claims at {}", path.display()))
    }

    pub fn serve(&mut self, inbox: Inbox) -> Result<()> {
        let (listener, seats) = (self.listener.try_clone()?, Seats::for_each_user(CONNECTIONS_A_USER));
        let door = Arc::new(Door { inbox, turns: Mutex::default(), complained: Mutex::default() });
        let serve = move || {
            super::give_way();
            for client in crate::plumbing::clients(&listener) {
                let entered = door.clone();
                if let Err(client) = seats.serve(client, move |client| entered.admit(client)) {
                    door.turn_away(&client);
                }
            }
            seats.clear();
        };
        self.serving = Some(std::thread::Builder::new().name("claims".into()).spawn(serve)?);
        Ok(())
    }

    /// Takes no more. The thread ends once all that was sent is in the inbox.
    pub fn close(&mut self) -> Option<JoinHandle<()>> {
        shutdown(self.listener.as_raw_fd(), Shutdown::Read).ok().and(self.serving.take())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|found| found.ino() == self.inode) {
            let _is_left_for_the_next_recorder = fs::remove_file(&self.path);
        }
    }
}

struct Door {
    inbox: Inbox,
    turns: Mutex<BTreeMap<Label, Arc<Mutex<()>>>>,
    complained: Mutex<Option<Instant>>,
}

impl Door {
    fn admit(&self, client: &UnixStream) {
        let mut stream = BufReader::new(client);
        if !has_more(&mut stream, Some(PATIENCE)) {
            return;
        }
        let Some(actor) = self.inbox.identify(client) else { return self.complain(client, "it is in no scope") };
        while has_more(&mut stream, None) {
            if let Err(why) = self.take_frame(&mut stream, &actor) {
                return self.refuse(client, &actor, why);
            }
        }
    }

    /// After an error, nobody knows where the next frame starts.
    fn take_frame(&self, stream: &mut BufReader<&UnixStream>, actor: &Arc<Actor>) -> Result<(), &'static str> {
        let length = u32::from_be_bytes(read(stream, 4)?.try_into().expect("four were read")) as usize;
        if length > MAX_FRAME_BYTES {
            return Err("a frame was longer than 1 MiB");
        }
        let turn = (length > SHORT_FRAME_BYTES).then(|| {
            self.turns.lock().unwrap_or_else(PoisonError::into_inner).entry(actor.scope.clone()).or_default().clone()
        });
        let _its_turn = turn.as_ref().map(|turn| turn.lock());
        match Frame::parse(&read(stream, length)?) {
            Ok(Frame { source, said, dropped }) => {
                if dropped > 0 {
                    self.inbox.refuse(&actor.scope, "the sender says that it could not send them", dropped);
                }
                self.inbox.claim(&actor.scope, Some(actor.clone()), source, said);
            }
            Err(why) => self.refuse(stream.get_ref(), actor, why),
        }
        Ok(())
    }

    fn turn_away(&self, client: &UnixStream) {
        const WHY: &str = "its sender had too many connections";
        match self.inbox.identify(client) {
            Some(actor) => self.refuse(client, &actor, WHY),
            None => self.complain(client, WHY),
        }
    }

    fn refuse(&self, client: &UnixStream, actor: &Actor, why: &'static str) {
        self.inbox.refuse(&actor.scope, why, 1);
        self.complain(client, why);
    }

    fn complain(&self, client: &UnixStream, why: &str) {
        let mut complained = self.complained.lock().unwrap_or_else(PoisonError::into_inner);
        if complained.is_none_or(|at| at.elapsed() >= BETWEEN_COMPLAINTS) {
            *complained = Some(Instant::now());
            let pid = getsockopt(client, sockopt::PeerCredentials).map_or(0, |peer| peer.pid());
            log::warn!("refused a claim from pid {pid}: {why}; no other refusal is told for a minute");
        }
    }
}

fn has_more(stream: &mut BufReader<&UnixStream>, patience: Option<Duration>) -> bool {
    if !stream.buffer().is_empty() {
        return true;
    }
    loop {
        match stream.get_ref().set_read_timeout(patience).and_then(|()| stream.fill_buf().map(<[u8]>::len)) {
            // A read with a time-out fails so when the recorder has been stopped and continued.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            filled => return filled.is_ok_and(|length| length > 0),
        }
    }
}

fn read(stream: &mut BufReader<&UnixStream>, length: usize) -> Result<Vec<u8>, &'static str> {
    let (mut bytes, deadline) = (Vec::new(), Instant::now() + PATIENCE);
    while bytes.len() < length {
        // What has arrived is taken, however late this thread is.
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_micros(1));
        if !has_more(stream, Some(left)) {
            return Err("a frame was only half sent");
        }
        let part = stream.buffer().len().min(length - bytes.len());
        stream.take(part as u64).read_to_end(&mut bytes).expect("it is in the buffer");
    }
    Ok(bytes)
}
