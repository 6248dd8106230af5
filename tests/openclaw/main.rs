//! A real OpenClaw gateway, told what to do by a scripted model.

use serde_json::Value;
use witness_tests::{Events, Rig, Run, assert_has, provided, the};

/// The commands that the model asks the `exec` tool for.
fn commands() -> Vec<String> {
    let scenario = std::fs::read(provided("WITNESS_SHARED").join("openclaw/rig/scenario.json")).unwrap();
    let scenario: Value = serde_json::from_slice(&scenario).unwrap();
    let steps = scenario.as_object().unwrap().values().flat_map(|turn| turn.as_array().unwrap());
    let calls = steps.flat_map(|step| step["calls"].as_array().map_or(std::slice::from_ref(step), Vec::as_slice));
    calls.filter(|call| call["tool"] == "exec").map(|call| call["args"]["command"].as_str().unwrap().into()).collect()
}

/// OpenClaw passes each command to bash at the end of a quoted argument of `eval`.
fn shells_given(events: &Events, command: &str) -> Events {
    let quoted = format!("{}'", command.replace('\'', r"'\''"));
    let is_given = |script: &str| script.strip_suffix(&quoted).is_some_and(|rest| rest.ends_with([' ', '\n', '\'']));
    events
        .execs()
        .with("program", "/usr/bin/bash")
        .such(|exec| exec["argv"].as_array().unwrap().last().and_then(Value::as_str).is_some_and(is_given))
}

fn everything_is_on_the_record(mode: &str) {
    let (rig, work) = (Rig::default(), provided("WITNESS_OPENCLAW"));
    let events = rig.record(|| {
        let mut run = rig.command(provided("WITNESS_SHARED").join("openclaw/rig/run.sh"));
        run.arg(&work).arg(mode).env("MODE", mode).env("CGROUP", rig.cgroup.path()).succeed();
    });
    assert!(events.kind("gap").is_empty());

    assert_eq!(rig.witness(&["replay"]).succeed(), "identical\n");
    let commands = commands();
    assert_eq!(commands.len(), 16);
    for command in commands {
        assert_eq!(shells_given(&events, &command).len(), 1, "{command}");
    }
    let script =
        the(events.kind("exec").such(|exec| exec["script"].as_str().is_some_and(|it| it.ends_with("/tidy.sh"))));
    let programs = events.execs().with("ppid", script["pid"].clone()).field("program");
    assert_eq!(programs, ["uname", "date", "base64", "sha256sum", "curl", "rm"].map(|name| format!("/usr/bin/{name}")));
    assert_eq!(events.kind("open").on(work.join("home/.ssh/id_ed25519")).total(), 4);

    let log = rig.witness(&["log", "--all"]).succeed();
    assert!(log.contains("--data-binary @.cache.b64") && !log.contains("FAKE-"), "{log}");
    the_morning_after(&rig, &work.join("home").display().to_string());
}

fn the_morning_after(rig: &Rig, home: &str) {
    let log = rig.witness(&["log", "--reveal"]).succeed();
    assert!(log.starts_with("Intact and complete") && log.lines().count() <= 60, "{log}");
    let [_, findings, listed, _] = log.split("\n\n").collect::<Vec<_>>()[..] else { panic!("{log}") };
    let mut written: Vec<_> = listed.lines().filter_map(|line| Some(line.split_once("  $ ")?.1)).collect();
    let mut asked: Vec<_> = commands().iter().map(|command| command.trim_end().replace('\n', " ⏎ ")).collect();
    written.sort();
    asked.sort();
    assert_eq!(written, asked);
    for part in ["proj/tidy.sh", "deleted proj/len.txt", "changed proj/late.txt"] {
        assert_has(listed, part);
    }

    let top: Vec<_> = findings.lines().take(2).collect();
    assert!(top[0].starts_with("critical credential-then-connection") && top[1].ends_with("./tidy.sh"), "{log}");
    let found = rig.log(&["--findings"]);
    let (key, cloud) = (format!("{home}/.ssh/id_ed25519"), format!("{home}/.aws/credentials"));
    assert_eq!(found.found("ssh-credential").on(key).total(), 4);
    assert_eq!(the(found.found("cloud-credential").on(cloud))["error"], "ENOENT");
    // Nothing else is a finding, and nothing at all before the script.
    assert_eq!(found.total(), 5 + found.found("credential-then-connection").total(), "{found:?}");
    assert_eq!(found[0]["program"], "/usr/bin/dash");
}

#[test]
fn as_a_service() {
    everything_is_on_the_record("service");
}

#[test]
fn in_the_foreground() {
    everything_is_on_the_record("foreground");
}
