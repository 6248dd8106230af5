//! Forks and execs.

use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, exit, id};

use crate::{address, attempt, call};

/// Runs `true` with about this many bytes of arguments, which may need a larger stack than the default.
pub fn huge_exec(bytes: usize) {
    call(libc::SYS_setrlimit, &[libc::RLIMIT_STACK as usize, address(&[libc::RLIM_INFINITY; 2])]);
    let arguments = (0..bytes / 100_000).map(|index| format!("{index:08}-").repeat(11_111));
    panic!("{}", Command::new("/bin/true").env_clear().args(arguments).exec());
}

fn fork() -> usize {
    call(libc::SYS_clone, &[libc::SIGCHLD as usize])
}

fn reap(pid: usize) {
    call(libc::SYS_wait4, &[pid]);
}

/// A grandchild runs `true` once it has been orphaned. Prints the pids of all three.
pub fn detach() {
    let first = id();
    let child = fork();
    if child != 0 {
        return reap(child);
    }
    let second = id();
    call(libc::SYS_setsid, &[]);
    if fork() != 0 {
        exit(0);
    }
    while parent_id() == second {
        std::thread::yield_now();
    }
    println!("{first} {second} {}", id());
    panic!("{}", Command::new("/bin/true").exec());
}

/// A child runs `true`. Another child then forks one with the same pid, which runs `false`. Prints both parents.
pub fn reuse_pid() {
    let mut first = Command::new("/bin/true").spawn().unwrap();
    let used = first.id();
    first.wait().unwrap();
    let parent = fork();
    if parent != 0 {
        println!("{used} {} {parent}", id());
        return reap(parent);
    }
    // `struct clone_args`, as far as `set_tid_size`.
    let arguments = [0, 0, 0, 0, libc::SIGCHLD as usize, 0, 0, 0, address(&used), 1];
    match attempt(libc::SYS_clone3, &[address(&arguments), size_of_val(&arguments)]).unwrap() {
        0 => panic!("{}", Command::new("/bin/false").exec()),
        child => reap(child),
    }
}
