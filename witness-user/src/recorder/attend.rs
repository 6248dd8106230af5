//! The recorder behind `witness run`: a root process of its own, which serves one client over a socket.
//!
//! The client sends its [`Settings`] as a line of JSON and gets an [`Answer`] of [`Ready`]. Its child then sends
//! its pid, waits for [`ADMITTED`], and execs. From then on each [`Answer`] is [`News`], and the last comes when the
//! child has ended and the client has shut its side. The recorder stays until the last descendant has gone, with or
//! without the client.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{getsockopt, sockopt};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use super::scribe::Order;
use super::wire::{Answer, receive, send};
use super::{Recorder, Settings, Termination, block_on};
use crate::event::{Event, Gap, GapCause, Label, Time};
use crate::ledger::keys::SystemEntropy;
use crate::receipt::{Entropy, SegmentNumber};
use crate::sensor::cgroup::Cgroup;
use crate::sensor::{Host, Scope, Sensor};

pub const ADMITTED: u8 = 1;
const CGROUP_PREFIX: &str = "witness-run-";
/// The kernel reports an exit a moment before it takes the process out of its cgroup.
const EXIT_PAUSE: Duration = Duration::from_millis(1);

#[derive(Serialize, Deserialize)]
pub struct Ready {
    pub scope: Label,
    pub first_segment: SegmentNumber,
    pub recorder: u32,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    Paused,
    Finished(Finished),
}

#[derive(Serialize, Deserialize)]
pub struct Finished {
    /// Processes that the command left behind, which are still being recorded.
    pub running: usize,
    /// A line for each anchor that has not caught up.
    pub behind: Vec<String>,
}

/// `complete` adds to the settings what only root can know.
pub fn attend(client: &UnixStream, complete: fn(Settings) -> Settings) {
    let finished = block_on(serve(client, complete)).map(|behind| News::Finished(Finished { running: 0, behind }));
    let answer: Answer<News> = finished.map_err(|error| format!("{error:#}"));
    let _client_has_gone = send(client, &answer);
}

async fn serve(client: &UnixStream, complete: fn(Settings) -> Settings) -> Result<Vec<String>> {
    let mut termination = Termination::listen()?;
    let settings = complete(receive(client)?);
    let client_pid = getsockopt(client, sockopt::PeerCredentials)?.pid();
    let host = Host::inspect()?;
    // Below the client's own, so that its limits still hold, and so does any recorder that is watching it.
    let cgroup = CommandCgroup::create(&host.cgroups.of_process(&client_pid.to_string())?)?;
    let scope = Scope::transient(&const_hex::encode(SystemEntropy.array::<6>()), cgroup.0.clone(), &host.cgroups);
    let (scope, sensor) = (scope.label().clone(), Sensor::attach(&host, vec![scope], settings.hooks)?);
    let mut recorder = Recorder::start(host, sensor, settings)?;

    let ready = Ready { scope: scope.clone(), first_segment: recorder.first_segment, recorder: std::process::id() };
    if let Err(error) = admit(client, client_pid, &cgroup.0, ready) {
        recorder.stop().await?;
        return Err(error);
    }
    let followed = tokio::select! {
        followed = follow(&mut recorder, client, &cgroup.0) => Some(followed?),
        () = termination.requested() => None,
    };
    if followed.is_none() {
        let gap = Gap::new(GapCause::Unwatched, Some(scope), Time::now(), None);
        recorder.record(vec![Event::gap(gap.from, gap).into()]).await?;
    }
    let unfollowed = recorder.sensor.abandon_followed()?;
    recorder.record(unfollowed.into_iter().map(Into::into).collect()).await?;
    let behind = recorder.stop().await?;
    followed.map(|()| behind).context("the recorder was told to stop before the command ended, and declared a gap")
}

fn admit(mut client: &UnixStream, client_pid: i32, cgroup: &Cgroup, ready: Ready) -> Result<()> {
    send(client, &Answer::Ok(ready))?;
    let mut pid = [0; 4];
    client.read_exact(&mut pid)?;
    let pid = u32::from_ne_bytes(pid);
    let move_child = || {
        let status = std::fs::read(format!("/proc/{pid}/status"))?;
        let parent = format!("PPid:\t{client_pid}");
        ensure!(
            status.split(|byte| *byte == b'\n').any(|line| line == parent.as_bytes()),
            "it is not the caller's child"
        );
        Ok(cgroup.admit(pid)?)
    };
    let moved = move_child().with_context(|| format!("cannot move process {pid} into {}", cgroup.path().display()));
    client.write_all(&[if moved.is_ok() { ADMITTED } else { 0 }])?;
    moved
}

/// Records until the client has finished and no process is left.
async fn follow(recorder: &mut Recorder, client: &UnixStream, cgroup: &Cgroup) -> Result<()> {
    client.set_nonblocking(true)?;
    let mut listening = tokio::net::UnixStream::from_std(client.try_clone()?)?;
    let mut was_paused = false;
    while recorder.turn(listening.read(&mut [0])).await?.is_none() {
        let is_paused = !recorder.pauses.scopes().is_empty();
        if is_paused && !was_paused {
            let _client_has_gone = send(client, &Answer::Ok(News::Paused));
        }
        was_paused = is_paused;
    }
    recorder.catch_up().await?;
    let running = recorder.sensor.processes()?;
    if running > 0 {
        recorder.await_order(Order::Flush).await?;
        let _client_has_gone = send(client, &Answer::Ok(News::Finished(Finished { running, behind: Vec::new() })));
    }
    loop {
        if recorder.sensor.processes()? > 0 {
            recorder.turn(std::future::pending::<()>()).await?;
        } else if cgroup.is_populated().unwrap_or(false) {
            tokio::time::sleep(EXIT_PAUSE).await;
            recorder.drain().await?;
        } else {
            return Ok(());
        }
    }
}

/// Removed when dropped, unless processes remain in it.
struct CommandCgroup(Cgroup);

impl CommandCgroup {
    fn create(parent: &Cgroup) -> Result<Self> {
        // Those of recorders that were killed. The kernel refuses to remove one that is in use.
        for (name, stale) in parent.children() {
            if name.strip_prefix(CGROUP_PREFIX).is_some_and(|pid| !std::path::Path::new("/proc").join(pid).exists()) {
                let _in_use = stale.remove();
            }
        }
        let cgroup = parent.child(format!("{CGROUP_PREFIX}{}", std::process::id()));
        let _absent = cgroup.remove();
        (cgroup.create()).with_context(|| {
            format!("cannot make the cgroup {}; in a container, mount its cgroups writable", cgroup.path().display())
        })?;
        Ok(Self(cgroup))
    }
}

impl Drop for CommandCgroup {
    fn drop(&mut self) {
        let _in_use = self.0.remove();
    }
}
