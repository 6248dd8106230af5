//! The calls that take no directory. Newer machines lack them, and get the `*at` call that took each one's place.

pub enum Old {
    Open,
    Creat,
    Mkdir,
    Rmdir,
    Unlink,
    Rename,
    Symlink,
    Chmod,
    Chown,
}

impl Old {
    #[track_caller]
    pub fn call(self, arguments: &[usize]) {
        self.attempt(arguments).unwrap();
    }

    #[cfg(target_arch = "x86_64")]
    pub fn attempt(self, arguments: &[usize]) -> Result<usize, i32> {
        let number = match self {
            Self::Open => libc::SYS_open,
            Self::Creat => libc::SYS_creat,
            Self::Mkdir => libc::SYS_mkdir,
            Self::Rmdir => libc::SYS_rmdir,
            Self::Unlink => libc::SYS_unlink,
            Self::Rename => libc::SYS_rename,
            Self::Symlink => libc::SYS_symlink,
            Self::Chmod => libc::SYS_chmod,
            Self::Chown => libc::SYS_chown,
        };
        crate::attempt(number, arguments)
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn attempt(self, arguments: &[usize]) -> Result<usize, i32> {
        use crate::{CWD, attempt};
        let (here, creating) = ([&[CWD], arguments].concat(), libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC);
        match self {
            Self::Open => attempt(libc::SYS_openat, &here),
            Self::Creat => attempt(libc::SYS_openat, &[CWD, arguments[0], creating as usize, arguments[1]]),
            Self::Mkdir => attempt(libc::SYS_mkdirat, &here),
            Self::Rmdir => attempt(libc::SYS_unlinkat, &[CWD, arguments[0], libc::AT_REMOVEDIR as usize]),
            Self::Unlink => attempt(libc::SYS_unlinkat, &here),
            Self::Rename => attempt(libc::SYS_renameat2, &[CWD, arguments[0], CWD, arguments[1]]),
            Self::Symlink => attempt(libc::SYS_symlinkat, &[arguments[0], CWD, arguments[1]]),
            Self::Chmod => attempt(libc::SYS_fchmodat, &here),
            Self::Chown => attempt(libc::SYS_fchownat, &here),
        }
    }
}
