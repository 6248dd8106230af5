//! `cargo xtask guest` runs each of these in a boot of its own, on one disk.

use std::fs;
use std::process::Command;

use witness_tests::{Rig, Run, binary, the};

use crate::rig;

const SCOPE: &str = "/sys/fs/cgroup/powered";

fn lasting(mut command: Command) -> Command {
    command.env("WITNESS_LEDGER", "/mnt/ledger").env("WITNESS_KEYS", "/mnt/keys");
    command
}

fn watch(rig: &Rig) -> (witness_tests::Cgroup, witness_tests::Recorder) {
    (witness_tests::Cgroup::create(SCOPE.into()), rig.start(&mut lasting(rig.witnessd(&["--cgroup", SCOPE]))))
}

fn committed(rig: &Rig) -> witness_tests::Events {
    witness_tests::Events::parse(&lasting(rig.witness(&["log", "--json", "--kind", "exec,gap"])).succeed())
}

#[test]
#[ignore = "it cuts the power"]
fn cut_under_load() {
    let rig = rig();
    let (scope, _recorder) = watch(&rig);
    let _agent = scope.command(binary("actor")).args(["short-lives", "1000000"]).start();
    witness_tests::wait_until("much is committed", || committed(&rig).len() > 100);
    fs::write("/proc/sysrq-trigger", "b").unwrap();
}

#[test]
#[ignore = "it follows a power cut"]
fn the_ledger_is_intact_and_the_hole_is_declared() {
    let rig = rig();
    let verify = || lasting(rig.witness(&["verify", "--json"])).finish().exits(3).json();
    assert_eq!(verify()["intact"], true);
    watch(&rig).1.stop();
    assert_eq!(verify()["intact"], true);
    assert!(committed(&rig).execs().len() >= 100);
    assert_eq!(the(committed(&rig).kind("gap"))["cause"], "crash");
}
