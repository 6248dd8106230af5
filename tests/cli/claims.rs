//! The claims socket: who may send, what is kept, and what is refused.

use std::os::unix::net::UnixListener;

use serde_json::json;
use witness_tests::{Puppet, Rig, Run, STRANGER, assert_fields, assert_has, binary, frame, the, wait_until};

pub const SOCKET: [&str; 2] = ["--claims-socket", "claims"];

#[test]
fn each_step_of_a_call_is_a_receipt_that_is_marked_as_a_claim_and_names_its_true_sender() {
    let (rig, mut pid) = (Rig::default(), 0);
    let events = rig.record_with(&SOCKET, || {
        let mut agent = Puppet::of(&rig);
        pid = agent.process.pid();
        agent.connect().say(json!({"action_type": "filesystem.file.delete", "correlation_id": "c1", "pid": 1}));
        agent.say(json!({"decision": "allowed", "correlation_id": "c1"}));
        agent.say(json!({"decision": "allowed", "correlation_id": "c1", "output": {"exit_code": 3}, "error": "no"}));
        agent.say(json!({"decision": "denied", "tool": {"server": "mail", "name": "send"}}));
    });
    let claims = events.kind("claim");
    let actions = ["intent", "allowed", "result", "denied"].map(|stage| format!("local.witness.claim.{stage}"));
    assert_eq!(claims.field("action"), actions);
    assert_eq!(claims.with("pid", pid).with("uid", STRANGER).len(), 4);
    assert_fields(&claims[2], json!({"call_id": "c1", "code": 3, "status": "failure", "channel": "test"}));
    assert_fields(&claims[3], json!({"server": "mail", "tool": "send", "decision": "denied", "risk": "medium"}));
    assert_eq!(rig.witness(&["replay"]).succeed(), "identical\n");
    assert!(!rig.work("claims").exists());
}

#[test]
fn parameters_are_sealed_even_with_previews_and_contents_are_not_kept_at_all() {
    let rig = Rig::default();
    let input = json!({"command": "login --password hunter22 marker", "token": "hunter33", "content": "hunter44",
        "headers": {"Authorization": "Bearer hunter66"}, "words": ["--password", "hunter77"]});
    let events = rig.record_with(&["--claims-socket", "claims", "--preview", "true"], || {
        Puppet::of(&rig).connect().say(json!({"decision": "allowed", "input": input, "output": "hunter55"}));
    });
    let revealed = the(events.kind("claim"));
    assert_eq!(revealed["parameters"]["input"]["command"], input["command"]);
    assert!(!["hunter44", "hunter55"].iter().any(|secret| revealed.to_string().contains(secret)));

    let id = revealed["receipt"].as_str().unwrap();
    for masked in [rig.witness(&["log", "--json"]).succeed(), rig.witness(&["show", id]).succeed()] {
        assert!(masked.contains("--password *** marker") && !masked.contains("hunter"), "{masked}");
    }
    std::fs::remove_file(rig.keys().join("disclosure.key")).unwrap();
    for arguments in [&["log", "--json"][..], &["log", "--receipts", "--json"], &["show", id], &["reconcile"]] {
        assert!(!rig.witness(arguments).finish().stdout.contains("marker"));
    }
}

