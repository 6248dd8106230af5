//! What both sources have in common: a tool's input and result, cut down to what is kept of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::object::Object;
use crate::event::{Arguments, Claim, Label, Parameters, Says, Source, Text, Time, ToolResult, cut};
use crate::receipt::Digest;

/// Environments and the contents of files are never recorded, so only the hashes of these members are.
const CONTENTS: &[&str] = &[
    "content",
    "contents",
    "edits",
    "env",
    "file_text",
    "newText",
    "new_str",
    "new_string",
    "oldText",
    "old_str",
    "old_string",
    "patch",
];
/// No shell can be given more than 128 KiB, and JSON may spell a byte with six.
const MAX_COMMAND_BYTES: usize = 768 << 10;
/// Any other member that is longer is kept as its hash, and so is each after the input has reached this four times.
const MAX_MEMBER_BYTES: usize = 16 << 10;
const MAX_MEMBERS: usize = 64;
/// Of an error or a request.
pub(super) const MAX_PROSE_BYTES: usize = 1024;

/// A claim that has not been given its place yet.
#[derive(Serialize, Deserialize)]
pub struct Said {
    session: Text,
    dated: Option<Time>,
    says: Says,
    parameters: Option<serde_bytes::ByteBuf>,
}

impl Said {
    pub(super) fn new(session: &str, dated: Option<Time>, says: Says, parameters: Option<Parameters>) -> Self {
        let parameters = parameters.map(|parameters| parameters.to_arguments().bytes().to_vec().into());
        Self { session: short(session.as_bytes()), dated, says, parameters }
    }

    pub(super) fn missed(why: impl std::fmt::Display, count: Option<u64>, since: Option<Time>) -> Self {
        Self::new("", since, Says::Missed { why: Label::new(why), count }, None)
    }

    /// Here every name is cut to its limit.
    pub fn into_claim(mut self, scope: Label, source: Source) -> (Claim, Option<Arguments>) {
        match &mut self.says {
            Says::Tool(mention) => (mention.id.iter_mut().chain(&mut mention.server).chain([&mut mention.tool]))
                .for_each(|name| *name = short(name.bytes())),
            Says::Missed { why, .. } => *why = Label::new(cut(why.as_str().into(), Claim::MAX_NAME_BYTES)),
            Says::Nothing | Says::Request => {}
        }
        let claim = Claim { scope, source, session: short(self.session.bytes()), dated: self.dated, says: self.says };
        (claim, self.parameters.map(|bytes| Arguments::new(bytes.into_vec())))
    }
}

pub(super) fn short(name: &[u8]) -> Text {
    name[..name.len().min(Claim::MAX_NAME_BYTES)].into()
}

fn hash(value: &RawValue) -> String {
    Digest::of(value.get().as_bytes()).to_string()
}

/// `None` if it is nested too deeply to tell.
fn without_contents(value: &RawValue) -> Option<Box<RawValue>> {
    fn strip(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(strip),
            Value::Object(members) => {
                members.iter_mut().for_each(|(name, value)| match CONTENTS.contains(&name.as_str()) {
                    true => *value = Digest::of(value.to_string().as_bytes()).to_string().into(),
                    false => strip(value),
                })
            }
            _ => {}
        }
    }
    if !value.get().starts_with(['[', '{']) {
        return Some(value.to_owned());
    }
    let mut parsed = crate::event::json::parse(value.get().as_bytes()).ok()?;
    strip(&mut parsed);
    to_raw_value(&parsed).ok()
}

/// An input that is no object becomes the member `input` of one.
pub(super) fn input(value: Option<&RawValue>) -> BTreeMap<String, Box<RawValue>> {
    let Some(value) = value else { return BTreeMap::new() };
    let mut members = Object::of(value).map_or_else(|| [("input".into(), value)].into(), |object| object.0);
    let (command, mut room) = (members.remove_entry("command"), 4 * MAX_MEMBER_BYTES);
    let keep = |(name, value): (String, &RawValue)| {
        let length = value.get().len();
        let is_kept = match name.as_str() {
            "command" if value.get().starts_with('"') => length <= MAX_COMMAND_BYTES,
            name if CONTENTS.contains(&name) || length > room.min(MAX_MEMBER_BYTES) => false,
            _ => (room -= length, true).1,
        };
        let kept = if is_kept { without_contents(value) } else { None };
        let kept = kept.unwrap_or_else(|| to_raw_value(&hash(value)).expect("it is a string"));
        (cut(name, Claim::MAX_NAME_BYTES), kept)
    };
    command.into_iter().chain(members).take(MAX_MEMBERS).map(keep).collect()
}

/// OpenClaw has the facts under `details`, and others at the top.
pub(super) fn result(output: Option<&RawValue>, error: Option<String>) -> (ToolResult, Parameters) {
    let top = output.and_then(Object::of).unwrap_or_default();
    let details = top.object("details");
    let (both, status) = ([&details, &top], details.text("status").unwrap_or_default());
    let code = |object: &&Object| ["exitCode", "exit_code", "returncode"].iter().find_map(|name| object.get(name));
    // A terminal reports a signal beside a code of 0.
    let was_signalled = details.raw("exitSignal").is_some_and(|signal| signal.get() != "0");
    let result = ToolResult {
        failed: error.is_some()
            || top.get("isError") == Some(true)
            || ["failed", "denied", "approval-unavailable"].contains(&status.as_str()),
        running: ["running", "approval-pending"].contains(&status.as_str()),
        code: both.iter().find_map(code).filter(|_| !was_signalled),
    };
    let parameters = Parameters {
        output: output.map(hash),
        error: error.map(|error| cut(error, MAX_PROSE_BYTES)),
        process: details.text("sessionId").map(|name| cut(name, Claim::MAX_NAME_BYTES)),
        ..Parameters::default()
    };
    (result, parameters)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use crate::event::Parameters;

    fn kept(input: serde_json::Value) -> Parameters {
        Parameters { input: super::input(Some(&to_raw_value(&input).unwrap())), ..Parameters::default() }
    }

    #[test]
    fn contents_and_environments_are_kept_only_as_hashes() {
        let parameters = kept(
            json!({"command": "ls", "env": {"A": "hunter2"}, "content": "hunter2", "path": "a", "files": [{"content": "hunter2"}]}),
        );
        assert!(!parameters.input_as_json().contains("hunter2"));
        assert_eq!((parameters.command().unwrap(), parameters.path().unwrap()), ("ls".into(), "a".into()));
    }

    #[test]
    fn no_crowd_of_members_pushes_the_command_out_or_the_size_up() {
        let mut input: serde_json::Map<_, _> = (0..500).map(|at| (at.to_string(), "x".repeat(9000).into())).collect();
        input.insert("command".into(), "ls".into());
        let parameters = kept(input.into());
        assert_eq!(parameters.command().unwrap(), "ls");
        assert!(parameters.input_as_json().len() < 80_000);
    }

    #[test]
    fn an_exit_status_is_found_where_each_emitter_puts_it() {
        let code = |output| super::result(Some(&to_raw_value(&output).unwrap()), None).0.code;
        assert_eq!(code(json!({"exit_code": 2})), Some(2));
        assert_eq!(code(json!({"returncode": -9})), Some(-9));
        assert_eq!(code(json!({"details": {"exitCode": 0, "exitSignal": null}})), Some(0));
        assert_eq!(code(json!({"details": {"exitCode": 0, "exitSignal": 9}})), None);
        assert_eq!(code(json!("exit_code")), None);
    }
}
