use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use witness_tests::{Finished, Rig, Run, STRANGER, assert_has, the};

/// A live ledger, and the times before and after `inside`, which spans two segments.
fn recorded() -> (Rig, witness_tests::Recorder, [String; 2]) {
    let (rig, now) = (Rig::default(), || jiff::Timestamp::now().to_string());
    let first = rig.watch();
    ["earliest", "early"].into_iter().for_each(|name| rig.mark(name));
    let since = now();
    rig.mark("inside-one");
    first.stop();
    let second = rig.start(rig.witnessd_here(&[]).env("SUDO_UID", STRANGER.to_string()));
    rig.shell("true token-in-an-argument");
    rig.mark("inside-two");
    let until = now();
    ["late", "latest"].into_iter().for_each(|name| rig.mark(name));
    keep_keys(&rig);
    (rig, second, [since, until])
}

fn keep_keys(rig: &Rig) {
    fs::write(rig.work("keys"), rig.witness(&["keys", "show"]).succeed()).unwrap();
}

fn verify(rig: &Rig, bundle: &str) -> Finished {
    rig.witness(&["verify", bundle, "--key", "keys", "--keys", "nowhere", "--ledger", "nowhere", "--json"]).finish()
}

fn lines(rig: &Rig, bundle: &str) -> Vec<Value> {
    let text = zstd::decode_all(&fs::read(rig.work(bundle)).unwrap()[..]).unwrap();
    serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
}

fn verify_lines(rig: &Rig, lines: &[Value]) -> Finished {
    let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
    fs::write(rig.work("forged"), zstd::encode_all(text.as_bytes(), 0).unwrap()).unwrap();
    verify(rig, "forged")
}

/// Each receipt in turn loses its body, and then all that follows it too, to someone who mends the count.
fn assert_no_body_can_go(rig: &Rig) {
    let original = lines(rig, "witness.bundle");
    let mended = |lines: &[Value]| {
        let items = lines.iter().filter_map(|line| line["receipts"].as_array()).flatten();
        let end = serde_json::json!({ "end": { "receipts": items.filter(|item| item["body"].is_string()).count() } });
        [lines, &[end]].concat()
    };
    for (place, line) in original.iter().enumerate() {
        for item in 0..line["receipts"].as_array().map_or(0, Vec::len) {
            let mut lines = original[..original.len() - 1].to_vec();
            lines[place]["receipts"][item]["body"] = Value::Null;
            let stripped = mended(&lines);
            lines[place]["receipts"].as_array_mut().unwrap().truncate(item + 1);
            for forged in [stripped, mended(&lines[..=place])].iter().filter(|forged| **forged != original) {
                verify_lines(rig, forged).exits(1);
            }
        }
    }
}

#[test]
fn a_bundle_has_its_period_and_no_more_and_verifies_with_the_public_keys() {
    let (rig, _recorder, [since, until]) = recorded();
    rig.witness(&["bundle", "--since", &since, "--until", &until]).succeed();
    let verdict = verify(&rig, "witness.bundle").exits(0).json();
    assert_eq!(
        [&verdict["complete"], &verdict["checks"]["post_quantum"], &verdict["checks"]["merkle_root"]],
        [true; 3]
    );

    let events = rig.log(&["witness.bundle"]);
    let times = |events: witness_tests::Events| events.field("time");
    assert_eq!(times(events), times(rig.log(&["--since", &since, "--until", &until])));
    let log = rig.witness(&["log", "witness.bundle", "--all"]).finish().exits(0);
    assert!(log.stdout.starts_with("Intact and complete") && log.stdout.contains("inside-two"), "{log:?}");
    assert!(!log.stdout.contains("token-in") && log.stderr.contains("not in the bundle"), "{log:?}");
    rig.witness(&["verify", "witness.bundle", "--keys", "nowhere"]).finish().exits(3);
}

#[test]
fn named_receipts_go_alone_with_their_arguments_only_on_request() {
    let (rig, _recorder, _) = recorded();
    let exec = the(rig.events().kind("exec").such(|exec| exec["argv"].to_string().contains("token-in")));
    let id = exec["receipt"].as_str().unwrap();
    rig.witness(&["bundle", id, "-o", "plain"]).succeed();
    rig.witness(&["bundle", id, "-o", "open", "--arguments"]).succeed();
    for (bundle, argv) in [("plain", &Value::Null), ("open", &exec["argv"])] {
        let verdict = verify(&rig, bundle).exits(0).json();
        assert_eq!((&verdict["events"], &verdict["complete"]), (&1.into(), &false.into()));
        assert_eq!(&the(rig.log(&[bundle, "--keys", "nowhere"]))["argv"], argv);
    }
    assert_has(&rig.witness(&["show", id, "--ledger", "open"]).succeed(), "token-in-an-argument");
    rig.witness_as(STRANGER, &["bundle", "--arguments"]).finish().refuses(2, "use sudo");
}

