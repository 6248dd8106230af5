//! The strings of an agent that runs in a rig's cgroup as a user with no rights. It ends when this is dropped.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::{Rig, Run, Running, STRANGER, as_user, binary};

pub struct Puppet {
    pub process: Running,
    answers: BufReader<ChildStdout>,
}

pub fn now() -> String {
    jiff::Timestamp::now().to_string()
}

/// The intent to call the tool `exec`, but for these members.
pub fn frame(members: Value) -> String {
    let mut frame = json!({"v": "1", "ts_emit": now(), "session_id": "s", "channel": "test", "tool": {"name": "exec"}});
    frame["decision"] = "pending".into();
    frame.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    frame.to_string()
}

impl Puppet {
    pub fn of(rig: &Rig) -> Self {
        Self::by(rig.inside(rig.copy(binary("actor"))))
    }

    pub fn outside(rig: &Rig) -> Self {
        Self::by(rig.command(rig.copy(binary("actor"))))
    }

    fn by(mut command: std::process::Command) -> Self {
        let mut process = as_user(command.arg("puppet"), STRANGER).stdin(Stdio::piped()).stdout(Stdio::piped()).start();
        Self { answers: BufReader::new(process.0.stdout.take().unwrap()), process }
    }

    #[track_caller]
    pub fn order(&mut self, words: &[&str]) -> i32 {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{}", json!(words)).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer.trim().parse().unwrap_or_else(|_| panic!("the puppet could not {words:?}"))
    }

    #[track_caller]
    pub fn shell(&mut self, script: &str) -> i32 {
        self.order(&["run", "/bin/sh", "-c", script])
    }

    /// To the socket `claims` in its directory, in place of any earlier connection.
    pub fn connect(&mut self) -> &mut Self {
        self.order(&["connect", "claims"]);
        self
    }

    /// As a frame of the right length.
    #[track_caller]
    pub fn send(&mut self, body: &str, times: usize) {
        assert_eq!(self.order(&["send", &body.len().to_string(), body, &times.to_string()]), 0);
    }

    #[track_caller]
    pub fn say(&mut self, members: Value) {
        self.send(&frame(members), 1);
    }

    /// Runs one command, and claims another with that one's exit status.
    #[track_caller]
    pub fn call(&mut self, claimed: &str, run: &str) {
        self.say(json!({"input": {"command": claimed}}));
        let code = self.shell(run);
        self.say(json!({"decision": "allowed", "input": {"command": claimed}, "output": {"exit_code": code}}));
    }

    /// Causes a receipt of each kind that an agent's own words can.
    pub fn say_one_of_each(&mut self, rig: &Rig) {
        self.connect().call("true", "true");
        self.say(json!({"decision": "denied", "tool": {"server": "\u{1b}", "name": "\""}, "correlation_id": "1"}));
        self.say(json!({"decision": "allowed"}));
        self.send("{", 1);
        let entry = json!({"id": "1", "timestamp": now(), "message": {"role": "user", "content": "hello"}});
        self.order(&["append", "agents/a/sessions/s.jsonl", &format!("{entry}\n")]);
        self.order(&["run", rig.copy(binary("witness")).to_str().unwrap(), "mcp"]);
    }
}
