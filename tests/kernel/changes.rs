use serde_json::json;
use witness_tests::{Rig, STRANGER, assert_fields, the};

#[test]
fn each_change_has_its_names_and_its_result() {
    let rig = Rig::default();
    let events = rig.record(|| drop(rig.act(&["every-change"])));
    let changes = events.such(|event| !matches!(event["kind"].as_str().unwrap(), "open" | "exec" | "exit"));
    let at = |name| rig.work(name);
    // Only the kernel's own object shows where a name with a symlink in it leads.
    let behind = if rig.is_blind_to("unresolved-name") { "here/behind" } else { "behind" };
    let expected = [
        json!({"kind": "mkdir", "path": at("made"), "action": "filesystem.directory.create"}),
        json!({"kind": "mkdir", "path": at("made/inner")}),
        json!({"kind": "delete", "path": at("made/inner"), "action": "filesystem.directory.delete"}),
        json!({"kind": "delete", "path": at("deleted"), "action": "filesystem.file.delete", "risk": "high"}),
        json!({"kind": "rename", "path": at("mover"), "to": at("victim")}),
        json!({"kind": "rename", "path": at("left"), "to": at("right")}),
        json!({"kind": "link", "path": at("original"), "to": at("made/hard")}),
        json!({"kind": "link", "path": at(""), "to": at("here")}),
        json!({"kind": "attribute", "path": at("cut"), "size": 5u64 << 30}),
        json!({"kind": "attribute", "path": at("emptied"), "size": 0}),
        json!({"kind": "attribute", "path": at("run"), "mode": "0755"}),
        json!({"kind": "attribute", "path": at("run"), "mode": "4755"}),
        json!({"kind": "attribute", "path": at("given"), "new_uid": 7, "new_gid": null}),
        json!({"kind": "delete", "path": at(behind)}),
    ];
    assert_eq!(changes.with("status", "success").len(), expected.len(), "{changes:?}");
    changes.iter().zip(expected).for_each(|(change, expected)| assert_fields(change, expected));
    assert_eq!(the(changes.flagged("exchange")), changes[5]);
    assert_eq!(the(changes.flagged("symbolic")), changes[7]);
    assert_eq!(changes.on(at(behind)).flagged("as-named").is_empty(), behind == "behind");
}

#[test]
fn a_refused_change_has_its_errno() {
    let rig = Rig::default();
    let file = rig.file("locked/file", "", 0o644);
    let events = rig.record(|| drop(rig.act_as(STRANGER, &["refused-changes"])));
    let refused = events.with("status", "failure").such(|event| event["kind"] != "open");
    let expected = [
        json!({"kind": "delete", "path": rig.work("missing"), "error": "ENOENT"}),
        json!({"kind": "delete", "path": file, "error": "EACCES"}),
        json!({"kind": "rename", "path": file, "to": rig.work("taken"), "error": "EACCES"}),
        json!({"kind": "mkdir", "path": rig.work("locked/inner"), "error": "EACCES"}),
        json!({"kind": "attribute", "path": file, "mode": "0777", "error": "EPERM"}),
        json!({"kind": "attribute", "path": file, "size": 0, "error": "EACCES"}),
    ];
    assert_eq!(refused.len(), expected.len(), "{refused:?}");
    refused.iter().zip(expected).for_each(|(change, expected)| assert_fields(change, expected));
}
