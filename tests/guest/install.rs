//! The life of the .deb on one machine. `cargo xtask guest` runs each of these in a boot of its own.

use std::fs;

use witness_tests::{Events, Rig, Run, assert_has, the, wait_until};

use crate::account::Account;
use crate::rig;
use crate::setup::shell;

const INSTALL: &str = "sudo witness service install --unit openclaw-gateway.service";
const AGENT: &str =
    "[Service]\nExecStart=/bin/sh %h/gateway\nWorkingDirectory=%h\n[Install]\nWantedBy=default.target\n";
/// It says that it has started, and makes numbered files for as long as `busy` is there.
const GATEWAY: &str = "echo $$ > pid; i=0
while :; do while [ -e busy ]; do i=$((i+1)); touch turn-$i; done; echo $i > turns; sleep 1; done";
const PID: &str = "/home/agent/pid";

fn log(rig: &Rig, options: &str) -> Events {
    Events::parse(&shell(rig, &format!("witness log --json {options}")).succeed())
}

fn reboot(rig: &Rig) {
    let script = "mkdir -p /run/systemd/system/payload.service.d; cd /run/systemd/system/payload.service.d
        printf '[Unit]\\nSuccessAction=none\\nFailureAction=none\\n' > reboot.conf
        systemctl daemon-reload; rm /home/agent/pid; : > /run/reboot-wanted";
    shell(rig, script).succeed();
}

fn await_agent() -> u64 {
    let pid = || fs::read_to_string(PID).ok()?.trim().parse().ok();
    wait_until("the agent runs", || pid().is_some());
    pid().unwrap()
}

#[test]
#[ignore = "it needs a boot of its own"]
fn first_the_package_is_installed_beside_a_running_agent() {
    let rig = rig();
    let user = Account::create(&rig, "agent").with_manager();
    user.install_unit("openclaw-gateway.service", AGENT);
    fs::write(user.home().join("gateway"), GATEWAY).unwrap();
    user.shell("systemctl --user enable --now openclaw-gateway").succeed();
    await_agent();
    assert_has(include_str!("../../README.md"), INSTALL);
    assert_has(&shell(&rig, "dpkg --install /mnt/witness.deb").succeed(), "witness service install");
    shell(&rig, INSTALL).succeed();
    assert_has(&shell(&rig, "systemctl show -P FragmentPath witnessd").succeed(), "/lib/systemd/system/");
    let exposure = shell(
        &rig,
        "systemd-analyze --man=no verify witnessd.service witness-anchor.service; systemd-analyze security witnessd",
    )
    .succeed();
    println!("{}", exposure.lines().last().unwrap());
    shell(&rig, "witness verify; ls /usr/share/man/man1/witnessd.1.gz /usr/share/zsh/vendor-completions/_witness")
        .succeed();
    // It would stop the agent.
    std::mem::forget(user);
    reboot(&rig);
}

#[test]
#[ignore = "it needs a boot of its own"]
fn second_the_first_exec_is_on_the_record_and_upgrades_under_load_lose_nothing() {
    let (rig, pid) = (rig(), await_agent());
    let first = || log(&rig, "--kind exec --program dash").with("pid", pid).such(|exec| exec["argv"][0] == "/bin/sh");
    wait_until("the agent's first exec is committed", || !first().is_empty());
    assert_eq!(first().last().unwrap()["argv"][1], "/home/agent/gateway");
    assert_has(&shell(&rig, "witness verify").succeed(), "while nothing ran in");

    let turns = || fs::read_to_string("/home/agent/turns").unwrap().trim().parse().unwrap_or(0);
    for (package, may_repeat) in [("same-probes", false), ("other-probes", true)] {
        let (before, recorder) = (turns(), || shell(&rig, "systemctl show -P MainPID witnessd").succeed());
        let old = recorder();
        fs::write("/home/agent/busy", "").unwrap();
        wait_until("the agent is busy", || fs::exists(format!("/home/agent/turn-{}", before + 1)).unwrap());
        shell(&rig, &format!("dpkg --install /mnt/{package}.deb; rm /home/agent/busy")).succeed();
        wait_until("the agent rests", || turns() > before);
        assert_ne!(recorder(), old);
        let expected = Vec::from_iter((before + 1..=turns()).map(|turn: u64| format!("/home/agent/turn-{turn}")));
        wait_until("all is committed", || !log(&rig, &format!("--path {}", expected.last().unwrap())).is_empty());
        shell(&rig, "witness verify").succeed();
        let made = log(&rig, "--program touch --kind open --path turn-").field("path");
        for path in &expected {
            let times = made.iter().filter(|made| *made == path).count();
            assert!(times == 1 || may_repeat && times == 2, "{path} is on the record {times} times, after {package}");
        }
        println!("{package}: {} turns", expected.len());
    }
    shell(&rig, "systemctl disable witnessd").succeed();
    reboot(&rig);
}

#[test]
#[ignore = "it needs a boot of its own"]
fn third_the_agent_runs_through_a_boot_with_no_recorder() {
    let rig = rig();
    await_agent();
    shell(&rig, "! systemctl is-active witnessd; systemctl enable witnessd").succeed();
    assert_has(&shell(&rig, "witness verify").succeed(), "which may still be at work");
    reboot(&rig);
}

#[test]
#[ignore = "it needs a boot of its own"]
fn fourth_that_boot_is_a_gap_and_a_purge_keeps_the_evidence() {
    let rig = rig();
    assert_eq!(the(log(&rig, "--kind gap"))["cause"], "unwatched");
    shell(&rig, "dpkg --purge witness; [ $(systemctl show -P ActiveState witnessd) = inactive ]").succeed();
    assert_eq!(shell(&rig, "find /etc/systemd -name 'witness*'").succeed(), "");
    shell(&rig, "tar -xf /mnt/witness.tar.gz -C /usr/local --strip-components 1").succeed();
    assert_eq!(shell(&rig, "witness verify --json").finish().exits(3).json()["intact"], true);
    assert!(fs::exists("/etc/witness/keys/witness.key").unwrap());
}
