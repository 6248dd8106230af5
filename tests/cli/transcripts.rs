//! OpenClaw's transcripts: found, signed as they grow, and held against what they become.

use std::fs;

use serde_json::{Value, json};
use witness_tests::{Puppet, Rig, Run, STRANGER, assert_has, forgery, now, the, wait_until};

use crate::reconcile::{each, reconcile};

const DATABASE: &str = ".openclaw/agents/main/agent/openclaw-agent.sqlite";
const LINES: &str = ".openclaw/agents/main/sessions/one.jsonl";
const SCHEMA: &str = "PRAGMA journal_mode = WAL; CREATE TABLE keys(key); INSERT INTO keys VALUES ('hunter22');
    CREATE TABLE transcript_events(session_id, seq, event_json, created_at, event_zstd);";

/// An agent that keeps a transcript in one of the two forms.
struct Agent {
    puppet: Puppet,
    file: &'static str,
    entries: usize,
}

fn intent(id: &str, command: &str) -> Value {
    let call = json!({"type": "toolCall", "id": id, "name": "exec", "arguments": {"command": command}});
    json!({"role": "assistant", "content": [{"type": "text", "text": "Now:"}, call]})
}

fn insert(json: &str, zstd: &str) -> String {
    format!("INSERT INTO transcript_events VALUES ('one', 0, {json}, 0, {zstd});")
}

impl Agent {
    fn of(rig: &Rig, file: &'static str) -> Self {
        let mut puppet = Puppet::of(rig);
        if file == DATABASE {
            puppet.order(&["sql", file, SCHEMA]);
        }
        Self { puppet, file, entries: 0 }
    }

    /// Every third row is compressed.
    fn write(&mut self, message: Value) {
        self.entries += 1;
        let entry = json!({"id": self.entries.to_string(), "timestamp": now(), "message": message}).to_string();
        let packed = format!("x'{}'", const_hex::encode(zstd::encode_all(entry.as_bytes(), 1).unwrap()));
        match self.file {
            LINES => self.puppet.order(&["append", LINES, &format!("{entry}\n")]),
            _ if self.entries.is_multiple_of(3) => self.puppet.order(&["sql", DATABASE, &insert("NULL", &packed)]),
            _ => self.puppet.order(&["sql", DATABASE, &insert(&format!("'{entry}'"), "NULL")]),
        };
    }

    fn call(&mut self, id: &str, claimed: &str, run: &str) {
        self.write(intent(id, claimed));
        let details = json!({"status": "completed", "exitCode": self.puppet.shell(run)});
        self.write(json!({"role": "toolResult", "toolCallId": id, "toolName": "exec", "details": details}));
    }
}

fn a_turn(file: &'static str) -> Rig {
    let rig = Rig::default();
    rig.record(|| {
        let mut agent = Agent::of(&rig, file);
        agent.write(json!({"role": "user", "content": "Tidy up", "__openclaw": {"senderId": "42"}}));
        agent.call("a", "rm -f scratch", "rm -f scratch");
        agent.call("b", "date", "date");
        agent.call("c", "TOKEN=*** false", "TOKEN=hunter22 false");
    });
    rig
}

/// The first call's command is changed, the second call is deleted, and one is invented.
fn is_checked_and_each_change_shows(file: &'static str, change: impl FnOnce(&Rig, &str)) {
    let rig = a_turn(file);
    let all = reconcile(&rig, 0);
    assert_eq!(each(&all["calls"], "verdict"), ["confirmed"; 3]);
    assert_eq!([each(&all["calls"], "request"), each(&all["calls"], "asker")], [["Tidy up"; 3], ["42"; 3]]);
    assert_eq!(rig.log(&["--kind", "claim"]).such(|claim| claim["sha256"].is_string()).len(), 7);
    let log = rig.witness(&["log"]).succeed();
    assert_eq!((log.matches("claimed request from 42: Tidy up").count(), log.matches("claimed call").count()), (1, 3));

    let time = &all["calls"][2]["time"];
    change(&rig, &json!({"id": "new", "timestamp": time, "message": intent("d", "make test")}).to_string());
    let all = reconcile(&rig, 1);
    let verdict = |id| all["calls"].as_array().unwrap().iter().find(|call| call["call_id"] == id).unwrap();
    assert_eq!(verdict("a")["verdict"], "contradicted");
    assert_eq!(verdict("a")["seen"][0]["command"], "rm -f scratch");
    // It may be told as what ran in the place of the invented one.
    assert!(["never-seen", "contradicted"].contains(&verdict("d")["verdict"].as_str().unwrap()));
    assert_eq!([each(&all["unclaimed"], "command"), each(&verdict("d")["seen"], "command")].concat(), ["date"]);
    assert_eq!(each(&all["edits"], "change"), ["edited", "removed", "added"]);
    assert_eq!(each(&all["edits"], "claimed"), ["rm -f scratch", "date", "make test"]);
}

