//! JSON lines. The field names are a contract with other programs.

use std::io::{self, Write};

use anyhow::Result;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::arguments::Discloser;
use super::claims;
use crate::event::{
    Attribute, Claim, CommandLine, Detail, Exit, HoldChange, Mention, Operation, Says, Source, is_unsafe_to_print,
};
use crate::story::{Cursor, Recorded};

/// JSON allows C1 controls and right-to-left marks in a string as they are. A terminal would obey them.
struct Escaping;

impl serde_json::ser::Formatter for Escaping {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        if fragment.bytes().fold(0, u8::max) <= b'~' {
            return writer.write_all(fragment.as_bytes());
        }
        for piece in fragment.split_inclusive(is_unsafe_to_print) {
            let plain = piece.strip_suffix(is_unsafe_to_print).unwrap_or(piece);
            writer.write_all(plain.as_bytes())?;
            piece[plain.len()..].encode_utf16().try_for_each(|unit| write!(writer, "\\u{unit:04x}"))?;
        }
        Ok(())
    }
}

pub fn write(output: &mut impl Write, value: &impl Serialize) -> Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *output, Escaping)).map_err(io::Error::from)?;
    Ok(output.write_all(b"\n")?)
}

/// A stored line, written again so that it is escaped.
pub fn line(output: &mut impl Write, line: &[u8]) -> Result<()> {
    write(output, &crate::event::json::parse(line)?)
}

#[derive(Serialize)]
pub struct Shown<'a> {
    pub receipt: serde_json::Value,
    pub events: Vec<EventLine<'a>>,
}

pub struct EventLine<'a> {
    recorded: Recorded<'a>,
    cursor: Option<&'a Cursor>,
    argv: Option<CommandLine>,
    parameters: Option<serde_json::Value>,
}

impl<'a> EventLine<'a> {
    pub fn new(recorded: Recorded<'a>, cursor: Option<&'a Cursor>, discloser: &Discloser) -> Self {
        let (sealed, is_exec) = (recorded.arguments(), matches!(recorded.event.detail, Detail::Exec(_)));
        let argv = sealed.as_ref().filter(|_| is_exec).and_then(|sealed| discloser.command_line(sealed));
        let parameters = sealed.filter(|_| !is_exec).and_then(|sealed| discloser.parameters(&sealed));
        Self { recorded, cursor, argv, parameters: parameters.map(|it| claims::parameters_as_json(&it, discloser)) }
    }
}

/// Writes members of an object. One with `?` is left out if it is `None`.
macro_rules! members {
    ($object:ident; $($name:literal $mark:tt $value:expr),* $(,)?) => {{
        $(members!(@one $object, $name $mark $value);)*
    }};
    (@one $object:ident, $name:literal : $value:expr) => {
        $object.serialize_entry($name, &$value)?
    };
    (@one $object:ident, $name:literal ? $value:expr) => {
        if let Some(value) = &$value {
            $object.serialize_entry($name, value)?
        }
    };
}

impl Serialize for EventLine<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Recorded { event, receipt, .. }, mut line) = (self.recorded, serializer.serialize_map(None)?);
        members!(line; "kind": event.detail.kind(), "time": event.time, "scope"? event.scope());
        if let Some(actor) = &event.actor {
            members!(line; "pid": actor.process.pid, "ppid": actor.parent.pid, "uid": actor.uid, "gid": actor.gid);
            members!(line; "program"? Some(&actor.program).filter(|it| !it.is_empty()), "handed_off"? actor.handed_off);
            members!(line; "by": actor.role, "command_id": format_args!("{}-{}", actor.command.began.0, actor.command.pid));
        }
        members!(line; "path"? event.detail.path());
        match &event.detail {
            Detail::Fork => {}
            Detail::Exec(exec) => {
                members!(line; "script"? exec.script, "argv"? self.argv, "preview"? receipt.statement().preview);
                members!(line; "cwd": exec.cwd, "form": exec.form.word(), "argument_bytes": exec.argument_bytes);
                members!(line; "input"? exec.input, "output"? exec.output, "sha256"? exec.sha256.map(const_hex::encode));
            }
            Detail::Exit(Exit::Code(code)) => members!(line; "code": code),
            Detail::Exit(Exit::Signal(signal)) => members!(line; "signal": signal),
            Detail::Call(call) => operation(&mut line, &call.operation)?,
            Detail::Gap(gap) => {
                members!(line; "cause": gap.cause, "from": gap.from, "lost"? gap.lost, "receiver"? gap.receiver)
            }
            Detail::Brake { microseconds, .. } => members!(line; "microseconds": microseconds),
            Detail::Clock { microseconds } => members!(line; "microseconds": microseconds),
            Detail::Claim(said) => claim(&mut line, said)?,
            Detail::Breach(breach) => {
                members!(line; "limit": breach.limit, "arithmetic": breach.arithmetic, "response": breach.response);
                members!(line; "prevented": breach.prevented, "behind": breach.behind);
            }
            Detail::Hold(hold) => {
                members!(line; "limit": hold.limit, "target_pid": hold.process.pid);
                match &hold.change {
                    HoldChange::Paused { delay_microseconds, during, fault } => {
                        let during = std::collections::BTreeMap::from_iter(during.iter().copied());
                        members!(line; "microseconds": delay_microseconds, "during": during, "why"? fault);
                    }
                    HoldChange::Resumed { user, pid } => members!(line; "uid": user.unwrap_or(0), "pid": pid),
                    HoldChange::Thawed => {}
                }
            }
            Detail::Query(tool) => members!(line; "tool": tool),
        }
        members!(line; "parameters"? self.parameters);
        members!(line; "flags"? Some(Vec::from_iter(event.detail.flags().iter())).filter(|flags| !flags.is_empty()));
        members!(line; "status": event.detail.status(), "error"? event.detail.error());
        members!(line; "count"? event.repeats.map(|it| it.count), "last"? event.repeats.map(|it| it.last));
        members!(line; "action": receipt.action().name, "risk": receipt.action().risk, "findings": receipt.statement().findings);
        members!(line; "receipt": receipt.id, "cursor"? self.cursor.map(ToString::to_string));
        line.end()
    }
}

