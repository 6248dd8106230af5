//! Pausing a unit of a real systemd.

use witness_tests::{Run, charter, wait_until};

use crate::rig;

#[test]
fn a_paused_unit_that_is_started_again_is_frozen_again_until_it_is_resumed() {
    let rig = rig();
    let [option, file] = charter::of(&rig, "scopes = 'paused'\nreads = { forbid = 'taboo', response = 'pause' }");
    let _recorder = rig.start(&mut rig.witnessd(&["--unit", "system/paused.service", option, file]));
    let start = |script: &str| {
        let mut run = rig.command("systemd-run");
        run.args(["--unit=paused", "--collect", "--same-dir", "sh", "-c", script]).succeed();
    };
    let state = || std::fs::read_to_string("/sys/fs/cgroup/system.slice/paused.service/cgroup.events");
    let is_frozen = || state().is_ok_and(|state| state.contains("frozen 1"));
    start("cat taboo; sleep 1000");
    wait_until("it is paused", || is_frozen() && !rig.log(&["--kind", "pause"]).is_empty());

    rig.command("systemctl").args(["kill", "--signal=KILL", "paused"]).succeed();
    wait_until("it has gone", || {
        state().is_err() && rig.command("systemctl").args(["status", "paused"]).finish().status.code() == Some(4)
    });
    start("until [ -e go ]; do sleep 0.1; done; : > finished");
    wait_until("the new cgroup is frozen", is_frozen);
    rig.file("go", "", 0o644);
    rig.witness(&["resume", "paused"]).succeed();
    rig.await_path("finished");
    assert!(rig.log(&["--kind", "thaw"]).is_empty());
}
