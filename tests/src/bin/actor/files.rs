//! Opens. Each names a file of its own, so that a test can tell which call an event came from.

use libc::{O_APPEND, O_DIRECTORY, O_PATH, O_RDONLY, O_RDWR, O_TMPFILE, O_TRUNC, O_WRONLY, SYS_openat, SYS_openat2};

use crate::{CWD, address, attempt, call, name};

pub fn every_open() {
    let open = |path: &str, flags: i32| call(SYS_openat, &[CWD, name(path), flags as usize, 0o600]);
    let directory = open("dir", O_DIRECTORY);
    open("dir/../dir/./relative", O_RDONLY);
    call(SYS_openat, &[directory, name("by-descriptor"), O_RDWR as usize]);
    open("link", O_WRONLY | O_APPEND);
    open(&format!("/proc/self/root{}/dir/by-root", std::env::current_dir().unwrap().display()), O_RDONLY);
    call(libc::SYS_open, &[name("dir/by-open"), (O_WRONLY | O_TRUNC) as usize]);
    call(libc::SYS_creat, &[name("dir/by-creat"), 0o600]);
    let how = [O_RDWR as u64, 0, libc::RESOLVE_IN_ROOT];
    call(SYS_openat2, &[directory, name("/by-openat2"), address(&how), size_of_val(&how)]);
    open("dir/located", O_PATH);
    open("dir", O_TMPFILE | O_WRONLY);
}

pub fn failed_opens() {
    let fails = |directory, path: &str, flags: i32| attempt(SYS_openat, &[directory, name(path), flags as usize]);
    let directory = call(SYS_openat, &[CWD, name("dir"), O_DIRECTORY as usize]);
    assert_eq!(fails(CWD, "./missing", O_RDONLY), Err(libc::ENOENT));
    assert_eq!(fails(directory, "missing", O_RDWR), Err(libc::ENOENT));
    assert_eq!(fails(directory, "/witness-missing", O_RDONLY), Err(libc::ENOENT));
    assert_eq!(fails(CWD, "forbidden", O_WRONLY), Err(libc::EACCES));
}

/// The threads share `opens` opens of the files `tree/0`, `tree/1` and so on.
pub fn flood(threads: usize, files: usize, opens: usize) {
    let names: Vec<_> = (0..files).map(|file| name(format!("tree/{file}"))).collect();
    std::thread::scope(|scope| {
        for thread in 0..threads {
            let names = &names;
            scope.spawn(move || {
                for turn in (thread..opens).step_by(threads) {
                    call(libc::SYS_close, &[call(SYS_openat, &[CWD, names[turn % files]])]);
                }
            });
        }
    });
}
