use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use witness_tests::{Rig, Run, assert_has, wait_until};

use crate::account::{Account, PASSWORD};
use crate::rig;

/// Runs the lines on a terminal, types the password when asked, and returns all that the terminal showed.
fn typed(rig: &Rig, user: &Account, lines: &str) -> String {
    let screen = rig.work("screen");
    let mut shell = user.shell(r#"exec script -qec "$0" /dev/null"#);
    shell.arg(lines).env_remove("WITNESS_LEDGER").env_remove("WITNESS_KEYS");
    let mut terminal = shell.stdin(Stdio::piped()).stdout(File::create(&screen).unwrap()).start();
    let shown = || std::fs::read_to_string(&screen).unwrap();
    wait_until("sudo asks for the password", || shown().contains("password for"));
    writeln!(terminal.0.stdin.as_ref().unwrap(), "{PASSWORD}").unwrap();
    assert!(terminal.wait().success(), "{}", shown());
    shown()
}

const TRY_FOR_ROOT: &str = "sh -c 'echo ran as $(id -u) with $GIVEN; sudo -n true || echo no ticket'";

#[test]
fn witness_run_asks_for_root_and_the_command_gets_none_of_it() {
    let rig = rig();
    for (name, prefix) in [("plain", ""), ("eager", "sudo")] {
        let user = Account::create(&rig, name);
        let shown =
            typed(&rig, &user, &format!("GIVEN=kept {prefix} /mnt/witness run -- {TRY_FOR_ROOT} && witness verify"));
        for part in [&format!("ran as {} with kept", user.uid), "no ticket\r", "/usr/bin/id", "Intact and complete"] {
            assert_has(&shown, part);
        }
    }
}

#[test]
fn the_operators_three_commands_work_as_typed() {
    let rig = rig();
    let user = Account::create(&rig, "operator-a").with_manager();
    user.install_unit("gateway.service", "[Service]\nType=oneshot\nExecStart=/bin/cat /etc/hostname\n");
    let lines = "sudo -v; sudo /mnt/witnessd --unit gateway.service 2> ~/said < /dev/null & \
        until grep -q watching ~/said; do sleep 0.1; done; systemctl --user start gateway; \
        until witness log --kind exit 2>&- | grep -q 'exit 0'; do sleep 0.1; done; \
        witness log --program cat && witness verify; sudo kill $!; wait";
    let shown = typed(&rig, &user, lines);
    for part in ["read     /etc/hostname", "arguments are sealed", "Intact and complete", "still recording"] {
        assert_has(&shown, part);
    }
}
