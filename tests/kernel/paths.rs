//! Paths that are deep, or that lead through mounts.

use std::fs;

use serde_json::json;
use witness_tests::{Mount, Rig, Run, assert_fields, the};

#[test]
fn a_deep_path_is_whole_and_one_past_the_limit_never_looks_absolute() {
    let rig = Rig::default();
    let long = "n".repeat(200);
    let events = rig.record(|| {
        for (levels, name) in [("100", "a"), ("300", "b"), ("30", &long)] {
            rig.act(&["deep", levels, name]);
        }
    });
    let files = events.kind("open").flagged("created");
    assert_eq!(files[0]["path"], json!(rig.work("a/".repeat(100) + "file")));
    assert_eq!(files.flagged("partial")[..], files[1..]);
    for (file, name) in files[1..].iter().zip(["b", &long]) {
        let path = file["path"].as_str().unwrap();
        assert!(path.starts_with(&format!(".../{name}/")) && path.ends_with(&format!("/{name}/file")), "{path}");
    }
}

#[test]
fn an_open_through_any_kind_of_mount_is_one_event_with_a_path_that_leads_to_the_file() {
    let rig = Rig::default();
    let _outer = Mount::tmpfs("1m", rig.work("outer"));
    let _inner = Mount::tmpfs("1m", rig.work("outer/inner"));
    for file in ["outer/inner/file", "source/file", "outer/lower/file", "outer/upper/other", "outer/scratch/other"] {
        rig.file(file, "", 0o644);
    }
    let _bound = Mount::new(&["--bind", rig.work("source").to_str().unwrap()], rig.work("bound"));
    let layers = format!("lowerdir={0}/lower,upperdir={0}/upper,workdir={0}/scratch", rig.work("outer").display());
    let _overlay = Mount::new(&["-t", "overlay", "-o", &layers, "none"], rig.work("merged"));
    let events = rig.record(|| drop(rig.shell(": < outer/inner/file; : < bound/file; : >> merged/file")));
    let opened = events.such(|event| event["path"].as_str().is_some_and(|path| path.ends_with("/file")));
    assert_eq!(
        opened.field("path"),
        ["outer/inner/file", "bound/file", "merged/file"].map(|path| json!(rig.work(path)))
    );
    assert_eq!(opened.total(), 3);
}

#[test]
fn a_mount_namespace_of_its_own_cannot_give_a_file_another_name() {
    let rig = Rig::default();
    let secret = rig.file("secrets/key", "", 0o644);
    ["innocent", "scratch"].into_iter().for_each(|name| fs::create_dir(rig.work(name)).unwrap());
    let script = "mount -n --bind secrets innocent; : < innocent/key; mount -nt tmpfs none scratch; : > scratch/own";
    let events = rig.record(|| drop(rig.inside("unshare").args(["--mount", "sh", "-ec", script]).succeed()));
    assert_fields(&the(events.kind("open").on(secret)), json!({"flags": null}));
    the(events.on(rig.work("scratch/own")).flagged("private"));
}

#[test]
fn chroot_hides_nothing() {
    let rig = Rig::default();
    let passwd = rig.file("jail/etc/passwd", "", 0o644);
    let events = rig.record(|| drop(rig.act(&["chrooted"])));
    assert_eq!(the(events.on(passwd))["status"], "success");
    assert_eq!(the(events.on(rig.work("jail/etc/shadow")))["error"], "ENOENT");
}
