use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};
use witness_tests::{Rig, Run, assert_has, bytes, the};

fn argv(exec: &Value) -> Vec<Vec<u8>> {
    exec["argv"].as_array().unwrap().iter().map(bytes).collect()
}

#[test]
fn empty_arguments_keep_their_places_and_the_environment_stays_out() {
    let rig = Rig::default();
    let events = rig.record(|| {
        rig.inside("/bin/true").args(["a", "", "b", ""]).env("AFTER", "environment-value").succeed();
    });
    assert_eq!(the(events.kind("exec"))["argv"], json!(["/bin/true", "a", "", "b", ""]));
    assert!(!format!("{events:?}").contains("environment-value"));
}

#[test]
fn hostile_bytes_are_recorded_exactly_and_shown_escaped() {
    let rig = Rig::default();
    let name = OsStr::from_bytes(b"a\xff\n\x1b[2Jb");
    let events = rig.record(|| {
        rig.inside("/bin/touch").arg(name).succeed();
    });
    let exec = the(events.kind("exec"));
    assert_eq!(argv(&exec)[1], name.as_bytes());
    let open = the(events.kind("open").on(rig.work(name)));

    let id = |event: &Value| event["receipt"].as_str().unwrap().to_owned();
    let (exec, open) = (id(&exec), id(&open));
    for view in [&["log"][..], &["log", "--all"], &["log", "--receipts"], &["show", &exec], &["show", &open]] {
        let shown = rig.witness(view).succeed();
        assert_has(&shown, r"a\xff\n\x1b[2Jb");
        assert!(!shown.contains(['\x1b', '\u{fffd}']), "{shown:?}");
    }
}

#[test]
fn long_arguments_are_whole_up_to_the_kernels_limit() {
    let rig = Rig::default();
    let script = format!(": {}", "0123456789".repeat(10_240));
    let many: Vec<_> = (0..16_384).map(|index| format!("{index:063}")).collect();
    let events = rig.record(|| {
        rig.shell(&script);
        rig.inside("/bin/true").args(&many).succeed();
        rig.act(&["huge-exec", "6200000"]);
    });
    let execs = events.kind("exec");
    assert!(execs[0]["argv"] == json!(["/bin/sh", "-c", script]));
    assert!(argv(&execs[1])[1..].iter().eq(many.iter().map(String::as_bytes)));
    let huge = (0..62).map(|index| format!("{index:08}-").repeat(11_111).into_bytes());
    assert!(argv(&execs[3]).into_iter().skip(1).eq(huge));
    assert_eq!((&execs[3]["argument_bytes"], &execs[3]["flags"]), (&json!(6_200_010), &Value::Null));
}

#[test]
fn strings_on_pages_that_were_never_touched_are_read() {
    let rig = Rig::default();
    let events = rig.record(|| drop(rig.act(&["untouched"])));
    assert_eq!(the(events.on(rig.work("cold-missing")))["error"], "ENOENT");
    assert_eq!(the(events.kind("rename").on(rig.work("cold-old")))["to"], json!(rig.work("cold-new")));
    assert_eq!(the(events.execs().on("/bin/true"))["argv"], json!(["/bin/true", "cold-argument"]));
}
