//! Changes to files and directories, each to a name of its own.

use std::fs;

use crate::old::Old;
use crate::{CWD, attempt, call, name};

pub fn every_change() {
    for file in ["deleted", "mover", "victim", "left", "right", "original", "cut", "emptied", "run", "given", "behind"]
    {
        fs::write(file, "contents").unwrap();
    }
    let open = |path: &str, flags: i32| call(libc::SYS_openat, &[CWD, name(path), flags as usize]);
    Old::Mkdir.call(&[name("made"), 0o700]);
    let directory = open("made", libc::O_DIRECTORY);
    call(libc::SYS_mkdirat, &[directory, name("inner"), 0o700]);
    Old::Rmdir.call(&[name("made/inner")]);
    Old::Unlink.call(&[name("deleted")]);
    Old::Rename.call(&[name("mover"), name("victim")]);
    call(libc::SYS_renameat2, &[CWD, name("left"), CWD, name("right"), libc::RENAME_EXCHANGE as usize]);
    call(libc::SYS_linkat, &[CWD, name("original"), directory, name("hard")]);
    Old::Symlink.call(&[name("."), name("here")]);
    call(libc::SYS_truncate, &[name("cut"), 5 << 30]);
    call(libc::SYS_ftruncate, &[open("emptied", libc::O_WRONLY), 0]);
    Old::Chmod.call(&[name("run"), 0o755]);
    call(libc::SYS_fchmod, &[open("run", libc::O_RDONLY), 0o4755]);
    Old::Chown.call(&[name("given"), 7, u32::MAX as usize]);
    Old::Unlink.call(&[name("here/behind")]);
}

/// Of `locked/file`, which is another user's.
pub fn refused_changes() {
    let file = name("locked/file");
    assert_eq!(Old::Unlink.attempt(&[name("missing")]), Err(libc::ENOENT));
    assert_eq!(Old::Unlink.attempt(&[file]), Err(libc::EACCES));
    assert_eq!(Old::Rename.attempt(&[file, name("taken")]), Err(libc::EACCES));
    assert_eq!(Old::Mkdir.attempt(&[name("locked/inner")]), Err(libc::EACCES));
    assert_eq!(Old::Chmod.attempt(&[file, 0o777]), Err(libc::EPERM));
    assert_eq!(attempt(libc::SYS_truncate, &[file, 0]), Err(libc::EACCES));
}