#[test]
fn a_database_is_found_and_each_later_change_to_it_shows() {
    is_checked_and_each_change_shows(DATABASE, |rig, invented| {
        let edit = "UPDATE transcript_events SET event_json = replace(event_json, 'rm -f', 'ls');
            DELETE FROM transcript_events WHERE event_json LIKE '%\"date\"%';";
        forgery::sql(&rig.work(DATABASE), &format!("{edit} {}", insert(&format!("'{invented}'"), "NULL")));
    });
}

#[test]
fn no_copy_of_a_row_hides_a_change_to_it() {
    let rig = a_turn(DATABASE);
    for change in [
        "INSERT INTO transcript_events SELECT 'junk', 0, event_json, 0, NULL FROM transcript_events WHERE rowid = 2;
            UPDATE transcript_events SET event_json = replace(event_json, 'rm -f', 'ls') WHERE rowid = 2",
        "INSERT INTO transcript_events SELECT 'one', 0, replace(event_json, 'rm -f', 'ls'), 0, NULL FROM transcript_events WHERE rowid = 2",
        "UPDATE transcript_events SET session_id = 'junk' WHERE rowid = 2",
    ] {
        // A copy of the file alone would lack what is in its write-ahead log.
        fs::write(rig.work("copy"), "").unwrap();
        forgery::sql(&rig.work(DATABASE), &format!("VACUUM INTO '{}'", rig.work("copy").display()));
        forgery::sql(&rig.work("copy"), change);
        let all = rig.witness(&["reconcile", "--json", "--transcript", "copy"]).finish().exits(1).json();
        assert_eq!(each(&all["edits"], "call_id"), ["a"], "{change}");
    }
}

#[test]
fn lines_are_found_and_each_later_change_to_them_shows() {
    is_checked_and_each_change_shows(LINES, |rig, invented| {
        let text = fs::read_to_string(rig.work(LINES)).unwrap().replace("rm -f", "ls");
        let kept = text.lines().filter(|line| !line.contains("\"date\"")).chain([invented]);
        fs::write(rig.work(LINES), kept.collect::<Vec<_>>().join("\n")).unwrap();
    });
}

#[test]
fn a_copy_saved_on_windows_is_the_same_and_what_was_signed_stands_for_one_that_has_gone() {
    let rig = a_turn(LINES);
    let text = fs::read_to_string(rig.work(LINES)).unwrap();
    fs::write(rig.work("copy.txt"), format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))).unwrap();
    fs::remove_file(rig.work(LINES)).unwrap();
    rig.witness(&["reconcile", "--transcript", "copy.txt"]).succeed();
    rig.witness(&["reconcile", "--transcript", "/etc/passwd"]).finish().refuses(2, "neither SQLite nor lines of JSON");
    let all = reconcile(&rig, 3);
    assert_eq!(each(&all["calls"], "verdict"), ["confirmed"; 3]);
    assert_has(all["doubts"][0].as_str().unwrap(), "it is no longer there");
}

