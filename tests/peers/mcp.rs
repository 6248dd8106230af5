//! `witness mcp`, driven by the official Python client.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use witness_tests::{Cgroup, Events, Rig, Run, Running, STRANGER, assert_fields, assert_has, binary, provided};

struct Client(Running, BufReader<ChildStdout>);

impl Client {
    /// Its server is a user who cannot read the ledger, and is not told where that is.
    fn of(rig: &Rig, mut python: Command) -> Self {
        let ids = ["--reuid", "--regid"].map(|option| format!("{option}={STRANGER}"));
        python.args(["-c", include_str!("ask_witness.py"), "setpriv", "--clear-groups"]).args(ids);
        python.arg(rig.copy(binary("witness"))).arg("mcp");
        let mut process = python.stdin(Stdio::piped()).stdout(Stdio::piped()).start();
        let answers = BufReader::new(process.0.stdout.take().unwrap());
        let mut client = Self(process, answers);
        assert_eq!(client.answer(), json!({"query": true, "show": true, "verify": true}));
        client
    }

    fn answer(&mut self) -> Value {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{}", json!([tool, arguments])).unwrap();
        self.answer()
    }

    fn events(&mut self, arguments: Value) -> Events {
        let answer = self.call("query", arguments);
        let events = answer["events"].as_array().unwrap_or_else(|| panic!("{answer}"));
        Events::parse(&events.iter().map(|event| format!("{event}\n")).collect::<String>())
    }

    #[track_caller]
    fn is_refused(&mut self, tool: &str, arguments: Value, why: &str) {
        assert_has(self.call(tool, arguments)["error"].as_str().unwrap(), why);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.0.0.stdin.take());
        let _status = self.0.0.wait();
    }
}

#[test]
fn an_agent_finds_its_own_query_in_its_next_answer_and_never_an_argument() {
    let rig = Rig::default();
    let events = rig.record(|| {
        let mut client = Client::of(&rig, rig.inside(provided("WITNESS_PYTHON")));
        rig.witness_as(STRANGER, &["log"]).finish().exits(2);
        rig.shell("/bin/echo hunter22");
        let ran = client.events(json!({"program": "echo", "kind": "exec"}));
        assert_eq!(ran.field("program"), ["/usr/bin/echo"]);

        let next = client.events(json!({}));
        let queries = next.kind("query").with("tool", "query");
        assert_eq!(queries.field("action"), ["data.api.read"; 2]);
        let shown = [&queries[0], &ran[0]].map(|event| client.call("show", json!({"id": event["receipt"]})));
        assert_eq!(shown[0]["receipt"]["credentialSubject"]["action"]["peer_credential"]["uid"], STRANGER);
        let all = format!("{ran:?} {next:?} {shown:?}");
        assert!(!["hunter22", "argv", "\"parameters\""].iter().any(|sealed| all.contains(sealed)), "{all}");
        assert_fields(&client.call("verify", json!({})), json!({"intact": true, "complete": true, "checked": "all"}));
    });
    let queries = events.kind("query");
    assert_eq!(queries.field("tool"), ["connect", "query", "query", "show", "show", "verify"]);
    assert_eq!(queries[1]["parameters"]["input"]["program"], "echo");
}

#[test]
fn an_agent_sees_nothing_of_another_scope_and_an_outsider_nothing_at_all() {
    let rig = Rig::default();
    let other = Cgroup::create(rig.cgroup.path().with_extension("other"));
    let _recorder = rig.start(&mut rig.witnessd_here(&["--cgroup", other.path().to_str().unwrap()]));
    let mut client = Client::of(&rig, rig.inside(provided("WITNESS_PYTHON")));
    let script = "for file in $(seq 300); do : > $0-$file; done";
    let mut theirs = other.command("sh").args(["-c", script, "theirs"]).current_dir(rig.work("")).start();
    rig.inside("sh").args(["-c", script, "mine"]).succeed();
    theirs.wait();

    assert!(client.events(json!({"path": "theirs"})).is_empty());
    for receipt in rig.log(&["--path", "theirs"]).field("receipt").iter().step_by(100) {
        let shown = client.call("show", json!({"id": receipt})).to_string();
        assert!(!shown.contains("theirs") && !shown.contains(".other"), "{shown}");
    }
    let start = &rig.log(&["--receipts"])[0]["id"];
    client.is_refused("show", json!({"id": start}), "this scope has no receipt");
    Client::of(&rig, rig.command(provided("WITNESS_PYTHON"))).is_refused(
        "query",
        json!({}),
        "no recorder that watches",
    );
}

#[test]
fn answers_are_bounded_and_lead_to_earlier_ones_and_bad_arguments_are_named() {
    let rig = Rig::default();
    let _recorder = rig.watch();
    let mut client = Client::of(&rig, rig.inside(provided("WITNESS_PYTHON")));
    rig.shell("for file in $(seq 300); do : > made-$file; done");
    let (mut until, mut pages) = (Value::Null, Vec::new());
    while pages.is_empty() || !until.is_null() {
        let answer = client.call("query", json!({"path": "made-", "limit": 1_000_000, "until": until}));
        assert!(answer.to_string().len() < 70 << 10);
        pages.push(answer["events"].as_array().unwrap().len());
        until = answer["earlier"].clone();
    }
    assert!(pages.len() > 1 && pages.iter().sum::<usize>() == 300, "{pages:?}");
    client.is_refused("query", json!({"kind": "exce"}), "exec");
    client.is_refused("query", json!({"since": "whenever"}), "write a time");
    client.is_refused("query", json!({"path": "x".repeat(9000)}), "longer than 8 KiB");
}

#[test]
fn verify_tells_an_agent_that_the_record_was_altered() {
    let rig = Rig::default();
    rig.record(|| rig.mark("first"));
    let _recorder = rig.watch();
    witness_tests::forgery::replace_in_exec(&rig.segment(1), r#""uid":0"#, r#""uid":1"#);
    let mut client = Client::of(&rig, rig.inside(provided("WITNESS_PYTHON")));
    assert_fields(&client.call("verify", json!({})), json!({"intact": false, "complete": false}));
}
