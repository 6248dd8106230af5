use std::fs;

use witness_tests::{Rig, Run, STRANGER, assert_has, forgery, the, wait_until};

use crate::checkpoints::only_ledger_in;
use crate::copy_over;

fn recorded(options: &[&str], names: &[&str]) -> Rig {
    let rig = Rig::default();
    names.iter().for_each(|name| drop(rig.record_with(options, || rig.mark(name))));
    rig
}

fn receipts_of(rig: &Rig, action: &str) -> witness_tests::Events {
    rig.log(&["--receipts", "--action", action])
}

#[test]
fn after_rotations_under_a_running_recorder_each_key_verifies_everything() {
    let rig = Rig::default();
    let recorder = rig.watch();
    for generation in ["first", "second"] {
        rig.mark(generation);
        fs::write(rig.work(generation), rig.witness(&["keys", "show"]).succeed()).unwrap();
        rig.witness(&["keys", "rotate"]).succeed();
    }
    rig.mark("last");
    recorder.stop();

    let shown = rig.witness(&["keys", "show", "--json"]).finish().json();
    let receipts = rig.log(&["--receipts", "--path", "last"]);
    assert_eq!((&receipts[0]["issuer"]["id"], shown["retired"].as_array().unwrap().len()), (&shown["issuer"], 2));
    assert_eq!(receipts_of(&rig, "local.witness.key.rotate").len(), 2);
    for keys in [&["--key", "first"][..], &["--key", "second"], &[]] {
        let verdict = rig.witness(&["verify", "--json"]).args(keys).finish().exits(0).json();
        assert_eq!(verdict["checks"]["post_quantum"], true);
    }
    assert_eq!(rig.witness(&["replay"]).succeed(), "identical\n");

    rig.witness(&["prune", "--through", "4"]).succeed();
    rig.witness(&["verify", "--key", "first"]).succeed();
    fs::remove_dir_all(rig.ledger().join("rotations")).unwrap();
    rig.witness(&["verify", "--key", "first"]).finish().exits(1);
}

#[test]
fn a_retired_key_signs_nothing_more() {
    let rig = recorded(&[], &["first"]);
    copy_over(&rig.keys(), &rig.path("stolen"));
    rig.witness(&["keys", "rotate"]).succeed();
    rig.start(rig.witnessd_here(&[]).env("WITNESS_KEYS", rig.path("stolen"))).stop();
    assert_has(&rig.verify().exits(1).stdout, "segment 3, receipt 1: it was issued under another key");
}

#[test]
fn a_rotation_that_a_crash_cut_short_is_finished_by_the_next_writer() {
    let rig = recorded(&[], &["first"]);
    copy_over(&rig.keys(), &rig.path("old"));
    rig.witness(&["keys", "rotate"]).succeed();
    for name in ["witness.key", "witness-pq.key"] {
        fs::rename(rig.keys().join(name), rig.keys().join(format!("{name}.next"))).unwrap();
    }
    for name in ["witness.key", "witness-pq.key", "witness.pub"] {
        fs::copy(rig.path("old").join(name), rig.keys().join(name)).unwrap();
    }
    rig.verify().exits(0);
    rig.record(|| rig.mark("second"));
    assert!(!rig.keys().join("witness.key.next").exists());
}

#[test]
fn forgetting_destroys_only_the_arguments_named_even_of_a_live_segment() {
    let rig = recorded(&[], &["first"]);
    let recorder = rig.watch();
    rig.mark("secret");
    rig.witness(&["forget", "2"]).env("SUDO_UID", STRANGER.to_string()).succeed();
    rig.mark("later");
    recorder.stop();

    let log = rig.witness(&["log", "--json", "--kind", "exec"]).finish().exits(0);
    assert!(log.stdout.contains("> first") && log.stdout.contains("> later") && !log.stdout.contains("secret"));
    assert_has(&log.stderr, "gone with their data key");
    let receipt = the(receipts_of(&rig, "local.witness.segment.forget"));
    assert_eq!(receipt["credentialSubject"]["principal"]["id"], format!("urn:witness:uid:{STRANGER}"));
    assert_has(&rig.witness(&["verify"]).succeed(), "Forgotten: the arguments of segment 2.");

    fs::remove_file(rig.segment(1).with_extension("key")).unwrap();
    rig.verify().exits(1);
    rig.witness(&["forget", "1"]).succeed();
    rig.verify().exits(1);
}

