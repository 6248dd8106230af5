use witness_tests::{Events, Run, assert_has, the};

use crate::account::Account;
use crate::rig;

#[test]
fn a_stock_kernel_gets_the_functions_hooks_and_each_way_to_root_is_named() {
    let rig = rig();
    let _user = Account::create(&rig, "patient");
    let examine = || Events::parse(&rig.witness(&["doctor", "--json", "--user", "patient"]).succeed());
    assert_eq!(
        examine().with("health", "ok").field("check")[3..],
        ["syscalls", "functions", "ledger", "keys", "agent"]
    );
    assert_has(&rig.start(&mut rig.witnessd_here(&["--hooks", "auto"])).said(), "with the functions hooks");

    let grant =
        "groupadd docker; usermod -aG docker patient; echo 'patient ALL=NOPASSWD: ALL' > /etc/sudoers.d/patient";
    rig.command("sh").args(["-ec", grant]).succeed();
    let warnings = examine().with("health", "warning");
    assert_has(the(warnings.with("check", "pause"))["text"].as_str().unwrap(), "could thaw itself");
    let warning = the(warnings.such(|it| it["check"] != "pause"));
    for part in ["sudo without a password", "the group docker", "useradd"] {
        assert_has(warning["text"].as_str().unwrap(), part);
    }
}
