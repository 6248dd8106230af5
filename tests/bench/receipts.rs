//! Signing, storing and verifying, beside Obsigna and GuardClaw.

use std::fs;

use witness_tests::{Rig, Run, provided};

use crate::figures::{AGAINST_TARGETS, Samples, at_least, milliseconds, row, table};
use crate::recorder::{forget, whole};

/// Their events fit in the part of the ring that has no brake.
const EXECS: usize = 20_000;
/// The peers sync each receipt, so they get through few. They verify them several times over.
const PEER_RECEIPTS: usize = 600;

/// Receipts a second: signed and stored, verified, and verified as any issuer's are.
fn witness(rig: &Rig) -> [f64; 3] {
    // The recorder is timed as it works off a ring that was filled while it stood still.
    let recorder = rig.watch();
    recorder.process.suspend();
    rig.act(&["exec-loop", "./nothing", &EXECS.to_string()]);
    let signing = milliseconds(|| {
        recorder.process.resume();
        recorder.stop();
    });
    let mut receipts = 0.0;
    let verifying = milliseconds(|| receipts = whole(rig).0);
    assert!(receipts > EXECS as f64);
    rig.witness(&["export"]).succeed();
    rig.command("sh").args(["-c", "mv witness-export/*.jsonl chain; rm -r witness-export"]).succeed();
    let exported = milliseconds(|| drop(rig.witness(&["verify", "chain"]).succeed()));
    forget(rig);
    [signing, verifying, exported].map(|taken| 1e3 * receipts / taken)
}

pub fn peer(rig: &Rig, tool: &str) -> [f64; 2] {
    let directory = tempfile::tempdir_in(rig.work("")).unwrap();
    let mut python = rig.command(provided("WITNESS_PYTHON"));
    python.args(["-c", include_str!("receipt_tools.py"), tool, &PEER_RECEIPTS.to_string()]).arg(directory.path());
    serde_json::from_str(&python.succeed()).unwrap()
}

pub fn beside_the_receipt_tools() {
    let rig = Rig::default();
    fs::write(rig.work("nothing.c"), "int main(void) {}").unwrap();
    rig.command("cc").args(["-static", "-o", "nothing", "nothing.c"]).succeed();
    let (mut rates, mut exported): ([[Samples; 2]; 3], Samples) = Default::default();
    for _ in 0..3 {
        let [signed, verified, as_any_issuers] = witness(&rig);
        exported.push(as_any_issuers);
        let round = [[signed, verified], peer(&rig, "obsigna"), peer(&rig, "guardclaw")];
        rates.iter_mut().flatten().zip(round.concat()).for_each(|(samples, rate)| samples.push(rate));
    }
    table("Receipts a second", &["", "Signed and stored", "Verified"]);
    for (name, [signed, verified]) in ["Witness", "Obsigna", "GuardClaw"].iter().zip(&rates) {
        row(&[name, signed, verified]);
    }
    row(&[&"Witness, on JSON lines", &"", &exported]);
    table("Receipts", AGAINST_TARGETS);
    for (step, (name, least)) in [("signing", 25_000.0), ("verifying", 35_000.0)].into_iter().enumerate() {
        let [ours, obsigna, guardclaw] = rates.each_ref().map(|rates| rates[step].median());
        at_least(name, ours, least, "a second");
        at_least(&format!("{name}, against Obsigna"), ours / obsigna, 10.0, "times");
        at_least(&format!("{name}, against GuardClaw"), ours / guardclaw, 10.0, "times");
    }
}
