use std::fs;

use witness_tests::{Rig, Run, STRANGER, assert_has};

use crate::forgery::{edit_exec, receipts, replace_in_exec, sql};
use crate::{contents, copy_over};

/// Two closed segments, and a copy of how things stood after the first.
fn recorded() -> Rig {
    let rig = Rig::default();
    rig.record(|| rig.mark("first"));
    copy_over(&rig.ledger(), &rig.path("early-ledger"));
    copy_over(&rig.keys(), &rig.path("early-keys"));
    rig.record(|| ["second", "third"].into_iter().for_each(|name| rig.mark(name)));
    rig
}

/// The change fails the check, and still spoils the ledger after a recorder has had the chance to launder it.
#[track_caller]
fn caught(check: &str, change: impl FnOnce(&Rig)) {
    let rig = recorded();
    change(&rig);
    let verdict = rig.verify().exits(1).json();
    assert_eq!([&verdict["intact"], &verdict["checks"][check]], [false, false], "{verdict}");
    rig.watch().stop();
    rig.verify().exits(1);
}

macro_rules! changes {
    ($($name:ident: $check:literal, $change:expr;)*) => {$(
        #[test]
        fn $name() {
            caught($check, $change);
        }
    )*};
}

const LAST_ROW: &str = "(SELECT max(last_sequence) FROM batches)";

