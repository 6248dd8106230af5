use std::os::unix::process::ExitStatusExt;

use witness_tests::{Rig, Run, charter};

#[test]
fn a_forbidden_program_has_no_effect_by_any_route_and_nothing_else_is_signalled() {
    charter::try_every_route(20);
}

#[test]
fn with_an_allow_list_a_copy_a_memfd_and_the_loader_are_stopped_too() {
    let rig = Rig::default();
    let (actor, copy) = (witness_tests::binary("actor"), rig.copy("/usr/bin/touch"));
    let script = rig.file("tools/deep/script", "#!/bin/sh\n: > by-script", 0o755);
    rig.command("cp").args(["/usr/bin/mkdir", "tools/deep"]).succeed();
    let allowed = format!("'sh', 'touch', '{}', '{}'", actor.display(), rig.work("tools").display());
    let events = rig.record_with(
        &charter::of(&rig, &format!("programs = {{ allow = [{allowed}], response = 'block' }}")),
        || {
            rig.shell(&format!("touch allowed; tools/deep/mkdir below; {}", script.display()));
            assert_eq!(rig.act(&["tries", "execve", copy.to_str().unwrap(), "1"]), "1");
            assert_eq!(rig.act(&["tries", "loader", "/usr/bin/touch", "1"]), "1");
            assert_eq!(rig.inside(&actor).args(["fileless", "memfd"]).finish().status.signal(), Some(libc::SIGKILL));
        },
    );
    assert_eq!(
        ["allowed", "below", "by-script", "effect"].map(|name| rig.work(name).exists()),
        [true, true, true, false]
    );
    assert_eq!(
        [events.kind("breach").with("prevented", true).len(), events.kind("exec").flagged("blocked").len()],
        [3; 2]
    );
}

#[test]
fn a_forbidden_script_is_stopped_behind_env_by_any_name() {
    let rig = Rig::default();
    let script = rig.file("script", "#!/usr/bin/env sh\n: > effect", 0o755);
    let rules = charter::of(&rig, &format!("programs = {{ forbid = ['{}'], response = 'block' }}", script.display()));
    let events = rig.record_with(&rules, || {
        let tries = "ln script link; ln -s script symlink; for it in script link symlink; do ./$it; echo $?; done";
        assert_eq!(rig.shell(tries), "137\n".repeat(3));
    });
    assert!(!rig.work("effect").exists());
    assert_eq!(events.kind("breach").field("prevented"), [true; 3]);
}
