//! Standing between a shell and the command without either noticing: signals go down, stops and statuses come up.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};

use crate::recorder::attend::ADMITTED;

/// The terminal sends these to the whole foreground group, so the command has had them already.
const FROM_TERMINAL: [Signal; 6] =
    [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU, Signal::SIGWINCH];

static CALLER_IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Rust ignores SIGPIPE before `main`, and gives every child the default. This runs before that.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: no handler is involved, and Rust is about to do the same.
        CALLER_IGNORES_SIGPIPE
            .store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) } == libc::SIG_IGN, Ordering::Relaxed);
    }
    note
};

/// While it lives, signals wait in a queue. Their dispositions are left alone, for the command to inherit.
pub struct Supervisor {
    signals: SignalFd,
    inherited_mask: SigSet,
}

/// A status from `wait`.
pub struct Ended(i32);

impl Supervisor {
    pub fn new() -> Result<Self> {
        let inherited_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: no handler is involved. If our caller ignored SIGCHLD, the kernel would discard the status.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        Ok(Self { signals: SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC)?, inherited_mask })
    }

    /// The child execs only once the recorder has put it in the scope.
    pub fn spawn(&self, mut command: Command, recorder: &UnixStream) -> io::Result<Child> {
        let (mut recorder, mask) = (recorder.try_clone()?, self.inherited_mask);
        let await_admission = move || {
            let mut answer = [0];
            recorder.write_all(&std::process::id().to_ne_bytes())?;
            recorder.read_exact(&mut answer)?;
            if CALLER_IGNORES_SIGPIPE.load(Ordering::Relaxed) {
                // SAFETY: no handler is involved.
                unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
            }
            if answer == [ADMITTED] { Ok(mask.thread_set_mask()?) } else { Err(Errno::ECANCELED.into()) }
        };
        // SAFETY: the closure makes only system calls, which are safe between fork and exec.
        unsafe { command.pre_exec(await_admission) }.spawn()
    }

    pub fn wait(&self, child: &Child) -> Result<Ended> {
        let child = child.id().cast_signed();
        loop {
            let Some(signal) = self.signals.read_signal()? else { continue };
            if should_forward(&signal, child) {
                // SAFETY: `kill` touches no memory, and the pid is our child's until we have waited for it.
                unsafe { libc::kill(child, signal.ssi_signo.cast_signed()) };
            }
            let mut status = 0;
            // SAFETY: `status` is valid for writes. nix's wrapper refuses real-time signals.
            if Errno::result(unsafe { libc::waitpid(child, &raw mut status, libc::WNOHANG | libc::WUNTRACED) })? == 0 {
                continue;
            }
            if !libc::WIFSTOPPED(status) {
                return Ok(Ended(status));
            }
            // So that the shell sees the job stop. The SIGCONT that wakes us is forwarded like any other.
            suffer(libc::WSTOPSIG(status));
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // What is queued was meant for the command, and would now end us with another status than its own.
        let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: both pointers are valid for reads, and the third may be null.
        while unsafe { libc::sigtimedwait(SigSet::all().as_ref(), std::ptr::null_mut(), &raw const no_wait) } > 0 {}
        let _cannot_fail = self.inherited_mask.thread_set_mask();
    }
}

fn should_forward(signal: &siginfo, child: i32) -> bool {
    let is = |known: Signal| signal.ssi_signo == known as u32;
    let from_terminal = signal.ssi_code == libc::SI_KERNEL && FROM_TERMINAL.into_iter().any(is);
    // A command that signals its own group has signalled itself.
    !(is(Signal::SIGCHLD) || from_terminal || signal.ssi_pid == child.cast_unsigned())
}

/// Takes the default action for a signal: stops until continued, or dies.
fn suffer(signal: i32) {
    // SAFETY: the set is initialised by `sigemptyset`, and no handler is involved.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::sigemptyset(&raw mut only);
        libc::sigaddset(&raw mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &raw const only, std::ptr::null_mut());
        libc::sigprocmask(libc::SIG_BLOCK, &raw const only, std::ptr::null_mut());
    }
}

impl Ended {
    /// Dies of the same signal if the command did, so that a shell's loop stops at Ctrl-C.
    pub fn pass_on(self) -> ExitCode {
        if libc::WIFEXITED(self.0) {
            return ExitCode::from(libc::WEXITSTATUS(self.0) as u8);
        }
        // A core file of ours could replace the command's.
        let _dumpable = nix::sys::prctl::set_dumpable(false);
        suffer(libc::WTERMSIG(self.0));
        ExitCode::from(128 + libc::WTERMSIG(self.0) as u8)
    }
}
