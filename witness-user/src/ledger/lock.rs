//! The write lock that makes a segment live.
//!
//! It belongs to an open file description, so it lasts exactly as long as the writer's own descriptor. It needs
//! write access, so no reader can take it, and it covers the whole file, so the `sqlite3` tool respects it.

use std::fs::File;
use std::io;

use nix::fcntl::{FcntlArg, fcntl};

fn whole_file(kind: libc::c_int) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 }
}

#[cfg(feature = "record")]
pub fn take(file: &File) -> io::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_WRLCK)))?;
    Ok(())
}

pub fn is_held(file: &File) -> io::Result<bool> {
    let mut conflict = whole_file(libc::F_RDLCK);
    fcntl(file, FcntlArg::F_GETLK(&mut conflict))?;
    Ok(libc::c_int::from(conflict.l_type) == libc::F_WRLCK)
}
