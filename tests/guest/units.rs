use std::fs;
use std::process::Command;

use witness_tests::{Rig, Run, assert_has};

use crate::account::Account;
use crate::rig;

const LIVES: usize = 21;
const UNIT: &str = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=exec\nExecStart=/bin/sleep 1000\n";

/// `systemctl` is a shell whose first argument starts a systemctl command.
fn first_exec_of_every_life_is_recorded(rig: &Rig, unit: &str, scope: &str, mut systemctl: Command) {
    let recorder = rig.start(&mut rig.witnessd(&["--unit", unit]));
    assert_has(&recorder.said(), "waiting for it to start");
    let pids = systemctl.args([unit, &LIVES.to_string()]).succeed();
    recorder.stop();
    rig.verify().exits(0);
    let execs = rig.events().kind("exec").with("program", "/usr/bin/sleep").with("scope", scope);
    assert_eq!(
        execs.field("pid").iter().map(ToString::to_string).collect::<Vec<_>>(),
        pids.lines().collect::<Vec<_>>()
    );
    assert_eq!(execs.len(), LIVES);
}

fn restarts(systemctl: &str) -> String {
    format!("for _ in $(seq $1); do {systemctl} restart $0; {systemctl} show -P MainPID $0; done; {systemctl} stop $0")
}

#[test]
fn a_system_unit_is_awaited_and_followed() {
    let rig = rig();
    fs::write("/etc/systemd/system/system-agent.service", UNIT).unwrap();
    let mut shell = rig.command("sh");
    shell.args(["-ec", &restarts("systemctl")]);
    first_exec_of_every_life_is_recorded(&rig, "system-agent", "system/system-agent.service", shell);
}

#[test]
fn a_user_unit_is_awaited_and_followed() {
    let rig = rig();
    let user = Account::create(&rig, "follower").with_manager();
    user.install_unit("user-agent.service", UNIT);
    let scope = format!("{}/user-agent.service", user.uid);
    first_exec_of_every_life_is_recorded(&rig, "user-agent.service", &scope, user.shell(&restarts("systemctl --user")));
}
