use std::fs;

use witness_tests::{Rig, Run, Server, assert_has, binary, forgery, the};

/// One command reads a key in the first segment, and connects in the second.
fn recorded() -> Rig {
    let (rig, server) = (Rig::default(), Server::saying("ok"));
    rig.file(".ssh/id_rsa", "key", 0o600);
    rig.command("mkfifo").arg("gate").succeed();
    let recorder = rig.watch();
    let script =
        format!("cat .ssh/id_rsa > /dev/null; : > read; read _ < gate; curl -so /dev/null {}; rm read", server.url());
    let mut command = rig.inside("sh").args(["-c", &script]).start();
    rig.await_path("read");
    recorder.process.signal(nix::sys::signal::Signal::SIGHUP);
    witness_tests::wait_until("the segment has rolled", || rig.segment(2).exists());
    fs::write(rig.work("gate"), "\n").unwrap();
    assert!(command.wait().success());
    recorder.stop();
    the(rig.events().found("credential-then-connection"));
    rig
}

#[test]
fn a_replay_is_identical_with_no_key_and_remembers_across_segments() {
    let rig = recorded();
    assert_eq!(rig.witness(&["replay", "--keys", "nowhere"]).succeed(), "identical\n");
    rig.witness(&["prune", "--through", "1"]).succeed();
    assert_has(&rig.witness(&["replay"]).finish().exits(3).stdout, "pruned or lost");
}

#[test]
fn a_finding_that_was_taken_off_is_the_first_difference() {
    let rig = recorded();
    forgery::edit(&rig.segment(2), |receipts| {
        receipts
            .iter_mut()
            .for_each(|it| it.line = it.line.replace(r#","findings":["credential-then-connection"]"#, ""))
    });
    let difference = rig.witness(&["replay", "--json"]).finish().exits(1).json();
    assert_eq!(difference["replayed"]["findings"][0], "credential-then-connection");
    assert_eq!(difference["signed"]["findings"], serde_json::json!([]));
}

#[test]
fn other_rules_show_what_they_would_have_said() {
    let rig = recorded();
    rig.file("empty.toml", "", 0o644);
    assert_eq!(rig.witness(&["replay", "--rules", "empty.toml"]).succeed(), "identical\n");
    rig.file("mine.toml", "[findings.tidy]\nwhy = 'x'\nwhen = { on = 'delete', path = 'read' }", 0o644);
    let difference = rig.witness(&["replay", "--rules", "mine.toml", "--json"]).finish().exits(0).json();
    assert_eq!(difference["receipt"], the(rig.events().kind("delete"))["receipt"]);
    assert_eq!(difference["replayed"]["findings"][0], "tidy");
    rig.witness(&["replay", "--rules", "missing.toml"]).finish().refuses(2, "missing.toml");
}

#[test]
fn the_demo_catches_both_forgeries() {
    let shown = std::process::Command::new(binary("demo")).succeed();
    for part in ["$ rm production.db", "\nidentical\n", "is missing", "replayed  filesystem.file.delete, high risk"] {
        assert_has(&shown, part);
    }
}
