//! Chains that the Agent Receipts SDK wrote.

use witness_tests::{Rig, Run, assert_has};

fn written(how: &str) -> Rig {
    let rig = Rig::default();
    crate::python(&rig, include_str!("rotating_chain.py"), &[rig.work(""), how.into()]).exits(0);
    rig
}

#[test]
fn the_first_key_verifies_a_chain_only_through_a_signed_rotation() {
    let (rotated, swapped) = (written("rotated"), written("swapped"));
    for chain in ["chain.db", "chain.jsonl"] {
        let verify = |rig: &Rig| rig.witness(&["verify", chain, "--key", "first.pem"]).finish();
        assert_has(&verify(&rotated).exits(0).stdout, "4 receipts in 1 chain");
        assert_has(&verify(&swapped).exits(1).stdout, " 3: its signature does not match");
        assert_has(&rotated.witness(&["verify", chain]).finish().exits(3).stdout, "no trusted key");
    }
}

#[test]
fn another_issuers_receipts_are_listed_as_text_and_filtered() {
    let rig = written("rotated");
    for chain in ["chain.db", "chain.jsonl"] {
        let table = rig.witness(&["log", chain, "--receipts"]).succeed();
        assert!(table.contains("3 success, 0 failure, 1 pending") && table.contains(r"read\x1b[2J"), "{table}");
        assert_eq!(rig.log(&["--ledger", chain, "--receipts", "--status", "success"]).len(), 3);
        rig.witness(&["log", chain]).finish().refuses(2, "give --receipts");
    }
}

#[test]
fn our_own_export_verifies_as_any_issuers_would() {
    let rig = Rig::default();
    rig.record(|| rig.mark("file"));
    rig.witness(&["keys", "rotate"]).succeed();
    rig.record(|| rig.mark("other"));
    rig.witness(&["export"]).succeed();
    rig.command("sh").args(["-c", "cat $(ls -r witness-export/*.jsonl) > all"]).succeed();
    let verdict = rig.witness(&["verify", "all", "--key", "witness-export/witness.pub", "--json"]).finish().exits(0);
    assert_eq!(verdict.json()["receipts"], rig.verify().json()["receipts"]);
}
