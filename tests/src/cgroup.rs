//! A cgroup that a test made, and that goes with everything in it when the test ends.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::wait_until;

pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Where cgroup v2 is mounted.
    pub fn mount() -> PathBuf {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let line = mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("cgroup v2 is not mounted");
        line.split(' ').nth(1).unwrap().into()
    }

    pub fn create(path: PathBuf) -> Self {
        fs::create_dir_all(&path).unwrap_or_else(|error| panic!("{}: {error}; these tests need root", path.display()));
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The command's process enters before its exec. The file is opened here, so that the entry is no event.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut processes = File::options().write(true).open(self.0.join("cgroup.procs")).unwrap();
        let mut command = Command::new(program);
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(move || processes.write_all(b"0")) };
        command
    }

    pub fn is_frozen(&self) -> bool {
        fs::read_to_string(self.0.join("cgroup.events")).unwrap().contains("frozen 1")
    }

    pub fn is_empty(&self) -> bool {
        fs::read_to_string(self.0.join("cgroup.events")).map_or(true, |events| events.contains("populated 0"))
    }
}

fn remove(directory: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(directory)?.flatten().filter(|entry| entry.path().is_dir()) {
        remove(&entry.path())?;
    }
    fs::remove_dir(directory)
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if fs::write(self.0.join("cgroup.kill"), "1").is_ok() {
            wait_until("the cgroup is removed", || remove(&self.0).is_ok() || !self.0.exists());
        }
    }
}
