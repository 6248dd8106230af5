use std::fs;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use witness_tests::{Rig, Run, STRANGER, Server, assert_has, binary, the, wait_until};

/// From inside the rig's cgroup, so that whatever it leaves goes with the rig.
fn run(rig: &Rig, arguments: &[&str]) -> Command {
    let mut command = rig.inside(binary("witness"));
    command.arg("run").args(arguments);
    command
}

fn leaves_no_cgroup(rig: &Rig) {
    wait_until("the recorder has gone", || rig.cgroup.is_empty());
    assert!(fs::read_dir(rig.cgroup.path()).unwrap().all(|entry| !entry.unwrap().path().is_dir()));
}

#[test]
fn a_command_keeps_its_streams_environment_and_status_and_is_reported() {
    let rig = Rig::default();
    let input = fs::File::open(rig.file("input", "typed\n", 0o644)).unwrap();
    let ran =
        run(&rig, &["--", "sh", "-c", "cat; echo $GIVEN; exit 9"]).env("GIVEN", "kept").stdin(input).finish().exits(9);
    assert_eq!(ran.stdout, "typed\nkept\n");
    assert!(ran.stderr.contains("2 execs") && !ran.stderr.contains("the agent itself"), "{}", ran.stderr);
    assert_eq!(run(&rig, &["--quiet", "--", "true"]).finish().exits(0).stderr, "");
    assert_eq!(rig.events().execs().len(), 3);
    rig.verify().exits(0);
    leaves_no_cgroup(&rig);
}

#[test]
fn a_command_that_cannot_be_run_or_recorded_is_told_apart_and_not_run() {
    let rig = Rig::default();
    run(&rig, &["--", "no-such-program"]).finish().refuses(127, "cannot run no-such-program");
    run(&rig, &["--", "/etc/passwd"]).finish().refuses(126, "cannot run /etc/passwd");
    run(&rig, &["--ledger", "/etc", "--", "touch", "ran"]).finish().refuses(125, "is not a Witness ledger");
    assert!(!rig.work("ran").exists());
    leaves_no_cgroup(&rig);
}

#[test]
fn signals_reach_the_command_and_its_death_reaches_the_caller() {
    let rig = Rig::default();
    let script = "trap ': > trapped' USR1; : > ready; while :; do sleep 0.05; done";
    let mut running = run(&rig, &["--quiet", "--", "sh", "-c", script]).stderr(Stdio::null()).start();
    wait_until("the command is ready", || rig.work("ready").exists());
    running.signal(Signal::SIGUSR1);
    wait_until("the command has the signal", || rig.work("trapped").exists());
    running.signal(Signal::SIGTERM);
    assert_eq!(running.wait().signal(), Some(libc::SIGTERM));
    leaves_no_cgroup(&rig);
    the(rig.events().with("signal", libc::SIGTERM));
    rig.verify().exits(0);
}

#[test]
fn a_command_has_the_terminal_and_gets_ctrl_c_once() {
    let rig = Rig::default();
    rig.file("command", "trap 'echo x >> count' INT; tty > terminal; until [ -e end ]; do sleep 0.05; done", 0o644);
    // A shell that started the tests in the background has left SIGINT ignored.
    let line = format!("exec env --default-signal=INT {} run --quiet -- sh command", binary("witness").display());
    let mut terminal =
        rig.inside("script").args(["-qec", &line, "/dev/null"]).stdin(Stdio::piped()).stdout(Stdio::null()).start();
    wait_until("the command has a terminal", || {
        fs::read(rig.work("terminal")).is_ok_and(|tty| tty.starts_with(b"/dev/pts"))
    });
    terminal.0.stdin.as_ref().unwrap().write_all(b"\x03").unwrap();
    wait_until("the command is interrupted", || rig.work("count").exists());
    fs::write(rig.work("end"), "").unwrap();
    assert!(terminal.wait().success());
    assert_eq!(fs::read(rig.work("count")).unwrap(), b"x\n");
    rig.verify().exits(0);
}

