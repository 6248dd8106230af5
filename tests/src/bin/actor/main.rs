//! Makes the system calls that no ordinary program can be told to make. It fails if one does not go as planned.

mod changes;
mod files;
mod network;
mod old;
mod powers;
mod processes;
mod puppet;
mod uring;

use std::ffi::CString;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["every-open"] => files::every_open(),
        ["failed-opens"] => files::failed_opens(),
        ["flood", threads, files, opens] => files::flood(number(threads), number(files), number(opens)),
        ["seek", directory, count] => files::seek(directory, number(count)),
        ["huge-exec", bytes] => processes::huge_exec(number(bytes)),
        ["detach"] => processes::detach(),
        ["reuse-pid"] => processes::reuse_pid(),
        ["untouched"] => files::untouched(),
        ["deep", levels, name] => files::deep(number(levels), name),
        ["chrooted"] => files::chrooted(),
        ["fileless", how] => processes::fileless(how),
        ["exec-from-thread"] => processes::exec_from_thread(),
        ["leader-first"] => processes::leader_first(),
        ["failed-execs"] => processes::failed_execs(),
        ["clone-into", cgroup] => processes::clone_into(cgroup),
        ["short-lives", count] => processes::short_lives(number(count)),
        ["exec-loop", program, count] => processes::exec_loop(program, number(count)),
        ["idle-calls", which, count] => files::idle_calls(which, number(count)),
        ["every-change"] => changes::every_change(),
        ["refused-changes"] => changes::refused_changes(),
        ["every-socket"] => network::every_socket(),
        ["interrupted-connect"] => network::interrupted_connect(),
        ["ask", name, address] => network::ask(name, address),
        ["listen", path] => network::listen(path),
        ["connect", path] => network::connect(path),
        ["uring-flood", opens] => uring::flood(number(opens)),
        ["uring", mode] => uring::every_request(mode),
        ["powers", outsider] => powers::every_power(number(outsider)),
        ["tries", route, program, count] => processes::tries(route, program, number(count)),
        ["puppet"] => puppet::obey(),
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
