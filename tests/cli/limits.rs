//! Input past each limit of docs/limits.md, under a cap on memory and time.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, symlink};
use std::os::unix::net::UnixStream;

use serde_json::json;
use witness_tests::{Puppet, Rig, Run, Server, assert_has, binary, bucket_variables};

use crate::forgery::{edit, edit_exec, sql};
use crate::released::rig_of;

/// What a command may use, and the server that is its bucket.
struct Trial {
    cpu_seconds: u64,
    kilobytes: u64,
    bucket: Option<Server>,
}

const QUICK: Trial = Trial { cpu_seconds: 10, kilobytes: 300_000, bucket: None };
const HOST_IN_BUCKET: &str = "s3://bucket/0123456789abcdef0123456789abcdef";

impl Trial {
    #[track_caller]
    fn refuses(&self, rig: &Rig, arguments: &[&str], code: i32, cause: &str) {
        let mut capped = rig.command("timeout");
        capped.args([&(6 * self.cpu_seconds).to_string(), "prlimit", &format!("--cpu={}", self.cpu_seconds)]);
        capped.args(["--as=4000000000", "time", "--quiet", "--format=%M", "--output=peak"]);
        capped.envs(self.bucket.iter().flat_map(|bucket| bucket_variables(&bucket.url(), "any", "any")));
        let ended = capped.arg(binary("witness")).args(arguments).finish().exits(code);
        assert_has(&[ended.stdout, ended.stderr].concat(), cause);
        let peak: u64 = fs::read_to_string(rig.work("peak")).unwrap().trim().parse().unwrap();
        assert!(peak < self.kilobytes, "{arguments:?} took {peak} kB");
    }
}

#[track_caller]
fn refuses(rig: &Rig, arguments: &[&str], code: i32, cause: &str) {
    QUICK.refuses(rig, arguments, code, cause);
}

/// It lists so many objects of that size, and then `end`. Each one that is fetched has 1,000 bytes.
fn bucket_listing(count: usize, suffix: &str, bytes: u64, end: &str) -> Option<Server> {
    let object = |number| {
        let (host, date) = (HOST_IN_BUCKET.rsplit('/').next().unwrap(), "2027-01-01T00:00:00Z");
        format!(
            "<Contents><Key>{host}/{number}.{suffix}</Key><Size>{bytes}</Size><LastModified>{date}</LastModified></Contents>"
        )
    };
    let listing = format!("<ListBucketResult>{}{end}</ListBucketResult>", String::from_iter((0..count).map(object)));
    Some(Server::start(move |path| {
        (200, if path.contains("list-type") { listing.clone().into() } else { vec![0; 1000] })
    }))
}

/// Both `verify` and `log` refuse the ledger once it is changed.
#[track_caller]
fn ledger_is_refused(cause: &str, change: impl FnOnce(&Rig)) {
    let rig = rig_of("0.1.0");
    change(&rig);
    refuses(&rig, &["verify"], 1, "");
    refuses(&rig, &["log", "--json"], 1, cause);
}

fn fifo(rig: &Rig, name: &str) {
    nix::unistd::mkfifo(&rig.path(name), nix::sys::stat::Mode::S_IRWXU).unwrap();
}

/// Parts that are each repeated so many times, compressed as a stream.
fn bomb(parts: &[(&[u8], usize)], states_size: bool) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    let size = parts.iter().map(|(part, times)| (part.len() * times) as u64).sum();
    encoder.set_pledged_src_size(states_size.then_some(size)).unwrap();
    parts.iter().for_each(|(part, times)| (0..*times).for_each(|_| encoder.write_all(part).unwrap()));
    encoder.finish().unwrap()
}

fn set_second(rig: &Rig, column: &str, value: &str) {
    sql(&rig.segment(1), &format!("UPDATE batches SET {column} = {value} WHERE first_sequence = 2"));
}

