//! Opens. Each names a file of its own, so that a test can tell which call an event came from.

use libc::{O_APPEND, O_DIRECTORY, O_PATH, O_RDONLY, O_RDWR, O_TMPFILE, O_TRUNC, O_WRONLY, SYS_openat, SYS_openat2};

use crate::old::Old;
use crate::{CWD, address, attempt, call, name};

pub fn every_open() {
    let open = |path: &str, flags: i32| call(SYS_openat, &[CWD, name(path), flags as usize, 0o600]);
    let directory = open("dir", O_DIRECTORY);
    open("dir/../dir/./relative", O_RDONLY);
    call(SYS_openat, &[directory, name("by-descriptor"), O_RDWR as usize]);
    open("link", O_WRONLY | O_APPEND);
    open(&format!("/proc/self/root{}/dir/by-root", std::env::current_dir().unwrap().display()), O_RDONLY);
    Old::Open.call(&[name("dir/by-open"), (O_WRONLY | O_TRUNC) as usize]);
    Old::Creat.call(&[name("dir/by-creat"), 0o600]);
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

/// Each name is on a page of its own, which is mapped from a file and has never been read.
pub fn untouched() {
    const PAGE: usize = 4096;
    let names = ["cold-missing", "cold-old", "cold-new", "/bin/true", "cold-argument"];
    // Far enough apart that no fault maps its neighbours in.
    let spaced = names.map(|name| [name.as_bytes(), &vec![0; 64 * PAGE - name.len()]].concat()).concat();
    std::fs::write("names", &spaced).unwrap();
    std::fs::write("cold-old", "").unwrap();
    let file = call(SYS_openat, &[CWD, name("names")]);
    let mapped = call(libc::SYS_mmap, &[0, spaced.len(), libc::PROT_READ as usize, libc::MAP_PRIVATE as usize, file]);
    let [missing, old, new, program, argument] = std::array::from_fn(|index| mapped + index * 64 * PAGE);
    assert_eq!(attempt(SYS_openat, &[CWD, missing]), Err(libc::ENOENT));
    call(libc::SYS_renameat2, &[CWD, old, CWD, new]);
    call(libc::SYS_execve, &[program, address(&[program, argument, 0]), 0]);
}

/// Makes `levels` directories of one name, each in the last, and `file` at the bottom.
pub fn deep(levels: usize, directory: &str) {
    for _ in 0..levels {
        std::fs::create_dir(directory).and_then(|()| std::env::set_current_dir(directory)).unwrap();
    }
    std::fs::write("file", "").unwrap();
}

pub fn chrooted() {
    call(libc::SYS_chroot, &[name("jail")]);
    call(SYS_openat, &[CWD, name("/etc/passwd")]);
    assert_eq!(attempt(SYS_openat, &[CWD, name("/etc/shadow")]), Err(libc::ENOENT));
}

/// Calls that do next to nothing: one that the probes never decode, or a `read`, which they sometimes do.
pub fn idle_calls(which: &str, count: usize) {
    let (zeros, byte) = (call(SYS_openat, &[CWD, name("/dev/zero")]), name("x"));
    let number = if which == "read" { libc::SYS_read } else { libc::SYS_getppid };
    (0..count).for_each(|_| assert!(call(number, &[zeros, byte, 1]) > 0));
}

/// Looks for so many files below a directory, with long names that do not compress.
pub fn seek(directory: &str, count: usize) {
    let (mut random, mut bytes) = (std::fs::File::open("/dev/urandom").unwrap(), [0; 1900]);
    for _ in 0..count {
        std::io::Read::read_exact(&mut random, &mut bytes).unwrap();
        let names = Vec::from_iter(bytes.chunks(100).map(const_hex::encode));
        std::fs::File::open(format!("{directory}/{}", names.join("/"))).unwrap_err();
    }
}
