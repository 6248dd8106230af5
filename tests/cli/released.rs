//! Ledgers that releases wrote. Every later one must open them whole. Never change one to make this pass.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use witness_tests::{Events, Rig, Run, assert_fields};

use crate::forgery::sql;
use crate::{contents, copy_over};

fn released() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("ledgers")
}

/// With a copy of a release's ledger and public keys.
pub fn rig_of(version: &str) -> Rig {
    let rig = Rig::default();
    copy_over(&released().join(version).join("ledger"), &rig.ledger());
    copy_over(&released().join(version).join("keys"), &rig.keys());
    rig
}

#[test]
fn each_opens_and_verifies_whole_and_is_left_as_it_was() {
    let directories = fs::read_dir(released()).unwrap().map(|entry| entry.unwrap().path()).filter(|it| it.is_dir());
    let versions = Vec::from_iter(directories.map(|it| it.file_name().unwrap().to_str().unwrap().to_owned()));
    assert!(versions.iter().any(|version| version == "0.1.0"));
    for version in versions {
        let (rig, kept) = (rig_of(&version), released().join(&version));
        let (before, expected) =
            (contents(&rig.ledger()), Events::parse(&fs::read_to_string(kept.join("events.jsonl")).unwrap()));
        let code = if expected.kind("gap").is_empty() { 0 } else { 3 };
        let whole = json!({"intact": true, "complete": code == 0, "events": expected.total()});
        assert_fields(&rig.verify().exits(code).json(), whole);
        let events = rig.events();
        assert_eq!(events.len(), expected.len());
        // A later release may add fields.
        events.iter().zip(expected.iter()).for_each(|(event, expected)| assert_fields(event, expected.clone()));
        assert_eq!(rig.witness(&["replay"]).succeed(), "identical\n");
        rig.witness(&["log", "--all"]).succeed();
        rig.witness(&["verify"]).arg(kept.join("witness.bundle")).finish().exits(code);
        assert!(contents(&rig.ledger()) == before);
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let rig = rig_of("0.1.0");
    fs::remove_dir_all(rig.keys().join("heads")).unwrap();
    sql(&rig.segment(1), "PRAGMA user_version = 2; ALTER TABLE batches ADD COLUMN more BLOB");
    let header = br#"{"header":{"format":2,"more":null}}"#;
    fs::write(rig.work("newer.bundle"), zstd::encode_all(&header[..], 0).unwrap()).unwrap();
    for arguments in [&["verify"][..], &["log", "--json"], &["verify", "newer.bundle"]] {
        rig.witness(arguments).finish().refuses(2, "has format 2, and this Witness reads up to 1: upgrade it");
    }
}
