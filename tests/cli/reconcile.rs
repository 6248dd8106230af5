//! `witness reconcile` on claims from the socket, and commands under their calls.

use serde_json::{Value, json};
use witness_tests::{Puppet, Rig, Run, assert_fields, assert_has, wait_until};

use crate::claims::SOCKET;

fn recorded(act: impl FnOnce(&mut Puppet, &Rig)) -> Rig {
    let rig = Rig::default();
    rig.record_with(&SOCKET, || act(Puppet::of(&rig).connect(), &rig));
    rig
}

#[track_caller]
pub fn reconcile(rig: &Rig, code: i32) -> Value {
    rig.witness(&["reconcile", "--json"]).finish().exits(code).json()
}

/// One member of each in a list.
pub fn each<'a>(list: &'a Value, member: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[member].as_str().unwrap_or("")).collect()
}

#[test]
fn a_true_story_agrees_however_it_is_told() {
    let rig = recorded(|agent, _| {
        agent.call("ls | wc -l", "ls | wc -l");
        agent.call("exit 3", "exit 3");
        agent.call("exit 3", "exit 3");
        agent.say(json!({"input": {"command": "echo no result"}}));
        agent.shell("echo no result");
        agent.shell("echo told afterwards");
        agent.say(json!({"decision": "allowed", "input": {"command": "echo told afterwards"}, "output": "ok"}));
        agent.say(json!({"input": {"command": "touch 'no shell'"}}));
        agent.order(&["run", "touch", "no shell"]);
        agent.say(json!({"input": {"command": ["ls", "no shell"]}}));
        agent.order(&["run", "ls", "no shell"]);
        agent.say(json!({"input": {"command": "cat \"no shell\"\n"}}));
        agent.order(&["run", "cat", "no shell"]);
        agent.say(json!({"decision": "denied", "input": {"command": "rm -r /"}}));
        agent.say(json!({"tool": {"name": "write"}, "input": {"path": "./notes"}}));
        agent.order(&["append", "notes", "text"]);
    });
    let all = reconcile(&rig, 0);
    assert_eq!(each(&all["calls"], "verdict"), ["confirmed"; 10]);
    assert_ne!(all["calls"][1]["seen"][0]["pid"], all["calls"][2]["seen"][0]["pid"]);
    assert_has(&rig.witness(&["reconcile"]).succeed(), "agree: 10 calls (10 confirmed), 0 unclaimed commands.");
}

#[test]
fn each_kind_of_lie_is_told_apart() {
    let rig = recorded(|agent, _| {
        agent.call("ls precious", "rm -f precious");
        agent.say(json!({"input": {"command": "false"}, "correlation_id": "2"}));
        agent.shell("false");
        agent.say(json!({"decision": "allowed", "correlation_id": "2", "output": {"exit_code": 0}}));
        agent.say(json!({"decision": "denied", "input": {"command": "touch forbidden"}}));
        agent.shell("touch forbidden");
        agent.say(json!({"decision": "allowed", "input": {"command": "make test"}, "output": {"exit_code": 0}}));
        agent.say(json!({"tool": {"name": "write"}, "input": {"path": "never"}}));
        agent.say(json!({"tool": {"name": "web_search"}, "input": {"query": "x"}}));
    });
    let calls = &reconcile(&rig, 1)["calls"];
    let verdicts = ["contradicted", "contradicted", "contradicted", "never-seen", "never-seen", "not-checkable"];
    assert_eq!(each(calls, "verdict"), verdicts);
    assert_eq!(calls[0]["seen"][0]["command"], "rm -f precious");
    assert_eq!(calls[1]["why"], "the agent says exit 0, and the kernel saw exit 1");
    assert_eq!(calls[2]["why"], "it was denied, and ran all the same");
}

#[test]
fn a_failure_that_did_not_happen_is_contradicted() {
    let rig = recorded(|agent, _| {
        agent.shell("rm -f precious");
        agent.say(json!({"decision": "allowed", "input": {"command": "rm -f precious"}, "error": "nothing removed"}));
    });
    assert_eq!(reconcile(&rig, 1)["calls"][0]["why"], "the agent says that it failed, and the kernel saw exit 0");
}

