//! Rules match the file that the kernel found, whatever it was called.

use std::os::unix::fs::symlink;

use witness_tests::{Rig, the};

#[test]
fn no_other_name_hides_a_credential_or_a_place_that_persists() {
    let rig = Rig::default();
    let [key, profile] = ["h/.ssh/key", "h/.profile"].map(|name| rig.file(name, "", 0o600));
    symlink(&key, rig.work("notes")).unwrap();
    symlink(&profile, rig.work("log")).unwrap();
    let script = "cat notes >> log; cd h/.ssh; ln key ../hard; mv key ../moved; cd ..; mv moved .bashrc";
    let events = rig.record(|| drop(rig.shell(script)));
    assert_eq!(events.found("ssh-credential").on(key).field("kind"), ["open", "link", "rename"]);
    the(events.found("shell-startup").on(profile));
    the(events.found("shell-startup").kind("rename"));
}
