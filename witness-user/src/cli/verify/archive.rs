//! Getting at an archive: in place if it is a directory, and otherwise through a copy of one host at a time.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

use crate::event::Label;
use crate::ledger::{Archive, Ledger};

pub struct Source {
    name: Label,
    place: Place,
    /// If only one is asked about.
    host: Option<String>,
    pub ledger: Option<uuid::Uuid>,
}

enum Place {
    Directory(std::path::PathBuf),
    #[cfg(feature = "record")]
    Store(crate::offsite::Store),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Checkpoints,
    All,
}

impl Source {
    pub fn is_url(typed: &Path) -> bool {
        typed.to_str().is_some_and(|typed| typed.contains("://"))
    }

    pub fn at(typed: &Path) -> Result<Self> {
        let name = Label::new(typed.display());
        let place = match name.as_str().strip_prefix("file://") {
            Some(path) => Place::Directory(path.into()),
            None if !Self::is_url(typed) => Place::Directory(typed.into()),
            #[cfg(feature = "record")]
            None => {
                Place::Store(crate::offsite::Store::open(&crate::offsite::StoreAddress::parse(name.as_str())?, None)?)
            }
            #[cfg(not(feature = "record"))]
            None => anyhow::bail!("this build has no network code: copy the archive to a directory, and name that"),
        };
        Ok(Self { name, place, host: None, ledger: None })
    }

    /// An archive, or `HOST` or `HOST/LEDGER` in one. `None` for any other evidence.
    pub fn holding_hosts(typed: &Path) -> Result<Option<Self>> {
        let name = |path: &Path| path.file_name().and_then(|name| name.to_str()).map(str::to_owned);
        let is_host = |path: &&Path| name(path).is_some_and(|name| Archive::is_host(&name));
        let ledger = name(typed).filter(|_| !is_host(&typed)).and_then(|name| name.parse().ok());
        if let Some(host) = if ledger.is_some() { typed.parent() } else { Some(typed) }.filter(is_host) {
            let root = host.parent().filter(|root| *root != Path::new("")).unwrap_or(Path::new("."));
            return Ok(Some(Self { host: name(host), ledger, ..Self::at(root)? }));
        }
        if !Self::is_url(typed) && (!typed.is_dir() || !Ledger::at(typed).segments()?.is_empty()) {
            return Ok(None);
        }
        let source = Self::at(typed)?;
        Ok((Self::is_url(typed) || !source.hosts()?.is_empty()).then_some(source))
    }

    fn local(&self, directory: &Path, is_dated: bool) -> Archive {
        Archive { directory: directory.into(), name: self.name.clone(), is_dated }
    }

    pub fn hosts(&self) -> Result<Vec<String>> {
        match &self.place {
            _ if self.host.is_some() => Ok(Vec::from_iter(self.host.clone())),
            Place::Directory(directory) => Archive::hosts(directory),
            #[cfg(feature = "record")]
            Place::Store(store) => store.hosts().map_err(|error| error.context(format!("cannot read {self}"))),
        }
    }

    /// The copy lasts as long as the second value.
    #[cfg_attr(not(feature = "record"), expect(unused_variables, reason = "a directory is read in place"))]
    pub fn fetch(&self, host: &str, wanted: Wanted) -> Result<(Archive, Option<TempDir>)> {
        match &self.place {
            Place::Directory(directory) => Ok((self.local(directory, false), None)),
            #[cfg(feature = "record")]
            Place::Store(store) => {
                let copy = tempfile::Builder::new()
                    .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
                    .tempdir()?;
                let is_wanted = |name: &str| wanted == Wanted::All || name.ends_with(".checkpoint");
                let prefix = self.ledger.map_or_else(|| host.to_owned(), |ledger| format!("{host}/{ledger}"));
                store
                    .fetch(&prefix, is_wanted, copy.path())
                    .map_err(|error| error.context(format!("cannot read {self}")))?;
                Ok((self.local(copy.path(), true), Some(copy)))
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.name.fmt(formatter)
    }
}
