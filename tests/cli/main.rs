//! The commands, as operators and auditors use them.

mod alerts;
mod bad_input;
mod built_in_rules;
mod bundles;
mod ceiling;
mod charter;
mod checkpoints;
mod claims;
mod config;
mod faults;
mod large;
mod limits;
mod own_rules;
mod pause;
mod reading;
mod reconcile;
mod released;
mod replay;
mod restarts;
mod run;
mod secrets;
mod status;
mod story;
mod tampering;
mod transcripts;
mod units;
mod upkeep;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use witness_tests::{Run, forgery};

/// Every file below a directory, with its bytes.
fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

/// Replaces `to` with an exact copy.
fn copy_over(from: &Path, to: &Path) {
    let _absent = fs::remove_dir_all(to);
    Command::new("cp").arg("-a").args([from, to]).succeed();
}
