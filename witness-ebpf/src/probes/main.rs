//! Entry points only. Written for Linux 5.15, so there is no `bpf_loop` and no fetching atomic.
//!
//! The kernel skips a program that is already running on the same CPU, and from 7.0 most tracepoints' programs can be
//! preempted. Each of those has a spare, attached after it, which does the work only if it is still undone.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has atomic addition, which `core` does not offer for it")]

mod block;
mod brake;
mod buffer;
mod call;
mod census;
mod control;
mod exec;
mod files;
mod functions;
mod kernel;
mod process;
mod scope;
mod socket;
mod state;
mod syscall;
mod tap;
mod uring;
mod walk;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, fentry, fexit};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext, FExitContext};
use witness_common::functions::Index;
use witness_common::settings::Slot;

use functions::Hooked;
use kernel::{Address, Pointer, Task, Typed};

/// `sys_exit(struct pt_regs *regs, long ret)`, with preemption off
#[btf_tracepoint(function = "sys_exit")]
fn syscall(context: BtfTracePointContext) -> u32 {
    syscall::returned(Typed::argument(&context, 0), context.arg(1));
    0
}

macro_rules! with_spare {
    ($(#[$doc:meta])* $main:ident $slot:ident, $spare:ident $spare_slot:ident, |$at:ident, $context:tt| $handler:expr) => {
        $(#[$doc])*
        #[btf_tracepoint]
        fn $main($context: BtfTracePointContext) -> u32 {
            let $at = Slot::$slot as u32;
            $handler;
            0
        }

        #[btf_tracepoint]
        fn $spare($context: BtfTracePointContext) -> u32 {
            let $at = Slot::$spare_slot as u32;
            $handler;
            0
        }
    };
}

with_spare! {
    /// `sched_process_fork(struct task_struct *parent, struct task_struct *child)`
    fork Fork, spare_fork SpareFork, |slot, context| process::forked(slot, Task(Typed::argument(&context, 1)))
}

with_spare! {
    /// `sched_process_exec(struct task_struct *task, pid_t old_pid, struct linux_binprm *bprm)`
    exec Exec, spare_exec SpareExec, |slot, context| exec::executed(slot, address(&context, 2))
}

with_spare! {
    /// `sched_process_exit(struct task_struct *task)`, for every thread
    exit Exit, spare_exit SpareExit, |slot, _| process::thread_exited(slot)
}

with_spare! {
    /// `io_uring_submit_req(struct io_kiocb *req)`, which is `io_uring_submit_sqe` before 6.4
    submit Submit, spare_submit SpareSubmit, |slot, context| uring::submitted(slot, address(&context, 0))
}

with_spare! {
    /// `io_uring_complete(void *ctx, void *req, ...)`
    complete Complete, spare_complete SpareComplete, |slot, context| uring::completed(slot, Address(words(&context)[1]))
}

/// `signal_generate(int sig, struct kernel_siginfo *info, struct task_struct *task, ...)`, with interrupts off
#[btf_tracepoint(function = "signal_generate")]
fn signal_made(context: BtfTracePointContext) -> u32 {
    let [signal, info, target, ..] = words(&context);
    control::signalled(Slot::Signal as u32, signal, Address(info), Task(Address(target)), 0);
    0
}

/// `cgroup_mkdir(struct cgroup *cgroup, const char *path)`, with interrupts off
#[btf_tracepoint(function = "cgroup_mkdir")]
fn cgroup_made(context: BtfTracePointContext) -> u32 {
    if let Err(scope::NoRoom) = scope::cgroup_made(address(&context, 0)) {
        aya_log_ebpf::warn!(&context, "there is no room to watch a new cgroup");
    }
    0
}

/// `cgroup_rmdir(struct cgroup *cgroup, const char *path)`, with interrupts off
#[btf_tracepoint(function = "cgroup_rmdir")]
fn cgroup_removed(context: BtfTracePointContext) -> u32 {
    scope::cgroup_removed(address(&context, 0));
    0
}

/// `cgroup_attach_task(struct cgroup *to, const char *path, struct task_struct *task, ...)`, with interrupts off
#[btf_tracepoint(function = "cgroup_attach_task")]
fn task_moved(context: BtfTracePointContext) -> u32 {
    process::moved(Task(Typed::argument(&context, 2)), address(&context, 0));
    0
}

/// Never attached. The recorder runs it with a request, a descriptor of `/proc/PID`, that pid and a scope.
/// aya's attribute would discard the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn census(context: *mut core::ffi::c_void) -> u32 {
    let [request, descriptor, pid, scope] = Address(context as u64).load::<[u64; 4]>();
    census::answer(request, descriptor as u32, pid as u32, scope as u32).unwrap_or(0)
}

macro_rules! function_hook {
    (fentry $program:ident $handler:ident) => {
        function_hook!(fentry FEntryContext $program $handler);
    };
    (fexit $program:ident $handler:ident) => {
        function_hook!(fexit FExitContext $program $handler);
    };
    ($when:ident $context:ident $program:ident $handler:ident) => {
        #[$when]
        fn $program(context: $context) -> u32 {
            let hooked = Hooked::new(Index::$program as usize, Address(context.as_ptr() as u64));
            if let Some(lane) = functions::$handler(&hooked) {
                hooked.brake(lane);
            }
            0
        }
    };
}

macro_rules! function_hooks {
    ($($program:ident $when:ident $handler:ident $names:tt)*) => {
        $(function_hook!($when $program $handler);)*
    };
}

witness_common::with_functions!(function_hooks);

#[inline(always)]
fn address(context: &BtfTracePointContext, index: usize) -> Address {
    Typed::argument(context, index).address()
}

/// The first arguments as plain numbers, whatever types this kernel gives them.
#[inline(always)]
fn words(context: &impl EbpfContext) -> [u64; 4] {
    Address(context.as_ptr() as u64).load()
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program from which this can be reached.
    loop {}
}
