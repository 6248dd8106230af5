use std::fs;
use std::path::PathBuf;

use witness_tests::{Rig, Run, STRANGER, assert_has, wait_until};

use crate::{contents, copy_over};

fn keep_checkpoint(rig: &Rig, name: &str) {
    fs::write(rig.work(name), rig.witness(&["checkpoint"]).succeed()).unwrap();
}

fn last_checkpoint(rig: &Rig, segment: u32) -> PathBuf {
    rig.ledger().join(format!("checkpoints/{segment:08}-end.checkpoint"))
}

#[test]
fn a_ledger_extends_a_checkpoint_across_segments_and_is_anchored_only_that_far() {
    let rig = Rig::default();
    let recorder = rig.watch();
    rig.shell(": > before");
    keep_checkpoint(&rig, "kept");
    rig.mark("after");
    recorder.stop();
    rig.record(|| rig.mark("later"));

    let alone = rig.verify().exits(0).json();
    assert!(alone["anchored_through"].is_null() && alone["checks"]["anchors"] == false, "{alone}");
    let verdict = rig.witness(&["verify", "--json", "--against", "kept"]).finish().exits(0).json();
    assert!(verdict["checks"].as_object().unwrap().values().all(|passed| passed == true), "{verdict}");
    let time = |name| rig.events().on(rig.work(name))[0]["time"].as_str().unwrap().to_owned();
    assert!((time("before")..time("after")).contains(&verdict["anchored_through"].as_str().unwrap().to_owned()));
    assert_has(&rig.witness(&["verify", "--against", "kept"]).succeed(), "by the checkpoint in kept");
}

#[test]
fn checkpoints_come_by_themselves_and_only_when_there_is_something_new() {
    let rig = Rig::default();
    let recorder = rig.start(rig.witnessd_here(&["--checkpoint-every", "1s"]).env("SUDO_UID", STRANGER.to_string()));
    rig.mark("file");
    let printed = || rig.witness_as(STRANGER, &["checkpoint"]).finish();
    wait_until("a checkpoint covers it all", || printed().stderr.is_empty());
    let before = contents(&rig.ledger().join("checkpoints"));
    assert_eq!(rig.witness(&["checkpoint"]).succeed(), printed().stdout);
    assert!(before == contents(&rig.ledger().join("checkpoints")));
    recorder.stop();
    assert_has(&printed().stdout, "\nclosed\n");
}

#[test]
fn only_root_can_ask_for_a_checkpoint() {
    let rig = Rig::default();
    let _recorder = rig.start(rig.witnessd_here(&[]).env("SUDO_UID", STRANGER.to_string()));
    rig.witness_as(STRANGER, &["checkpoint"]).finish().refuses(2, "no checkpoint yet");
}

#[test]
fn segments_that_are_written_side_by_side_are_each_held() {
    let rig = Rig::default();
    let (first, second) = (rig.watch(), rig.watch());
    rig.shell(":");
    keep_checkpoint(&rig, "kept");
    drop((first, second));
    crate::forgery::sql(&rig.segment(1), "DELETE FROM batches WHERE first_sequence > 1");
    [rig.keys().join("heads"), rig.ledger().join("checkpoints")].iter().for_each(|it| fs::remove_dir_all(it).unwrap());
    rig.verify().exits(3);
    assert_has(
        &rig.witness(&["verify", "--against", "kept"]).finish().exits(1).stdout,
        "segment 1, receipt 2: it is missing",
    );
}

#[test]
fn a_rewrite_with_the_real_key_and_heads_fails_against_a_checkpoint_and_an_archive() {
    let rig = Rig::default();
    let record = |name| rig.record_with(&["--archive", "archive"], || rig.mark(name));
    record("first");
    copy_over(&rig.ledger(), &rig.path("early-ledger"));
    copy_over(&rig.keys(), &rig.path("early-keys"));
    record("crime");
    keep_checkpoint(&rig, "kept");
    let holds = |code, text: &str| {
        for against in ["kept", "archive"] {
            assert_has(&rig.witness(&["verify", "--against", against]).finish().exits(code).stdout, text);
        }
        assert_eq!(rig.verify().json()["intact"], true);
    };
    holds(0, "Anchored through");

    copy_over(&rig.path("early-ledger"), &rig.ledger());
    copy_over(&rig.path("early-keys"), &rig.keys());
    holds(1, "segment 2: it is missing");

    let forger = rig.start(&mut rig.witnessd_here(&["--archive", "archive"]));
    ["one", "story", "that", "is", "longer"].into_iter().for_each(|name| rig.mark(name));
    forger.stop();
    holds(1, "segment 2: it was rewritten");
    assert_has(
        &rig.witness(&["anchor", "--archive", "archive"]).finish().exits(1).stderr,
        "it has another 00000002.sqlite",
    );
    assert_has(&rig.witness(&["log", "--json"]).arg(only_ledger_in(rig.work("archive"))).succeed(), "/crime");

    [rig.ledger(), rig.keys().join("heads")].iter().for_each(|it| fs::remove_dir_all(it).unwrap());
    record("afresh");
    holds(1, "of another ledger");
}

