//! What was given for the recorder is kept from the command, which is not trusted.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cli::terminal::say;
use crate::offsite::StoreAddress;
use crate::recorder::Settings;

/// Such a URL may be all that it takes to use it.
const ADDRESSES: [&str; 4] = ["WITNESS_WEBHOOK", "WITNESS_TSA", "WITNESS_CALENDAR", "WITNESS_ARCHIVE"];

/// Call it once the rest of the command's environment is settled.
pub fn withhold(command: &mut Command, settings: &Settings) -> Result<()> {
    let shared = settings.anchors.archive.as_ref().and_then(StoreAddress::shared_prefix);
    let is_withheld = |name: &OsString| {
        let name = name.to_string_lossy();
        ADDRESSES.contains(&&*name)
            || StoreAddress::is_reserved(&name)
            || shared.is_some_and(|prefix| name.starts_with(prefix))
    };
    let inherited = std::env::vars_os().map(|(name, _)| name);
    let given = command.get_envs().map(|(name, _)| name.to_owned());
    for name in Vec::from_iter(inherited.chain(given).filter(is_withheld)) {
        command.env_remove(name);
    }
    if let Some(prefix) = shared {
        say(
            "witness",
            format_args!(
                "the archive uses {prefix}*, so the command gets none of them, unless the archive is given WITNESS_{prefix}*"
            ),
        );
    }
    // The command may have our uid, and could then read our environment and memory. Its own exec undoes this for it.
    nix::sys::prctl::set_dumpable(false).context("cannot keep the recorder's settings from the command")
}
