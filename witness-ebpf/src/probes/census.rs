//! What the recorder asks about processes that it finds in `/proc`, whose pids may not be the kernel's own.

use witness_common::record::Exec;
use witness_common::settings::Slot;
use witness_common::tables::census::{ENLIST, IDENTIFY, NAME_FILE};
use witness_common::tables::state::{FILE_KEY, HOME_NAMESPACE, RECORDER};

use crate::kernel::{Address, LAYOUT, Pointer, Task};
use crate::process::{Process, UNKNOWN};
use crate::{block, exec, state};

/// The process's tgid, or `None` if it has gone.
#[inline(always)]
pub fn answer(request: u64, descriptor: u32, pid: u32, scope: u32) -> Option<u32> {
    let caller = Task::current();
    let inode = caller.file(descriptor).follow(&LAYOUT.file_inode);
    if request == NAME_FILE {
        let [number, device] = block::key(inode);
        state::set(FILE_KEY, number);
        state::set(FILE_KEY + 1, device);
        return None;
    }
    let task = Task::of_pid(inode.container(&LAYOUT.proc_inode).follow(&LAYOUT.proc_pid))?;
    if request == ENLIST {
        state::set(HOME_NAMESPACE, task.mount_namespace());
        state::set(RECORDER, caller.tgid().into());
        // It may have been watched until now.
        Process::forget(caller);
    }
    if request == ENLIST || request == IDENTIFY {
        return Some(task.tgid());
    }
    // Without memory it is a kernel thread, or its exit has passed.
    if task.memory() == Address::NULL || task.tgid() == caller.tgid() {
        return None;
    }
    let mut process = Process::known(task).or_else(|| Process::admit(task, task.parent(), scope))?;
    if task.0.follow(&LAYOUT.task_signal).read::<u32>(&LAYOUT.signal_live) == 0 {
        return Process::forget(task).map(|()| task.tgid());
    }
    if process.entry.handled_exec == UNKNOWN {
        process.entry.handled_exec = UNKNOWN - 1;
        let buffer = process.buffer(Slot::Census as u32)?;
        exec::describe(&mut process, buffer);
        buffer.record::<Exec>().found_as = pid;
        exec::send(&mut process, buffer);
    }
    Some(task.tgid())
}
