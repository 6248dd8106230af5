//! From the kernel to events: offsets, scopes, hooks and the ring. The only place that knows aya.

mod block;
mod callers;
pub mod canary;
pub mod census;
pub mod cgroup;
mod decode;
mod digest;
mod freezer;
#[cfg(any(all(test, feature = "record"), feature = "fuzz"))]
pub mod fuzz;
mod handoff;
mod hooks;
mod host;
mod loss;
mod mounts;
mod scope;
mod start;
mod unit;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use witness_common::record::{Header, kind};
use witness_common::settings::RING_BYTES;
use witness_common::tables::lane;
use witness_common::tables::state::{BOUNDARY, HANDED_OVER};

pub use hooks::{Descriptors, HookSet, Hooks};
pub use host::Host;
pub use scope::{Request, Scope};

use crate::event::{Call, Detail, Event, Flag, Gap, GapCause, Label, Observation, Operation, Time};
use crate::receipt::{Idle, SegmentNumber};
use decode::{Decoded, Origin};
use handoff::{HandOffs, Occasion};

/// One drain takes records until it has this many bytes of them.
const DRAIN_BYTES: usize = 1 << 20;
/// Long enough for every CPU to see a boundary before its time comes.
const BOUNDARY_NOTICE: Duration = Duration::from_millis(2);

pub struct Sensor {
    hooks: Hooks,
    tables: hooks::Tables,
    ring: RingBuf<MapData>,
    scopes: Vec<Scope>,
    /// Of each scope's own lane.
    origins: Vec<Origin>,
    decoder: decode::Decoder,
    hand_offs: HandOffs,
    digests: digest::Digests,
    losses: loss::Losses,
    /// Records from this time on are left for the next recorder.
    boundary: u64,
    /// The decoder's count of processes may be wrong.
    has_missed: bool,
    /// While the hooks are being proved. After that, what the recorder's own children do is passed over.
    canary: Option<Origin>,
    callers: callers::Callers,
}

impl Sensor {
    /// This many drains take all that a full ring holds.
    pub const DRAINS_IN_A_RING: usize = RING_BYTES as usize / DRAIN_BYTES + 1;

    /// The longest that an event waits for a program's hash.
    pub const HASH_PATIENCE: Duration = digest::PATIENCE;

    pub fn scopes(&self) -> &[Scope] {
        &self.scopes
    }

    pub fn hooks(&self) -> &Hooks {
        &self.hooks
    }

