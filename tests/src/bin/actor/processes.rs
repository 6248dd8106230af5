//! Forks and execs.

use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, exit, id};

use crate::{CWD, address, attempt, call, name};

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

/// Runs `true` from a memfd, or from a copy that has been deleted.
pub fn fileless(how: &str) {
    let program = std::fs::read("/bin/true").unwrap();
    let descriptor = if how == "memfd" {
        let memfd = call(libc::SYS_memfd_create, &[name("hidden")]);
        call(libc::SYS_write, &[memfd, address(&program[..]), program.len()]);
        memfd
    } else {
        std::fs::copy("/bin/true", "copy").unwrap();
        let copy = call(libc::SYS_openat, &[CWD, name("copy")]);
        std::fs::remove_file("copy").unwrap();
        copy
    };
    call(libc::SYS_execveat, &[descriptor, name(""), address(&[name(how), 0]), 0, libc::AT_EMPTY_PATH as usize]);
}

pub fn exec_from_thread() {
    let exec = std::thread::spawn(|| Command::new("/bin/sh").args(["-c", "exit 5"]).exec());
    panic!("{:?}", exec.join());
}

/// The first thread exits with 1. The second then opens `after-leader` and ends the process with 6.
pub fn leader_first() {
    std::thread::spawn(|| {
        while !std::fs::read_to_string("/proc/self/stat").unwrap().contains(") Z ") {
            std::thread::yield_now();
        }
        std::fs::write("after-leader", "").unwrap();
        exit(6);
    });
    call(libc::SYS_exit, &[1]);
}

pub fn failed_execs() {
    let exec = |path| attempt(libc::SYS_execve, &[name(path), address(&[name(path), 0]), 0]);
    assert_eq!(exec("missing"), Err(libc::ENOENT));
    assert_eq!(exec("./forbidden"), Err(libc::EACCES));
    assert_eq!(exec("garbage"), Err(libc::ENOEXEC));
}

/// A child is born in another cgroup, and runs `true`.
pub fn clone_into(cgroup: &str) {
    const INTO_CGROUP: usize = 1 << 33;
    let cgroup = call(libc::SYS_openat, &[CWD, name(cgroup), libc::O_PATH as usize]);
    let arguments = [INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as usize, 0, 0, 0, 0, 0, cgroup];
    match call(libc::SYS_clone3, &[address(&arguments), size_of_val(&arguments)]) {
        0 => panic!("{}", Command::new("/bin/true").exec()),
        child => reap(child),
    }
}

/// One process after another. One in ten runs a program, and the rest open a file that no other does.
pub fn short_lives(count: usize) {
    for life in 0..count {
        match fork() {
            0 if life % 10 == 0 => panic!("{}", Command::new("/bin/true").arg(life.to_string()).exec()),
            0 => exit(attempt(libc::SYS_openat, &[CWD, name(format!("absent-{life}"))]).is_ok().into()),
            child => reap(child),
        }
    }
}

pub fn exec_loop(program: &str, count: usize) {
    (0..count).for_each(|turn| assert!(Command::new(program).arg(turn.to_string()).status().unwrap().success()));
}

/// Runs `PROGRAM effect` again and again, by `execve`, `execveat` or the loader. Prints how often it was killed.
pub fn tries(route: &str, program: &str, count: usize) {
    let loader = name("/usr/bin/ld.so");
    let words = [loader, name(program), name("effect"), 0];
    let (file, empty, none) = (call(libc::SYS_openat, &[CWD, words[1], libc::O_PATH as usize]), name(""), [0usize]);
    let is_killed = |_: &usize| {
        // SAFETY: the process has one thread, and the child makes only system calls.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let _failed = match route {
                "execve" => attempt(libc::SYS_execve, &[words[1], address(&words[1]), address(&none)]),
                "loader" => attempt(libc::SYS_execve, &[loader, address(&words), address(&none)]),
                _ => attempt(
                    libc::SYS_execveat,
                    &[file, empty, address(&words[1]), address(&none), libc::AT_EMPTY_PATH as usize],
                ),
            };
            call(libc::SYS_exit, &[127]);
        }
        let status = nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(child), None).unwrap();
        matches!(status, nix::sys::wait::WaitStatus::Signaled(_, nix::sys::signal::SIGKILL, _))
    };
    println!("{}", (0..count).filter(is_killed).count());
}
