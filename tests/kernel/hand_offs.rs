//! Receivers that need no systemd. The guest's tests have the real cron, at and user manager.

use std::os::unix::net::UnixListener;
use std::process::Stdio;

use witness_tests::{Mount, Rig, Run, assert_has, the, wait_until};

#[track_caller]
fn is_a_gap_that_names(receiver: &str, rig: &Rig, work: impl FnOnce()) {
    let recorder = rig.watch();
    work();
    recorder.stop();
    assert_eq!(the(rig.events().kind("gap").with("cause", "hand-off"))["receiver"], receiver);
    assert_has(&rig.witness(&["verify"]).finish().exits(3).stdout, receiver);
}

#[test]
fn work_for_an_outside_tmux_is_a_gap() {
    let rig = Rig::default();
    let _server = rig.command("tmux").args(["-D", "-S", "server"]).stdin(Stdio::null()).start();
    wait_until("tmux listens", || {
        rig.command("tmux").args(["-N", "-S", "server", "show", "-s"]).finish().status.success()
    });
    is_a_gap_that_names("tmux", &rig, || drop(rig.shell("tmux -S server run-shell true")));
}

#[test]
fn a_tmux_of_the_scopes_own_is_watched_and_is_no_gap() {
    let rig = Rig::default();
    let events = rig.record(|| {
        drop(rig.shell("tmux -S server new -d cat \\; wait -S x; tmux -S server run ': > ran' \\; kill-server"))
    });
    the(events.kind("open").such(|open| open["path"].as_str().unwrap().ends_with("/ran")));
}

#[test]
fn work_for_a_container_daemon_is_a_gap() {
    let rig = Rig::default();
    // The kernel names a listener by its process, which is why this is not a thread of the test.
    rig.command("cp").arg(witness_tests::binary("actor")).arg("dockerd").succeed();
    let _daemon = rig.command("./dockerd").args(["listen", "api"]).start();
    wait_until("the daemon listens", || std::os::unix::net::UnixStream::connect(rig.work("api")).is_ok());
    let _harmless = UnixListener::bind(rig.work("database")).unwrap();
    is_a_gap_that_names("docker", &rig, || {
        ["database", "api"].into_iter().for_each(|to| drop(rig.act(&["connect", to])))
    });
}

#[test]
fn a_file_put_in_crons_spool_is_a_gap() {
    let rig = Rig::default();
    let _spool = Mount::tmpfs("1m", "/var/spool");
    std::fs::create_dir_all("/var/spool/cron/crontabs").unwrap();
    is_a_gap_that_names("cron", &rig, || {
        drop(rig.shell("cd /var/spool; mkdir away; : > job; mv job away/../cron/crontabs/agent"))
    });
}

#[test]
fn a_service_for_the_session_bus_is_a_gap() {
    let rig = Rig::default();
    let service = rig.file(".local/share/dbus-1/services/own.service", "", 0o644);
    is_a_gap_that_names("dbus", &rig, || drop(rig.shell(&format!(": > {}", service.display()))));
}