#[test]
fn a_reader_who_cannot_ask_for_a_checkpoint_is_told_where_the_bundle_ends() {
    let (rig, _recorder, [since, _]) = recorded();
    let made = rig.witness_as(STRANGER, &["bundle", "--since", &since]).finish().exits(0);
    assert_has(&made.stderr, "with the latest checkpoint");
    verify(&rig, "witness.bundle").exits(0);
    assert!(!rig.witness(&["log", "witness.bundle", "--json"]).succeed().contains("inside-two"));
}

#[test]
fn no_edit_of_a_bundle_goes_unnoticed() {
    let (rig, _recorder, [since, until]) = recorded();
    rig.witness(&["bundle", "--since", &since, "--until", &until, "--arguments"]).succeed();
    let original = lines(&rig, "witness.bundle");
    let forged = |lines: Vec<Value>| verify_lines(&rig, &lines);
    forged(original.clone()).exits(0);

    // Each receipt in turn is taken out, by someone who mends the count.
    for (place, line) in original.iter().enumerate() {
        for item in 0..line["receipts"].as_array().map_or(0, Vec::len) {
            let mut lines = original.clone();
            let removed = lines[place]["receipts"].as_array_mut().unwrap().remove(item);
            let count = &mut lines.last_mut().unwrap()["end"]["receipts"];
            *count = (count.as_u64().unwrap() - u64::from(removed["body"].is_string())).into();
            lines.retain(|line| line["receipts"] != Value::Array(Vec::new()));
            forged(lines).exits(1);
        }
    }
    let is_exec = |item: &Value| item["arguments"].is_string();
    let place =
        original.iter().position(|line| line["receipts"].as_array().is_some_and(|it| it.iter().any(is_exec))).unwrap();
    for (member, check) in [("body", "event_blocks"), ("arguments", "event_blocks"), ("inclusion", "merkle_root")] {
        let mut lines = original.clone();
        let item = lines[place]["receipts"].as_array_mut().unwrap().iter_mut().find(|item| is_exec(item)).unwrap();
        let mut bytes = BASE64_STANDARD.decode(item[member].as_str().unwrap()).unwrap();
        bytes[20] ^= 1;
        item[member] = BASE64_STANDARD.encode(bytes).into();
        assert_eq!(forged(lines).exits(1).json()["checks"][check], false, "{member}");
    }
    forged(original[..original.len() - 1].to_vec()).exits(1);

    // Either segment is taken out whole.
    let second = original.iter().rposition(|line| line["checkpoint"].is_object()).unwrap();
    for kept in [&original[1..second], &original[second..original.len() - 1]] {
        let items = kept.iter().filter_map(|line| line["receipts"].as_array()).flatten();
        let end = serde_json::json!({ "end": { "receipts": items.filter(|item| item["body"].is_string()).count() } });
        assert_has(&forged([&original[..1], kept, &[end]].concat()).exits(1).stdout, "do not reach over its period");
    }
    rig.witness(&["verify", "witness.bundle", "--since", "1d"]).finish().exits(3);
}

#[test]
fn taking_its_period_away_does_not_free_a_bundle_from_the_one_that_is_asked_about() {
    let (rig, _recorder, [since, until]) = recorded();
    let id =
        the(rig.events().kind("exec").such(|exec| exec["argv"].to_string().contains("token-in")))["receipt"].clone();
    rig.witness(&["bundle", id.as_str().unwrap()]).succeed();
    assert!(lines(&rig, "witness.bundle")[0]["header"]["period"].is_null());
    let asked = rig.witness(&["verify", "witness.bundle", "--since", &since, "--until", &until]).finish();
    assert_has(&asked.exits(3).stdout, "the bundle has only chosen receipts");
}

#[test]
fn a_cursor_resumes_in_a_bundles_later_segment() {
    let (rig, _recorder, _) = recorded();
    rig.witness(&["bundle"]).succeed();
    let all = rig.log(&["witness.bundle"]);
    let rest = rig.log(&["witness.bundle", "--after", all[all.len() - 3]["cursor"].as_str().unwrap()]);
    assert_eq!(rest.field("cursor"), all.field("cursor")[all.len() - 2..]);
}

#[test]
fn a_crash_spoils_only_its_own_time() {
    let rig = Rig::default();
    let crashing = rig.watch();
    rig.mark("before");
    drop(crashing);
    let recorder = rig.watch();
    rig.mark("after");
    let since = witness_tests::now();
    rig.mark("asked");
    recorder.stop();
    rig.witness(&["bundle"]).succeed();
    assert_has(&rig.witness(&["verify", "witness.bundle"]).finish().exits(3).stdout, "ended without warning, so later");
    rig.witness(&["verify", "witness.bundle", "--since", &since]).succeed();
}

#[test]
fn a_gap_in_its_period_leaves_a_bundle_unproven() {
    let rig = Rig::default();
    rig.watch().stop();
    rig.shell(": while nobody watches");
    rig.watch().stop();
    rig.witness(&["bundle"]).succeed();
    assert_has(&rig.witness(&["verify", "witness.bundle"]).finish().exits(3).stdout, "a gap");
}