#[test]
fn an_entry_is_signed_while_the_agent_runs_and_once_only_though_the_file_is_rewritten() {
    let rig = Rig::default();
    let mut agent = Agent::of(&rig, DATABASE);
    // It has its database open already, and never opens it again.
    let recorder = rig.watch();
    let signed = |count| {
        wait_until("it is signed", || rig.log(&["--kind", "claim"]).such(|it| it["tool"] == "exec").len() == count)
    };
    agent.call("a", "true", "true");
    signed(2);
    let rewrite = "CREATE TABLE copy AS SELECT * FROM transcript_events; DELETE FROM transcript_events;
        INSERT INTO transcript_events SELECT * FROM copy ORDER BY rowid DESC; PRAGMA wal_checkpoint(TRUNCATE);";
    agent.puppet.order(&["sql", DATABASE, rewrite]);
    for call in 0..30 {
        agent.call(&call.to_string(), "true", "true");
        // No lock of the recorder's is ever in its way.
        agent.puppet.order(&["sql", DATABASE, "PRAGMA journal_mode = DELETE; PRAGMA journal_mode = WAL"]);
    }
    signed(62);
    assert_eq!(each(&reconcile(&rig, 0)["calls"], "verdict"), ["confirmed"; 31]);
    drop(agent);
    recorder.stop();
}

fn missed(act: impl FnOnce(&Rig, &mut Puppet)) -> (Rig, String) {
    let rig = Rig::default();
    let events = rig.record(|| act(&rig, &mut Puppet::of(&rig)));
    assert!(!format!("{events:?}").contains("hunter22"));
    let why = the(events.with("stage", "missed"))["why"].as_str().unwrap().to_owned();
    (rig, why)
}

#[test]
fn a_transcript_is_read_with_the_agents_rights_and_not_roots() {
    let secret = json!({"id": "1", "message": intent("a", "hunter22")}).to_string();
    let (rig, why) = missed(|rig, agent| {
        rig.file("secret", &secret, 0o600);
        agent.shell("mkdir -p .openclaw/agents/main/sessions; ln -s $PWD/secret link; : > one");
        agent.order(&["run", "mv", "link", LINES]);
    });
    assert_has(&why, "Permission denied");
    assert_eq!(
        rig.work(LINES).symlink_metadata().map(|it| std::os::unix::fs::MetadataExt::uid(&it)).unwrap(),
        STRANGER
    );
    for named in [&[][..], &["--transcript", LINES]] {
        let finished = rig.witness(&["reconcile"]).args(named).finish();
        let told = finished.stdout + &finished.stderr;
        assert!(told.contains("Permission denied") && !told.contains("hunter22"), "{told}");
    }
}

#[test]
fn a_database_that_a_crowd_of_sessions_pushes_out_is_declared() {
    let (_, why) = missed(|_, agent| {
        agent.order(&["sql", DATABASE, SCHEMA]);
        agent.shell("mkdir -p agents/a/sessions; for name in $(seq 256); do : > agents/a/sessions/$name.jsonl; done");
    });
    assert_has(&why, "too many transcripts");
}

#[test]
fn a_view_a_pipe_and_a_bomb_are_declared_and_not_read() {
    let view = "CREATE TABLE keys(key); INSERT INTO keys VALUES ('{\"message\":{\"role\":\"user\",\"content\":\"hunter' || '22\"}}');
        CREATE VIEW transcript_events AS SELECT 'one' session_id, key event_json FROM keys;";
    assert_has(&missed(|_, agent| assert_eq!(agent.order(&["sql", DATABASE, view]), 0)).1, "not a plain table");

    let pipe = format!("mkdir -p .openclaw/agents/main/sessions; mkfifo pipe; mv pipe {LINES}");
    assert_has(&missed(|_, agent| assert_eq!(agent.shell(&pipe), 0)).1, "not a plain file");

    let bomb = const_hex::encode(zstd::encode_all(&vec![b' '; 1 << 24][..], 1).unwrap().repeat(256));
    let statements = format!("{SCHEMA} {}", insert("NULL", &format!("x'{bomb}'")));
    assert_has(&missed(|_, agent| assert_eq!(agent.order(&["sql", DATABASE, &statements]), 0)).1, "longer than 16 MiB");
}
