//! Mounts and networks that only the test's thread, and what it starts afterwards, can see.

use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};

use crate::Run;

/// Unmounted when dropped.
pub struct Mount(PathBuf);

impl Mount {
    /// `options` are those of mount(8), up to the source.
    pub fn new(options: &[&str], point: impl AsRef<Path>) -> Self {
        let point = point.as_ref();
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>).unwrap();
        if !point.exists() {
            std::fs::create_dir_all(point).unwrap();
        }
        Command::new("mount").arg("--no-mtab").args(options).arg(point).succeed();
        Self(point.to_owned())
    }

    pub fn tmpfs(size: &str, point: impl AsRef<Path>) -> Self {
        Self::new(&["-t", "tmpfs", "-o", &format!("mode=755,size={size}"), "none"], point)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _goes_with_the_thread = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

/// From now on there is nothing to reach but a loopback of the test's own.
pub fn own_network() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    Command::new("ip").args(["link", "set", "lo", "up"]).succeed();
}
