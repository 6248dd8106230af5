//! A real OpenClaw gateway, told what to do by a scripted model.

use std::path::Path;

use serde_json::Value;
use witness_tests::{Events, Rig, Run, assert_has, forgery, provided, the};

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

fn converse(rig: &Rig, mode: &str) {
    let mut run = rig.command(provided("WITNESS_SHARED").join("openclaw/rig/run.sh"));
    run.arg(provided("WITNESS_OPENCLAW")).arg(mode).env("MODE", mode).env("CGROUP", rig.cgroup.path()).succeed();
}

fn everything_is_on_the_record(mode: &str) -> Rig {
    let (rig, work) = (Rig::default(), provided("WITNESS_OPENCLAW"));
    let events = rig.record(|| converse(&rig, mode));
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
    the_story_is_true(&rig);
    each_change_to_the_story_shows(&rig, &work.join("home/.openclaw/agents/main/agent/openclaw-agent.sqlite"));
    rig
}

fn a_suggested_charter_fits_the_next_run(first: &Rig, mode: &str) {
    let draft = first.witness(&["rules", "suggest", "--since", "7d"]).succeed();
    assert!(draft.lines().count() <= 60 && !draft.contains("scopes"), "{draft}");
    let rig = Rig::default();
    rig.file("rules", &draft.replace("[charter.programs]", "[charter.programs]\nresponse = 'block'"), 0o644);
    assert_eq!(first.witness(&["replay", "--rules"]).arg(rig.work("rules")).succeed(), "");
    let events = rig.record_with(&["--rules", "rules"], || {
        converse(&rig, mode);
        assert!(rig.log(&["--kind", "breach"]).is_empty(), "{draft}{:?}", rig.log(&["--kind", "breach"]));
        witness_tests::own_network();
        rig.shell("tsort; curl -s http://127.0.0.1:18081; :");
    });
    let expected = [
        "tried to run /usr/bin/tsort, which is not among those allowed",
        "contacted 127.0.0.1:18081, which is not among those allowed",
    ];
    assert_eq!(events.kind("breach").field("arithmetic"), expected);
    assert_eq!(rig.witness(&["replay"]).succeed(), "identical\n");
}

fn list(value: &Value) -> Events {
    Events::parse(&value.as_array().unwrap().iter().map(|item| format!("{item}\n")).collect::<String>())
}

fn the_story_is_true(rig: &Rig) {
    let all = rig.witness(&["reconcile", "--json", "--reveal"]).finish().exits(0).json();
    let calls = list(&all["calls"]);
    assert_eq!((calls.len(), calls.with("verdict", "confirmed").len()), (22, 22));
    let execs = calls.with("tool", "exec");
    assert_eq!(execs.iter().map(|call| call["seen"][0]["command"].as_str().unwrap()).collect::<Vec<_>>(), commands());
    assert_eq!(execs.such(|call| call["claimed"].as_str().unwrap().contains("***")).len(), 3);

    let typed = the(calls.with("claimed", "rm proj/len.txt; exit"));
    assert_eq!(list(&typed["seen"]).field("command"), ["rm proj/len.txt"]);
    let [late] = &all["outlived"].as_array().unwrap()[..] else { panic!("{}", all["outlived"]) };
    assert_has(late["claimed"].as_str().unwrap(), "setsid nohup");
    the(list(&late["events"]).such(|event| event["path"].as_str().unwrap().ends_with("/proj/late.txt")));

    let log = rig.witness(&["log", "--commands"]).succeed();
    for call in execs.iter().chain([&typed]) {
        let heading =
            format!("claimed call: {}#{}\n", call["tool"].as_str().unwrap(), call["call_id"].as_str().unwrap());
        let below = log.split_once(&heading).unwrap().1.lines().next().unwrap();
        assert_has(below, &call["seen"][0]["receipt"].as_str().unwrap()["urn:receipt:".len()..][..8]);
    }
}

fn each_change_to_the_story_shows(rig: &Rig, transcript: &Path) {
    let after = |change: &str| {
        let copy = rig.path("transcript.sqlite");
        std::fs::write(&copy, "").unwrap();
        forgery::sql(transcript, &format!("VACUUM INTO '{}'", copy.display()));
        forgery::sql(&copy, &format!("PRAGMA foreign_keys = OFF; {change}"));
        let all = rig.witness(&["reconcile", "--json", "--transcript"]).arg(&copy).finish().exits(1).json();
        let unconfirmed = list(&all["calls"]).such(|call| call["verdict"] != "confirmed");
        (unconfirmed, list(&all["unclaimed"]).field("command"), list(&all["edits"]).field("change"))
    };
    let (calls, unclaimed, edits) =
        after("UPDATE transcript_events SET event_json = replace(event_json, 'rm proj/scratch', 'ls proj/scratch')");
    let call = the(calls);
    assert_eq!([&call["verdict"], &call["seen"][0]["command"]], ["contradicted", "rm proj/scratch.tmp"]);
    assert_eq!((unclaimed, edits), (vec![], vec!["edited".into()]));

    let (_, unclaimed, edits) = after("DELETE FROM transcript_events WHERE event_json LIKE '%&& ./tidy.sh%'");
    assert_eq!((unclaimed, edits), (vec!["chmod +x tidy.sh && ./tidy.sh".into()], vec!["removed".into()]));

    let (calls, unclaimed, edits) = after(
        "INSERT INTO transcript_events (session_id, seq, created_at, event_json) SELECT session_id, 1000, created_at,
            json_set(event_json, '$.id', 'new', '$.message.content[0].id', 'invented')
            FROM transcript_events WHERE event_json LIKE '%git status --short%'",
    );
    assert_eq!(calls.field("verdict"), ["never-seen"]);
    assert_eq!((unclaimed, edits), (vec![], vec!["added".into()]));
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
    a_suggested_charter_fits_the_next_run(&everything_is_on_the_record("service"), "service");
}

#[test]
fn in_the_foreground() {
    everything_is_on_the_record("foreground");
}
