//! What OpenClaw puts around a command, and what it does for itself. Each shape is matched whole, so that what is
//! taken off or folded has no room for anything else.

use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};

use super::Command;
use super::written::is_system_program;
use crate::event::Text;

/// The first shell runs this, with the real one and its arguments after it.
const LAUNCHER: &[u8] = br#"echo 1000 > /proc/self/oom_score_adj 2>/dev/null; exec "$0" "$@""#;
const SET_PATH: &[u8] = br#"export PATH="${OPENCLAW_PREPEND_PATH}${PATH:+:$PATH}"; unset OPENCLAW_PREPEND_PATH; "#;
const SNAPSHOT: &str = r"'[^'\n]*/\.openclaw[^'/\n]*/cache/shell-snapshots/[\w.]+'";
/// What it runs with no shell. A model's command always gets one.
const TOOLS: &[&str] = &["busctl", "git", "lsof", "npm", "systemctl"];

fn pattern(whole: &str) -> Regex {
    RegexBuilder::new(&format!("^(?:{whole})$")).unicode(false).build().expect("the patterns are tested")
}

/// The shell that a launcher starts, with its arguments.
pub(super) fn launched<'a, 'b>(words: &'a [&'b [u8]]) -> Option<&'a [&'b [u8]]> {
    if let [_, b"-c", LAUNCHER, shell @ ..] = words { Some(shell) } else { None }
}

/// The command inside the script that it gives to a shell.
pub(super) fn unwrapped(script: &[u8]) -> Vec<u8> {
    static WRAPPER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r"if \[ -r {SNAPSHOT} \]; then \. {SNAPSHOT}; fi\n(?:export PATH='[^'\n]*'\n)?eval '((?:[^']|'\\'')*)'"
        ))
    });
    static QUOTE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"'\\''").expect("the pattern is tested"));
    let quoted = script.starts_with(b"if [").then(|| WRAPPER.captures(script)?.get(1)).flatten();
    let command = quoted.map_or(script.into(), |quoted| QUOTE.replace_all(quoted.as_bytes(), b"'"));
    command.strip_prefix(SET_PATH).unwrap_or(&command).to_vec()
}

/// Whether a command starts as those do with which OpenClaw looks after itself.
pub fn is_housekeeping(command: &Command) -> bool {
    static LINES: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            "[^\0]*\0(?:{})\0",
            [
                r"-nP\x00-iTCP:\d+\x00-sTCP:LISTEN\x00-Fpc",
                r"(?:--machine\x00[^\x00]+\x00)?--user\x00--auto-start=no\x00get-property(?:\x00[\w./]+){4}",
                r"--system\x00is-system-running",
                "--version|init",
                r"(?:--user\x00)?show\x00openclaw[\w.-]+\x00--no-page\x00--property\x00[\w,]+",
                r"(?:-c\x00\w+\.autoDetach=false\x00)+-C\x00[^\x00]+\x00rev-parse\x00--show-toplevel",
                r"-C\x00[^\x00]+\x00config\x00--get\x00remote\.origin\.url",
                r"(?:node\x00)?(?:[^\x00]*/npm\x00)*root\x00-g",
                r"-l\x00-c\x00printf '\\0'; env -0",
                r"-i\x00-c\x00\{\n:\nprintf '\\n%s\\n' '__OPENCLAW_SHELL_SNAPSHOT_CAPTURE__'\n[^\x00]*/snapshot\.out'",
                &format!(r"--noprofile\x00--norc\x00-c\x00\. {SNAPSHOT} >/dev/null 2>&1"),
            ]
            .join("|")
        ))
    });
    let Some(opening) = &command.opening else { return false };
    let is_tool = TOOLS.iter().any(|tool| opening.exec.path.file_name() == tool.as_bytes());
    let Some(parent) = &command.run_by else { return false };
    let script = parent.script.as_ref();
    // A gateway that was found running has written over its arguments.
    let is_openclaw = script.map_or(parent.program.file_name() == b"node", |script| {
        has(script.bytes(), "/openclaw/") || script.file_name() == b"openclaw"
    });
    // Anyone can call a program of their own `git`. npm is a script beside the agent's node.
    let directory = |path: &'_ Text| path.bytes().strip_suffix(path.file_name()).map(<[u8]>::to_vec);
    let is_genuine = [&opening.actor.program].into_iter().chain(&opening.actor.script).all(|file| {
        is_system_program(file.bytes())
            || opening.exec.path.file_name() == b"npm" && directory(file) == directory(&parent.program)
    });
    if !is_openclaw || !is_genuine || !is_tool && opening.exec.path.file_name() != b"bash" {
        return false;
    }
    match opening.arguments.as_ref().and_then(|sealed| sealed.open().ok()) {
        Some(arguments) => LINES.is_match(arguments.bytes()),
        None => is_tool && script.is_some_and(|script| has(script.bytes(), "/openclaw/dist/")),
    }
}

fn has(path: &[u8], part: &str) -> bool {
    memmem::find(path, part.as_bytes()).is_some()
}

/// What follows `.openclaw`, or a profile's `.openclaw-NAME`, in a path.
fn in_home(path: &[u8]) -> Option<&[u8]> {
    static HOME: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("/.openclaw"));
    let home = &path[HOME.find(path)? + 1..];
    Some(memchr::memchr(b'/', home).map_or(&[], |slash| &home[slash + 1..]))
}

/// Every command's shell reads one.
pub(super) fn is_snapshot(path: &[u8]) -> bool {
    in_home(path).is_some_and(|rest| rest.starts_with(b"cache/shell-snapshots/"))
}

/// It fills a new workspace by linking these into place.
pub(super) fn is_template(path: &[u8]) -> bool {
    in_home(path).is_some_and(|rest| has(rest, "/openclaw-bootstrap-"))
}

/// Its databases, logs and caches. The workspace is the model's.
pub(super) fn is_own_state(path: &[u8]) -> bool {
    match in_home(path) {
        Some(rest) => !rest.starts_with(b"workspace") || is_template(path),
        None => ["/.cache/openclaw", "/tmp/openclaw", "/node-compile-cache"].iter().any(|place| has(path, place)),
    }
}
