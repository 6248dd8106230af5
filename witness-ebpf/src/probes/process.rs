//! The table of watched processes, and their forks and exits.
//!
//! A process is watched from its fork by a watched process, or from its first event inside a scope's cgroup.

use core::mem::offset_of;

use aya_ebpf::helpers::generated::bpf_ktime_get_boot_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use witness_common::record::{Exit, Fork, Found, Header, Parent, kind};
use witness_common::settings::{MAX_PROCESSES, Slot, Watched};

use crate::kernel::{LAYOUT, Task};
use crate::output::{Buffer, count_loss};
use crate::{scope, walk};

/// No task reaches this `self_exec_id`.
const NO_EXEC: u64 = u64::MAX;
const SIGNAL_GROUP_EXIT: u32 = 4;

/// A plain hash: an LRU map would forget a process in silence.
#[map]
static PROCESSES: HashMap<u32, Watched> = HashMap::with_max_entries(MAX_PROCESSES, 0);

/// A watched process, as one of its threads.
pub struct Process {
    pub task: Task,
    pub entry: &'static mut Watched,
}

impl Process {
    /// The scope test. `None` for a process that is not watched, or for which the table has no room.
    #[inline(always)]
    pub fn current(slot: Slot) -> Option<Self> {
        let task = Task::current();
        Self::known(task).or_else(|| {
            let scope = scope::of_current_task()?;
            let parent = Task(task.0.follow(&LAYOUT.task_parent));
            Self::admit(slot, task, parent, scope)
        })
    }

    #[inline(always)]
    fn known(task: Task) -> Option<Self> {
        // SAFETY: the map's memory is preallocated, and only the process's last thread removes the entry.
        let entry = unsafe { &mut *PROCESSES.get_ptr_mut(task.tgid())? };
        (entry.start == task.start()).then_some(Self { task, entry })
    }

    #[inline(always)]
    fn admit(slot: Slot, task: Task, parent: Task, scope: u32) -> Option<Self> {
        let entry = Watched {
            start: task.start(),
            parent_start: parent.start(),
            handled_exec: NO_EXEC,
            announced_exec: NO_EXEC,
            parent_pid: parent.tgid(),
            scope,
        };
        // A spare would count the same event a second time.
        if PROCESSES.insert(task.tgid(), entry, 0).is_err() && !slot.is_spare() {
            count_loss(slot, scope);
        }
        Self::known(task)
    }

    #[inline(always)]
    pub fn header(&self, kind: u16) -> Header {
        let credentials = self.task.0.follow(&LAYOUT.task_cred);
        Header {
            kind,
            scope: self.entry.scope as u16,
            pid: self.task.tgid(),
            start: self.entry.start,
            // SAFETY: the helper has no preconditions.
            time: unsafe { bpf_ktime_get_boot_ns() },
            uid: credentials.read(&LAYOUT.cred_euid),
            gid: credentials.read(&LAYOUT.cred_egid),
        }
    }

    #[inline(always)]
    pub fn parent(&self) -> Parent {
        Parent { start: self.entry.parent_start, pid: self.entry.parent_pid.into() }
    }

    /// Makes sure that the recorder knows which program the process runs, so that a lost fork or exec never
    /// has an event credited to the wrong one. False if the ring is full.
    #[inline(always)]
    #[must_use]
    pub fn announce(&mut self, slot: Slot, buffer: &mut Buffer) -> bool {
        let exec_id = self.task.exec_id();
        if self.entry.announced_exec == exec_id {
            return true;
        }
        let end = walk::append(slot, self.task.program(), offset_of!(Found, program), size_of::<Found>());
        let record = buffer.record::<Found>();
        record.header = self.header(kind::FOUND);
        record.parent = self.parent();
        let sent = buffer.send(end);
        if sent {
            self.entry.announced_exec = exec_id;
        }
        sent
    }
}

/// The child has not run yet.
#[inline(always)]
pub fn forked(slot: Slot, child: Task) -> Option<()> {
    let is_thread = child.0.read::<u32>(&LAYOUT.task_pid) != child.tgid();
    if is_thread || Process::known(child).is_some() {
        return None;
    }
    // The caller is the parent, even where `CLONE_PARENT` tells the kernel otherwise.
    let mut parent = Process::current(slot)?;
    let child = Process::admit(slot, child, parent.task, parent.entry.scope)?;
    let buffer = Buffer::of(slot as u32)?;
    let sent = parent.announce(slot, buffer) && {
        *buffer.record() = Fork { header: child.header(kind::FORK), parent: child.parent() };
        buffer.send(size_of::<Fork>())
    };
    if sent {
        child.entry.announced_exec = child.task.exec_id();
    } else {
        count_loss(slot, child.entry.scope);
    }
    Some(())
}

#[inline(always)]
pub fn thread_exited(slot: Slot) -> Option<()> {
    let task = Task::current();
    let signals = task.0.follow(&LAYOUT.task_signal);
    if signals.read::<u32>(&LAYOUT.signal_live) != 0 {
        return None;
    }
    // To a spare, a process that is not in the table is one whose exit has been handled.
    let mut process = if slot.is_spare() { Process::known(task) } else { Process::current(slot) }?;
    let buffer = Buffer::of(slot as u32)?;
    let announced = process.announce(slot, buffer);
    // The same choice as the kernel's `wait`.
    let status: u32 = if signals.read::<u32>(&LAYOUT.signal_flags) & SIGNAL_GROUP_EXIT != 0 {
        signals.read(&LAYOUT.signal_exit_code)
    } else {
        task.leader().0.read(&LAYOUT.task_exit_code)
    };
    let scope = process.entry.scope;
    *buffer.record() = Exit { header: process.header(kind::EXIT), status: status.into() };
    // Two threads can both find themselves the last. Only one removes the entry.
    PROCESSES.remove(task.tgid()).ok()?;
    if !(announced && buffer.send(size_of::<Exit>())) {
        count_loss(slot, scope);
    }
    Some(())
}