/// 126 levels at a time, each hidden from serde_json's count in a string.
fn nested_past_any_count(bytes: usize) -> String {
    let wrap = |inner: &String| {
        let escaped = inner.replace('\\', r"\u005c").replace('"', "\\\"");
        Some(format!(r#"{}{{"$serde_json::private::RawValue":"{escaped}"}}{}"#, "[".repeat(120), "]".repeat(120)))
    };
    std::iter::successors(Some("0".to_owned()), wrap).take_while(|json| json.len() < bytes).last().unwrap()
}

#[test]
fn a_batch_that_unpacks_to_too_much() {
    let zeros = vec![0; 1 << 20];
    for (column, states_size) in [("receipts", true), ("bodies", true), ("bodies", false)] {
        let packed = format!("x'{}'", const_hex::encode(bomb(&[(&zeros, 1000)], states_size)));
        ledger_is_refused("not a zstd frame of at most 16777216 bytes", |rig| set_second(rig, column, &packed));
    }
    let lines = format!("x'{}'", const_hex::encode(bomb(&[(&[b'\n'; 1 << 20], 15)], true)));
    ledger_is_refused("more than 32768 receipts", |rig| set_second(rig, "receipts", &lines));
    ledger_is_refused("too big", |rig| set_second(rig, "sealed", "zeroblob(17 << 20)"));
}

#[test]
fn a_receipt_that_is_too_long_or_has_too_many_findings() {
    let with_findings = |count: usize| {
        move |rig: &Rig| {
            let findings = format!(r#""witness":{{"findings":[{}"a"],"#, r#""a","#.repeat(count));
            edit_exec(&rig.segment(1), |all, exec| {
                all[exec].line = all[exec].line.replace(r#""witness":{"#, &findings)
            });
        }
    };
    ledger_is_refused("more than 500 findings", with_findings(500));
    ledger_is_refused("longer than 4194304 bytes", with_findings(3_000_000));
}

#[test]
fn a_block_of_millions_of_events() {
    // No actors, and then forks of five bytes each.
    let block = [postcard::to_vec(&(0u8, 3_000_000u32)).unwrap(), [1, 0, 0, 0, 0].repeat(3_000_000)].concat();
    ledger_is_refused("a block cannot be decoded", |rig| {
        let mut block = Some(block);
        edit(&rig.segment(1), |all| {
            let shared = all.iter_mut().find(|stored| stored.sealed.is_empty() && stored.line.contains(r#""events":"#));
            shared.into_iter().for_each(|stored| stored.body = block.take().unwrap_or(stored.body.clone()));
        });
    });
}

#[test]
fn pages_that_share_their_children() {
    const PAGE: usize = 4096;
    const CELLS: usize = 500;
    let rig = rig_of("0.1.0");
    sql(&rig.segment(1), "DELETE FROM batches; INSERT INTO batches VALUES (1, 1, 0, 0, x'', x'', x'', x''); VACUUM");
    let (mut file, pages) = (fs::read(rig.segment(1)).unwrap(), 10u32);
    let leaf = file.split_off(PAGE);
    for next in 3..=pages {
        // An interior page, all of whose cells lead to the next page.
        let (mut page, start) = (vec![5, 0, 0], PAGE - 5 * CELLS);
        page.extend([(CELLS as u16).to_be_bytes(), (start as u16).to_be_bytes()].concat());
        page.extend([&[0][..], &next.to_be_bytes()].concat());
        page.extend((0..CELLS).flat_map(|cell| ((start + 5 * cell) as u16).to_be_bytes()));
        page.resize(start, 0);
        file.extend(page.into_iter().chain([&next.to_be_bytes()[..], &[1]].concat().repeat(CELLS)));
    }
    file.extend(leaf);
    file[28..32].copy_from_slice(&pages.to_be_bytes());
    // In place of the two times, which are zero, there is nothing to compare.
    let row = file.len() - file.rsplit(|byte| *byte == 9).next().unwrap().len();
    file[row..row + 2].fill(0);
    fs::write(rig.segment(1), file).unwrap();
    refuses(&rig, &["verify"], 1, "its pages lead to more rows than the file can hold");
}

#[test]
fn totals_that_lead_through_a_row_of_endless_receipts() {
    let rig = rig_of("0.1.0");
    let totals = |notable: u64| {
        let period = Some(witness::event::Period::ALWAYS);
        let totals = witness::ledger::Totals { last_notable: notable, period, ..Default::default() };
        const_hex::encode(totals.encode())
    };
    let (far, last) = (1u64 << 62, "(SELECT max(last_sequence) FROM batches)");
    let forgery = format!(
        "DELETE FROM batches WHERE last_sequence > 1 AND last_sequence < {last};
         INSERT INTO batches SELECT {far}, 2, first_time, last_time, totals, receipts, bodies, sealed FROM batches
             WHERE last_sequence = 1;
         UPDATE batches SET totals = x'{}' WHERE last_sequence = 1;
         UPDATE batches SET first_sequence = {far} + 1, last_sequence = {far} + 1, totals = x'{}'
             WHERE last_sequence NOT IN (1, {far})",
        totals(u64::MAX),
        totals(far)
    );
    sql(&rig.segment(1), &forgery);
    refuses(&rig, &["log"], 1, "");
}

#[test]
fn a_pipe_beside_a_segment() {
    ledger_is_refused("its -journal is not a regular file", |rig| {
        fs::write(rig.path("ledger/00000001.sqlite-wal"), "x").unwrap();
        fifo(rig, "ledger/00000001.sqlite-journal");
    });
}

#[test]
fn the_log_of_an_empty_segment_is_not_deleted() {
    let rig = rig_of("0.1.0");
    let log = rig.path("ledger/00000001.sqlite-wal");
    fs::write(rig.segment(1), "").and(fs::write(&log, "evidence")).unwrap();
    refuses(&rig, &["verify"], 1, "segment 1");
    assert!(log.exists());
}

#[test]
fn a_crowd_of_files() {
    let crowd = |count: u32, name: fn(u32) -> String, code, cause| {
        let rig = rig_of("0.1.0");
        (10..10 + count).for_each(|number| symlink("/dev/null", rig.ledger().join(name(number))).unwrap());
        refuses(&rig, &["verify"], code, cause);
    };
    crowd(20_000, |number| format!("{number:08}.sqlite"), 1, "More than 100 segments are altered");
    crowd(65, |number| format!("checkpoints/00000001-end.checkpoint.{number}.tsr"), 2, "more than 64 tokens");
    crowd(1001, |number| format!("rotations/{number}.rotation"), 2, "more than 1000 rotations");
}

#[test]
fn a_small_file_that_is_huge() {
    for (name, cause) in [("checkpoints/00000001-end.checkpoint", "not a checkpoint"), ("00000002.key", "data key")] {
        let rig = rig_of("0.1.0");
        File::options().write(true).open(rig.ledger().join(name)).unwrap().write_at(b"\n", 1 << 40).unwrap();
        refuses(&rig, &["verify"], 1, cause);
    }
    let rig = rig_of("0.1.0");
    for (option, most) in [("--key", 4 << 20), ("--tsa-ca", 4 << 20), ("--against", 16 << 20), ("--config", 64 << 10)] {
        refuses(&rig, &["verify", option, "/dev/zero"], 2, &format!("/dev/zero is longer than {most} bytes"));
    }
}

#[test]
fn a_bundle_that_unpacks_to_too_much() {
    let rig = rig_of("0.1.0");
    let header = json!({"header": {"format": 1, "ledger": "00000000-0000-0000-0000-000000000000", "period": null, "rotations": []}});
    let (header, spaces) = (format!("{header}\n"), vec![b' '; 1 << 20]);
    let bundle_is_refused = |command, code, cause, parts: &[(&[u8], usize)]| {
        fs::write(rig.work("bundle"), bomb(&[&[(header.as_bytes(), 1)], parts].concat(), false)).unwrap();
        refuses(&rig, &[command, "bundle"], code, cause);
    };
    bundle_is_refused("verify", 1, "a line is longer than 67108864 bytes", &[(&spaces, 1000)]);
    let item = br#"{"receipt":"","inclusion":""}"#;
    let padded = [br#"{"receipts":["#, &item[..], b"]}", &spaces, b"\n"].concat();
    bundle_is_refused("verify", 1, "it unpacks to over 200 times its size", &[(&padded, 1000)]);
    let items = [&item[..], b","].concat().repeat(1000);
    bundle_is_refused("verify", 1, "more than 32768 entries", &[(br#"{"receipts":["#, 1), (&items, 2000)]);
    let tokens = br#"{"checkpoint":{"note":"","consistency":"","time_stamps":["#;
    bundle_is_refused("verify", 1, "more than 64 entries", &[(tokens, 1), (&br#""","#.repeat(1000), 20_000)]);
    let note = [(&br#"{"checkpoint":{"note":""#[..], 1), (&spaces, 50), (br#""}}"#, 1)];
    bundle_is_refused("verify", 1, "a note or a token is longer than 65536 bytes", &note);
}

#[test]
fn an_agent_cannot_make_its_bundle_look_like_a_bomb() {
    let rig = Rig::default();
    let recorder = rig.watch();
    for round in 0..5 {
        // As many as the ring holds, however slow the disk is.
        (0..4).for_each(|_| drop(rig.act(&["huge-exec", "5000000"])));
        rig.mark(&format!("round-{round}"));
    }
    recorder.stop();
    rig.witness(&["bundle", "--arguments"]).succeed();
    rig.witness(&["verify", "witness.bundle"]).succeed();
}

#[test]
fn objects_in_a_bucket_that_are_too_long() {
    for (count, suffix, bytes, cause) in [
        (1, "sqlite", (1 << 30) + 1, "is longer than 1073741824 bytes"),
        (1, "checkpoint", (64 << 10) + 1, "is longer than 65536 bytes"),
        (1, "sqlite", 999, "is longer than its listing says"),
        (50_000, "sqlite", 1 << 30, "has no room for"),
    ] {
        let trial = Trial { bucket: bucket_listing(count, suffix, bytes, ""), ..QUICK };
        trial.refuses(&Rig::default(), &["verify", HOST_IN_BUCKET], 2, cause);
    }
}

#[test]
#[ignore = "slow, so it is among the `stress` tests"]
fn a_bucket_whose_listing_never_ends() {
    let bucket = bucket_listing(1000, "tsr", 1, "<NextContinuationToken>more</NextContinuationToken>");
    let trial = Trial { cpu_seconds: 30, kilobytes: 500_000, bucket };
    trial.refuses(&Rig::default(), &["verify", HOST_IN_BUCKET], 2, "more than 2000000 objects");
    let more = "<ListBucketResult><NextContinuationToken>more</NextContinuationToken></ListBucketResult>";
    let trial = Trial { bucket: Some(Server::saying(more)), ..trial };
    trial.refuses(&Rig::default(), &["verify", "s3://bucket"], 2, "its list of hosts took more than 15 s");
}

#[test]
fn a_notarys_answer_that_is_too_long() {
    let (rig, notary) = (Rig::default(), Server::start(|_| (200, vec![0; 100 << 20])));
    rig.watch().stop();
    for kind in ["--tsa", "--calendar"] {
        refuses(&rig, &["anchor", kind, &notary.url()], 1, "its answer is longer than 32768 bytes");
    }
}

#[test]
#[ignore = "slow, so it is among the `stress` tests"]
fn a_notary_that_never_answers() {
    let (rig, silent) = (Rig::default(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    rig.watch().stop();
    refuses(&rig, &["anchor", "--tsa", &format!("http://{}", silent.local_addr().unwrap())], 1, "timed out");
}

#[test]
#[ignore = "slow, so it is among the `stress` tests"]
fn a_transcript_that_takes_hours_to_read() {
    let rig = rig_of("0.1.0");
    let search = "instr(hex(zeroblob(9000000 + seq)), hex(zeroblob(4000000)) || '1')";
    let table =
        "CREATE TABLE transcript_events (session_id, seq, event_json); INSERT INTO transcript_events VALUES (1, 1, '')";
    sql(&rig.work("agent.sqlite"), &format!("{table}; ALTER TABLE transcript_events ADD COLUMN slow AS ({search})"));
    let trial = Trial { cpu_seconds: 30, ..QUICK };
    trial.refuses(&rig, &["reconcile", "--transcript", "agent.sqlite"], 2, "took more than 20 s");
}

#[test]
fn another_issuers_receipts_that_are_too_long_too_deep_or_computed() {
    let rig = rig_of("0.1.0");
    let file_is_refused = |text: String, code, cause| {
        fs::write(rig.work("chain"), text).unwrap();
        refuses(&rig, &["verify", "chain"], code, cause);
    };
    file_is_refused(format!("{{{}}}", " ".repeat(1 << 20)), 2, "a line is longer than 1048576 bytes");
    file_is_refused(format!(r#"{{"a":{}}}"#, "[".repeat(500_000)), 1, "recursion limit exceeded");

    let table = "CREATE TABLE receipts (chain_id, sequence, receipt_json); INSERT INTO receipts VALUES (1, 1, '{}')";
    sql(&rig.work("store"), &format!("{table}; ALTER TABLE receipts ADD COLUMN slow AS (hex(zeroblob(sequence)))"));
    refuses(&rig, &["verify", "store"], 2, "has computed columns");
    sql(&rig.work("piped"), table);
    fifo(&rig, "work/piped-journal");
    refuses(&rig, &["verify", "piped"], 1, "its -journal is not a regular file");
}

#[test]
fn json_that_hides_its_depth_overflows_no_stack() {
    let rig = rig_of("0.1.0");
    let hidden = format!(r#","proof":{{"a":{},"#, nested_past_any_count(1 << 20));
    edit_exec(&rig.segment(1), |all, exec| all[exec].line = all[exec].line.replace(r#","proof":{"#, &hidden));
    refuses(&rig, &["log", "--receipts", "--json"], 0, "RawValue");

    let rig = Rig::default();
    let recorder = rig.start(&mut rig.witnessd_here(&crate::claims::SOCKET));
    let frame = witness_tests::frame(json!({"input": {"a": 0}}))
        .replace(r#""a":0"#, &format!(r#""a":{}"#, nested_past_any_count(16 << 10)));
    Puppet::of(&rig).connect().send(&frame, 1);
    let inquiry = format!(r#"{{"Inquiry":{{"tool":"query","arguments":{}}}}}"#, nested_past_any_count(8000));
    let mut caller = UnixStream::connect(rig.control_socket()).unwrap();
    writeln!(caller, "{inquiry}").unwrap();
    std::io::read_to_string(caller).unwrap();
    recorder.stop();
    refuses(&rig, &["log", "--json", "--kind", "claim"], 0, r#""stage":"missed""#);
}

#[test]
fn rules_that_are_too_long_too_deep_or_too_many() {
    let rig = rig_of("0.1.0");
    let rule = |number| format!("[findings.r{number}]\nwhy = 'x'\nwhen = {{ on = 'exec' }}\n");
    let silence = |names, conditions| {
        let (names, conditions) = ("'privilege',".repeat(names), "{},".repeat(conditions));
        format!("[[silence]]\nreason = 'x'\nfinding = [{names}]\nwhen = [{conditions}]")
    };
    for (text, cause) in [
        ("#".repeat(256 << 10) + "\n", "is longer than 262144 bytes"),
        (format!("a = {}", "[".repeat(100_000)), "recurs"),
        (String::from_iter((0..501).map(rule)), "more than 500 rules"),
        (silence(10_000, 40_000), "more than 10000 conditions"),
        (rule(0).replace("on = 'exec'", &format!("path = '{}'", "a".repeat(4097))), "over 4096 bytes"),
        (format!("[charter]\nprograms = {{ allow = [{}] }}", "'a',".repeat(1001)), "at most 1,000 names"),
    ] {
        fs::write(rig.work("rules"), text).unwrap();
        refuses(&rig, &["rules", "check", "rules"], 1, cause);
    }
    let glob = format!("{}c{}", "{a,b".repeat(90), "}".repeat(90));
    refuses(&rig, &["log", "--json", "--path", &glob], 0, "");
}
