use std::fs::canonicalize;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};
use witness_tests::{Rig, Run, STRANGER, as_user, the};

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
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&exec[field], value, "{field}"));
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
    const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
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
