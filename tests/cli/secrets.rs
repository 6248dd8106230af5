use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use witness_tests::{Rig, Run, STRANGER, assert_has, the};

use crate::{contents, forgery};

const TOKEN: &str = "t0ken-5f3a9c1e77";

fn recorded(options: &[&str]) -> Rig {
    let rig = Rig::default();
    let recorder = rig.start(rig.witnessd_here(options).env("SUDO_UID", STRANGER.to_string()));
    rig.inside("/bin/true").args(["--token", TOKEN, "plain"]).succeed();
    rig.shell(&format!(": --password={TOKEN}"));
    recorder.stop();
    rig.verify().exits(0);

    rig.witness(&["export", "--format", "agent-receipts", "--output", "export"]).succeed();
    let files =
        [rig.ledger(), rig.keys(), rig.work("export")].into_iter().flat_map(|place| contents(&place).into_values());
    let inflated =
        forgery::receipts(&rig.segment(1)).into_iter().flat_map(|stored| [stored.line.into_bytes(), stored.body]);
    for bytes in files.chain(inflated) {
        assert!(!String::from_utf8_lossy(&bytes).contains(TOKEN));
    }
    rig
}

#[test]
fn a_token_is_sealed_and_shown_only_when_the_keys_holder_asks() {
    let rig = recorded(&[]);
    let argv = |options| the(rig.log(options).kind("exec").on("/bin/true"))["argv"].clone();
    assert_eq!(argv(&["--reveal"]), json!(["/bin/true", "--token", TOKEN, "plain"]));
    assert_eq!(argv(&[]), json!(["/bin/true", "--token", "***", "plain"]));
    assert_has(&rig.witness(&["log", "--reveal"]).succeed(), TOKEN);
    assert!(!rig.witness(&["log", "--all"]).succeed().contains(TOKEN));

    for view in [&["log"][..], &["log", "--json"]] {
        let seen = rig.witness_as(STRANGER, view).finish().exits(0);
        assert!(seen.stdout.contains("true") && !seen.stdout.contains("plain"), "{}", seen.stdout);
        assert_has(&seen.stderr, "arguments are sealed");
    }
    rig.witness_as(STRANGER, &["log", "--reveal"]).finish().refuses(2, "--reveal needs");
}

#[test]
fn a_preview_is_masked_and_only_for_what_was_asked() {
    let (program, shell) = (json!("/bin/true --token '***' plain"), json!("/bin/sh -c ': --password=***'"));
    for (which, expected) in [
        ("true", [&program, &shell]),
        ("high", [&Value::Null, &shell]),
        ("system.application.launch", [&program, &Value::Null]),
        ("false", [&Value::Null, &Value::Null]),
    ] {
        let previews = recorded(&["--preview", which]).log(&["--keys", "nowhere"]).kind("exec").field("preview");
        assert_eq!(previews.iter().collect::<Vec<_>>(), expected, "{which}");
    }
}

#[test]
fn discarded_arguments_are_gone_even_for_the_keys_holder() {
    let rig = recorded(&["--discard-arguments"]);
    assert_eq!(rig.events().kind("exec").field("argv"), [Value::Null, Value::Null]);
    const SALT_AND_TAG: usize = 32;
    assert!(forgery::receipts(&rig.segment(1)).iter().all(|stored| stored.sealed.len() <= SALT_AND_TAG));
}

#[test]
fn the_recorder_needs_only_the_public_half_of_the_disclosure_key() {
    let rig = recorded(&[]);
    let (secret, away) = (rig.keys().join("disclosure.key"), rig.path("away"));
    fs::rename(&secret, &away).unwrap();
    let recorder = rig.watch();
    rig.inside("/bin/true").arg("later").succeed();
    recorder.stop();
    assert!(rig.log(&[]).field("argv").iter().all(Value::is_null));
    fs::rename(away, secret).unwrap();
    assert_eq!(rig.events().kind("exec")[2]["argv"][1], "later");
}

#[test]
fn others_can_read_only_public_keys_and_heads() {
    let rig = recorded(&[]);
    for path in [rig.keys(), rig.ledger()].iter().flat_map(|place| contents(place).into_keys()) {
        let is_public =
            path.extension().is_some_and(|kind| kind == "pub") || path.starts_with(rig.keys().join("heads"));
        let mode = path.metadata().unwrap().permissions().mode();
        assert_eq!((mode & 0o004 != 0, mode & 0o022), (is_public, 0), "{path:?}");
    }
}
