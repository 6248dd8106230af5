//! JSON lines. The field names are a contract with other programs.

use std::io::{self, Write};

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::arguments::Discloser;
use crate::event::{
    Access, CommandLine, Detail, Exit, GapCause, Kind, Label, OpenFlag, Status, Text, Time, is_unsafe_to_print,
};
use crate::receipt::ReceiptId;
use crate::rules::Risk;
use crate::story::{Cursor, Recorded};

/// JSON allows C1 controls and right-to-left marks in a string as they are. A terminal would obey them.
struct Escaping;

impl serde_json::ser::Formatter for Escaping {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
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
    write(output, &serde_json::from_slice::<serde_json::Value>(line)?)
}

#[derive(Serialize)]
pub struct Shown<'a> {
    pub receipt: serde_json::Value,
    pub events: Vec<EventLine<'a>>,
}

#[derive(Serialize)]
pub struct EventLine<'a> {
    kind: Kind,
    time: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<&'a Label>,
    #[serde(flatten)]
    who: Option<Who<'a>>,
    #[serde(flatten)]
    what: What<'a>,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Label>,
    #[serde(flatten)]
    repeats: Option<crate::event::Repeats>,
    action: &'a Label,
    risk: Risk,
    findings: [&'a str; 0],
    receipt: ReceiptId,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_text")]
    cursor: Option<&'a Cursor>,
}

fn as_text<S: Serializer>(cursor: &Option<&Cursor>, serializer: S) -> Result<S::Ok, S::Error> {
    match cursor {
        Some(cursor) => serializer.collect_str(cursor),
        None => serializer.serialize_none(),
    }
}

#[derive(Serialize)]
struct Who<'a> {
    pid: u32,
    ppid: u32,
    uid: u32,
    gid: u32,
    #[serde(skip_serializing_if = "Text::is_empty")]
    program: &'a Text,
}

#[derive(Serialize)]
#[serde(untagged)]
enum What<'a> {
    Fork {},
    Exec {
        path: &'a Text,
        #[serde(skip_serializing_if = "Option::is_none")]
        script: Option<&'a Text>,
        #[serde(skip_serializing_if = "Option::is_none")]
        argv: Option<CommandLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        preview: Option<&'a Label>,
        cwd: &'a Text,
        form: &'static str,
        argument_bytes: u32,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        flags: Vec<&'static str>,
    },
    Code {
        code: u8,
    },
    Signal {
        signal: u8,
    },
    Open {
        path: &'a Text,
        access: Access,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        flags: Vec<OpenFlag>,
    },
    Gap {
        cause: GapCause,
        from: Time,
        #[serde(skip_serializing_if = "Option::is_none")]
        lost: Option<u64>,
    },
}

impl<'a> EventLine<'a> {
    pub fn new(recorded: Recorded<'a>, cursor: Option<&'a Cursor>, discloser: &mut Discloser) -> Self {
        let Recorded { event, receipt, .. } = recorded;
        let what = match &event.detail {
            Detail::Fork => What::Fork {},
            Detail::Exec(exec) => What::Exec {
                path: &exec.path,
                script: exec.script.as_ref(),
                argv: recorded.arguments().and_then(|sealed| discloser.command_line(&sealed)),
                preview: receipt.statement().preview.as_ref(),
                cwd: &exec.cwd,
                form: exec.form.word(),
                argument_bytes: exec.argument_bytes,
                flags: exec.flags().collect(),
            },
            Detail::Exit(Exit::Code(code)) => What::Code { code: *code },
            Detail::Exit(Exit::Signal(signal)) => What::Signal { signal: *signal },
            Detail::Open(open) => {
                What::Open { path: &open.path, access: open.access, flags: open.flags.iter().collect() }
            }
            Detail::Gap(gap) => What::Gap { cause: gap.cause, from: gap.from, lost: gap.lost },
        };
        Self {
            kind: event.detail.kind(),
            time: event.time,
            scope: event.scope(),
            who: event.actor.as_deref().map(|actor| Who {
                pid: actor.process.pid,
                ppid: actor.parent.pid,
                uid: actor.uid,
                gid: actor.gid,
                program: &actor.program,
            }),
            what,
            status: event.detail.status(),
            error: event.detail.error(),
            repeats: event.repeats,
            action: &receipt.action().name,
            risk: receipt.action().risk,
            findings: [],
            receipt: receipt.id,
            cursor,
        }
    }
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