#[test]
fn a_pruned_ledger_verifies_reads_and_goes_on_and_one_cut_by_hand_does_not() {
    let rig = recorded(&[], &["first", "second", "third"]);
    let between = rig.log(&["--receipts", "--action", "local.witness.segment.start"])[1]["issuanceDate"].clone();
    assert_has(
        &rig.witness(&["prune", "--dry-run", "--through", "2"]).finish().exits(0).stderr,
        "segments 1-2 would be",
    );
    rig.witness(&["prune", "--before", between.as_str().unwrap()]).succeed();
    assert!(!rig.segment(1).exists() && !rig.segment(1).with_extension("key").exists() && rig.segment(2).exists());
    the(receipts_of(&rig, "local.witness.segment.prune"));
    assert_has(&rig.witness(&["verify"]).succeed(), "all through segment 1");
    assert_has(&rig.witness(&["verify", "--since", "1d"]).finish().exits(3).stdout, "was pruned");
    rig.record(|| rig.mark("fourth"));
    for command in ["log", "replay", "export", "bundle"] {
        rig.witness(&[command]).succeed();
    }

    fs::remove_file(rig.segment(2)).unwrap();
    assert_has(&rig.verify().exits(1).stdout, "segment 2: it is missing");
}

#[test]
fn pruning_launders_nothing() {
    let rig = recorded(&[], &["first", "second"]);
    fs::write(rig.work("kept"), fs::read(rig.ledger().join("checkpoints/00000001-end.checkpoint")).unwrap()).unwrap();
    forgery::replace_in_exec(&rig.segment(2), r#""high""#, r#""low""#);
    rig.witness(&["prune", "--through", "1"]).succeed();
    rig.witness(&["prune", "--through", "2"]).finish().exits(1);
    assert_has(&rig.verify().exits(1).stdout, "segment 2 was missing or altered before it was pruned");
    rig.witness(&["prune", "--through", "4"]).finish().exits(1);
    rig.verify().exits(1);
    assert_has(&rig.witness(&["verify", "--against", "kept"]).finish().stdout, "the checkpoint in kept proves nothing");
}

#[test]
fn nothing_is_pruned_before_the_archive_has_it() {
    let rig = recorded(&["--archive", "archive"], &["first"]);
    rig.record(|| rig.mark("second"));
    rig.record(|| rig.mark("third"));
    fs::rename(rig.work("archive"), rig.work("away")).unwrap();
    fs::write(rig.work("archive"), "").unwrap();
    rig.witness(&["prune", "--through", "2"]).finish().refuses(2, "nothing was pruned");
    assert!(rig.segment(1).exists());

    fs::remove_file(rig.work("archive")).and_then(|()| fs::rename(rig.work("away"), rig.work("archive"))).unwrap();
    // What the archive has lost since is sent again.
    fs::remove_file(only_ledger_in(rig.work("archive")).join("00000001.sqlite")).unwrap();
    rig.witness(&["prune", "--through", "2"]).succeed();
    assert!(!rig.segment(2).exists() && only_ledger_in(rig.work("archive")).join("00000002.sqlite").exists());
    rig.witness(&["verify", "archive"]).succeed();
    rig.witness(&["verify", "--against", "archive"]).succeed();
}

#[test]
fn retention_waits_for_the_archive_and_then_prunes() {
    let rig = recorded(&[], &["first", "second"]);
    fs::write(rig.work("archive"), "").unwrap();
    rig.witness(&["anchor", "--archive", "archive"]).finish().exits(1);
    let recorder = rig.start(&mut rig.witnessd_here(&["--retain", "1ms"]));
    wait_until("the archive has failed", || recorder.said().contains("nothing was pruned"));
    rig.mark("third");
    assert!(rig.segment(1).exists());
    fs::remove_file(rig.work("archive")).unwrap();
    wait_until("they are pruned", || recorder.said().contains("pruned the ledger through segment 2"));
    assert!(!rig.segment(2).exists());
    assert_has(&rig.witness(&["verify"]).succeed(), "still recording");
    assert_has(&rig.witness(&["log", "--json"]).arg(only_ledger_in(rig.work("archive"))).succeed(), "/first");
}

#[test]
fn what_cannot_be_undone_is_not_done_on_a_doubtful_word() {
    let rig = recorded(&[], &["first"]);
    for (arguments, advice) in [
        (&["prune", "--before", "6m"][..], "`mo` for months"),
        (&["forget", "1-2"], "no segment 2"),
        (&["prune", "--through", "7"], "no segment 7"),
        (&["prune"], "--before"),
    ] {
        assert_has(&rig.witness(arguments).finish().exits(2).stderr, advice);
    }
    assert_has(&rig.witnessd_here(&["--retain", "6m"]).finish().exits(2).stderr, "`mo` for months");
    rig.witness_as(STRANGER, &["keys", "rotate"]).finish().refuses(2, "use sudo");
    let _recorder = rig.watch();
    rig.witness(&["prune", "--through", "2"]).finish().refuses(2, "segment 2 is being written");
    assert!(rig.segment(1).with_extension("key").exists());
}

#[test]
fn a_data_key_that_was_removed_by_hand_is_not_laundered_either() {
    let rig = recorded(&[], &["first", "second"]);
    fs::remove_file(rig.segment(1).with_extension("key")).unwrap();
    rig.witness(&["prune", "--through", "1"]).finish().exits(1);
    rig.verify().exits(1);
}

#[test]
fn a_segment_that_was_pruned_behind_the_archives_back_is_unproven() {
    let rig = recorded(&["--archive", "archive"], &["first"]);
    rig.record(|| rig.mark("second"));
    rig.witness(&["prune", "--through", "2", "--without-archive"]).succeed();
    rig.record_with(&["--archive", "archive"], || rig.mark("third"));
    for arguments in [&["verify", "archive"][..], &["verify", "--against", "archive"]] {
        assert_has(&rig.witness(arguments).finish().exits(3).stdout, "segment 2: it was pruned, and");
    }
}

#[test]
fn a_reader_who_is_admitted_later_can_verify_through_a_rotation() {
    let rig = recorded(&[], &["first"]);
    rig.witness(&["keys", "rotate"]).succeed();
    rig.start(rig.witnessd_here(&[]).env("SUDO_UID", STRANGER.to_string())).stop();
    assert_has(&rig.witness_as(STRANGER, &["verify"]).succeed(), "with its ML-DSA key");
}

#[test]
fn a_segment_whose_last_checkpoint_cannot_be_written_is_not_pruned_past_the_archive() {
    let rig = recorded(&["--archive", "archive"], &["first"]);
    let in_the_way = rig.ledger().join("checkpoints/00000002-end.checkpoint.new");
    fs::create_dir(&in_the_way).unwrap();
    rig.watch().stop();
    let refused = rig.witness(&["prune", "--through", "2"]).finish();
    assert!(rig.segment(2).exists());
    refused.refuses(2, "segment 2 has no last checkpoint");

    fs::remove_dir(in_the_way).unwrap();
    rig.witness(&["prune", "--through", "2"]).succeed();
    rig.record_with(&["--archive", "archive"], || rig.mark("third"));
    rig.witness(&["verify", "archive"]).succeed();
    rig.witness(&["verify", "--against", "archive"]).succeed();
}

#[test]
fn a_damaged_segment_is_archived_as_it_is_before_it_is_pruned() {
    let rig = recorded(&["--archive", "archive"], &["first"]);
    rig.record(|| rig.mark("second"));
    fs::remove_file(rig.ledger().join("checkpoints/00000002-end.checkpoint")).unwrap();
    forgery::replace_in_exec(&rig.segment(2), r#""high""#, r#""low""#);
    let (damaged, archived) =
        (fs::read(rig.segment(2)).unwrap(), only_ledger_in(rig.work("archive")).join("00000002.sqlite"));
    // Until then it can still be restored, which an archive would not allow.
    rig.witness(&["anchor", "--archive", "archive"]).succeed();
    assert!(!archived.exists());
    rig.witness(&["prune", "--through", "2"]).finish().exits(1);
    assert!(!rig.segment(2).exists() && fs::read(archived).unwrap() == damaged);
}
