//! `witness service`, from programs that no package installed.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use witness_tests::{Events, Rig, Run, STRANGER, as_user, assert_has, the, wait_until};

use crate::rig;

const CONFIG: &str = "/etc/witness/witness.toml";

/// With the machine's own ledger and keys.
pub fn shell(rig: &Rig, script: &str) -> Command {
    let mut command = rig.command("sh");
    command.args(["-ec", script]).env_remove("WITNESS_LEDGER").env_remove("WITNESS_KEYS");
    command
}

#[test]
fn it_is_installed_changed_watched_over_and_taken_away() {
    let rig = rig();
    let run = |script: &str| shell(&rig, script).finish();
    let property = |name: &str| run(&format!("systemctl show -P {name} witnessd")).stdout.trim().to_owned();
    run("/mnt/witness service install --unit nothing-of-the-kind").refuses(2, "no unit is called");
    run("/mnt/witness service install --user 61234 --rules /absent").refuses(2, "cannot read the rules");
    run("/mnt/witness service install --user 61234 --rules /tmp/rules").refuses(2, "others than root can change /tmp");
    assert!(!fs::exists("/etc/witness").unwrap());

    let install =
        "SUDO_UID=61234 /mnt/witness service install --unit system/first --hooks syscalls --archive /var/archive";
    assert_has(&run(install).exits(0).stderr, "the service is recording system/first.service");
    assert_has(&property("ExecStart"), "/usr/local/bin/witnessd");
    assert_eq!(fs::metadata(CONFIG).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(run("stat -c %G /var/lib/witness").stdout, "witness\n");
    run("systemd-run --quiet --unit first sh -c 'while :; do /bin/true; sleep 0.2; done'").exits(0);
    as_user(&mut shell(&rig, "witness verify && witness status"), STRANGER).succeed();

    let (good, first) = (format!("# Mine.\n{}", fs::read_to_string(CONFIG).unwrap()), property("MainPID"));
    fs::write(CONFIG, format!("{good}retian = '1y'\n")).unwrap();
    run("witness service restart").refuses(2, "the nearest is `retain`");
    assert_eq!(property("MainPID"), first);
    fs::write(CONFIG, good).unwrap();
    run("witness service install --unit system/second --max-disk 200MB").exits(0);
    assert_has(&fs::read_to_string(CONFIG).unwrap(), "# Mine.\n");
    let status = run("witness status --json").json();
    assert_eq!(status["scopes"], serde_json::json!(["system/first.service", "system/second.service"]));
    assert_eq!(status["ledger_max_bytes"], 200_000_000);
    // The file is the service's, and no part of a recording that names its own scope and ledger.
    let apart = rig.watch();
    assert_ne!(rig.witness(&["status", "--json"]).finish().json()["ledger_max_bytes"], 200_000_000);
    apart.stop();
    run("witness verify && systemctl restart witness-anchor && ls /var/archive/*/*/00000003.sqlite").exits(0);

    let override_ = "mkdir -p /run/systemd/system/witnessd.service.d; \
        printf '[Service]\\nWatchdogSec=6\\n' > /run/systemd/system/witnessd.service.d/soon.conf";
    run(&format!("{override_}; witness service restart")).exits(0);
    let (watched, began) = (property("MainPID"), property("WatchdogTimestampMonotonic").parse::<u64>().unwrap());
    wait_until("it has outlived the watchdog's patience", || {
        property("WatchdogTimestampMonotonic").parse::<u64>().unwrap() > began + 7_000_000
    });
    assert_eq!(property("MainPID"), watched);
    run(&format!("kill -STOP {watched}")).exits(0);
    wait_until("a stuck recorder is replaced", || {
        property("MainPID") != watched && property("ActiveState") == "active"
    });
    let gaps = Events::parse(&run("witness log --json --kind gap --scope first").stdout);
    assert_eq!(the(gaps)["cause"], "crash");

    run("systemctl stop first; witness service uninstall").exits(0);
    assert_eq!([property("LoadState"), property("ActiveState")], ["not-found", "inactive"]);
    assert_eq!(run("witness verify --json").json()["intact"], true);
    assert!(fs::exists("/etc/witness/keys/witness.key").unwrap() && fs::exists(CONFIG).unwrap());
    run("rm -r /etc/witness /var/lib/witness /usr/local/bin/witness* /run/systemd/system/witnessd*; groupdel witness")
        .exits(0);
}