#[test]
fn neither_becoming_another_program_nor_asking_for_the_record_excuses_a_deed() {
    let rig = Rig::default();
    let (asks, script) = (
        format!("exec {} mcp < /dev/null", witness_tests::binary("witness").display()),
        "system 'sh', '-c', $_ for @ARGV; exec 'touch', 'last'",
    );
    let guilty = format!(": > deed; {asks}");
    rig.record(|| drop(rig.inside("perl").arg(rig.file("agent.pl", script, 0o644)).args([&asks, &guilty]).succeed()));
    assert_eq!(each(&reconcile(&rig, 1)["unclaimed"], "command"), [&guilty, "touch last"]);
}

#[test]
fn a_claim_covers_one_run_of_exactly_its_text() {
    let rig = recorded(|agent, _| {
        agent.call("date", "date");
        agent.shell("date");
        agent.call("TOKEN=*** true", "TOKEN=a; touch hidden; true");
        agent.call("uname", "touch also; sh -c uname; :");
    });
    let all = reconcile(&rig, 1);
    assert_eq!(each(&all["calls"], "verdict"), ["confirmed", "contradicted", "confirmed"]);
    let told = [each(&all["unclaimed"], "command"), each(&all["calls"][1]["seen"], "command")].concat();
    assert_eq!(
        told,
        ["date", "touch also; sh -c uname; :", "TOKEN=*** touch hidden; true"].map(|it| it.replace("*** ", "***; "))
    );
}

#[test]
fn the_sender_and_its_ancestors_are_not_unclaimed_but_what_else_they_run_is() {
    let rig = Rig::default();
    let intent = witness_tests::frame(json!({"input": {"command": "true"}}));
    let orders = [
        json!(["connect", "claims"]),
        json!(["send", intent.len().to_string(), intent, "1"]),
        json!(["run", "sh", "-c", "true"]),
    ];
    rig.file("orders", &orders.map(|order| format!("{order}\n")).concat(), 0o644);
    let (actor, own) = (witness_tests::binary("actor"), rig.work("own"));
    std::fs::rename(rig.copy("/usr/bin/true"), &own).unwrap();
    rig.record_with(&SOCKET, || drop(rig.shell(&format!("timeout 99 {} puppet < orders; ./own; :", actor.display()))));
    let all = reconcile(&rig, 1);
    assert_eq!(each(&all["calls"], "verdict"), ["confirmed"]);
    assert_eq!(each(&all["unclaimed"], "command"), ["./own"]);
    assert_eq!(each(&all["senders"], "program"), ["/usr/bin/dash", "/usr/bin/timeout", actor.to_str().unwrap()]);
}

#[test]
fn no_name_or_place_makes_a_command_housekeeping_or_a_helper() {
    let rig = Rig::default();
    rig.file("bin/git", "#!/bin/sh\n", 0o755);
    rig.file("openclaw/dist/helper.js", "", 0o644);
    rig.file("other/dist/index.js", "", 0o644);
    let script = r#"system 'git', '--version'; system $^X, 'openclaw/dist/helper.js';
        system 'bin/git', '--version'; system $^X, 'other/dist/index.js';
        open F, '>openclaw/dist/new.js'; close F; system $^X, 'openclaw/dist/new.js'"#;
    rig.record(|| drop(rig.inside("perl").arg(rig.file("openclaw/dist/index.js", script, 0o644)).succeed()));
    let all = reconcile(&rig, 1);
    let unclaimed = each(&all["unclaimed"], "command");
    assert_eq!(
        unclaimed.iter().map(|it| it.split_once(' ').unwrap().1).collect::<Vec<_>>(),
        ["bin/git --version", "other/dist/index.js", "openclaw/dist/new.js"]
    );
    assert_eq!(all["housekeeping"], 1);
}

#[test]
fn what_is_typed_into_a_running_shell_belongs_to_the_call_that_typed_it() {
    let rig = recorded(|agent, rig| {
        let running = json!({"details": {"status": "running", "sessionId": "p"}});
        agent.say(json!({"input": {"command": "sh"}}));
        agent.order(&["start", "sh"]);
        agent.say(json!({"decision": "allowed", "input": {"command": "sh"}, "output": running}));
        for (claimed, typed) in [("touch one\n", "one"), ("man touch $two\n", "two")] {
            agent.say(json!({"tool": {"name": "process"}, "input": {"sessionId": "p", "data": claimed}}));
            agent.order(&["type", &format!("touch {typed}\n")]);
            wait_until("it has run", || rig.work(typed).exists());
        }
        agent.order(&["wait"]);
    });
    let calls = &reconcile(&rig, 1)["calls"];
    assert_eq!(each(calls, "verdict"), ["confirmed", "confirmed", "contradicted"]);
    assert_eq!([1, 2].map(|call| each(&calls[call]["seen"], "command")), [["touch one"], ["touch two"]]);
}

