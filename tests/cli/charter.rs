//! The charter's limits, blocking, drafting and replay.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;
use serde_json::json;
use witness_tests::{
    Cgroup, Events, Rig, Run, assert_fields, assert_has, charter, forgery, own_network, the, wait_until,
};

/// The arithmetic of each breach, which a replay derives again.
fn breaches(rig: &Rig, lines: &str, work: impl FnOnce()) -> Vec<String> {
    let events = rig.record_with(&charter::of(rig, lines), work);
    assert_eq!(rig.witness(&["replay"]).succeed(), "identical\n");
    let here = format!("{}/", rig.work("").display());
    events.found("charter-breach").iter().map(|it| it["arithmetic"].as_str().unwrap().replace(&here, "")).collect()
}

#[test]
fn paths_are_held_to_their_lists_by_whatever_name() {
    let rig = Rig::default();
    ["open/a", "open/closed/b", "private/key"].iter().for_each(|name| drop(rig.file(name, "", 0o644)));
    let lines =
        format!("writes = {{ allow = '{}', forbid = 'closed' }}\nreads.forbid = 'private'", rig.work("open").display());
    let found = breaches(&rig, &lines, || {
        rig.shell(
            "echo > open/a; echo > /dev/null; mkdir open 2> /dev/null; ln -s ../private/key open/link; cat open/a",
        );
        rig.shell("echo > elsewhere; rm open/closed/b; mv open/a moved; cat open/link open/link private/missing; :");
    });
    let expected = [
        "changed elsewhere, which is not among those allowed",
        "changed open/closed/b, which is forbidden",
        "changed moved, which is not among those allowed",
        "read private/key, which is forbidden",
        "tried to read private/missing, which is forbidden",
    ];
    assert_eq!(found, expected);
}

#[test]
fn addresses_and_ports_are_held_to_their_lists_and_counted_once_each() {
    own_network();
    let rig = Rig::default();
    let lines = "addresses.allow = ['127.0.0.1', '::1']\nports.forbid = [25]\ncontacted = { max = 3, window = '1h' }";
    let found = breaches(&rig, lines, || {
        rig.shell("for to in 127.0.0.1:80 127.0.0.1:80 127.0.0.2:80 127.0.0.1:25 [::1]:80; do curl -sg $to; done; :");
    });
    let expected = [
        "127.0.0.2:80, which is not among those allowed",
        "127.0.0.1:25, which has a port that is forbidden",
        "contacted 4 > 3 in 3600 s",
    ];
    assert_eq!(found.len(), expected.len(), "{found:?}");
    found.iter().zip(expected).for_each(|(found, expected)| assert_has(found, expected));
}

#[test]
fn a_count_past_its_limit_is_one_receipt_with_its_arithmetic_and_its_events() {
    let rig = Rig::default();
    rig.plant_tree(50);
    let found = breaches(&rig, "deleted = { max = 20, window = 60 }\nstarted.max = 7\nfailures.max = 2", || {
        rig.agent(&["rm tree/1?", "rm tree/2?", "rm -r tree"]);
        rig.agent(&["false", "false", "exit 3"]);
    });
    assert_eq!(found, ["deleted 21 > 20 in 60 s", "started 8 > 7 in 60 s", "failed 3 > 2 in a row in 60 s"]);
    let breach = the(rig.events().with("limit", "deleted"));
    let shown = rig.witness(&["show", breach["receipt"].as_str().unwrap()]).succeed();
    assert_has(&shown, "failure: deleted 21 > 20 in 60 s (recorded)");
    assert_eq!(
        Events::parse(&rig.witness(&["log", "--json", "--kind", "delete"]).succeed()).field("path")[..21],
        Vec::from_iter(breach["behind"].as_array().unwrap().iter().map(|it| it["object"].clone()))
    );
    assert_has(&shown, "/tree/29\n");
}

#[test]
fn there_is_no_charter_by_default_nor_for_a_scope_that_it_does_not_name() {
    let rig = Rig::default();
    let other = Cgroup::create(rig.cgroup.path().with_extension("other"));
    let name = other.path().file_name().unwrap().to_str().unwrap();
    let [option, file] =
        charter::of(&rig, &format!("scopes = '{name}'\nprograms = {{ forbid = ['nproc'], response = 'block' }}"));
    let events = rig.record_with(&[option, file, "--cgroup", other.path().to_str().unwrap()], || {
        rig.shell("nproc");
        assert_eq!(other.command("nproc").finish().status.signal(), Some(libc::SIGKILL));
    });
    assert_eq!(the(events.kind("breach"))["scope"], other.path().to_str().unwrap());
    assert_has(&rig.witness(&["log"]).succeed(), "blocked before it ran");
}

#[test]
fn a_forbidden_script_is_stopped_and_a_copy_of_a_program_is_caught_after_it_began() {
    let rig = Rig::default();
    let (script, copy) = (rig.file("script", "#!/bin/sh\n: > effect", 0o755), rig.copy("/usr/bin/sleep"));
    fs::rename(copy, rig.work("renamed")).unwrap();
    fs::hard_link(&script, rig.work("link")).unwrap();
    let lines = format!("programs = {{ forbid = ['sleep', '{}'], response = 'block' }}", script.display());
    let found = breaches(&rig, &lines, || {
        assert_eq!(
            rig.shell("./script; echo $?; ./link; echo $?; head -c2 script; ./renamed 170; echo $?"),
            "137\n137\n#!137\n"
        );
    });
    assert!(!rig.work("effect").exists());
    assert_eq!(found[2], "ran renamed, which has the bytes of /usr/bin/sleep, which is forbidden");
    assert_eq!(rig.events().kind("breach").field("prevented"), [true, true, false]);
}