pub fn only_ledger_in(archive: PathBuf) -> PathBuf {
    let only = |directory: PathBuf| {
        let [entry] = Vec::from_iter(fs::read_dir(directory).unwrap()).try_into().unwrap();
        entry.unwrap().path()
    };
    only(only(archive))
}

#[test]
fn the_post_quantum_check_counts_only_under_a_trusted_key() {
    let (rig, other) = (Rig::default(), Rig::default());
    [&rig, &other].iter().for_each(|rig| rig.watch().stop());
    let verify = |keys: &[PathBuf], code| {
        let mut verify = rig.witness(&["verify", "--json"]);
        keys.iter().for_each(|key| _ = verify.arg("--key").arg(key));
        verify.finish().exits(code).json()["checks"]["post_quantum"].clone()
    };
    let [classical, ours, theirs] = [(&rig, "witness.pub"), (&rig, "witness-pq.pub"), (&other, "witness-pq.pub")]
        .map(|(rig, name)| rig.keys().join(name));
    assert_eq!(verify(&[], 0), true);
    assert_eq!(verify(&[ours.clone(), classical.clone()], 0), true);
    assert_eq!(verify(std::slice::from_ref(&classical), 0), false);
    assert_eq!(verify(&[classical.clone(), theirs], 1), false);
    rig.witness(&["verify", "--key"]).arg(ours).finish().refuses(2, "is not enough");

    let note = fs::read_to_string(last_checkpoint(&rig, 1)).unwrap();
    fs::write(last_checkpoint(&rig, 1), note.rsplit_once('—').unwrap().0).unwrap();
    assert_eq!(verify(&[], 1), false);
    fs::remove_file(last_checkpoint(&rig, 1)).unwrap();
    assert_eq!(verify(&[], 3), false);
}

#[test]
fn a_stored_checkpoint_of_another_history_fails_the_merkle_root() {
    let rig = Rig::default();
    rig.watch().stop();
    copy_over(&rig.ledger(), &rig.path("early-ledger"));
    copy_over(&rig.keys(), &rig.path("early-keys"));
    rig.watch().stop();
    let other = fs::read(last_checkpoint(&rig, 2)).unwrap();
    copy_over(&rig.path("early-ledger"), &rig.ledger());
    copy_over(&rig.path("early-keys"), &rig.keys());
    rig.watch().stop();
    fs::write(last_checkpoint(&rig, 2), other).unwrap();
    assert_eq!(rig.verify().exits(1).json()["checks"]["merkle_root"], false);
}

#[test]
fn a_copy_verifies_with_the_public_keys_and_a_checkpoint_alone() {
    let rig = Rig::default();
    rig.record(|| rig.mark("file"));
    keep_checkpoint(&rig, "kept");
    fs::write(rig.work("keys"), rig.witness(&["keys", "show"]).succeed()).unwrap();
    let verify = || rig.witness(&["verify", "--keys", "nowhere", "--key", "keys"]);
    verify().finish().exits(3);
    assert_has(&verify().args(["--against", "kept"]).succeed(), "with its ML-DSA key");
    verify().args(["--against", "keys"]).finish().refuses(2, "is not what `witness checkpoint` prints");
}

#[test]
fn a_crashed_segment_gets_its_last_checkpoint_and_is_archived_with_its_log() {
    let rig = Rig::default();
    let recorder = rig.watch();
    rig.mark("before");
    drop(recorder);
    rig.start(&mut rig.witnessd_here(&["--archive", "archive"])).stop();
    let verdict = rig.witness(&["verify", "archive", "--json"]).finish().exits(3).json();
    assert_eq!((&verdict["intact"], &verdict["events"]), (&true.into(), &rig.verify().json()["events"]));
}

#[test]
fn an_archive_gets_data_keys_only_on_request_and_misses_a_segment_that_is_removed() {
    let rig = Rig::default();
    (0..2).for_each(|_| rig.start(&mut rig.witnessd_here(&["--archive", "archive"])).stop());
    let archived = only_ledger_in(rig.work("archive"));
    assert!(!archived.join("00000001.key").exists());
    rig.witness(&["verify", "archive"]).succeed();
    rig.witness_as(STRANGER, &["verify", "archive"]).finish().refuses(2, "Permission denied");
    rig.witness(&["anchor", "--archive", "archive", "--archive-data-keys"]).succeed();
    assert!(archived.join("00000001.key").exists());

    fs::remove_file(archived.join("00000002.sqlite")).unwrap();
    assert_has(
        &rig.witness(&["verify", "archive"]).finish().exits(1).stdout,
        "segment 2: it is missing from the archive",
    );
}

