//! What reaches beyond a process's own files: once as root, and once more as a user to whom it is refused.

use crate::{address, attempt, call, name};

const USER: usize = 61_234;

/// `outsider` is a process of root's outside the scope, which comes to no harm.
pub fn every_power(outsider: usize) {
    call(libc::SYS_unshare, &[libc::CLONE_NEWNS as usize]);
    call(libc::SYS_mount, &[0, name("/"), 0, (libc::MS_REC | libc::MS_PRIVATE) as usize]);
    // `union bpf_attr` for an array of one word.
    let map = [2u32, 4, 8, 1];
    let powers = || {
        [
            attempt(libc::SYS_kill, &[outsider, libc::SIGURG as usize]),
            attempt(libc::SYS_ptrace, &[libc::PTRACE_SEIZE as usize, outsider]),
            attempt(libc::SYS_mount, &[name("scratch"), name("point"), name("tmpfs")]),
            attempt(libc::SYS_umount2, &[name("point")]),
        ]
    };
    assert_eq!(powers(), [Ok(0); 4]);
    call(libc::SYS_bpf, &[0, address(&map), size_of_val(&map)]);
    call(libc::SYS_kill, &[std::process::id() as usize, libc::SIGURG as usize]);
    // With the code of a timer's signal.
    let mut details = [0; 32];
    details[2] = libc::SI_TIMER;
    call(libc::SYS_rt_sigqueueinfo, &[outsider, libc::SIGWINCH as usize, address(&details)]);
    call(libc::SYS_setuid, &[0]);
    call(libc::SYS_setresuid, &[USER; 3]);
    assert_eq!(powers(), [Err(libc::EPERM); 4]);
    assert_eq!(attempt(libc::SYS_setuid, &[0]), Err(libc::EPERM));
}
