//! What a recorder is told, beyond its scopes.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ledger::{Ledger, Space};
use crate::offsite::{Address, Notary, StoreAddress};
use crate::receipt::Privacy;
use crate::sensor::HookSet;

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    #[serde(with = "os_path")]
    pub ledger: PathBuf,
    #[serde(with = "os_path")]
    pub keys: PathBuf,
    /// `None` for the default file, if there is one.
    pub rules: Option<PathBuf>,
    pub claims_socket: Option<PathBuf>,
    pub webhook: Option<Address>,
    pub privacy: Privacy,
    /// `None` for the better set that works here.
    pub hooks: Option<HookSet>,
    pub checkpoint_every: Duration,
    pub anchors: Anchors,
    /// How long segments are kept. `None` for ever.
    pub retain: Option<Duration>,
    /// The ledger's ceiling. `None` for the usual one.
    pub max_disk: Option<u64>,
    pub metrics: Option<SocketAddr>,
}

impl Settings {
    /// An anchor is called late after twice this.
    pub const LONGEST_BETWEEN_CHECKPOINTS: Duration = Duration::from_secs(3600);

    pub fn at(ledger: PathBuf, keys: PathBuf) -> Self {
        let (rules, claims_socket, webhook, privacy, hooks, anchors, retain, max_disk, metrics) = Default::default();
        Self {
            ledger,
            keys,
            rules,
            claims_socket,
            webhook,
            privacy,
            hooks,
            checkpoint_every: Self::LONGEST_BETWEEN_CHECKPOINTS,
            anchors,
            retain,
            max_disk,
            metrics,
        }
    }

    pub(super) fn space(&self) -> Space {
        Space::of(&Ledger::at(&self.ledger), self.max_disk)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Anchors {
    pub authorities: Vec<Address>,
    pub calendars: Vec<Address>,
    pub archive: Option<StoreAddress>,
    pub with_data_keys: bool,
}

impl Anchors {
    pub fn is_empty(&self) -> bool {
        self.archive.is_none() && self.notaries().next().is_none()
    }

    pub fn notaries(&self) -> impl Iterator<Item = Notary> {
        self.authorities.iter().map(Notary::authority).chain(self.calendars.iter().map(Notary::calendar))
    }
}

/// serde's own form for paths refuses those that are not UTF-8.
pub(super) mod os_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
