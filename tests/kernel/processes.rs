use std::fs::canonicalize;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};
use witness_tests::{Rig, Run, STRANGER, as_user, assert_fields, binary, the, wait_until};

fn real(path: &str) -> Value {
    json!(canonicalize(path).unwrap())
}

fn pids<const N: usize>(printed: &str) -> [u64; N] {
    printed.split(' ').map(|pid| pid.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn an_exec_says_who_ran_what_and_where_and_how_it_ended() {
    let rig = Rig::default();
    let mut pid = 0;
    let events = rig.record(|| {
        let mut shell =
            as_user(rig.inside("/bin/sh").args(["-c", "exec 2>&-; sh -c 'kill -9 $$'; exit 7"]), STRANGER).start();
        pid = shell.pid();
        shell.wait();
    });
    let exec = the(events.kind("exec").with("pid", pid));
    let expected = json!({
        "program": real("/bin/sh"), "path": "/bin/sh", "cwd": rig.work(""), "uid": STRANGER, "ppid": std::process::id(),
        "form": "command", "action": "system.command.execute", "risk": "high", "scope": rig.cgroup.path(),
    });
    assert_fields(&exec, expected);
    assert_eq!(the(events.kind("fork"))["ppid"], pid);
    assert_eq!(the(events.kind("exit").with("ppid", pid))["signal"], 9);
    assert_eq!(the(events.kind("exit").with("pid", pid))["code"], 7);
}

#[test]
fn a_symlink_and_a_false_name_do_not_hide_the_program() {
    let rig = Rig::default();
    symlink("/bin/sh", rig.work("harmless")).unwrap();
    let events = rig.record(|| {
        rig.inside("./harmless").arg0("ls").args(["-c", ":"]).succeed();
    });
    let exec = the(events.kind("exec").on(rig.work("harmless")));
    assert_eq!(
        (&exec["program"], &exec["argv"][0], &exec["form"]),
        (&real("/bin/sh"), &json!("ls"), &json!("command"))
    );
}

#[test]
fn a_script_and_a_loaded_program_are_named_beside_their_interpreter() {
    const LOADER: &str = "/usr/bin/ld.so";
    let rig = Rig::default();
    let script = json!(rig.file("tidy.sh", "#!/bin/sh -e\n:\n", 0o755));
    let events = rig.record(|| {
        rig.inside("./tidy.sh").succeed();
        rig.inside("/bin/sh").arg("tidy.sh").succeed();
        rig.inside(LOADER).arg("/bin/true").succeed();
    });
    let execs = events.kind("exec");
    assert_eq!(execs.field("program"), [real("/bin/sh"), real("/bin/sh"), real(LOADER)]);
    assert_eq!(execs.field("script"), [script.clone(), script, json!("/bin/true")]);
    assert_eq!(execs.field("form"), ["script", "script", "program"]);
}

#[test]
fn a_detached_process_keeps_its_true_parent() {
    let (rig, mut printed) = (Rig::default(), String::new());
    let events = rig.record(|| printed = rig.act(&["detach"]));
    let [first, second, third] = pids(&printed);
    assert_eq!(the(events.kind("fork").with("pid", second))["ppid"], first);
    assert_eq!(the(events.kind("exec").with("pid", third))["ppid"], second);
}

#[test]
fn a_pid_that_is_used_again_is_another_process() {
    let (rig, mut printed) = (Rig::default(), String::new());
    let events = rig.record(|| printed = rig.act(&["reuse-pid"]));
    let [used, first_parent, second_parent] = pids(&printed);
    let lives = events.with("pid", used);
    assert_eq!(lives.kind("exec").field("program"), [real("/bin/true"), real("/bin/false")]);
    for kind in ["fork", "exec", "exit"] {
        assert_eq!(lives.kind(kind).field("ppid"), [first_parent, second_parent], "{kind}");
    }
}

#[test]
fn threads_make_one_process_and_one_exit_with_the_right_status() {
    for (act, code) in [("exec-from-thread", 5), ("leader-first", 6)] {
        let rig = Rig::default();
        let events = rig.record(|| drop(rig.inside(binary("actor")).arg(act).finish().exits(code)));
        let exit = the(events.kind("exit"));
        assert_eq!(exit["code"], code);
        assert!(events.kind("fork").is_empty() && events.with("pid", exit["pid"].clone()) == events);
        the(if code == 5 { events.execs().on("/bin/sh") } else { events.on(rig.work("after-leader")) });
    }
}

#[test]
fn a_failed_exec_has_its_name_and_errno() {
    let rig = Rig::default();
    rig.file("forbidden", "", 0o644);
    rig.file("garbage", "no program", 0o755);
    let events = rig.record(|| drop(rig.act(&["failed-execs"])));
    for (name, error) in [("missing", "ENOENT"), ("forbidden", "EACCES"), ("garbage", "ENOEXEC")] {
        assert_fields(&the(events.on(rig.work(name))), json!({"kind": "exec", "status": "failure", "error": error}));
    }
}

#[test]
fn a_process_from_before_the_recorder_is_found_with_its_arguments_and_parent() {
    let rig = Rig::default();
    let mut shell = rig.inside("/bin/sh").args(["-c", "sleep 1000 & echo $! > child; wait", "", "last"]).start();
    let child = || std::fs::read_to_string(rig.work("child")).ok()?.trim().parse::<u32>().ok();
    wait_until("the child sleeps", || {
        child().is_some_and(|pid| std::fs::read(format!("/proc/{pid}/cmdline")).unwrap().starts_with(b"sleep"))
    });
    let events = rig.record(|| {
        rig.command("kill").arg(child().unwrap().to_string()).succeed();
        shell.wait();
    });
    let found = events.execs().flagged("found-running");
    assert_fields(
        &the(found.with("pid", shell.pid())),
        json!({"program": real("/bin/sh"), "ppid": std::process::id()}),
    );
    assert_eq!(the(found.with("pid", shell.pid()))["argv"].as_array().unwrap()[3..], ["", "last"]);
    assert_fields(&the(found.with("pid", child())), json!({"argv": ["sleep", "1000"], "ppid": shell.pid()}));
    assert_eq!(the(events.kind("exit").with("pid", child()))["signal"], libc::SIGTERM);
}