changes! {
    an_edited_receipt: "signatures", |rig| replace_in_exec(&rig.segment(2), r#""high""#, r#""low""#);
    a_deleted_receipt: "sequence", |rig| edit_exec(&rig.segment(2), |receipts, exec| drop(receipts.remove(exec)));
    a_deleted_batch: "sequence", |rig| sql(&rig.segment(2), "DELETE FROM batches WHERE first_sequence = 2");
    a_repeated_receipt: "sequence", |rig| edit_exec(&rig.segment(2), |all, exec| all.insert(exec, all[exec].clone()));
    reordered_receipts: "sequence", |rig| {
        let next = receipts(&rig.segment(2)).swap_remove(2);
        edit_exec(&rig.segment(2), |receipts, exec| receipts.insert(exec, next));
    };
    a_cut_tail: "heads", |rig| sql(&rig.segment(2), &format!("DELETE FROM batches WHERE last_sequence = {LAST_ROW}"));
    every_row_deleted: "sequence", |rig| sql(&rig.segment(2), "DELETE FROM batches");
    the_first_segment_removed: "sequence", |rig| fs::remove_file(rig.segment(1)).unwrap();
    the_last_segment_removed: "sequence", |rig| copy_over(&rig.path("early-ledger"), &rig.ledger());
    the_whole_ledger_removed: "sequence", |rig| fs::remove_dir_all(rig.ledger()).unwrap();
    one_segment_in_place_of_another: "chain", |rig| copy_over(&rig.segment(1), &rig.segment(2));
    a_rewrite_under_a_new_key: "signatures", |rig| copy_over(&recorded().ledger(), &rig.ledger());
    a_rewrite_under_the_same_key: "heads", |rig| {
        copy_over(&rig.path("early-ledger"), &rig.ledger());
        let forger = rig.start(rig.witnessd_here(&[]).env("WITNESS_KEYS", rig.path("early-keys")));
        ["one", "story", "that", "is", "longer"].into_iter().for_each(|name| rig.mark(name));
        forger.stop();
    };
    an_unsigned_field: "format", |rig| replace_in_exec(&rig.segment(2), r#""version""#, r#""note":"fine","version""#);
    an_unsigned_field_in_the_proof: "signatures", |rig| replace_in_exec(&rig.segment(2), r#""created""#, r#""a":1,"created""#);
    a_duplicate_key: "format", |rig| replace_in_exec(&rig.segment(2), r#""risk_level""#, r#""risk_level":"low","risk_level""#);
    an_edited_proof_time: "signatures", |rig| replace_in_exec(&rig.segment(2), r#""created":"2"#, r#""created":"1"#);
    an_edited_verification_method: "signatures", |rig| replace_in_exec(&rig.segment(2), "#z6Mk", "#z6Mm");
    an_edited_time_index: "format", |rig| sql(&rig.segment(2), "UPDATE batches SET first_time = 0, last_time = 0 WHERE first_sequence = 2");
    edited_totals: "format", |rig| {
        sql(&rig.segment(2), &format!("UPDATE batches SET totals = (SELECT min(totals) FROM batches) WHERE last_sequence = {LAST_ROW}"));
    };
    an_edited_sequence_index: "format", |rig| {
        sql(&rig.segment(2), &format!("UPDATE batches SET last_sequence = 999 WHERE last_sequence = {LAST_ROW}"));
    };
    a_view_in_place_of_the_table: "format", |rig| {
        sql(&rig.segment(2), "ALTER TABLE batches RENAME TO kept; CREATE VIEW batches AS SELECT * FROM kept");
    };
    an_edited_event: "event_blocks", |rig| edit_exec(&rig.segment(2), |receipts, exec| receipts[exec].body[9] ^= 1);
    an_edited_sealed_value: "event_blocks", |rig| edit_exec(&rig.segment(2), |receipts, exec| receipts[exec].sealed[0] ^= 1);
    a_swapped_data_key: "event_blocks", |rig| {
        fs::copy(rig.segment(1).with_extension("key"), rig.segment(2).with_extension("key")).unwrap();
    };
    a_file_cut_in_half: "format", |rig| fs::write(rig.segment(2), &fs::read(rig.segment(2)).unwrap()[..5000]).unwrap();
}

#[test]
fn a_forger_who_changes_nothing_is_not_caught() {
    let rig = recorded();
    edit_exec(&rig.segment(2), |_, _| {});
    rig.verify().exits(0);
}

#[test]
fn the_verdict_names_the_first_bad_receipt_and_what_is_still_good() {
    let rig = recorded();
    replace_in_exec(&rig.segment(2), r#""high""#, r#""low""#);
    let verdict = rig.witness(&["verify"]).finish().exits(1).stdout;
    assert_has(&verdict, "signatures: segment 2, receipt 2: its signature does not match");
    assert_has(&verdict, &format!("Still good: {} receipts", receipts(&rig.segment(1)).len() + 1));
}

#[test]
fn no_changed_byte_alters_what_is_shown_under_a_good_verdict() {
    let rig = Rig::default();
    let shown = rig.record(|| rig.mark("file"));
    let original = fs::read(rig.segment(1)).unwrap();
    let mut refused = 0;
    // The headers of the file and of its table closely, and the rest at a stride.
    for at in (0..112).chain(4096..4120).chain((112..original.len()).step_by(61)) {
        let mut bytes = original.clone();
        bytes[at] ^= 1 << (at % 8);
        fs::write(rig.segment(1), bytes).unwrap();
        match rig.verify().status.code() {
            Some(0) => assert_eq!(rig.events(), shown, "byte {at}"),
            Some(1 | 2) => refused += 1,
            other => panic!("byte {at}: {other:?}"),
        }
    }
    assert!(refused > 30, "{refused}");
}

#[test]
fn a_key_is_trusted_only_from_outside_the_evidence() {
    let rig = recorded();
    let key = rig.keys().join("witness.pub");
    fs::copy(&key, rig.ledger().join("witness.pub")).unwrap();
    let elsewhere = || rig.witness(&["verify", "--keys", "nowhere"]);
    assert_has(&elsewhere().finish().exits(3).stdout, "no trusted key");
    assert_has(&elsewhere().arg("--key").arg(&key).finish().exits(3).stdout, "there is no head");
    let other = recorded().keys().join("witness.pub");
    rig.witness(&["verify", "--key"]).arg(other).finish().refuses(2, "there is no key at");
    let other = recorded();
    let verdict = rig.witness(&["verify", "--key"]).arg(other.keys().join("witness.pub")).finish().exits(1);
    assert_has(&verdict.stdout, "another key");
}

#[test]
fn verifying_needs_no_root_and_no_secret_and_writes_nothing() {
    let rig = Rig::default();
    let recorder = rig.start(rig.witnessd_here(&[]).env("SUDO_UID", STRANGER.to_string()));
    rig.mark("file");
    recorder.process.suspend();
    let before = contents(&rig.ledger());
    rig.witness_as(STRANGER, &["verify"]).succeed();
    rig.witness(&["verify"]).succeed();
    assert!(before == contents(&rig.ledger()));
    rig.witness_as(STRANGER + 1, &["verify"]).finish().refuses(2, "join the group `witness`");
}
