//! A verifier that was written from docs/format.md alone, on another Ed25519 and another ML-DSA.

use std::fs;

use witness_tests::{Rig, Run, charter, forgery};

#[track_caller]
fn both_exit(rig: &Rig, code: i32) {
    let arguments = [rig.ledger(), rig.keys(), rig.work("first")];
    let theirs = crate::python(rig, include_str!("second_verifier.py"), &arguments).exits(code);
    let ours = rig.witness(&["verify", "--json", "--key", "first"]).finish().exits(code).json();
    if code != 1 {
        let (theirs, checkpoints) = (theirs.json(), fs::read_dir(rig.ledger().join("checkpoints")).unwrap().count());
        assert_eq!([&theirs["receipts"], &theirs["events"]], [&ours["receipts"], &ours["events"]]);
        assert_eq!(theirs["checkpoints"], checkpoints);
    }
}

#[test]
fn a_second_verifier_agrees_on_a_long_life_and_on_each_change_to_it() {
    witness_tests::own_network();
    let rig = Rig::default();
    rig.record(|| rig.mark("pruned"));
    fs::write(rig.work("first"), rig.witness(&["keys", "show"]).succeed()).unwrap();
    rig.record_with(&["--claims-socket", "claims", "--rules", charter::of_each_kind(&rig)], || {
        charter::cause_each_decision(&rig);
        rig.act(&["every-change"]);
        witness_tests::Puppet::of(&rig).say_one_of_each(&rig);
        rig.witness(&["checkpoint"]).succeed();
        rig.shell("cat first first first missing; sh -c 'kill $$'; :");
        rig.witness(&["keys", "rotate"]).succeed();
        rig.act(&["every-socket"]);
    });
    rig.witness(&["forget", "2"]).succeed();
    rig.witness(&["prune", "--through", "1"]).succeed();
    both_exit(&rig, 0);

    let shell =
        |script: &str| drop(rig.command("sh").args(["-ec", &format!("cd $WITNESS_LEDGER; {script}")]).succeed());
    shell("cp -a . ../original");
    let changes: [(i32, &dyn Fn()); 10] = [
        (1, &|| forgery::replace_in_exec(&rig.segment(2), r#""uid":0"#, r#""uid":1"#)),
        (1, &|| forgery::edit_exec(&rig.segment(2), |receipts, exec| receipts[exec].body[9] ^= 1)),
        (1, &|| forgery::edit_exec(&rig.segment(4), |receipts, exec| drop(receipts.remove(exec)))),
        (1, &|| shell("rm 00000002.sqlite")),
        (1, &|| shell("rm 00000006.sqlite")),
        (1, &|| shell("rm 00000004.key")),
        (1, &|| shell("rm rotations/*")),
        (1, &|| shell("sed -i '$d' checkpoints/00000004-end.checkpoint")),
        (3, &|| shell("rm checkpoints/00000004-end.checkpoint")),
        (3, &|| (rig.shell(": while nobody watches"), rig.watch().stop()).1),
    ];
    for (code, change) in changes {
        shell("rm -r *; cp -a ../original/. .");
        change();
        both_exit(&rig, code);
    }
}
