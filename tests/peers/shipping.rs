//! The recipe for a log store, against a real OpenSearch.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;

use serde_json::Value;
use witness_tests::{Rig, Run, Running, STRANGER, as_user, binary, own_network, provided, wait_until};

const INDEX: &str = "http://127.0.0.1:9200/witness";

/// It will not run as root, and writes where it is installed.
fn opensearch(rig: &Rig) -> Running {
    let (home, java) = (rig.work("opensearch"), rig.work("java"));
    rig.command("cp")
        .arg("-rL")
        .args([provided("WITNESS_OPENSEARCH").join("libexec/opensearch"), home.clone()])
        .succeed();
    rig.command("cp").arg("-r").args([provided("WITNESS_JAVA"), java.clone()]).succeed();
    rig.command("chown").args(["-R", &STRANGER.to_string()]).arg(&home).succeed();
    let mut server = rig.command(home.join("bin/opensearch"));
    server.args(["-Ediscovery.type=single-node", "-Ecluster.routing.allocation.disk.threshold_enabled=false"]);
    server.env("OPENSEARCH_JAVA_HOME", java).env("OPENSEARCH_TMPDIR", &home);
    let mut server = as_user(server.stdout(File::create(rig.path("opensearch.log")).unwrap()), STRANGER).start();
    wait_until("OpenSearch answers", || {
        assert!(server.is_running(), "{}", fs::read_to_string(rig.path("opensearch.log")).unwrap());
        ask(rig, "http://127.0.0.1:9200/_cluster/health")["status"] == "green"
    });
    server
}

fn ask(rig: &Rig, url: &str) -> Value {
    serde_json::from_str(&rig.command("curl").args(["--silent", url]).finish().stdout).unwrap_or_default()
}

fn ship(rig: &Rig) -> Running {
    let script = include_str!("../../examples/ship_to_opensearch.py");
    let mut shipper = rig.command(provided("WITNESS_PYTHON"));
    shipper.args(["-c", script, INDEX, "cursor"]).env("PATH", binary("witness").parent().unwrap()).start()
}

#[test]
fn every_event_arrives_once_though_the_shipper_stops_and_forgets_its_last_step() {
    own_network();
    let rig = Rig::default();
    let _store = opensearch(&rig);
    let arrives = || {
        wait_until("the store has each event once", || {
            ask(&rig, &format!("{INDEX}/_refresh"));
            ask(&rig, &format!("{INDEX}/_count"))["count"] == rig.log(&[]).len()
        });
    };
    rig.record(|| rig.mark("before-the-first-start"));
    let (recorder, shipper) = (rig.watch(), ship(&rig));
    rig.inside("touch").arg(OsStr::from_bytes(b"\xff\n\"")).arg("2027-01-01").succeed();
    rig.act(&["huge-exec", "3000000"]);
    rig.mark("while-shipping");
    arrives();
    let earlier = fs::read(rig.work("cursor")).unwrap();
    rig.mark("shipped-twice");
    arrives();

    drop(shipper);
    fs::write(rig.work("cursor"), earlier).unwrap();
    rig.mark("while-stopped");
    recorder.stop();
    rig.record(|| rig.mark("in-another-segment"));
    rig.command("curl")
        .args(["--fail", "-X", "POST", &format!("{INDEX}/_delete_by_query?refresh&q=path:*first-start")])
        .succeed();
    let _shipper = ship(&rig);
    let found = |name: &str| {
        ask(&rig, &format!("{INDEX}/_refresh"));
        ask(&rig, &format!("{INDEX}/_count?q=path:*{name}"))["count"].as_u64().unwrap()
    };
    wait_until("all but the deleted one are there", || {
        found("in-another-segment") == 1 && { ask(&rig, &format!("{INDEX}/_count"))["count"] == rig.log(&[]).len() - 1 }
    });
    // What was deleted would have come again, had it started from the beginning.
    assert_eq!(["first-start", "shipped-twice", "while-stopped"].map(found), [0, 1, 1]);
}