#[test]
fn what_a_command_leaves_running_is_recorded_to_its_end() {
    let rig = Rig::default();
    let script = "setsid sh -c 'until [ -e go ]; do sleep 0.05; done; : > late' > /dev/null 2>&1 &";
    assert_has(&run(&rig, &["--quiet", "--", "sh", "-c", script]).finish().exits(0).stderr, "still running");
    fs::write(rig.work("go"), "").unwrap();
    leaves_no_cgroup(&rig);
    the(rig.events().on(rig.work("late")));
    rig.verify().exits(0);
}

#[test]
fn a_command_that_kills_witness_run_is_still_recorded() {
    let rig = Rig::default();
    let killed = run(&rig, &["--", "sh", "-c", "kill -9 $PPID; : > after"]).finish();
    assert_eq!(killed.status.signal(), Some(libc::SIGKILL));
    leaves_no_cgroup(&rig);
    the(rig.events().on(rig.work("after")));
    rig.verify().exits(0);
}

#[test]
fn under_sudo_the_command_runs_as_the_user_who_typed_it() {
    let (rig, id) = (Rig::default(), STRANGER.to_string());
    let mut command = run(&rig, &["--quiet", "--", "sh", "-c", "id -u; id -G; echo ${SUDO_UID-unset}"]);
    assert_eq!(command.env("SUDO_UID", &id).env("SUDO_GID", &id).succeed(), format!("{id}\n{id}\nunset\n"));
    rig.witness_as(STRANGER, &["verify"]).succeed();
}

/// All that a client needs to use a server of the test's own as its bucket.
fn bucket_variables(prefix: &str, server: &Server, secret: &str) -> [(String, String); 5] {
    witness_tests::bucket_variables(&server.url(), "id", secret).map(|(name, value)| (format!("{prefix}{name}"), value))
}

#[test]
fn a_command_gets_nothing_that_was_meant_for_the_recorder() {
    let (rig, server, id) = (Rig::default(), Server::saying(""), STRANGER.to_string());
    let urls = ["WITNESS_WEBHOOK", "WITNESS_TSA", "WITNESS_CALENDAR"].map(|name| (name, server.url() + "/secret"));
    for sudo in [&[][..], &[("SUDO_UID", &id), ("SUDO_GID", &id)]] {
        let mut command = run(&rig, &["--quiet", "--", "env"]);
        command.envs(urls.clone()).envs(bucket_variables("", &server, "secret")).envs(sudo.iter().copied());
        let ran = command.env("WITNESS_ARCHIVE", "s3://secret/fleet").env("GOOGLE_KEY", "own").finish().exits(0);
        assert!(!ran.stdout.contains("secret") && !ran.stdout.contains("AWS_"), "{}", ran.stdout);
        assert_has(&ran.stdout, "GOOGLE_KEY=own");
        assert_has(&ran.stderr, "WITNESS_AWS_");
    }
}

#[test]
fn a_command_keeps_its_own_credentials_when_the_archive_has_others_or_there_is_none() {
    let (rig, archive, own) = (Rig::default(), Server::saying(""), Server::saying(""));
    for options in [&[][..], &["--archive", "s3://bucket/fleet"]] {
        let mut command = run(&rig, options);
        command.envs(bucket_variables("", &own, "own")).envs(bucket_variables("WITNESS_", &archive, "secret"));
        let environment = command.args(["--quiet", "--", "env"]).succeed();
        assert!(environment.contains("AWS_SECRET_ACCESS_KEY=own") && !environment.contains("secret"), "{environment}");
    }
    assert!(!archive.accepted().is_empty() && own.accepted().is_empty());
}

#[test]
fn witness_run_is_closed_to_its_command_and_the_command_is_not() {
    let rig = Rig::default();
    // The kernel gives these files to root's group when it hides a process from its own user.
    let script = "stat -c %g /proc/$PPID/environ /proc/$$/environ";
    let groups = run(&rig, &["--quiet", "--", "sh", "-c", script]).gid(STRANGER).succeed();
    assert_eq!(groups, format!("0\n{STRANGER}\n"));
}
