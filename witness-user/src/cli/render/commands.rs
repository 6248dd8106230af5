//! One command, and what it touched.

use std::io::Write;

use anyhow::Result;

use super::arguments::Discloser;
use super::{Clock, counted, number};
use crate::cli::terminal::{BOLD, DIM, WARNING, risk_style};
use crate::event::{Exit, Time};
use crate::rules::Class;
use crate::story::{Command, Ending, Folded, Touch, fold, is_routine};

const INDENT: &str = "          ";
/// For each way of opening files.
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
    Ok(write_touches(output, command, detail)? || heading.contains('…'))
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
        let flags: String = exec.flags().map(|flag| format!(" ({flag})")).collect();
        let script = exec.script.as_ref().map_or_else(String::new, |script| format!(" with {script}"));
        parts.insert(0, format!("{}{flags}{script} in {}", actor.program, exec.cwd));
    }
    if command.forks > 0 {
        parts.push(counted(command.forks, "fork"));
    }
    if let Some((ended, ending)) = command.end {
        let after =
            command.started.as_ref().map_or_else(String::new, |_| format!(" after {}", duration(command.time, ended)));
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

fn duration(from: Time, until: Time) -> String {
    match until.0.saturating_sub(from.0).max(0) / 1000 {
        milliseconds @ ..1000 => format!("{milliseconds} ms"),
        milliseconds @ ..60_000 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        milliseconds => format!("{:#}", jiff::SignedDuration::from_secs(milliseconds / 1000)),
    }
}

/// Returns whether anything was left out.
fn write_touches(output: &mut impl Write, command: &Command, detail: Detail) -> Result<bool> {
    let (mut routine, mut folded) = (0, false);
    for (Touch { error, class }, paths) in &command.touched {
        let changes = matches!(class, Class::Create | Class::Write);
        // A refusal is worth seeing anywhere. A missing file is how programs search.
        let expected = error.as_ref().is_none_or(|error| error.as_str() == "ENOENT");
        let is_sink = |path: &[u8]| matches!(path, b"/dev/null" | b"/dev/tty");
        let (hidden, listed): (Vec<_>, Vec<_>) = paths.iter().partition(|path| {
            detail == Detail::Folded && (is_sink(path.bytes()) || !changes && expected && is_routine(path))
        });
        routine += hidden.len() as u64;
        let error = error.as_ref().map_or_else(String::new, |error| format!("  {WARNING}failed: {error}{WARNING:#}"));
        let style = if changes { WARNING } else { anstyle::Style::new() };
        for Folded { place, paths } in fold(listed, if detail == Detail::Folded { FOLDED_LINES } else { usize::MAX }) {
            let many =
                if paths > 1 { format!("  {DIM}({} paths){DIM:#}", number(paths as u64)) } else { String::new() };
            writeln!(output, "{INDENT}{style}{class:<6}{style:#}  {place}{many}{error}")?;
            folded |= paths > 1;
        }
    }
    if routine > 0 {
        writeln!(output, "{INDENT}{DIM}{:<6}  {}{DIM:#}", "", counted(routine, "system path"))?;
    }
    Ok(folded || routine > 0)
}
