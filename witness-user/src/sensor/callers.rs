//! Which watched process is behind the peer credentials of a Unix socket.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use witness_common::tables::census::IDENTIFY;
use witness_common::tables::state::RECORDER;

use super::Sensor;
use crate::event::{Actor, Call, Operation, Protocol};

const REMEMBERED: usize = 4096;
/// Long enough for a socket's thread to ask, and too short for a pid to come round again unless someone tries.
const MEMORY: Duration = Duration::from_secs(5);

/// Those that have just connected to a Unix socket. A hook sends one frame and exits, before anyone asks who it was.
#[derive(Default)]
pub struct Callers(VecDeque<(Instant, Arc<Actor>)>);

impl Callers {
    pub fn note(&mut self, call: &Call, actor: &Arc<Actor>) {
        if matches!(&call.operation, Operation::Connect(to) if to.protocol == Protocol::Unix) && call.error.is_none() {
            self.0.truncate(REMEMBERED - 1);
            self.0.push_front((Instant::now(), actor.clone()));
        }
    }

    fn with_pid(&self, pid: u32) -> Option<&Arc<Actor>> {
        let recent = self.0.iter().take_while(|(at, _)| at.elapsed() < MEMORY);
        recent.map(|(_, actor)| actor).find(|actor| actor.process.pid == pid)
    }
}

impl Sensor {
    /// Whether this process sees the kernel's own pids.
    pub(super) fn shares_pids(&self) -> Result<bool> {
        Ok(self.tables.get(RECORDER)? == u64::from(std::process::id()))
    }

    /// As far as the ring has been drained. `pid` is the one that this process sees, which may not be the kernel's.
    pub fn caller(&self, pid: u32, uid: u32) -> Result<Option<Arc<Actor>>> {
        let pid = if self.shares_pids()? { Some(pid) } else { self.hooks.census(IDENTIFY, pid, 0)? };
        let actor = pid.and_then(|pid| self.callers.with_pid(pid).or(self.decoder.actors.with_pid(pid)));
        Ok(actor.filter(|actor| actor.uid == uid).cloned())
    }
}