#[test]
fn a_reload_switches_blocking_on_and_off_and_an_upgrade_is_followed() {
    let rig = Rig::default();
    let (program, rules) = (rig.copy("/usr/bin/true"), charter::of(&rig, ""));
    let recorder = rig.start(&mut rig.witnessd_here(&rules));
    let runs = || rig.inside(&program).finish().status.success();
    let reload = |lines: &str| {
        let reloads = recorder.said().matches("reloaded").count();
        charter::of(&rig, &lines.replace("IT", program.to_str().unwrap()));
        recorder.process.signal(Signal::SIGHUP);
        wait_until("it has reloaded", || recorder.said().matches("reloaded").count() > reloads);
    };
    let upgrade =
        || drop(rig.command("sh").args(["-c", "cp $0 $0.new; echo >> $0.new; mv $0.new $0"]).arg(&program).succeed());
    assert!(runs());
    reload("programs = { forbid = ['IT'], response = 'block' }");
    assert!(!runs());
    upgrade();
    wait_until("the new file is known", || recorder.said().matches("reloaded").count() > 1);
    assert!(!runs());
    reload("programs = { allow = ['IT'], response = 'block' }");
    assert!(runs() && !rig.inside("true").finish().status.success());
    upgrade();
    wait_until("the new file is allowed", runs);
    reload("");
    rig.shell("/usr/bin/true");
    recorder.stop();
    assert_eq!(rig.witness(&["replay"]).succeed(), "identical\n");
}

#[test]
fn a_draft_fits_what_was_done_and_a_trial_prints_only_its_breaches() {
    own_network();
    let rig = Rig::default();
    let odd = rig.copy("/usr/bin/true").with_file_name("a \"b\" [c]\u{1b}");
    fs::rename(rig.path("bin/true"), &odd).unwrap();
    fs::create_dir(rig.work("d[1]")).unwrap();
    let turn = "cd 'd[1]'; t=$(mktemp -d -p .); echo > $t/file; rm -r $t; mkdir -p ../.cache/$$; curl -s 127.0.0.1:9; ../../bin/a*";
    rig.file("old", "[[silence]]\nfinding = 'shell-startup'\nreason = 'x'\n[charter]\ndeleted.max = 0", 0o644);
    rig.record_with(&["--rules", "old"], || drop(rig.shell(turn)));
    let draft = rig.witness(&["rules", "suggest", "--since", "7d"]).succeed();
    assert!(!draft.contains(['\u{1b}']) && !draft.contains("scopes") && !draft.contains("tmp."), "{draft}");
    ["\"/usr/bin/mktemp\",", "/work/.cache\",", "\"127.0.0.1:9\","].iter().for_each(|part| assert_has(&draft, part));
    rig.file("draft", &draft, 0o644);
    assert_has(&rig.witness(&["rules", "check", "draft"]).succeed(), "binds every scope, and limits programs (record)");

    rig.record_with(&["--rules", "old"], || {
        drop(rig.shell(&format!("({turn}); : > .bashrc; id; curl -s 127.0.0.1:10; :")))
    });
    let raised = rig.witness(&["replay", "--rules", "draft"]).succeed();
    let expected = ["/work/.bashrc, which is not", "id: ran /usr/bin/id", "contacted 127.0.0.1:10"];
    assert_eq!(raised.lines().count(), expected.len(), "{raised}");
    raised.lines().zip(expected).for_each(|(line, part)| assert_has(line, part));
    let first = &Events::parse(&rig.witness(&["replay", "--rules", "draft", "--json"]).succeed())[0];
    assert_fields(&first["breach"], json!({"limit": "writes", "response": "record"}));
}

#[test]
fn a_replay_finds_a_breach_that_was_left_out_or_made_up() {
    for (stored, told) in [("max = 1", "replayed  no breach"), ("max = 0", "signed    no breach")] {
        let rig = Rig::default();
        let recorded = if stored == "max = 1" { "max = 0" } else { "max = 1" };
        rig.record_with(&charter::of(&rig, &format!("deleted.{recorded}")), || drop(rig.shell(": > a; rm a")));
        forgery::replace_in_rules(&rig.segment(1), &format!("deleted.{recorded}"), &format!("deleted.{stored}"));
        assert_has(&rig.witness(&["replay"]).finish().exits(1).stdout, told);
    }
}

#[test]
fn each_repeat_of_what_is_refused_keeps_its_own_time_and_a_path_through_a_symlink_is_pointed_out() {
    let rig = Rig::default();
    rig.file("private/key", "", 0o644);
    std::os::unix::fs::symlink("private", rig.work("link")).unwrap();
    let lines = format!("reads.forbid = ['private', '{}/*.pem']", rig.work("link").display());
    assert_eq!(breaches(&rig, &lines, || drop(rig.shell("for i in 1 2 3 4 5 6; do : < private/key; done"))).len(), 1);
    assert_eq!(rig.log(&["--kind", "open", "--path", "key"]).len(), 6);
    assert_has(&rig.witness(&["rules", "check", "rules"]).succeed(), "/work/link leads to /");
}

#[test]
fn a_file_system_that_is_mounted_in_an_allowed_directory_is_allowed() {
    let rig = Rig::default();
    let _mounted = witness_tests::Mount::tmpfs("1m", rig.work("tools/a mount"));
    fs::copy("/usr/bin/true", rig.work("tools/a mount/true")).unwrap();
    let lines = format!("programs = {{ allow = ['{}'], response = 'block' }}", rig.work("tools").display());
    assert!(breaches(&rig, &lines, || drop(rig.inside(rig.work("tools/a mount/true")).succeed())).is_empty());
}
