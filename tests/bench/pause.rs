//! How soon a mass deletion is frozen.

use witness_tests::{Rig, Run, charter, the};

use crate::figures::{AGAINST_TARGETS, Samples, at_most, table};

const FILES: usize = 100_000;
const LIMIT: u64 = 200;
const ROUNDS: usize = 20;

pub fn from_breach_to_freeze() {
    let rig = Rig::default();
    rig.plant_tree(FILES);
    rig.command("sync").succeed();
    let rules = charter::of(&rig, &format!("deleted = {{ max = {LIMIT}, response = 'pause' }}"));
    let (mut delays, mut losses) = (Samples::default(), Samples::default());
    for _ in 0..ROUNDS {
        let recorder = rig.start(&mut rig.witnessd_here(&rules));
        let rm = rig.inside("rm").args(["-rf", "tree"]).start();
        // Reading the ledger meanwhile would take one of the CPUs.
        witness_tests::wait_until("it is frozen", || rig.cgroup.is_frozen());
        charter::await_pause(&rig);
        drop(rm);
        let pause = the(rig.log(&["--kind", "pause"]));
        delays.push(pause["microseconds"].as_f64().unwrap() / 1e3);
        losses.push(pause["during"]["delete"].as_f64().unwrap_or(0.0));
        rig.witness(&["resume"]).succeed();
        recorder.stop();
        crate::recorder::forget(&rig);
    }
    table(&format!("From the breach of {LIMIT} deletions to the freeze"), AGAINST_TARGETS);
    at_most("half of the runs", delays.median(), 20.0, "ms");
    at_most("the slowest", delays.quantile(1.0), 20.0, "ms");
    println!("\nFiles deleted meanwhile: {losses}, and {} at most.", losses.quantile(1.0));
}
