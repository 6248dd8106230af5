//! What a recorder is told, beyond its scopes.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::offsite::Address;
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
    pub webhook: Option<Address>,
    pub privacy: Privacy,
    /// `None` for the better set that works here.
    pub hooks: Option<HookSet>,
}

/// serde's own form for paths refuses those that are not UTF-8.
mod os_path {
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
