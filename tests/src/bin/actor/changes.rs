//! Changes to files and directories, each to a name of its own.

use std::fs;

use crate::{CWD, attempt, call, name};

pub fn every_change() {
    for file in ["deleted", "mover", "victim", "left", "right", "original", "cut", "emptied", "run", "given", "behind"]
    {
        fs::write(file, "contents").unwrap();
    }
    let open = |path: &str, flags: i32| call(libc::SYS_openat, &[CWD, name(path), flags as usize]);
    call(libc::SYS_mkdir, &[name("made"), 0o700]);
    let directory = open("made", libc::O_DIRECTORY);
    call(libc::SYS_mkdirat, &[directory, name("inner"), 0o700]);
    call(libc::SYS_rmdir, &[name("made/inner")]);
    call(libc::SYS_unlink, &[name("deleted")]);
    call(libc::SYS_rename, &[name("mover"), name("victim")]);
    call(libc::SYS_renameat2, &[CWD, name("left"), CWD, name("right"), libc::RENAME_EXCHANGE as usize]);
    call(libc::SYS_linkat, &[CWD, name("original"), directory, name("hard")]);
    call(libc::SYS_symlink, &[name("."), name("here")]);
    call(libc::SYS_truncate, &[name("cut"), 5 << 30]);
    call(libc::SYS_ftruncate, &[open("emptied", libc::O_WRONLY), 0]);
    call(libc::SYS_chmod, &[name("run"), 0o755]);
    call(libc::SYS_fchmod, &[open("run", libc::O_RDONLY), 0o4755]);
    call(libc::SYS_chown, &[name("given"), 7, u32::MAX as usize]);
    call(libc::SYS_unlink, &[name("here/behind")]);
}

/// Of `locked/file`, which is another user's.
pub fn refused_changes() {
    let file = name("locked/file");
    assert_eq!(attempt(libc::SYS_unlink, &[name("missing")]), Err(libc::ENOENT));
    assert_eq!(attempt(libc::SYS_unlink, &[file]), Err(libc::EACCES));
    assert_eq!(attempt(libc::SYS_rename, &[file, name("taken")]), Err(libc::EACCES));
    assert_eq!(attempt(libc::SYS_mkdir, &[name("locked/inner")]), Err(libc::EACCES));
    assert_eq!(attempt(libc::SYS_chmod, &[file, 0o777]), Err(libc::EPERM));
    assert_eq!(attempt(libc::SYS_truncate, &[file, 0]), Err(libc::EACCES));
}