#[test]
fn a_segment_cannot_be_cut_back_to_an_earlier_checkpoint() {
    let rig = Rig::default();
    rig.record(|| (rig.witness(&["checkpoint"]).succeed(), rig.mark("crime")).1);
    rig.record(|| rig.mark("later"));
    fs::remove_file(rig.ledger().join("checkpoints/00000001-end.checkpoint")).unwrap();
    crate::forgery::sql(&rig.segment(1), "DELETE FROM batches WHERE first_sequence > 1");
    crate::copy_over(&rig.ledger(), &rig.work("copy"));
    rig.witness(&["bundle", "--ledger", "copy"]).succeed();
    assert_has(
        &rig.witness(&["verify", "witness.bundle"]).finish().exits(1).stdout,
        "segment 1, receipt 2: it is missing",
    );
}

#[test]
fn a_bundle_answers_to_a_checkpoint_from_before_a_rotation() {
    let rig = Rig::default();
    rig.record(|| rig.mark("file"));
    fs::write(rig.work("kept"), rig.witness(&["checkpoint"]).succeed()).unwrap();
    rig.witness(&["keys", "rotate"]).succeed();
    rig.witness(&["bundle"]).succeed();
    rig.witness(&["verify", "witness.bundle", "--against", "kept", "--key"])
        .arg(rig.keys().join("witness.pub"))
        .succeed();
}

#[test]
fn repeats_that_were_stored_after_the_period_cannot_be_taken_out() {
    let rig = Rig::default();
    let file = rig.file("again", "", 0o644);
    rig.command("mkfifo").arg("gate").succeed();
    let _recorder = rig.watch();
    let script = "for _ in 1 2 3 4 5; do : < again; done; : > counted; read _ < gate";
    let mut command = rig.inside("sh").args(["-c", script]).start();
    rig.await_path("counted");
    let until = jiff::Timestamp::now().to_string();
    rig.mark("late");
    fs::write(rig.work("gate"), "\n").unwrap();
    assert!(command.wait().success());
    rig.mark("latest");

    keep_keys(&rig);
    rig.witness(&["bundle", "--until", &until]).succeed();
    verify(&rig, "witness.bundle").exits(0);
    assert_eq!(rig.total(&["witness.bundle", "--path", file.to_str().unwrap()]), 5);
    assert_no_body_can_go(&rig);
}

#[test]
fn a_gap_that_was_declared_after_the_period_cannot_be_taken_out() {
    let rig = Rig::default();
    rig.watch().stop();
    rig.shell(": while nobody watches");
    let until = jiff::Timestamp::now().to_string();
    rig.watch().stop();
    keep_keys(&rig);
    rig.witness(&["bundle", "--until", &until]).succeed();
    assert_has(&verify(&rig, "witness.bundle").exits(3).stdout, "a gap");
    assert_no_body_can_go(&rig);
}

#[test]
fn a_retired_key_signs_nothing_more_in_a_bundle() {
    let rig = Rig::default();
    rig.record(|| rig.mark("first"));
    crate::copy_over(&rig.keys(), &rig.path("stolen"));
    rig.witness(&["keys", "rotate"]).succeed();
    keep_keys(&rig);
    let since = jiff::Timestamp::now().to_string();
    rig.start(rig.witnessd_here(&[]).env("WITNESS_KEYS", rig.path("stolen"))).stop();
    rig.witness(&["bundle"]).succeed();
    assert_has(
        &verify(&rig, "witness.bundle").exits(1).stdout,
        "segment 3, receipt 1: it was issued under a retired key",
    );

    // Without the rotation's segment, nothing shows that this one came after it.
    let start = &rig.log(&["--receipts", "--since", &since, "--action", "local.witness.segment.start"])[0];
    rig.witness(&["bundle", start["id"].as_str().unwrap(), "-o", "alone"]).succeed();
    assert_has(&verify(&rig, "alone").exits(0).json()["notes"].to_string(), "a key that has been retired");
}

#[test]
fn a_bundle_says_when_a_segment_with_no_checkpoint_cuts_it_short() {
    let rig = Rig::default();
    rig.watch().stop();
    let stopped = jiff::Timestamp::now().to_string();
    rig.shell(": while nobody watches");
    let until = jiff::Timestamp::now().to_string();
    let _recorder = rig.start(rig.witnessd_here(&[]).env("SUDO_UID", STRANGER.to_string()));
    let made = rig.witness_as(STRANGER, &["bundle", "--until", &until]).finish().exits(0);
    assert_has(&made.stderr, "it ends at");
    assert_has(&made.stderr, "segment 2 has no checkpoint");
    rig.witness_as(STRANGER, &["bundle", "--since", &stopped]).finish().refuses(2, "segment 2 has no checkpoint");
}
