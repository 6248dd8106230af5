//! `witnessd --metrics`, read by Prometheus's parser.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use witness_tests::{Cgroup, Events, Rig, Run, Server, assert_has, charter, own_network, the, wait_until};

const ADDRESS: &str = "127.0.0.1:9464";

fn scrape(rig: &Rig) -> Events {
    let url = format!("http://{ADDRESS}/metrics");
    Events::parse(&crate::python(rig, include_str!("read_metrics.py"), &[url.into()]).exits(0).stdout)
}

#[track_caller]
fn value(samples: &Events, name: &str) -> f64 {
    the(samples.with("name", format!("witness_{name}")))["value"].as_f64().unwrap()
}

#[test]
fn they_tell_of_events_losses_pauses_disk_and_anchors() {
    own_network();
    let (rig, broken) = (Rig::default(), Server::start(|_| (500, Vec::new())));
    let odd = Cgroup::create(rig.cgroup.path().join("a\\x2d\"b"));
    let options = ["--metrics", "9464", "--archive", "archive", "--rules", charter::of_each_kind(&rig), "--tsa"];
    let recorder = rig.start(rig.witnessd_here(&options).arg(broken.url()).arg("--cgroup").arg(odd.path()));
    rig.shell("mkdir -p .config/systemd/user");
    let mut agent = rig.inside("sh").args(["-c", "cat taboo; until [ -e go ]; do sleep 0.05; done"]).start();
    charter::await_pause(&rig);
    rig.witness(&["checkpoint"]).succeed();
    let anchor = |name: &str| scrape(&rig).such(|it| it["anchor"].as_str().is_some_and(|it| it.starts_with(name)));
    wait_until("the authority has failed", || value(&anchor("time-stamp"), "anchor_behind") == 1.0);
    let status = || rig.witness(&["status", "--json"]).finish().json();
    wait_until("the archive has the checkpoint", || status()["anchors"][1]["last"].is_string());

    let samples = scrape(&rig);
    assert_eq!(value(&samples, "events_total"), rig.total(&[]) as f64 - rig.log(&["--kind", "breach"]).len() as f64);
    assert_eq!(
        ["pauses_total", "lost_events_total", "storage_fault"].map(|name| value(&samples, name)),
        [1.0, 0.0, 0.0]
    );
    assert_eq!(value(&samples.with("scope", rig.cgroup.path().to_str()), "paused"), 1.0);
    assert_eq!(value(&samples.with("scope", status()["scopes"][1].clone()), "paused"), 0.0);
    assert!(value(&samples, "lag_seconds") > 0.0 && value(&samples, "disk_free_bytes") > 0.0);
    let (size, bytes) = (fs::metadata(rig.segment(1)).unwrap().len() as f64, value(&samples, "ledger_bytes"));
    assert!(size < bytes && bytes < value(&samples, "ledger_max_bytes"));
    let ages = ["archive", "time-stamp"].map(|name| value(&anchor(name), "anchor_age_seconds"));
    assert!(ages[0] < ages[1] && value(&anchor("archive"), "anchor_behind") == 0.0);
    assert_has(&rig.witness(&["status"]).succeed(), "has taken nothing yet; it is behind");
    for name in samples.field("name") {
        assert_has(include_str!("../../docs/operating.md"), &format!("`{}`", name.as_str().unwrap()));
    }
    rig.file("go", "", 0o644);
    rig.witness(&["resume"]).succeed();
    agent.wait();
    recorder.stop();
}

#[test]
fn neither_a_taken_port_nor_a_crowd_of_clients_stops_the_recorder_or_a_scraper() {
    own_network();
    let (rig, squatter) = (Rig::default(), TcpListener::bind(ADDRESS).unwrap());
    let recorder = rig.start(&mut rig.witnessd_here(&["--metrics", ADDRESS]));
    rig.mark("while-taken");
    wait_until("it says so", || recorder.said().contains("cannot serve metrics"));
    drop(squatter);
    wait_until("it has the port", || recorder.said().contains("metrics are at"));

    let _idle = Vec::from_iter((0..500).map(|_| TcpStream::connect(ADDRESS).unwrap()));
    assert!(value(&scrape(&rig), "events_total") > 0.0);
    assert!(fs::read_dir(format!("/proc/{}/fd", recorder.process.pid())).unwrap().count() < 200);
    let (mut greedy, mut answer) = (TcpStream::connect(ADDRESS).unwrap(), [0; 12]);
    let _cut_off = write!(greedy, "GET /metrics HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(20_000));
    greedy.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 431");
    recorder.stop();
}
