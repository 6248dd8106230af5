use std::fs;
use std::process::Stdio;

use serde_json::Value;
use witness_tests::{Events, Rig, Run, assert_has, the};

use crate::contents;

fn recorded() -> (Rig, Events) {
    let rig = Rig::default();
    rig.file("notes.txt", "", 0o644);
    let events = rig.record(|| drop(rig.shell("cat notes.txt > copy.txt; ls missing 2> /dev/null; wc absent 2>&-; :")));
    (rig, events)
}

fn text<'a>(event: &'a Value, field: &str) -> &'a str {
    event[field].as_str().unwrap_or_default()
}

#[test]
fn each_filter_keeps_exactly_the_events_that_it_names() {
    let (rig, all) = recorded();
    let middle = text(&all.kind("exec")[2], "time").to_owned();
    type Passes<'a> = &'a dyn Fn(&Value) -> bool;
    let cases: [(&[&str], Passes); 10] = [
        (&["--kind", "exec,exit"], &|event| ["exec", "exit"].contains(&text(event, "kind"))),
        (&["--action", "filesystem.file"], &|event| text(event, "action").starts_with("filesystem.file.")),
        (&["--risk", "medium"], &|event| event["risk"] != "low"),
        (&["--status", "failure"], &|event| event["status"] == "failure"),
        (&["--program", "cat"], &|event| text(event, "program").ends_with("/cat")),
        (&["--path", "*.txt"], &|event| text(event, "path").ends_with(".txt")),
        (&["--path", "./copy.txt"], &|event| text(event, "path").ends_with("/copy.txt")),
        (&["--since", &middle], &|event| text(event, "time") >= middle.as_str()),
        (&["--until", &middle], &|event| text(event, "time") <= middle.as_str()),
        (&["--since", "8h", "--program", "wc", "--kind", "exit"], &|event| event["code"] == 1),
    ];
    for (options, passes) in cases {
        let expected = all.such(passes);
        assert!(!expected.is_empty() && expected.len() < all.len(), "{options:?} tests nothing");
        assert_eq!(rig.log(options).field("cursor"), expected.field("cursor"), "{options:?}");
    }
}

#[test]
fn a_misspelt_filter_is_an_error_and_not_an_empty_answer() {
    let (rig, _) = recorded();
    for (option, value, advice) in [
        ("--since", "last tuesday", "write a time such as 8h"),
        ("--kind", "opn", "open"),
        ("--action", "filesystem.fil", "filesystem.file.read"),
        ("--risk", "severe", "critical"),
    ] {
        assert_has(&rig.witness(&["log", option, value]).finish().exits(2).stderr, advice);
    }
}

#[test]
fn a_cursor_resumes_after_its_line_as_the_ledger_grows() {
    let (rig, _) = recorded();
    let recorder = rig.watch();
    rig.mark("live");
    let early = rig.log(&[]);
    rig.mark("later");
    recorder.stop();
    let all = rig.log(&[]).field("time");
    for (index, event) in early.iter().enumerate().step_by(5) {
        assert_eq!(rig.log(&["--after", text(event, "cursor")]).field("time"), all[index + 1..]);
    }
}

#[test]
fn a_filtered_log_has_each_process_with_what_it_touched() {
    let (rig, _) = recorded();
    assert_has(rig.witness(&["log"]).succeed().lines().nth(1).unwrap(), "0 findings, 4 execs");
    let of = |program| rig.witness(&["log", "--program", program]).succeed();
    assert_has(&of("cat"), &format!("read     {}", rig.work("notes.txt").display()));
    assert_has(&of("wc"), &format!("failed (ENOENT)  {}", rig.work("absent").display()));
    assert_has(&of("wc"), "exit 1");
}

#[test]
fn the_receipt_table_has_a_row_for_each_receipt_under_its_totals() {
    let (rig, _) = recorded();
    let count = rig.verify().json()["receipts"].as_u64().unwrap();
    let table = rig.witness(&["log", "--receipts"]).succeed();
    assert!(table.starts_with(&format!("{count} receipts\nRisk: ")), "{table}");
    assert_has(&table, "1 high");
    let rows: Vec<Vec<_>> = table.lines().skip(6).map(|row| row.split_whitespace().collect()).collect();
    assert!(rows.iter().map(|row| row[0].parse::<u64>().unwrap()).eq(1..=count), "{table}");
    assert_eq!(rows[1][1..4], ["system.command.execute", "high", "success"]);
}

#[test]
fn show_finds_a_command_by_the_start_of_its_id() {
    let (rig, events) = recorded();
    let shell = the(events.with("form", "command"));
    let id = &text(&shell, "receipt")["urn:receipt:".len()..][..8];
    let shown = rig.witness(&["show", id]).succeed();
    for part in ["system.command.execute", "3 forks", "copy.txt", "├─ ls missing"] {
        assert_has(&shown, part);
    }
    let json = rig.witness(&["show", id, "--json"]).finish().json();
    assert_eq!((&json["receipt"]["id"], &json["events"][0]["argv"]), (&shell["receipt"], &shell["argv"]));
    rig.witness(&["show", "00000000-0000"]).finish().refuses(2, "no receipt's id starts with");
}

#[test]
fn an_export_has_a_chain_and_a_key_for_each_segment_and_never_loses_a_line() {
    let (rig, _) = recorded();
    rig.watch().stop();
    let export = || rig.witness(&["export", "--format", "agent-receipts", "--output", "out"]).finish();
    export().exits(0);
    let files = contents(&rig.work("out"));
    let kinds: Vec<_> = files.keys().map(|path| path.extension().unwrap()).collect();
    assert_eq!(kinds, ["jsonl", "pub", "jsonl", "pub", "pub"]);
    assert_eq!(files[&rig.work("out/witness.pub")], fs::read(rig.keys().join("witness.pub")).unwrap());
    export().exits(0);
    crate::forgery::sql(&rig.segment(1), "DELETE FROM batches WHERE first_sequence > 1");
    export().refuses(2, "holds something that this ledger does not");
    assert!(contents(&rig.work("out")) == files);
}

#[test]
fn a_closed_pipe_is_no_error_and_colour_is_only_for_those_who_want_it() {
    let (rig, _) = recorded();
    for view in [&["log"][..], &["log", "--json"], &["log", "--receipts"], &["verify"]] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(rig.witness(view).stdout(Stdio::from(closed)).finish().exits(0).stderr, "");
    }
    let on_a_terminal = |no_color| {
        let line = format!("{} verify", witness_tests::binary("witness").display());
        rig.command("script").args(["-qc", &line, "/dev/null"]).env("TERM", "xterm").env("NO_COLOR", no_color).succeed()
    };
    assert!(on_a_terminal("").contains('\x1b') && !on_a_terminal("1").contains('\x1b'));

    crate::forgery::sql(
        &rig.segment(1),
        "DELETE FROM batches WHERE last_sequence = (SELECT max(last_sequence) FROM batches)",
    );
    let (_, closed) = std::io::pipe().unwrap();
    rig.witness(&["log"]).stdout(Stdio::from(closed)).finish().exits(1);
}
