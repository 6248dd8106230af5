use std::net::TcpListener;

use serde_json::json;
use witness_tests::{Events, Recorder, Rig, Run, Server, assert_fields, assert_has, the, wait_until};

fn alerting(rig: &Rig, url: &str) -> Recorder {
    rig.start(rig.witnessd_here(&["--preview", "true"]).env("WITNESS_WEBHOOK", format!("{url}/hook-secret")))
}

fn alerts(server: &Server) -> Events {
    Events::parse(&server.accepted().join("\n"))
}

#[test]
fn a_finding_and_a_gap_reach_a_webhook_that_fails_at_first_with_no_argument_in_them() {
    let mut statuses = [503, 429].into_iter();
    let (rig, server) = (Rig::default(), Server::start(move |_| (statuses.next().unwrap_or(200), Vec::new())));
    let key = rig.file(".ssh/id\n\"forged", "", 0o600);
    rig.watch().stop();
    rig.shell(": while nobody watches");
    let recorder = alerting(&rig, &server.url());
    rig.shell("cat .ssh/id* # an-argument");
    wait_until("both alerts have come", || server.accepted().len() == 2);
    wait_until("both are in the log", || recorder.said().contains("kind=\"finding\""));

    let (finding, receipt) = (the(alerts(&server).kind("finding")), &the(rig.events().on(key))["receipt"]);
    assert_fields(
        &finding,
        json!({ "rule": "ssh-credential", "risk": "high", "program": "/usr/bin/cat", "receipt": receipt }),
    );
    assert_eq!(the(alerts(&server).kind("gap"))["receipt"], the(rig.events().kind("gap"))["receipt"]);
    let said = recorder.said();
    assert_has(&said, r#"/.ssh/id\n\"forged" pid="#);
    assert_has(&said, "kind=\"gap\"");
    for told in [said, server.accepted().concat()] {
        assert!(!told.contains("an-argument") && !told.contains("hook-secret"), "{told}");
    }
}

#[test]
fn a_flood_of_findings_is_counted_and_a_graver_one_gets_through() {
    let (rig, server) = (Rig::default(), Server::saying(""));
    let recorder = alerting(&rig, &server.url());
    rig.shell("cat $(seq -f .ssh/%g 2000) 2> /dev/null; : > ../keys/mine");
    wait_until("the graver one has come", || !alerts(&server).with("rule", "witness-tampering").is_empty());
    recorder.stop();
    let flood = alerts(&server).with("rule", "ssh-credential");
    let suppressed: u64 = flood.iter().filter_map(|alert| alert["suppressed"].as_u64()).sum();
    assert!(flood.len() < 200, "{}", flood.len());
    assert_eq!(flood.len() as u64 + suppressed, 2000);
}

#[test]
fn a_webhook_that_never_answers_holds_nothing_up() {
    let (rig, deaf) = (Rig::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let recorder = alerting(&rig, &format!("http://{}", deaf.local_addr().unwrap()));
    rig.shell(": > .bashrc");
    let _held_open = deaf.accept().unwrap();
    rig.shell("cat $(seq -f .ssh/%g 2000) 2> /dev/null; :");
    rig.mark("later");
    recorder.stop();
    assert_eq!(rig.log(&["--secrets"]).total(), 2000);
    rig.verify().exits(0);
}

#[test]
fn a_webhook_that_is_no_url_is_refused_without_being_printed() {
    let refusal = Rig::default().witnessd_here(&["--webhook", "example.test/hook-secret"]).finish();
    assert!(!refusal.stderr.contains("hook-secret"));
    refusal.refuses(2, "starts with https://");
}
