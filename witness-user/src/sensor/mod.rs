//! From the kernel to events: offsets, scopes, hooks and the ring. The only place that knows aya.

mod btf;
pub mod cgroup;
mod clock;
mod decode;
mod hooks;
mod host;
mod invocation;
mod loss;
mod path;
mod scope;
mod unit;

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};

pub use hooks::{BLIND_SPOTS, HOOKS};
pub use host::Host;
pub use scope::{Request, Scope};

use crate::event::{Label, Observation, Time};
use crate::receipt::Idle;

/// One drain takes records until it has this many bytes of them.
const DRAIN_BYTES: usize = 1 << 20;

pub struct Sensor {
    hooks: hooks::Hooks,
    ring: RingBuf<MapData>,
    decoder: decode::Decoder,
    losses: loss::Losses,
    scopes: Vec<Scope>,
}

pub struct Drained {
    pub observations: Vec<Observation>,
    /// The ring was not emptied.
    pub more: bool,
}

impl Sensor {
    /// This many drains take all that a full ring holds.
    pub const DRAINS_IN_A_RING: usize = witness_common::settings::RING_BYTES as usize / DRAIN_BYTES + 1;

    /// Everything that the scopes do after this returns is seen.
    pub fn attach(host: &Host, scopes: Vec<Scope>) -> Result<Self> {
        let labels: Vec<Label> = scopes.iter().map(|scope| scope.label().clone()).collect();
        let mut hooks = hooks::Hooks::attach(host)?;
        let ring = hooks.take_map("EVENTS")?;
        let losses = loss::Losses::new(hooks.take_map("LOSSES")?, labels.clone());
        for (index, scope) in (0..).zip(&scopes) {
            hooks.watch(scope, index).with_context(|| format!("cannot watch {}", scope.label()))?;
        }
        Ok(Self { hooks, ring, decoder: decode::Decoder::new(labels), losses, scopes })
    }

    pub fn scopes(&self) -> &[Scope] {
        &self.scopes
    }

    /// Readable while the ring holds records.
    pub fn ring(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    /// Takes events from the ring, and adds a gap for any that the kernel could not send.
    pub fn drain(&mut self) -> Result<Drained> {
        let now = Time::now();
        self.decoder.clock.synchronise();
        let (mut observations, mut bytes) = (Vec::new(), 0);
        while bytes < DRAIN_BYTES {
            let Some(record) = self.ring.next() else { break };
            bytes += record.len();
            self.decoder.decode(&record, &mut observations).context("the probes sent a record that is not theirs")?;
        }
        let more = bytes >= DRAIN_BYTES;
        let overflows = self.losses.overflows(now)?;
        if !overflows.is_empty() {
            self.hooks.flush_log();
        }
        observations.extend(overflows.into_iter().map(Observation::from));
        Ok(Drained { observations, more })
    }

    /// A gap, if the kernel has skipped a probe and its spare since the last call. Dearer than a drain.
    pub fn skipped(&mut self) -> Result<Option<Observation>> {
        let now = Time::now();
        Ok(self.losses.skipped(self.hooks.misses()?, now).map(Observation::from))
    }

    /// How many of the processes that have been seen are still running, as far as the ring has been drained.
    pub fn processes(&self) -> Result<usize> {
        // An exit that was lost would be awaited for ever.
        Ok(if self.losses.any() { self.hooks.scope_of_each_process()?.len() } else { self.decoder.processes() })
    }

    /// The scopes in which nothing is running.
    pub fn idle(&self) -> Result<Vec<Idle>> {
        // A watched process may have left its cgroup.
        let busy = self.hooks.scope_of_each_process()?;
        let free = (0..).zip(&self.scopes).filter(|(index, _)| !busy.contains(index));
        Ok(free.filter_map(|(_, scope)| scope.idle()).collect())
    }

    /// No more events enter the ring. Those in it can still be drained.
    pub fn detach(&mut self) {
        self.hooks.detach();
    }
}
