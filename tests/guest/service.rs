//! The recorder as a service, whose hooks outlive it in systemd's file descriptor store.

use std::fs;

use serde_json::json;
use witness_tests::{Events, Puppet, Rig, Run, assert_fields, now, the, wait_until};

use crate::rig;

const UNIT: &str = "/etc/systemd/system/witnessd.service";

struct Service<'a>(&'a Rig);

impl<'a> Service<'a> {
    fn start(rig: &'a Rig) -> Self {
        let command = format!(
            "ExecStart=/mnt/witnessd --cgroup {} --ledger {} --keys {} --hooks {}",
            rig.cgroup.path().display(),
            rig.ledger().display(),
            rig.keys().display(),
            std::env::var("WITNESS_HOOKS").unwrap_or("auto".into())
        );
        let example = include_str!("../../witness-user/service/witnessd.service").lines();
        let lines: Vec<_> = example.map(|line| if line.starts_with("ExecStart=") { &command } else { line }).collect();
        fs::write(UNIT, lines.join("\n")).unwrap();
        rig.command("systemctl").arg("daemon-reload").succeed();
        let service = Self(rig);
        service.control(&["start"]);
        service
    }

    fn control(&self, arguments: &[&str]) -> String {
        self.0.command("systemctl").args(arguments).arg("witnessd").succeed()
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        self.control(&["stop"]);
        fs::remove_file(UNIT).unwrap();
    }
}

#[test]
fn a_restart_under_load_misses_nothing_and_is_no_gap() {
    let rig = rig();
    let service = Service::start(&rig);
    let script = "i=0; until [ -e end ]; do i=$((i+1)); touch turn-$i; done; echo $i > turns";
    let mut agent = rig.inside("sh").args(["-c", script]).start();
    (0..3).for_each(|_| drop(service.control(&["restart"])));
    fs::write(rig.work("end"), "").unwrap();
    agent.wait();
    drop(service);
    assert!(rig.segment(4).exists());
    rig.verify().exits(0);
    let (events, turns) = (rig.events(), fs::read_to_string(rig.work("turns")).unwrap().trim().parse().unwrap());
    let made = events.flagged("created").with("program", "/usr/bin/touch");
    assert!(made.field("path").into_iter().eq((1..=turns).map(|turn| json!(rig.work(format!("turn-{turn}"))))));
    assert_eq!(events.execs().with("program", "/usr/bin/touch").len(), turns);
}

#[test]
fn what_happens_while_a_killed_recorder_comes_back_is_recorded_and_the_crash_is_declared() {
    let rig = rig();
    let service = Service::start(&rig);
    service.control(&["kill", "--signal", "STOP"]);
    rig.shell(": > unread");
    service.control(&["kill", "--signal", "KILL"]);
    rig.shell(": > meanwhile");
    wait_until("the next recorder starts", || rig.segment(2).exists());
    rig.mark("after");
    drop(service);
    assert_eq!(rig.verify().exits(3).json()["intact"], true);
    let events = rig.events();
    assert_eq!(the(events.kind("gap"))["cause"], "crash");
    for name in ["unread", "meanwhile", "after"] {
        assert_eq!(the(events.on(rig.work(name)))["program"], "/usr/bin/dash");
    }
}

#[test]
fn a_transcript_is_signed_across_a_restart_and_up_to_the_stop() {
    let rig = rig();
    let (service, mut agent) = (Service::start(&rig), Puppet::of(&rig));
    for step in ["restart", "stop"] {
        let call = json!({"type": "toolCall", "id": step, "name": "exec", "arguments": {"command": step}});
        let entry = json!({"id": step, "timestamp": now(), "message": {"role": "assistant", "content": [call]}});
        agent.order(&["append", "agents/main/sessions/one.jsonl", &format!("{entry}\n")]);
        agent.shell(step);
        service.control(&[step]);
    }
    let all = rig.witness(&["reconcile", "--json"]).finish().exits(0).json();
    assert_eq!(all["calls"].as_array().unwrap().iter().filter(|call| call["receipt"].is_string()).count(), 2);
}

#[test]
fn a_finding_reaches_the_journal_with_its_fields() {
    let rig = rig();
    let _service = Service::start(&rig);
    rig.shell(": > .bashrc # an-argument");
    let path = format!("WITNESS_PATH={}", rig.work(".bashrc").display());
    let entries = || Events::parse(&rig.command("journalctl").args(["--output=json", &path]).succeed());
    wait_until("the journal has it", || !entries().is_empty());
    let (entry, receipt) = (the(entries()), &the(rig.events().with_findings())["receipt"]);
    assert_fields(&entry, json!({ "WITNESS_RULE": "shell-startup", "WITNESS_RECEIPT": receipt, "PRIORITY": "4" }));
    assert!(!entry.to_string().contains("an-argument"));
}
