//! The table of watched processes, and their forks, moves and exits.
//!
//! A process is watched from its fork by a watched process, or from its first event inside a scope. It then stays
//! watched wherever it goes.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use witness_common::record::{Exit, Fork, Found, Header, Parent, kind, phase, rank};
use witness_common::settings::Slot;
use witness_common::tables::state::{BOUNDARY, HANDED_OVER, RECORDER};
use witness_common::tables::{MAX_PROCESSES, Watched, lane};

use crate::buffer::Buffer;
use crate::kernel::{Address, LAYOUT, Pointer, Task, Typed, now, path_of};
use crate::state::count_loss;
use crate::{scope, state};

/// No task has this `self_exec_id`, or these uids.
pub const UNKNOWN: u64 = u64::MAX;
const SIGNAL_GROUP_EXIT: u32 = 4;

/// A plain hash: an LRU map would forget a process in silence.
#[map]
static PROCESSES: HashMap<u32, Watched> = HashMap::with_max_entries(MAX_PROCESSES, 0);

/// A watched process, as one of its threads.
pub struct Process<P = Typed> {
    pub task: Task<P>,
    pub entry: &'static mut Watched,
}

impl Process {
    /// The scope test. `None` for a process that is not watched, or for which the table has no room.
    #[inline(always)]
    pub fn current() -> Option<Self> {
        let task = Task::current();
        match Self::known(task) {
            Some(process) if lane::is_scope(process.entry.lane) => Some(process),
            _ => (enter_lane() != 0).then(|| Self::known(task))?,
        }
    }
}

/// Admits the current process if it has a lane, or gives it a scope's in place of one that may be refused.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn enter_lane() -> u32 {
    let (task, lane) = (Task::current(), scope::current_lane());
    match Process::known(task) {
        Some(Process { entry, .. }) => {
            if lane::is_scope(lane) && entry.lane != lane::CANARY {
                (entry.lane, entry.announced_exec) = (lane, UNKNOWN);
            }
            1
        }
        None if lane == lane::NONE || is_recorder(task) => 0,
        None => Process::admit(task, task.parent(), lane).is_some().into(),
    }
}

#[inline(always)]
fn is_recorder(task: Task<impl Pointer>) -> bool {
    u64::from(task.tgid()) == state::get(RECORDER)
}

impl<P: Pointer> Process<P> {
    #[inline(always)]
    pub fn known(task: Task<P>) -> Option<Self> {
        // SAFETY: the map's memory is preallocated, and only the process's last thread removes the entry.
        let entry = unsafe { &mut *PROCESSES.get_ptr_mut(&task.tgid())? };
        (entry.start == task.start()).then_some(Self { task, entry })
    }

    #[inline(always)]
    pub fn admit(task: Task<P>, parent: Task<P>, lane: u32) -> Option<Self> {
        let entry = Watched {
            start: task.start(),
            parent_start: parent.start(),
            handled_exec: UNKNOWN,
            announced_exec: UNKNOWN,
            announced_at: 0,
            uids: UNKNOWN,
            parent_pid: parent.tgid(),
            lane,
            owed: 0,
            runs: 0,
        };
        if PROCESSES.insert(&task.tgid(), &entry, 0).is_err() {
            count_loss(lane);
        }
        Self::known(task)
    }

    #[inline(always)]
    pub fn forget(task: Task<P>) -> Option<()> {
        PROCESSES.remove(&task.tgid()).ok()
    }

    #[inline(always)]
    pub fn header(&self, kind: u8, rank: u8) -> Header {
        Header {
            kind,
            rank,
            phase: phase::WHOLE,
            objects: 0,
            lane: self.entry.lane,
            start: self.entry.start,
            time: now(),
            pid: self.task.tgid(),
            uid: self.task.credential(&LAYOUT.cred_euid),
            gid: self.task.credential(&LAYOUT.cred_egid),
            errno: 0,
        }
    }

    #[inline(always)]
    pub fn parent(&self) -> Parent {
        Parent { start: self.entry.parent_start, pid: self.entry.parent_pid.into() }
    }

