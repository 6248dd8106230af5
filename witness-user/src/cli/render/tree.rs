//! A command's process tree, with what each process touched.

use std::io::Write;

use anyhow::Result;

use super::touches::{Fullness, Touches};
use super::{Teller, claims, counted, elapsed, joined};
use crate::cli::terminal::{BAD, BOLD, DIM};
use crate::story::{Command, Ending, Program};

/// A chain of execs can be any length, and the lines must not grow with it.
pub const DEEPEST: usize = 12;

pub struct Node {
    pub index: usize,
    pub depth: usize,
    pub is_last: bool,
    pub has_children: bool,
}

/// The programs that are wanted and those that led to them, each parent before its children.
pub fn nodes(command: &Command, is_wanted: impl Fn(usize) -> bool) -> Vec<Node> {
    let (mut children, mut roots) = (vec![Vec::new(); command.programs.len()], Vec::new());
    for (index, program) in command.programs.iter().enumerate().rev() {
        if is_wanted(index) || !children[index].is_empty() {
            program.parent.map_or(&mut roots, |parent| &mut children[parent]).push(index);
        }
    }
    let level = |latest_first: &[usize], depth| -> Vec<Node> {
        let node = |(place, &index): (usize, &usize)| Node {
            index,
            depth,
            is_last: place == 0,
            has_children: !children[index].is_empty(),
        };
        latest_first.iter().enumerate().map(node).collect()
    };
    let (mut next, mut nodes) = (level(&roots, 0), Vec::new());
    while let Some(node) = next.pop() {
        next.extend(level(&children[node.index], DEEPEST.min(node.depth + 1)));
        nodes.push(node);
    }
    nodes
}

pub fn write(
    output: &mut impl Write,
    command: &Command,
    is_wanted: impl Fn(usize) -> bool,
    fullness: Fullness,
    teller: &Teller,
) -> Result<()> {
    if let Some(call) = command.cause() {
        call.request.iter().try_for_each(|request| writeln!(output, "{}", claims::request_line(request, teller)))?;
        writeln!(output, "{}", claims::call_line(call, teller))?;
    }
    writeln!(output, "{}", teller.heading(command, fullness.argument_bytes))?;
    let (mut guides, indent) = (Vec::new(), teller.indent());
    for Node { index, depth, is_last, has_children } in nodes(command, is_wanted) {
        let program = &command.programs[index];
        guides.truncate(depth);
        let id = program.started.as_ref().map_or_else(String::new, |started| started.receipt.short().to_string());
        let findings = program.started.iter().filter(|it| !it.findings.is_empty()).map(|it| joined(&it.findings));
        let findings: String = findings.map(|names| format!("{BAD}[{names}]{BAD:#}  ")).collect();
        let (branch, line) = (if is_last { "└─ " } else { "├─ " }, line(command, program, fullness, teller));
        if let Some(call) = program.cause.as_ref().filter(|_| index > 0) {
            let (margin, guides) = (claims::margin(call.time, call.receipt, teller), guides.concat());
            writeln!(output, "{margin}{DIM}{guides}│  {DIM:#}{}", claims::call_words(call))?;
        }
        let time = teller.time(program.time);
        writeln!(output, "{DIM}{time}  {id:<8}  {}{branch}{DIM:#}{findings}{BOLD}{line}{BOLD:#}", guides.concat())?;
        guides.push(if is_last { "   " } else { "│  " });
        let margin = format!("{indent}{DIM}{}{}{DIM:#}", guides.concat(), if has_children { "│  " } else { "   " });
        writeln!(output, "{margin}{DIM}{}{DIM:#}", circumstances(command, program))?;
        let touches = Touches::of(std::slice::from_ref(program), fullness);
        touches.shown().try_for_each(|line| writeln!(output, "{margin}{line}"))?;
    }
    Ok(())
}

/// A shell that only carries the command is not spelt out again, unless everything is.
pub fn line(command: &Command, program: &Program, fullness: Fullness, teller: &Teller) -> String {
    let Some(started) = &program.started else { return Teller::file(program) };
    let script = |started| teller.discloser.script(started, usize::MAX);
    let is_carrier = fullness != Fullness::EVERYTHING
        && program.actor.process.pid == command.id.pid
        && script(started).is_some_and(|own| Some(own) == command.opening.as_deref().and_then(script));
    if is_carrier {
        return program.actor.name().to_string();
    }
    let file = || started.exec.script.as_ref().unwrap_or(&started.exec.path).to_string();
    teller.discloser.exact(started, fullness.argument_bytes).unwrap_or_else(file)
}

/// Names the resolved program, since the first argument can claim to be anything.
pub fn circumstances(command: &Command, program: &Program) -> String {
    let actor = &program.actor;
    let first = program.started.as_ref().map_or("already running".into(), |started| {
        let (exec, parent) =
            (&started.exec, program.parent.and_then(|parent| command.programs[parent].started.as_ref()));
        let flags: String = exec.flags.iter().map(|flag| format!(" ({flag})")).collect();
        let script = exec.script.as_ref().map_or_else(String::new, |script| format!(" with {script}"));
        let has_moved = parent.is_none_or(|parent| parent.exec.cwd != exec.cwd);
        format!(
            "{}{flags}{script}{}",
            actor.program,
            if has_moved { format!(" in {}", exec.cwd) } else { String::new() }
        )
    });
    let mut parts = vec![first, format!("pid {}", actor.process.pid), format!("uid {}", actor.uid)];
    parts.extend(actor.handed_off.iter().map(|unit| format!("handed off to {unit}")));
    parts.extend((program.forks > 0).then(|| counted(program.forks, "fork")));
    parts.extend(program.end.map(|(ended, ending)| {
        let after =
            program.started.as_ref().map_or_else(String::new, |_| format!(" after {}", elapsed(program.time, ended)));
        match ending {
            Ending::Exit(exit) => format!("{}{after}", super::exit(exit)),
            Ending::Replaced => format!("ran another program{after}"),
        }
    }));
    parts.join(", ")
}

/// A command's heading, and what all its programs touched.
pub fn write_flat(output: &mut impl Write, command: &Command, fullness: Fullness, teller: &Teller) -> Result<bool> {
    let (touches, indent) = (Touches::of(&command.programs, fullness), teller.indent());
    let is_shown = !touches.lines.is_empty() && (fullness.routine || !command.is_housekeeping());
    if is_shown {
        writeln!(output, "{}", teller.heading(command, super::brief::TITLE_BYTES))?;
        touches.lines.iter().try_for_each(|line| writeln!(output, "{indent}{line}"))?;
    }
    Ok(is_shown)
}