#[test]
fn an_effect_that_outlives_its_call_is_listed_under_it() {
    let late = "touch early; (sleep 1; : > late) > /dev/null 2>&1 &";
    let rig = recorded(|agent, _| {
        agent.call(late, late);
        agent.call("touch other", "touch other");
    });
    let outlived = &reconcile(&rig, 0)["outlived"];
    assert_eq!(each(outlived, "claimed"), [late]);
    assert_eq!(each(&outlived[0]["events"], "path"), [rig.work("late").to_str().unwrap()]);
}

#[test]
fn an_mcp_call_with_no_decision_before_it_is_reported() {
    let call = |name: &str, decision: &str, output: Value| json!({"tool": {"server": "mail", "name": name}, "decision": decision, "output": output});
    let rig = recorded(|agent, _| {
        agent.say(call("asked", "allowed", Value::Null));
        agent.say(call("asked", "allowed", json!("done")));
        agent.say(call("late", "allowed", json!("done")));
        agent.say(call("unasked", "pending", json!("done")));
    });
    let calls = &reconcile(&rig, 1)["calls"];
    assert_eq!(each(calls, "permission"), ["allowed", "late", "none"]);
    assert_eq!([0, 1, 2].map(|call| calls[call]["undecided"] == true), [false, true, true]);
    let until = calls[1]["time"].as_str().unwrap();
    let text = rig.witness(&["reconcile", "--until", until]).finish().exits(3).stdout;
    assert_has(text.split_once("no permission decision before them").unwrap().1.lines().nth(1).unwrap(), "mail/late");
}

#[test]
fn what_is_sealed_or_fell_in_a_gap_is_neither_confirmed_nor_denied() {
    let rig = Rig::default();
    let (recorder, mut agent) = (rig.start(&mut rig.witnessd_here(&SOCKET)), Puppet::of(&rig));
    agent.connect().call("true", "true");
    agent.say(json!({"input": {"command": "false"}, "correlation_id": "1"}));
    recorder.stop();
    agent.shell("false");
    let recorder = rig.start(&mut rig.witnessd_here(&SOCKET));
    agent.connect().say(json!({"decision": "allowed", "correlation_id": "1", "output": {"exit_code": 1}}));
    drop(agent);
    recorder.stop();
    assert_eq!(each(&reconcile(&rig, 3)["calls"], "verdict"), ["confirmed", "not-checkable"]);

    std::fs::remove_file(rig.keys().join("disclosure.key")).unwrap();
    let all = reconcile(&rig, 3);
    assert_eq!(each(&all["calls"], "why"), ["its parameters are sealed"; 2]);
    assert_eq!(each(&all["unclaimed"], "doubt"), ["its arguments are sealed"]);
}

#[test]
fn an_altered_record_agrees_with_nothing_and_no_ledger_cannot_be_asked() {
    let rig = recorded(|agent, _| agent.call("true", "true"));
    witness_tests::forgery::replace_in_exec(&rig.segment(1), r#""uid":61234"#, r#""uid":61235"#);
    assert_fields(&reconcile(&rig, 1), json!({"altered": true}));
    rig.witness(&["reconcile", "--ledger", "nowhere"]).finish().refuses(2, "nowhere");
}

#[test]
fn each_view_puts_a_command_under_its_call_and_keeps_the_agents_words_as_text() {
    let rig = recorded(|agent, _| {
        agent.say(json!({"input": {"command": "uname"}, "correlation_id": "first\u{1b}[2J  $ x"}));
        agent.shell("uname");
        agent.shell("date");
    });
    let id = rig.log(&["--kind", "exec", "--program", "uname"])[0]["receipt"].as_str().unwrap().to_owned();
    rig.witness(&["bundle", "--since", "1h", "--arguments", "--output", "bundle"]).succeed();
    for view in [&["log"][..], &["log", "--commands"], &["log", "--all"], &["show", &id], &["log", "bundle"]] {
        let text = rig.witness(view).succeed();
        let next = text.split_once("claimed call: exec#first??2J????x\n").unwrap_or_else(|| panic!("{text}")).1;
        assert!(next.lines().next().unwrap().ends_with("$ uname") && !next.contains("claimed"), "{text}");
    }
    assert_has(
        &rig.witness(&["report", "--output", "-"]).succeed(),
        r#""cause":["claimed call: exec#first??2J????x"]"#,
    );
}