    #[inline(always)]
    pub fn buffer(&self, slot: u32) -> Option<&'static mut Buffer> {
        let buffer = Buffer::of(slot)?;
        buffer.namespace = self.task.mount_namespace();
        Some(buffer)
    }

    /// Notes that a record from this time has told the recorder which program the process runs.
    #[inline(always)]
    pub fn note_announced(&mut self, time: u64) {
        (self.entry.announced_exec, self.entry.announced_at) = (self.task.exec_id(), time);
    }

    /// Makes sure that the recorder who reads `next` knows which program the process runs, so that a lost fork or
    /// exec never has an event credited to the wrong one. False if the ring is full.
    #[inline(always)]
    #[must_use]
    pub fn announce(&mut self, buffer: &mut Buffer, next: &Header) -> bool {
        let boundary = state::get(BOUNDARY);
        let to_another_recorder = self.entry.announced_at < boundary && boundary <= next.time;
        if self.entry.announced_exec == self.task.exec_id() && !to_another_recorder {
            return true;
        }
        let header = Header { time: next.time, ..self.header(kind::FOUND, rank::PROCESS) };
        buffer.begin(Found { header, parent: self.parent() });
        buffer.push_path(path_of(self.task.program()));
        let sent = buffer.send();
        if sent {
            self.note_announced(next.time);
        }
        sent
    }

    #[inline(always)]
    fn report_move(&mut self, buffer: &mut Buffer, cgroup: Address) {
        let header = self.header(kind::MOVE, rank::PROCESS);
        if !(self.announce(buffer, &header) && scope::send_move(buffer, header, cgroup)) {
            count_loss(header.lane);
        }
    }
}

/// The child has not run yet.
#[inline(always)]
pub fn forked(slot: u32, child: Task) -> Option<()> {
    let is_thread = child.0.read::<u32>(&LAYOUT.task_pid) != child.tgid();
    if is_thread || Process::known(child).is_some() {
        return None;
    }
    // The caller is the parent, even where `CLONE_PARENT` tells the kernel otherwise.
    let (caller, parent) = (Task::current(), Process::current());
    let lane =
        parent.as_ref().map(|parent| parent.entry.lane).or_else(|| is_recorder(caller).then_some(lane::CANARY))?;
    let mut child = Process::admit(child, caller, lane)?;
    (child.entry.handled_exec, child.entry.uids) = (child.task.exec_id(), child.task.uids());
    let (mut parent, buffer) = (parent?, child.buffer(slot)?);
    let header = child.header(kind::FORK, rank::PROCESS);
    let sent = parent.announce(buffer, &header) && {
        buffer.begin(Fork { header, parent: child.parent() });
        buffer.send()
    };
    if sent {
        child.note_announced(header.time);
    } else {
        count_loss(lane);
    }
    // `CLONE_INTO_CGROUP` does not pass `cgroup_attach_task`.
    let cgroup = child.task.cgroup();
    if cgroup != caller.cgroup() {
        child.report_move(buffer, cgroup);
    }
    Some(())
}

#[inline(always)]
pub fn moved(task: Task, cgroup: Address) -> Option<()> {
    let mut process = Process::known(task).filter(|_| scope::is_v2(cgroup))?;
    process.report_move(process.buffer(Slot::Move as u32)?, cgroup);
    Some(())
}

#[inline(always)]
pub fn thread_exited(slot: u32) -> Option<()> {
    let task = Task::current();
    let signals = task.0.follow(&LAYOUT.task_signal);
    if signals.read::<u32>(&LAYOUT.signal_live) != 0 {
        return None;
    }
    if is_recorder(task) {
        // The brake lets go. A recorder that stopped in good order has set the boundary already.
        state::set(RECORDER, 0);
        if state::get(HANDED_OVER) == 0 {
            state::set(BOUNDARY, now());
        }
        return None;
    }
    // To a spare, a process that is not in the table is one whose exit has been handled.
    let mut process = if slot == Slot::SpareExit as u32 { Process::known(task) } else { Process::current() }?;
    let (buffer, header) = (process.buffer(slot)?, process.header(kind::EXIT, rank::PROCESS));
    let announced = process.announce(buffer, &header);
    // The same choice as the kernel's `wait`.
    let status: u32 = if signals.read::<u32>(&LAYOUT.signal_flags) & SIGNAL_GROUP_EXIT != 0 {
        signals.read(&LAYOUT.signal_exit_code)
    } else {
        task.leader().0.read(&LAYOUT.task_exit_code)
    };
    buffer.begin(Exit { header, status: status.into() });
    // Two threads can both find themselves the last. Only one removes the entry.
    Process::forget(task)?;
    if !(announced && buffer.send()) {
        count_loss(header.lane);
    }
    Some(())
}