#[test]
fn an_archive_that_has_lost_its_latest_segment_does_not_answer_to_its_checkpoint() {
    let rig = Rig::default();
    (0..2).for_each(|_| rig.start(&mut rig.witnessd_here(&["--archive", "archive"])).stop());
    keep_checkpoint(&rig, "kept");
    let archived = only_ledger_in(rig.work("archive"));
    let verify = || rig.witness(&["verify", "--against", "kept"]).arg(&archived).finish();
    verify().exits(0);
    rig.command("sh").args(["-ec", "rm $0/00000002.* $0/checkpoints/00000002-*"]).arg(&archived).succeed();
    assert_has(&verify().exits(3).stdout, "the archive has neither that nor the segment");
}

#[test]
fn a_checkpoint_that_the_key_did_not_sign_is_never_passed_over() {
    let (rig, other) = (Rig::default(), Rig::default());
    other.watch().stop();
    fs::copy(last_checkpoint(&other, 1), rig.work("forged")).unwrap();
    let recorder = rig.start(&mut rig.witnessd_here(&["--archive", "archive"]));
    rig.witness(&["anchor", "--archive", "archive"]).succeed();
    rig.witness(&["verify", "--against", "forged"]).arg(only_ledger_in(rig.work("archive"))).finish().exits(1);
    recorder.stop();
    rig.witness(&["export"]).succeed();
    rig.command("sh").args(["-c", "mv witness-export/*.jsonl chain"]).succeed();
    rig.witness(&["verify", "chain"]).succeed();
    rig.witness(&["verify", "chain", "--against", "forged"]).finish().refuses(2, "only against a ledger or a bundle");
    assert_has(
        &rig.witness(&["verify", "chain", "--until", "1d"]).finish().exits(3).stdout,
        "no receipt is of the period",
    );
}

#[test]
fn a_forged_signers_name_does_not_reach_the_terminal() {
    let rig = Rig::default();
    rig.watch().stop();
    let note = fs::read_to_string(last_checkpoint(&rig, 1)).unwrap();
    fs::write(last_checkpoint(&rig, 1), note + "— \u{202e}\u{9b}2J AAAAAAAA\n").unwrap();
    rig.witness(&["checkpoint", "--keys", "nowhere"]).finish().refuses(2, "is damaged");
}

#[test]
fn a_ledger_in_the_shape_of_an_archive_still_answers_to_its_heads_and_anchors_nothing() {
    let rig = Rig::default();
    rig.record_with(&["--archive", "archive"], || rig.mark("first"));
    rig.record(|| rig.mark("second"));
    for named in [rig.work("archive"), only_ledger_in(rig.work("archive"))] {
        assert!(rig.witness(&["verify", "--json"]).arg(named).finish().exits(0).json()["anchored_through"].is_null());
    }
    copy_over(&rig.work("archive"), &rig.ledger());
    rig.verify().exits(1);
    rig.witness(&["verify"]).arg(rig.ledger()).finish().exits(1);
}

#[test]
fn an_archive_is_not_complete_while_an_earlier_segment_is_still_being_written() {
    let rig = Rig::default();
    let _recorder = rig.watch();
    rig.witness(&["run", "--quiet", "--archive", "archive", "true"]).succeed();
    assert_has(&rig.witness(&["verify", "archive"]).finish().exits(3).stdout, "segment 1: it has not been archived");
}

#[test]
fn nothing_is_signed_for_a_copy_of_a_live_ledger() {
    let rig = Rig::default();
    let _recorder = rig.watch();
    copy_over(&rig.ledger(), &rig.work("copy"));
    rig.witness(&["checkpoint", "--ledger", "copy"]).finish().refuses(2, "no checkpoint yet");
    rig.witness(&["anchor", "--ledger", "copy", "--archive", "archive"]).finish().refuses(2, "may be a copy");
}

#[test]
fn a_run_says_when_its_anchor_is_behind() {
    let rig = Rig::default();
    rig.file("in-the-way", "", 0o644);
    rig.witness(&["run", "--quiet", "--archive", "in-the-way", "true"]).finish().refuses(0, "in-the-way is behind");
}

#[test]
fn an_archive_that_is_not_mounted_is_behind_and_gets_all_once_it_is() {
    let (rig, archive) = (Rig::default(), ["--archive", "archive"]);
    rig.record_with(&archive, || rig.mark("first"));
    std::fs::rename(rig.work("archive"), rig.work("unmounted")).unwrap();
    let recorder = rig.start(&mut rig.witnessd_here(&archive));
    witness_tests::wait_until("it says so", || recorder.said().contains("what was sent to it is not there"));
    recorder.stop();
    assert!(!rig.work("archive").exists());
    std::fs::rename(rig.work("unmounted"), rig.work("archive")).unwrap();
    rig.record_with(&archive, || ());
    assert_has(&rig.witness(&["verify", "archive"]).succeed(), "in 3 segments");
}
