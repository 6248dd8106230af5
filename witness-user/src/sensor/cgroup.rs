//! Directories of the cgroup v2 hierarchy.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use witness_common::tables::{CGROUP_NAME_BYTES, CgroupName, MAX_SCOPE_DEPTH};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Where cgroup v2 is mounted, alone or beside v1.
    pub fn root() -> Result<Self> {
        let mounts = super::mounts::own().context("cannot list the mounts: mount /proc")?;
        mounts.iter().filter(|mount| mount.is_cgroup2).find_map(|mount| Self::at(&mount.point)).context(
            "cgroup v2 is not mounted: boot with systemd.unified_cgroup_hierarchy=1, \
             or run `mount -t cgroup2 none /sys/fs/cgroup`",
        )
    }

    /// `None` unless the path is a directory of a cgroup v2 file system.
    pub fn at(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        (path.is_dir() && statfs(&path).ok()?.filesystem_type() == CGROUP2_SUPER_MAGIC).then_some(Self(path))
    }

    /// The cgroup of a process, or of `self`, under this root.
    pub fn of_process(&self, process: &str) -> Result<Self> {
        let path = format!("/proc/{process}/cgroup");
        let lines = fs::read(&path).with_context(|| format!("cannot read {path}"))?;
        let relative = lines.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"0::/"));
        Ok(self.child(OsStr::from_bytes(relative.with_context(|| format!("{path} names no v2 cgroup"))?)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Itself too.
    pub fn holds(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    /// The directory for a path from this cgroup, which may start with a slash.
    pub fn below(&self, path: &Path) -> PathBuf {
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// It need not exist.
    pub fn child(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    /// Those that can be listed, with their names.
    pub fn children(&self) -> impl Iterator<Item = (String, Self)> + use<> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        (entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())))
            .filter_map(|entry| Some((entry.file_name().into_string().ok()?, Self(entry.path()))))
    }

    /// The kernel's id, which is never used again within a boot.
    pub fn id(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.ino())
    }

    /// Whether a process is in it or below it.
    pub fn is_populated(&self) -> io::Result<bool> {
        Ok(self.figure("cgroup.events", "populated")? != 0)
    }

    /// All that it and its children have ever used.
    pub fn cpu_microseconds(&self) -> io::Result<u64> {
        self.figure("cpu.stat", "usage_usec")
    }

    pub fn freeze_file(&self) -> PathBuf {
        self.0.join("cgroup.freeze")
    }

    pub fn freeze(&self, is_frozen: bool) -> io::Result<()> {
        fs::write(self.freeze_file(), if is_frozen { "1" } else { "0" })
    }

    pub fn is_set_to_freeze(&self) -> io::Result<bool> {
        Ok(self.figure("cgroup.freeze", "")? != 0)
    }

    /// Whether every thread in it has stopped.
    pub fn is_frozen(&self) -> io::Result<bool> {
        Ok(self.figure("cgroup.events", "frozen")? != 0)
    }

    pub fn create(&self) -> io::Result<()> {
        fs::create_dir(&self.0)
    }

    pub fn admit(&self, pid: u32) -> io::Result<()> {
        fs::write(self.0.join("cgroup.procs"), pid.to_string())
    }

    /// With its children. Fails while a process is in any of them.
    pub fn remove(&self) -> io::Result<()> {
        self.children().try_for_each(|(_, child)| child.remove())?;
        fs::remove_dir(&self.0)
    }

    fn figure(&self, file: &str, name: &str) -> io::Result<u64> {
        let text = fs::read_to_string(self.0.join(file))?;
        let figure = text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        figure.ok_or_else(|| io::Error::other(format!("{file} has no {name}")))
    }
}

/// `names` run from the cgroup up to the root.
pub fn spell<'a>(mark: u8, names: impl Iterator<Item = &'a OsStr>) -> Result<CgroupName> {
    let names: Vec<_> = names.map(|name| [name.as_bytes(), b"\0"].concat()).collect();
    let mut bytes = [vec![mark], names.concat()].concat();
    ensure!(
        names.len() <= MAX_SCOPE_DEPTH && bytes.len() < CGROUP_NAME_BYTES,
        "a scope's cgroup may be {MAX_SCOPE_DEPTH} levels deep, with a path of {} bytes: watch one of its parents",
        CGROUP_NAME_BYTES - 2
    );
    bytes.resize(CGROUP_NAME_BYTES, 0);
    Ok(bytes.try_into().expect("it has just been given that length"))
}
