//! The `syscalls` hooks: entry points only. Written for Linux 5.15, so there is no `bpf_loop` and no fetching atomic.
//!
//! The kernel skips a program that is already running on the same CPU, and from 7.0 the `sched_*` programs can be
//! preempted. Each therefore has a spare, attached after it, which does the work only if it is still undone.
#![no_std]
#![no_main]

mod exec;
mod kernel;
mod open;
mod output;
mod process;
mod scope;
mod syscall;
mod walk;

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use witness_common::settings::Slot;

use kernel::{Address, Task, Typed};

/// `sys_exit(struct pt_regs *regs, long ret)`
#[btf_tracepoint(function = "sys_exit")]
fn syscall(context: BtfTracePointContext) -> u32 {
    syscall::returned(Typed::argument(&context, 0), context.arg(1));
    0
}

/// `sched_process_fork(struct task_struct *parent, struct task_struct *child)`
#[btf_tracepoint(function = "sched_process_fork")]
fn fork(context: BtfTracePointContext) -> u32 {
    process::forked(Slot::Fork, Task::argument(&context, 1));
    0
}

#[btf_tracepoint(function = "sched_process_fork")]
fn spare_fork(context: BtfTracePointContext) -> u32 {
    process::forked(Slot::SpareFork, Task::argument(&context, 1));
    0
}

/// `sched_process_exec(struct task_struct *task, pid_t old_pid, struct linux_binprm *bprm)`
#[btf_tracepoint(function = "sched_process_exec")]
fn exec(context: BtfTracePointContext) -> u32 {
    exec::executed(Slot::Exec, Typed::argument(&context, 2).address());
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
fn spare_exec(context: BtfTracePointContext) -> u32 {
    exec::executed(Slot::SpareExec, Typed::argument(&context, 2).address());
    0
}

/// `sched_process_exit(struct task_struct *task)`, for every thread
#[btf_tracepoint(function = "sched_process_exit")]
fn exit(_: BtfTracePointContext) -> u32 {
    process::thread_exited(Slot::Exit);
    0
}

#[btf_tracepoint(function = "sched_process_exit")]
fn spare_exit(_: BtfTracePointContext) -> u32 {
    process::thread_exited(Slot::SpareExit);
    0
}

/// `cgroup_mkdir(struct cgroup *cgroup, const char *path)`, with interrupts off
#[btf_tracepoint(function = "cgroup_mkdir")]
fn cgroup_made(context: BtfTracePointContext) -> u32 {
    if let Err(scope::TableFull) = scope::cgroup_made(cgroup_argument(&context)) {
        aya_log_ebpf::warn!(&context, "too many cgroups match one scope, so the newest is not watched");
    }
    0
}

/// `cgroup_rmdir(struct cgroup *cgroup, const char *path)`, with interrupts off
#[btf_tracepoint(function = "cgroup_rmdir")]
fn cgroup_removed(context: BtfTracePointContext) -> u32 {
    scope::cgroup_removed(cgroup_argument(&context));
    0
}

#[inline(always)]
fn cgroup_argument(context: &BtfTracePointContext) -> Address {
    Typed::argument(context, 0).address()
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program from which this can be reached.
    loop {}
}
