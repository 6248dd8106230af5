use std::os::unix::fs::symlink;

use serde_json::json;
use witness_tests::{Rig, Run, STRANGER, as_user, binary, the};

#[test]
fn every_way_of_opening_gives_the_real_path_and_the_access() {
    let rig = Rig::default();
    let expected = [
        ("relative", "read", json!(null), "filesystem.file.read"),
        ("by-descriptor", "read-write", json!(null), "filesystem.file.modify"),
        ("linked", "write", json!(["append"]), "filesystem.file.modify"),
        ("by-root", "read", json!(null), "filesystem.file.read"),
        ("by-open", "write", json!(["truncate"]), "filesystem.file.modify"),
        ("by-creat", "write", json!(["created", "truncate"]), "filesystem.file.create"),
        ("by-openat2", "read-write", json!(null), "filesystem.file.modify"),
        ("located", "read", json!(["path-only"]), "local.witness.file.locate"),
    ];
    for (name, ..) in expected.iter().filter(|(name, ..)| *name != "by-creat") {
        rig.file(&format!("dir/{name}"), "", 0o644);
    }
    symlink("dir/linked", rig.work("link")).unwrap();
    let opens = rig.record(|| drop(rig.act(&["every-open"]))).kind("open");
    for (name, access, flags, action) in expected {
        let open = the(opens.on(rig.work("dir").join(name)));
        assert_eq!(
            [&open["access"], &open["flags"], &open["action"]],
            [&json!(access), &flags, &json!(action)],
            "{name}"
        );
    }
    assert_eq!(the(opens.on(rig.work("dir")))["action"], "filesystem.directory.list");
    let unnamed = the(opens.with("flags", json!(["created", "deleted"])));
    assert!(unnamed["path"].as_str().unwrap().starts_with(rig.work("dir").to_str().unwrap()));
}

#[test]
fn a_failed_open_has_an_absolute_path_and_its_errno() {
    let rig = Rig::default();
    rig.file("dir/other", "", 0o644);
    rig.file("forbidden", "", 0o644);
    let actor = rig.copy(binary("actor"));
    let events = rig.record(|| drop(as_user(rig.inside(actor).arg("failed-opens"), STRANGER).succeed()));
    for (path, access, error) in [
        (rig.work("missing"), "read", "ENOENT"),
        (rig.work("dir/missing"), "read-write", "ENOENT"),
        ("/witness-missing".into(), "read", "ENOENT"),
        (rig.work("forbidden"), "write", "EACCES"),
    ] {
        let open = the(events.kind("open").on(&path));
        assert_eq!([&open["status"], &open["access"], &open["error"]], ["failure", access, error], "{path:?}");
    }
}
