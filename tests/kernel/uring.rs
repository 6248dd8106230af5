use std::os::unix::fs::symlink;

use serde_json::json;
use witness_tests::{Rig, assert_fields, own_network, the};

fn requests_make_the_same_events_as_calls(mode: &str) {
    own_network();
    let rig = Rig::default();
    let [opened, registered, deleted, old] =
        ["opened", "registered", "deleted", "old"].map(|name| rig.file(name, "", 0o644));
    symlink("opened", rig.work("link")).unwrap();
    let events = rig.record(|| drop(rig.act(&["uring", mode])));
    let succeeded = events.with("status", "success");
    assert!(events.flagged("unconfirmed").is_empty(), "{events:?}");
    assert_eq!(the(succeeded.kind("open").on(opened))["access"], "read-write");
    the(succeeded.kind("open").on(registered));
    the(succeeded.kind("delete").on(deleted));
    the(succeeded.kind("mkdir").on(rig.work("made")));
    assert_eq!(the(succeeded.kind("rename").on(old))["to"], json!(rig.work("new")));
    assert_eq!(the(succeeded.kind("link").on(rig.work("new")))["to"], json!(rig.work("hard")));
    assert_eq!(events.on(rig.work("missing")).with("error", "ENOENT").field("kind"), ["open", "delete"]);
    assert_fields(&succeeded.kind("connect")[0], json!({"address": "127.0.0.1:4001", "protocol": "tcp"}));
    assert_fields(&the(succeeded.flagged("send")), json!({"address": "127.0.0.1:4002", "protocol": "udp"}));
    assert!(events.with("pid", the(events.execs())["pid"].clone()) == events);
}

#[test]
fn done_at_once() {
    requests_make_the_same_events_as_calls("inline");
}

#[test]
fn done_by_a_worker_thread() {
    requests_make_the_same_events_as_calls("worker");
}

#[test]
fn submitted_by_a_polling_thread() {
    requests_make_the_same_events_as_calls("polled");
}