#[test]
fn bad_frames_and_outsiders_are_refused_while_recording_goes_on() {
    let rig = Rig::default();
    let recorder = rig.start(&mut rig.witnessd_here(&SOCKET));
    let mut outsider = Puppet::outside(&rig);
    outsider.connect().say(json!({"session_id": "outsider"}));
    wait_until("the outsider is refused", || recorder.said().contains("it is in no scope"));

    let (mut agent, mut stalled) = (Puppet::of(&rig), Puppet::of(&rig));
    stalled.connect().order(&["send", "100", "{", "1"]);
    agent.connect().order(&["send", "1048577", "{", "1"]);
    agent.connect().order(&["send", "100", "{", "1"]);
    agent.connect().send("not JSON", 3);
    agent.say(json!({"decision": "maybe"}));
    agent.say(json!({"session_id": "good", "drop_count": 7}));
    let padding =
        (1 << 20) - frame(json!({"session_id": "largest", "ts_emit": "2027-01-05T09:30:00Z", "output": ""})).len();
    agent.say(json!({"session_id": "largest", "ts_emit": "2027-01-05T09:30:00Z", "output": "x".repeat(padding)}));
    rig.mark("after");
    let lost = |why: &str| {
        rig.log(&["--kind", "claim"]).such(|it| it["why"].as_str().is_some_and(|it| it.contains(why))).lost()
    };
    wait_until("the stalled sender is given up", || lost("half sent") == 2);
    drop((agent, stalled));
    recorder.stop();

    assert_eq!(["longer than 1 MiB", "not a JSON object", "`decision`", "could not send"].map(lost), [1, 3, 1, 7]);
    assert_eq!(rig.log(&["--kind", "claim"]).such(|it| it["stage"] != "missed").field("session"), ["good", "largest"]);
    rig.verify().exits(0);
    assert_has(&rig.witness(&["reconcile"]).finish().stdout, "3 claims are missing: a frame was not a JSON object");
}

#[test]
fn a_recorder_in_a_pid_namespace_knows_its_senders() {
    let rig = Rig::default();
    let (body, script) = (frame(json!({})), r#""$0" run --quiet --claims-socket claims -- "$1" puppet < orders"#);
    let orders = [json!(["connect", "claims"]), json!(["send", body.len().to_string(), body, "1"])];
    let until_recorded = json!([
        "run",
        "sh",
        "-c",
        format!("until {} log --kind claim --json | grep -q .; do :; done", binary("witness").display())
    ]);
    rig.file("orders", &format!("{}\n{}\n{until_recorded}\n", orders[0], orders[1]), 0o644);
    let mut inside = rig.command("timeout");
    inside.args(["120", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script]);
    inside.args([binary("witness"), binary("actor")]).succeed();
    assert_eq!(the(rig.log(&["--kind", "claim"]))["program"], binary("actor").to_str().unwrap());
}

#[test]
fn a_flood_of_claims_is_counted_and_costs_no_kernel_event() {
    const CLAIMS: u64 = 60_000;
    let rig = Rig::default();
    rig.plant_tree(1000);
    let recorder = rig.start(&mut rig.witnessd_here(&SOCKET));
    std::thread::scope(|threads| {
        for _ in 0..2 {
            let body = frame(json!({"input": {"command": "x".repeat(3000)}}));
            let mut agent = Puppet::of(&rig);
            threads.spawn(move || agent.connect().send(&body, CLAIMS as usize / 2));
        }
        rig.act(&["flood", "4", "1000", "200000"]);
    });
    recorder.stop();
    rig.verify().exits(0);
    assert_eq!(rig.total(&["--kind", "open", "--path", rig.work("tree").to_str().unwrap()]), 200_000);
    let (kept, lost) = (
        rig.total(&["--action", "local.witness.claim.intent"]),
        rig.log(&["--action", "local.witness.claim.missed"]).lost(),
    );
    assert!(kept + lost == CLAIMS && (8000..10_000).contains(&kept), "{kept} and {lost}");
}

#[test]
fn a_path_that_is_taken_is_left_alone_and_a_dead_socket_is_replaced() {
    let rig = Rig::default();
    rig.file("claims", "precious", 0o600);
    rig.witnessd_here(&SOCKET).finish().refuses(2, "a file is there already");
    std::fs::remove_file(rig.work("claims")).unwrap();
    let listener = UnixListener::bind(rig.work("claims")).unwrap();
    rig.witnessd_here(&SOCKET).finish().refuses(2, "another program is listening there");
    drop(listener);
    assert_eq!(rig.record_with(&SOCKET, || Puppet::of(&rig).connect().say(json!({}))).kind("claim").len(), 1);
}
