//! One command, and what it touched.

use std::io::Write;

use anyhow::Result;

use super::arguments::Discloser;
use super::{Clock, calls, counted, duration, number};
use crate::cli::terminal::{BOLD, DIM, WARNING, risk_style};
use crate::event::{Call, Exit, Label};
use crate::rules::Class;
use crate::story::{Command, Ending, Folded, Touch, fold, is_routine};

const INDENT: &str = "          ";
/// For each class of call.
const FOLDED_LINES: usize = 10;
/// Agents wrap their commands in some hundreds of bytes of their own.
const FOLDED_COMMAND_BYTES: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Folded,
    /// Every file, because the question was about files.
    Files,
    Everything,
}

/// Returns whether anything was left out.
pub fn write(
    output: &mut impl Write,
    command: &Command,
    detail: Detail,
    clock: &Clock,
    discloser: &mut Discloser,
) -> Result<bool> {
    let limit = if detail == Detail::Everything { usize::MAX } else { FOLDED_COMMAND_BYTES };
    let heading = heading(command, limit, clock, discloser);
    writeln!(output, "{heading}\n{INDENT}{DIM}{}{DIM:#}", circumstances(command))?;
    Ok(write_other_calls(output, command, detail)? | write_touches(output, command, detail)? || heading.contains('…'))
}

/// For `witness show`: every argument and file, and the commands on either side.
pub fn write_full(
    output: &mut impl Write,
    command: &Command,
    parent: Option<&Command>,
    children: &[&Command],
    discloser: &mut Discloser,
) -> Result<()> {
    const RELATIVE_BYTES: usize = 200;
    let clock = Clock::local();
    writeln!(output)?;
    write(output, command, Detail::Everything, &clock, discloser)?;
    for (title, commands) in [("Run by", parent.as_slice()), ("It ran", children)] {
        if !commands.is_empty() {
            writeln!(output, "\n{BOLD}{title}{BOLD:#}")?;
        }
        for command in commands {
            writeln!(output, "{}", heading(command, RELATIVE_BYTES, &clock, discloser))?;
        }
    }
    Ok(())
}

fn heading(command: &Command, limit: usize, clock: &Clock, discloser: &mut Discloser) -> String {
    let (time, program) = (clock.time(command.time), &command.actor.program);
    let Some(started) = &command.started else {
        let program = if program.is_empty() { "a process".to_owned() } else { program.to_string() };
        return format!("{time}  {BOLD}{program}{BOLD:#} {DIM}(already running){DIM:#}");
    };
    let sealed = started.arguments.as_ref();
    let line = (sealed.and_then(|sealed| discloser.command_line(sealed)).map(|arguments| arguments.line(limit)))
        .or_else(|| Some(sealed?.preview.as_ref()?.to_string()))
        .unwrap_or_else(|| started.exec.script.as_ref().unwrap_or(&started.exec.path).to_string());
    let (style, id) = (risk_style(started.risk), started.short_id);
    format!("{time}  {DIM}{id}{DIM:#}  {style}{:<4}{style:#}  {BOLD}{line}{BOLD:#}", started.risk)
}

/// Names the resolved program, since the first argument can claim to be anything.
fn circumstances(command: &Command) -> String {
    let actor = &command.actor;
    let mut parts = vec![format!("pid {}", actor.process.pid), format!("uid {}", actor.uid)];
    if let Some(started) = &command.started {
        let exec = &started.exec;
        let flags: String = exec.flags.iter().map(|flag| format!(" ({flag})")).collect();
        let script = exec.script.as_ref().map_or_else(String::new, |script| format!(" with {script}"));
        parts.insert(0, format!("{}{flags}{script} in {}", actor.program, exec.cwd));
    }
    parts.extend(actor.handed_off.iter().map(|unit| format!("handed off to {unit}")));
    if command.forks > 0 {
        parts.push(counted(command.forks, "fork"));
    }
    if let Some((ended, ending)) = command.end {
        let after = command.started.as_ref().map_or_else(String::new, |_| {
            format!(" after {}", duration(ended.0.saturating_sub(command.time.0).max(0).cast_unsigned()))
        });
        parts.push(match ending {
            Ending::Exit(exit) => format!("{}{after}", describe_exit(exit)),
            Ending::Replaced => format!("ran another program{after}"),
        });
    }
    parts.join(", ")
}

pub fn describe_exit(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exit {code}"),
        Exit::Signal(signal) => format!("killed by signal {signal}"),
    }
}

/// The verb, and any failure, stand before what the agent chose, so that a name cannot pose as either.
fn write_line(output: &mut impl Write, verb: &str, class: Class, error: Option<&Label>, rest: &str) -> Result<()> {
    let style = if class.only_reads() { anstyle::Style::new() } else { WARNING };
    let error = error.map_or_else(String::new, |error| format!("{WARNING}failed ({error}){WARNING:#}  "));
    Ok(writeln!(output, "{INDENT}{style}{verb:<8}{style:#} {error}{rest}")?)
}

/// Returns whether anything was left out.
fn write_other_calls(output: &mut impl Write, command: &Command, detail: Detail) -> Result<bool> {
    // Every program that looks up a user or a host tries this first.
    let is_routine = |call: &Call| {
        call.error.is_some() && call.operation.texts().any(|text| text.bytes().ends_with(b"/run/nscd/socket"))
    };
    let shown = command.other_calls.iter().filter(|(_, call)| detail != Detail::Folded || !is_routine(call));
    let (calls, most) = (Vec::from_iter(shown), if detail == Detail::Folded { FOLDED_LINES } else { usize::MAX });
    let mut folded = calls.len() < command.other_calls.len();
    for alike in calls.chunk_by(|(one, _), (other, _)| one == other) {
        for (class, call) in alike.iter().take(most) {
            write_line(output, calls::verb(call), *class, call.error.as_ref(), &calls::object(call))?;
        }
        if alike.len() > most {
            writeln!(output, "{INDENT}{DIM}{:<8} and {} more{DIM:#}", "", number((alike.len() - most) as u64))?;
            folded = true;
        }
    }
    Ok(folded)
}

/// Returns whether anything was left out.
fn write_touches(output: &mut impl Write, command: &Command, detail: Detail) -> Result<bool> {
    let (mut routine, mut folded) = (0, false);
    for (Touch { error, class }, paths) in &command.touched {
        // A refusal is worth seeing anywhere. A missing file is how programs search.
        let expected = error.as_ref().is_none_or(|error| error.as_str() == "ENOENT");
        let is_search = (class.only_reads() || *class == Class::Launch) && expected;
        let is_sink = |path: &[u8]| matches!(path, b"/dev/null" | b"/dev/tty") && *class != Class::Delete;
        let (hidden, listed): (Vec<_>, Vec<_>) = paths
            .iter()
            .partition(|path| detail == Detail::Folded && (is_sink(path.bytes()) || is_search && is_routine(path)));
        routine += hidden.len() as u64;
        let verb = if *class == Class::Launch { "exec" } else { class.word() };
        for Folded { place, paths } in fold(listed, if detail == Detail::Folded { FOLDED_LINES } else { usize::MAX }) {
            let many =
                if paths > 1 { format!("{DIM}{} paths in{DIM:#} ", number(paths as u64)) } else { String::new() };
            write_line(output, verb, *class, error.as_ref(), &format!("{many}{place}"))?;
            folded |= paths > 1;
        }
    }
    if routine > 0 {
        writeln!(output, "{INDENT}{DIM}{:<8} {}{DIM:#}", "", counted(routine, "system path"))?;
    }
    Ok(folded || routine > 0)
}