    /// Readable while the ring holds records.
    pub fn ring(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    /// Takes events from the ring, and adds a gap for any that the kernel could not send. `glance` sees each of them at
    /// once, before it waits for anything. Returns whether there may be more.
    pub fn collect(&mut self, mut glance: impl FnMut(&Event)) -> Result<bool> {
        let (now, waiting) = (Time::now(), self.digests.waiting());
        let mut decoded =
            Vec::from_iter(self.decoder.clock.synchronise().map(|step| Decoded::Observation(step.into())));
        self.pass_on(&mut decoded, lane::NONE)?;
        let more = self.read_ring(Self::pass_on)?;
        let overflows = self.losses.overflows(&mut self.tables, now)?;
        if !overflows.is_empty() {
            self.hooks.flush_log();
            self.has_missed = true;
        }
        overflows.into_iter().for_each(|gap| self.digests.push(gap.into(), None));
        self.digests.after(waiting).for_each(|observation| glance(&observation.event));
        Ok(more)
    }

    /// The events that have been collected and need wait no longer.
    pub fn release(&mut self) -> Vec<Observation> {
        self.digests.release()
    }

    /// Puts an event of the recorder's own after all that have been collected.
    pub fn append(&mut self, event: Event) {
        self.digests.push(event.into(), None);
    }

    /// Hands `take` what each record decodes to, with its lane. Returns whether there may be more.
    fn read_ring(&mut self, mut take: impl FnMut(&mut Self, &mut Vec<Decoded>, u32) -> Result<()>) -> Result<bool> {
        const FOREIGN: &str = "the probes sent a record that is not theirs";
        let (mut decoded, mut bytes) = (Vec::new(), 0);
        while bytes < DRAIN_BYTES {
            let Some(record) = self.ring.next() else { return Ok(false) };
            let (header, rest) = record.split_at_checked(size_of::<Header>()).context(FOREIGN)?;
            let header: Header = bytemuck::pod_read_unaligned(header);
            if header.time >= self.boundary {
                // Dropping it would free its place in the ring.
                std::mem::forget(record);
                return Ok(false);
            }
            bytes += record.len();
            let followed = &mut self.hand_offs.followed;
            if header.kind == kind::LANE {
                followed.decide(header.lane, header.start, rest.try_into().context(FOREIGN)?, &mut self.tables)?;
                continue;
            }
            let of_scope = |index: u32| self.origins.get(index as usize);
            let other = match (header.lane, followed.unit_of(header.lane)) {
                (lane::CANARY, _) if self.canary.is_none() => continue,
                (lane::CANARY, _) => self.canary.clone(),
                (lane, Some(unit)) => {
                    of_scope(lane::scope(lane)).map(|it| Origin { handed_off: Some(unit.clone()), ..it.clone() })
                }
                _ => None,
            };
            let Some(origin) = of_scope(header.lane).or(other.as_ref()) else {
                self.tables.release(header.pid, header.lane);
                continue;
            };
            self.decoder.decode(&record, origin, &mut decoded).context(FOREIGN)?;
            drop(record);
            take(self, &mut decoded, header.lane)?;
        }
        Ok(true)
    }

    /// Queues events for the ledger, each with any hand-off that it leads to.
    fn pass_on(&mut self, decoded: &mut Vec<Decoded>, lane: u32) -> Result<()> {
        let mut events = Vec::new();
        for item in decoded.drain(..) {
            let (scopes, tables) = (&self.scopes[..], &mut self.tables);
            match item {
                Decoded::Exec(observation, program) => self.digests.push(observation, Some(*program)),
                Decoded::Received(request) => {
                    let (actor, time) = (request.actor.clone(), self.decoder.clock.wall(request.header.time));
                    self.hand_offs
                        .request(&request, &mut Occasion { actor, time, lane, scopes, tables, events: &mut events })?;
                }
                Decoded::Observation(mut observation) => {
                    if let Event { time, actor: Some(actor), detail: Detail::Call(call), .. } = &mut observation.event {
                        let (time, tables, events) = (*time, &mut *tables, &mut events);
                        self.hand_offs.notice(call, || Occasion {
                            actor: actor.clone(),
                            time,
                            lane,
                            scopes,
                            tables,
                            events,
                        })?;
                        self.callers.note(call, actor);
                        self.note_move(call, actor.process.pid, lane);
                    }
                    self.digests.push(observation, None);
                }
            }
            events.drain(..).for_each(|event| self.digests.push(event.into(), None));
        }
        Ok(())
    }

    fn note_move(&mut self, call: &mut Call, pid: u32, lane: u32) {
        let Operation::Move { cgroup } = &call.operation else { return };
        let scope = self.scopes.get(lane::scope(lane) as usize);
        call.flags = call.flags.with(Flag::Outside, !scope.is_some_and(|scope| scope.holds_cgroup(cgroup.bytes())));
        if let Some(unit) = self.hand_offs.followed.units.keys().find(|unit| unit.holds_cgroup(cgroup.bytes())) {
            self.decoder.actors.hand_off(pid, Label::new(unit));
        }
    }

    /// Events are waiting for a program's hash, and a drain will soon release them.
    pub fn is_holding(&self) -> bool {
        self.digests.is_holding()
    }

    /// Whether [`Self::review`] has more to do even if nothing else happens.
    pub fn awaits_review(&self) -> bool {
        self.decoder.awaits_results()
    }

    /// What is too dear to do at each drain. The next drain has its events.
    pub fn review(&mut self) -> Result<()> {
        let (now, mut decoded) = (Time::now(), Vec::new());
        self.decoder.expire(self.boundary != u64::MAX, &mut decoded);
        let skipped = self.losses.skipped(self.hooks.misses()?, now);
        self.has_missed |= skipped.is_some();
        let events = skipped.into_iter().chain(self.losses.braking(&mut self.tables)?);
        decoded.extend(events.map(|event| Decoded::Observation(event.into())));
        self.pass_on(&mut decoded, 0)?;
        self.hand_offs.followed.prune(false, &mut self.tables)
    }

    /// For each scope, the units that are followed for it, if they have changed since the last call.
    pub fn newly_followed(&mut self) -> Option<Vec<(Label, Vec<String>)>> {
        let followed = &mut self.hand_offs.followed;
        std::mem::take(&mut followed.changed).then(|| {
            let of_scope = |index| followed.units.iter().filter(move |(_, entry)| entry.scope == index);
            let lasting = (0..).zip(&self.scopes).filter(|(_, scope)| !scope.is_transient());
            lasting
                .map(|(index, scope)| {
                    (scope.label().clone(), of_scope(index).map(|(unit, _)| unit.to_string()).collect())
                })
                .collect()
        })
    }

    /// For a scope that will never be watched again: a gap for each unit that may yet run its work.
    pub fn abandon_followed(&mut self) -> Result<Vec<Event>> {
        let followed = &mut self.hand_offs.followed;
        followed.prune(true, &mut self.tables)?;
        let to_come = followed.units.iter().filter(|(_, entry)| entry.written || !entry.has_run);
        let gaps = to_come.map(|(unit, entry)| Gap {
            receiver: Some(unit.as_receiver()),
            ..Gap::new(GapCause::HandOff, Some(self.scopes[entry.scope as usize].label().clone()), Time::now(), None)
        });
        Ok(gaps.map(|gap| Event::gap(gap.from, gap)).collect())
    }

    /// How many of the processes that have been seen are still running, as far as the ring has been drained.
    pub fn processes(&self) -> Result<usize> {
        // An exit that was lost would be awaited for ever.
        Ok(if self.has_missed { self.tables.lane_of_each_process()?.len() } else { self.decoder.actors.count() })
    }

    /// The scopes in which nothing is running, and for which nothing is due to run elsewhere.
    pub fn idle(&mut self) -> Result<Vec<Idle>> {
        self.hand_offs.followed.prune(true, &mut self.tables)?;
        let awaited = Vec::from_iter(self.hand_offs.followed.units.values().map(|entry| entry.scope));
        Ok(self.unused()?.filter(|(index, _)| !awaited.contains(index)).filter_map(|(_, scope)| scope.idle()).collect())
    }

    /// The scopes of which no process is running now, whatever may be due to.
    pub fn empty(&self) -> Result<Vec<Label>> {
        Ok(self.unused()?.map(|(_, scope)| scope.label().clone()).collect())
    }

    /// By the kernel's table, since a watched process may have left its cgroup.
    fn unused(&self) -> Result<impl Iterator<Item = (u32, &Scope)>> {
        let busy = Vec::from_iter(self.tables.lane_of_each_process()?.into_iter().map(lane::scope));
        Ok((0..).zip(&self.scopes).filter(move |(index, _)| !busy.contains(index)))
    }

    /// Ends this recorder's part of the ring. What comes later stays there, for one that inherits the hooks.
    pub fn draw_boundary(&mut self) -> Result<()> {
        self.boundary = decode::since_boot() + BOUNDARY_NOTICE.as_nanos() as u64;
        self.tables.set(BOUNDARY, self.boundary)?;
        std::thread::sleep(2 * BOUNDARY_NOTICE);
        Ok(())
    }

    /// Notes that all before the boundary is in this segment, which is closed.
    pub fn hand_over(&mut self, segment: SegmentNumber) -> Result<()> {
        self.tables.set(HANDED_OVER, segment.0.into())
    }

    /// The segment after which the ring goes on without a break, if the last recorder handed it over.
    pub fn take_over(&mut self) -> Result<Option<SegmentNumber>> {
        let segment = self.tables.get(HANDED_OVER)?;
        self.tables.set(HANDED_OVER, 0)?;
        Ok((segment != 0).then_some(SegmentNumber(segment as u32)))
    }
}
