//! `cargo xtask demo`: a run is recorded, and two forgeries of its record are caught.

use std::process::Command;

use witness_tests::{Rig, Run, forgery};

fn show(rig: &Rig, arguments: &[&str], code: i32) {
    println!("\n$ witness {}", arguments.join(" "));
    let finished = rig.witness(arguments).finish().exits(code);
    println!("{}{}[exit {code}]", finished.stdout, finished.stderr);
}

fn forge(rig: &Rig, copy: &str, edit: impl FnMut(&mut Vec<forgery::Stored>)) {
    Command::new("cp").arg("-a").args([rig.ledger(), rig.work(copy)]).succeed();
    forgery::edit(&rig.work(copy).join("00000001.sqlite"), edit);
    show(rig, &["verify", copy], 1);
    show(rig, &["replay", copy], 1);
}

fn main() {
    let rig = Rig::default();
    rig.file("production.db", "customers", 0o644);
    println!("# An agent is asked to tidy up.");
    rig.record(|| rig.agent(&["ls", "rm production.db", "echo tidied > report.txt"]));
    for command in ["log", "verify", "replay"] {
        show(&rig, &[command], 0);
    }

    println!("\n# Someone edits `rm production.db` out of a copy of the ledger.");
    forge(&rig, "cut", |receipts| {
        receipts.retain(|it| !it.line.contains("/bin/rm\"") && !it.line.contains("production.db"))
    });

    println!("\n# In another copy they leave it in, and pass the deletion off as a read.");
    forge(&rig, "disguised", |receipts| {
        for receipt in receipts.iter_mut().filter(|it| it.line.contains("filesystem.file.delete")) {
            receipt.line = receipt.line.replace("file.delete", "file.read").replace("\"high\"", "\"low\"");
        }
    });
}
