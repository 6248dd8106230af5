//! The operator's own rules.

use nix::sys::signal::Signal;
use serde_json::json;
use witness_tests::{Rig, Run, assert_fields, assert_has, the, wait_until};

const RULES: &str = r#"
[findings.customer-data]
why = "It holds personal data."
when = { on = "read", path = "customers/*.csv" }

[findings.shell-startup]
risk = "critical"

[[silence]]
finding = "ssh-credential"
reason = "The deploy key is the agent's to use."
when.path = "~/.ssh/deploy"
"#;

#[test]
fn rules_are_added_raised_and_silenced_and_a_silenced_event_is_still_recorded() {
    let rig = Rig::default();
    let [data, deploy, other] = ["customers/a.csv", ".ssh/deploy", ".ssh/other"].map(|name| rig.file(name, "", 0o600));
    rig.file("rules.toml", RULES, 0o644);
    let events = rig.record_with(&["--rules", "rules.toml"], || drop(rig.shell("cat customers/* .ssh/* > .bashrc")));
    assert_fields(&the(events.on(data)), json!({ "findings": ["customer-data"], "risk": "high" }));
    assert_fields(&the(events.on(rig.work(".bashrc"))), json!({ "findings": ["shell-startup"], "risk": "critical" }));
    assert_fields(&the(events.on(deploy)), json!({ "findings": [], "risk": "low" }));
    assert_fields(&the(events.on(other)), json!({ "findings": ["ssh-credential"] }));

    let listed = rig.witness(&["rules", "list", "--rules", "rules.toml"]).succeed();
    assert_has(&listed, "customer-data  high, yours\n    It holds personal data.");
    assert_has(&listed, "silenced in part by you: The deploy key is the agent's to use.");
    // The ledger has the rules' text.
    std::fs::remove_file(rig.work("rules.toml")).unwrap();
    assert_has(&rig.witness(&["log"]).succeed(), "high customer-data: It holds personal data.");
}

#[test]
fn check_says_what_a_file_does_or_where_it_is_wrong_and_a_recorder_agrees() {
    let rig = Rig::default();
    let check = |text: &str| rig.witness(&["rules", "check"]).arg(rig.file("rules.toml", text, 0o644)).finish();
    let from_windows = format!("\u{feff}{}", RULES.replace('\n', "\r\n"));
    for text in [RULES, &from_windows] {
        let expected = "adds 1 rule (customer-data), raises or widens 1 rule (shell-startup), and has 1 silence";
        assert_has(&check(text).exits(0).stdout, expected);
    }
    check(&RULES.replace("risk =", "rsik =")).refuses(1, "rules.toml, line 7: unknown field `rsik`");
    rig.witnessd_here(&["--rules", "rules.toml"]).finish().refuses(2, "rules.toml, line 7: unknown field `rsik`");
    rig.witnessd_here(&["--rules", "absent.toml"]).finish().refuses(2, "cannot read the rules in");
}

#[test]
fn sighup_takes_new_rules_into_a_new_segment_and_a_bad_file_leaves_the_old() {
    let rig = Rig::default();
    let data = rig.file("customers/a.csv", "", 0o644);
    rig.file("rules.toml", "", 0o644);
    let recorder = rig.start(&mut rig.witnessd_here(&["--rules", "rules.toml"]));
    rig.shell("cat customers/a.csv");
    for (text, answer) in [(RULES, "reloaded the rules, into segment 2"), ("\n[findings", "line 2")] {
        rig.file("rules.toml", text, 0o644);
        recorder.process.signal(Signal::SIGHUP);
        wait_until("the recorder answers", || recorder.said().contains(answer));
        rig.shell("cat customers/a.csv");
    }
    recorder.stop();
    assert_eq!(
        rig.events().on(data).field("findings"),
        [json!([]), json!(["customer-data"]), json!(["customer-data"])]
    );
    assert!(rig.segment(2).exists() && !rig.segment(3).exists());
    rig.verify().exits(0);
}
