//! Makes the system calls that no ordinary program can be told to make. It fails if one does not go as planned.

mod files;
mod processes;

use std::ffi::CString;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["every-open"] => files::every_open(),
        ["failed-opens"] => files::failed_opens(),
        ["flood", threads, files, opens] => files::flood(number(threads), number(files), number(opens)),
        ["huge-exec", bytes] => processes::huge_exec(number(bytes)),
        ["detach"] => processes::detach(),
        ["reuse-pid"] => processes::reuse_pid(),
        _ => panic!("no such act: {arguments:?}"),
    }
}

fn number(text: &str) -> usize {
    text.parse().unwrap()
}

/// A name for a system call. It lasts as long as the process.
fn name(text: impl Into<Vec<u8>>) -> usize {
    CString::new(text).unwrap().into_raw() as usize
}

fn address<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).cast::<u8>() as usize
}

const CWD: usize = libc::AT_FDCWD as usize;

/// A raw system call: its result, or its errno.
fn attempt(number: libc::c_long, arguments: &[usize]) -> Result<usize, i32> {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: each caller passes what its call expects.
    let result = unsafe { libc::syscall(number, at(0), at(1), at(2), at(3), at(4), at(5)) };
    usize::try_from(result).map_err(|_| nix::errno::Errno::last_raw())
}

#[track_caller]
fn call(number: libc::c_long, arguments: &[usize]) -> usize {
    attempt(number, arguments).unwrap()
}