fn claim<M: SerializeMap>(line: &mut M, claim: &Claim) -> Result<(), M::Error> {
    members!(line; "stage": claim.stage(), "session"? Some(&claim.session).filter(|it| !it.is_empty()), "dated"? claim.dated);
    match &claim.source {
        Source::Socket { channel } => members!(line; "channel"? Some(channel).filter(|it| !it.is_empty())),
        Source::Transcript { file, entry } => {
            members!(line; "transcript": file.path, "sha256"? entry.map(|entry| const_hex::encode(entry.sha256)))
        }
    }
    match &claim.says {
        Says::Tool(Mention { id, server, tool, decision, result }) => {
            members!(line; "tool": tool, "server"? server, "call_id"? id, "decision"? decision);
            members!(line; "code"? result.and_then(|it| it.code), "running"? result.map(|it| it.running).filter(|it| *it));
        }
        Says::Missed { why, count } => members!(line; "why": why, "lost"? count),
        Says::Nothing | Says::Request => {}
    }
    Ok(())
}

fn operation<M: SerializeMap>(line: &mut M, operation: &Operation) -> Result<(), M::Error> {
    members!(line; "to"? operation.to());
    if let Some(target) = operation.target() {
        members!(line; "target_pid": target.pid, "target_program"? Some(&target.program).filter(|it| !it.is_empty()));
    }
    match operation {
        Operation::Open { access, .. } => members!(line; "access": access),
        Operation::Attribute { attribute: Attribute::Size(size), .. } => members!(line; "size": size),
        Operation::Attribute { attribute: Attribute::Mode(mode), .. } => members!(line; "mode": format!("{mode:04o}")),
        Operation::Attribute { attribute: Attribute::Owner { uid, gid }, .. } => {
            members!(line; "new_uid"? uid, "new_gid"? gid)
        }
        Operation::Connect(endpoint) | Operation::Listen(endpoint) => {
            members!(line; "address": endpoint.address, "protocol": endpoint.protocol);
            members!(line; "host"? endpoint.host, "listener"? endpoint.listener);
        }
        Operation::SetUid { uid } => members!(line; "new_uid": uid),
        Operation::Signal { signal, .. } => members!(line; "signal": signal),
        Operation::Mount { source, .. } => members!(line; "source": source),
        Operation::Bpf { command } => members!(line; "command": command),
        Operation::Move { cgroup } => members!(line; "cgroup": cgroup),
        Operation::HandOff { unit } => members!(line; "unit": unit),
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_a_terminal_would_obey_is_escaped_and_still_parses() {
        let (text, mut output) = ("é\u{9b}\u{7f}\u{202e}\u{e0041}\n.", Vec::new());
        super::write(&mut output, &text).unwrap();
        assert_eq!(str::from_utf8(&output).unwrap(), "\"é\\u009b\\u007f\\u202e\\udb40\\udc41\\n.\"\n");
        assert_eq!(serde_json::from_slice::<String>(&output).unwrap(), text);
    }
}
