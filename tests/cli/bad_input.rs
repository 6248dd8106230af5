use std::fs;
use std::os::unix::fs::PermissionsExt;

use witness_tests::{Cgroup, Finished, Rig, Run, STRANGER, as_user, binary};

use crate::{contents, forgery};

/// Runs `witnessd` in a mount namespace of its own, after `mounts`.
fn witnessd_after(rig: &Rig, mounts: &str) -> Finished {
    let script = format!(r#"{mounts} && exec "$0" --cgroup "$1""#);
    rig.command("unshare")
        .args(["--mount", "sh", "-c", &script])
        .arg(binary("witnessd"))
        .arg(rig.cgroup.path())
        .finish()
}

#[test]
fn a_machine_that_cannot_record_says_what_it_lacks_and_is_left_alone() {
    let rig = Rig::default();
    let mut unprivileged = rig.command(rig.copy(binary("witnessd")));
    as_user(unprivileged.arg("--cgroup").arg(rig.cgroup.path()), STRANGER).finish().refuses(2, "use sudo");
    witnessd_after(&rig, "mount -t tmpfs none /sys/kernel/btf").refuses(2, "CONFIG_DEBUG_INFO_BTF");
    witnessd_after(&rig, &format!("umount -l {}", Cgroup::mount().display())).refuses(2, "cgroup v2 is not mounted");
    rig.witnessd(&["--cgroup", "/no/such/cgroup"]).finish().refuses(2, "there is no v2 cgroup at /no/such/cgroup");
    rig.witnessd(&["--cgroup", "/etc"]).finish().refuses(2, "there is no v2 cgroup at /etc");
    rig.witnessd(&["--user", "no such user"]).finish().refuses(2, "there is no user");
    assert!(!rig.ledger().exists() && !rig.keys().exists());
}

#[test]
fn a_ledger_that_cannot_be_written_is_refused() {
    let rig = Rig::default();
    fs::create_dir(rig.ledger()).unwrap();
    witnessd_after(&rig, r#"mount -t tmpfs -o ro none "$WITNESS_LEDGER""#).refuses(2, "choose another directory");
    rig.witnessd_here(&["--ledger"]).arg(rig.file("plain", "", 0o644)).finish().refuses(2, "plain");
    rig.watch().stop();
    fs::set_permissions(rig.ledger(), fs::Permissions::from_mode(0o777)).unwrap();
    rig.witnessd_here(&[]).finish().refuses(2, "can be changed by others than root");
}

#[test]
fn a_foreign_directory_or_ledger_is_not_touched() {
    let (rig, other) = (Rig::default(), Rig::default());
    rig.file("notes.txt", "mine", 0o644);
    rig.file("other-keys/00000001.key", "mine", 0o644);
    rig.watch().stop();
    other.watch().stop();
    for (ledger, advice) in [
        (rig.work(""), "is not a Witness ledger"),
        (rig.work("other-keys"), "is not a Witness ledger"),
        (other.ledger(), "was not signed with the key"),
    ] {
        let before = contents(&ledger);
        rig.witnessd_here(&["--ledger"]).arg(&ledger).finish().refuses(2, advice);
        assert!(contents(&ledger) == before);
    }
}

#[test]
fn a_damaged_key_is_never_replaced() {
    let rig = Rig::default();
    rig.watch().stop();
    for name in ["witness.key", "witness.pub", "disclosure.key", "disclosure.pub"] {
        let path = rig.keys().join(name);
        let sound = fs::read(&path).unwrap();
        for damaged in [&sound[..60], b""] {
            fs::write(&path, damaged).unwrap();
            let before = (contents(&rig.keys()), contents(&rig.ledger()));
            rig.witnessd_here(&[]).finish().refuses(2, &format!("{name} is not an"));
            assert!((contents(&rig.keys()), contents(&rig.ledger())) == before);
        }
        fs::write(&path, sound).unwrap();
    }
    fs::remove_file(rig.keys().join("witness.key")).unwrap();
    rig.witnessd_here(&[]).finish().refuses(2, "witness.key is missing");
}

#[test]
fn readers_refuse_an_absent_empty_or_newer_ledger() {
    let rig = Rig::default();
    let commands = [&["log"][..], &["verify"], &["show", "abcd"], &["export"]];
    let all_refuse = |advice| commands.iter().for_each(|command| rig.witness(command).finish().refuses(2, advice));
    all_refuse("there is no ledger in");
    fs::create_dir(rig.ledger()).unwrap();
    all_refuse("there is no ledger in");
    rig.watch().stop();
    forgery::sql(&rig.segment(1), "PRAGMA user_version = 99");
    // While a head signs the true format, this is tampering.
    rig.verify().exits(1);
    fs::remove_dir_all(rig.keys().join("heads")).unwrap();
    all_refuse("has format 99");
}
