//! Noticing that a program which the charter names has been installed, replaced or removed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::Result;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::unix::AsyncFd;

use crate::rules::Rules;

pub struct ProgramWatch {
    changes: Inotify,
    ready: AsyncFd<OwnedFd>,
    names: BTreeSet<OsString>,
}

impl ProgramWatch {
    /// `None` if the rules name no program.
    pub fn of(rules: &Rules) -> Result<Option<Self>> {
        let Some(programs) = rules.charter().and_then(|charter| charter.programs.as_ref()) else { return Ok(None) };
        let changes = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let typed = programs.names.allow.iter().chain(&programs.names.forbid).flatten();
        let paths = BTreeSet::from_iter(typed.flat_map(|name| name.paths().into_iter().chain(name.files())));
        let replaced = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO | AddWatchFlags::IN_CLOSE_WRITE;
        let removed = AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MOVED_FROM;
        let mut names = BTreeSet::new();
        for path in paths.iter().flat_map(|path| Path::new(path).ancestors()) {
            if let Some((directory, name)) = path.parent().zip(path.file_name()) {
                let _may_not_exist_yet = changes.add_watch(directory, replaced | removed);
                names.insert(name.to_owned());
            }
        }
        Ok(Some(Self { ready: super::readiness::of(&changes)?, changes, names }))
    }

    /// Never resolves for `None`.
    pub async fn changed(watch: &Option<Self>) -> Result<()> {
        let Some(watch) = watch else { return std::future::pending().await };
        loop {
            let mut ready = watch.ready.readable().await?;
            match watch.changes.read_events() {
                Ok(all) if all.iter().any(|it| it.name.as_ref().is_none_or(|name| watch.names.contains(name))) => {
                    return Ok(());
                }
                Ok(_) => tokio::task::yield_now().await,
                Err(_none_is_left) => ready.clear_ready(),
            }
        }
    }
}
