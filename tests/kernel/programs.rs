//! Which file ran: its hash, or why there is none.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use witness_tests::{Rig, Run, assert_fields, the};

fn sha256(path: impl AsRef<Path>) -> String {
    Command::new("sha256sum").arg(path.as_ref()).succeed()[..64].to_owned()
}

#[test]
fn an_exec_has_the_hash_of_the_file_as_it_was_when_it_ran() {
    let rig = Rig::default();
    let events = rig.record(|| {
        for (round, program) in ["/bin/true", "/bin/false"].into_iter().enumerate() {
            rig.command("cp").args([program, "tool"]).succeed();
            (0..2).for_each(|_| drop(rig.inside("./tool").finish()));
            rig.mark(&format!("hashed-{round}"));
        }
    });
    let (first, second) = (sha256("/bin/true"), sha256("/bin/false"));
    assert_eq!(events.execs().on(rig.work("tool")).field("sha256"), [&*first, &first, &second, &second]);
}

#[test]
fn a_program_that_is_replaced_before_it_is_read_has_no_hash_and_says_so() {
    let rig = Rig::default();
    rig.command("cp").args(["/bin/true", "tool"]).succeed();
    let recorder = rig.watch();
    recorder.process.suspend();
    rig.shell("./tool; rm tool; mkfifo tool");
    recorder.process.resume();
    recorder.stop();
    assert_fields(&the(rig.events().execs().on(rig.work("tool"))), json!({"sha256": null, "flags": ["unreadable"]}));
}

#[test]
fn a_program_too_large_to_hash_holds_nothing_up() {
    let rig = Rig::default();
    rig.command("sh").args(["-c", "cp /bin/true huge && truncate -s 100G huge"]).succeed();
    let events = rig.record(|| drop(rig.inside("./huge").succeed()));
    assert_fields(&the(events.execs()), json!({"sha256": null, "flags": ["unhashed"]}));
}

#[test]
fn a_program_with_no_file_on_disk_is_marked() {
    let rig = Rig::default();
    let events = rig.record(|| ["memfd", "deleted"].into_iter().for_each(|how| drop(rig.act(&["fileless", how]))));
    assert_eq!(events.execs().flagged("fileless").field("program"), [json!("memfd:hidden"), json!(rig.work("copy"))]);
}
