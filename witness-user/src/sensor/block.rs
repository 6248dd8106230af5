//! Telling the probes which programs to stop, and ending one that got past them.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use witness_common::tables::census::NAME_FILE;
use witness_common::tables::state::{ALLOWING, BLOCKING, FILE_KEY};
use witness_common::tables::{FileKey, listed};

use super::Sensor;
use super::mounts;
use crate::event::{ProcessId, Response};
use crate::rules::Charter;

impl Sensor {
    /// Call it again whenever one of the charter's files may have been replaced.
    pub fn block(&mut self, charter: Option<&Charter>) -> Result<()> {
        let programs = charter.and_then(|it| it.programs.as_ref()).filter(|it| it.names.response == Response::Block);
        let mut wanted = BTreeMap::<FileKey, u32>::new();
        if let Some(found) = programs.map(|programs| &programs.found) {
            let forbidden = found
                .forbidden
                .iter()
                .map(|it| (Path::new(&it.path), listed::FORBIDDEN | if it.is_script { listed::SCRIPT } else { 0 }));
            // The probes look no higher than the root of a program's own file system.
            let mut mounts = mounts::own().context("cannot list the mounts")?;
            mounts.retain(|mount| found.allowed.iter().any(|path| mount.point.starts_with(path)));
            let allowed = found.allowed.iter().map(Path::new).chain(mounts.iter().map(|mount| mount.point.as_path()));
            let allowed = allowed.map(|path| (path, listed::ALLOWED));
            for (path, listing) in
                forbidden.chain(allowed).chain(found.loaders.iter().map(|path| (Path::new(path), listed::LOADER)))
            {
                self.key_of(path)?.into_iter().for_each(|key| *wanted.entry(key).or_default() |= listing);
            }
        }
        let is_bound = |label| programs.is_some() && charter.is_some_and(|charter| charter.binds(label));
        let scopes = (0..).zip(&self.scopes).filter(|(_, scope)| is_bound(scope.label())).map(|(index, _)| 1 << index);
        let (scopes, is_allowing) = (scopes.sum::<u64>(), programs.is_some_and(|it| it.names.allow.is_some()));

        // In this order, nothing is stopped meanwhile that neither the old charter nor the new one would stop.
        let tables = &mut self.tables;
        tables.set(BLOCKING, tables.get(BLOCKING)? & scopes)?;
        tables.set(ALLOWING, tables.get(ALLOWING)? & u64::from(is_allowing))?;
        let old: Vec<FileKey> = tables.listed.keys().collect::<Result<_, _>>()?;
        wanted
            .iter()
            .try_for_each(|(key, listing)| tables.listed.insert(key, listing, 0))
            .context("the charter names too many files")?;
        old.iter().filter(|key| !wanted.contains_key(*key)).try_for_each(|key| tables.listed.remove(key))?;
        tables.set(ALLOWING, is_allowing.into())?;
        tables.set(BLOCKING, scopes)
    }

    /// The probes say it, since `stat` gives other numbers than the kernel's own on some file systems.
    fn key_of(&self, path: &Path) -> Result<Option<FileKey>> {
        let Ok(file) = File::options().read(true).custom_flags(libc::O_PATH).open(path) else { return Ok(None) };
        self.hooks.census_of(NAME_FILE, &file, 0, 0)?;
        Ok(Some([self.tables.get(FILE_KEY)?, self.tables.get(FILE_KEY + 1)?]))
    }

    /// Only if it is still the same watched process: the descriptor is taken first, and then cannot come to mean another.
    pub fn kill(&self, process: ProcessId) -> Result<()> {
        anyhow::ensure!(self.shares_pids()?, "the recorder is in a pid namespace of its own");
        let handle = Pid::from_raw(process.pid.cast_signed()).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        match handle.filter(|_| self.tables.start_of(process.pid) == Some(process.start)) {
            Some(handle) => pidfd_send_signal(handle, Signal::KILL)
                .or_else(|it| if it == rustix::io::Errno::SRCH { Ok(()) } else { Err(it.into()) }),
            None => Ok(()),
        }
    }
}
