//! What programs touched, a line for each file or call.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{calls, counted, joined, number};
use crate::cli::terminal::{BAD, DIM, WARNING};
use crate::event::{Label, Text};
use crate::rules::Class;
use crate::story::{Folded, Program, Touch, fold, is_routine, is_routine_call};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fullness {
    /// Whether libraries and the like are listed, and not counted.
    pub routine: bool,
    /// For each class of call.
    pub lines: usize,
    pub argument_bytes: usize,
}

impl Fullness {
    pub const FOLDED: Self = Self { routine: false, lines: 10, argument_bytes: 400 };
    pub const FULL: Self = Self { routine: false, lines: usize::MAX, argument_bytes: usize::MAX };
    pub const EVERYTHING: Self = Self { routine: true, ..Self::FULL };
}

pub struct Line<'a> {
    pub verb: &'static str,
    pub class: Class,
    pub error: Option<&'a Label>,
    pub findings: Vec<&'a Label>,
    /// With more than one, the object is the directory that holds them, if there is one.
    pub stands_for: usize,
    pub object: String,
}

/// All that is ours stands before what the agent chose, so that a name cannot pose as a failure or a finding.
impl fmt::Display for Line<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let style = if self.class.only_reads() { anstyle::Style::new() } else { WARNING };
        write!(formatter, "{style}{:<8}{style:#} ", self.verb)?;
        if !self.findings.is_empty() {
            write!(formatter, "{BAD}[{}]{BAD:#}  ", joined(&self.findings))?;
        }
        self.error.iter().try_for_each(|error| write!(formatter, "{WARNING}failed ({error}){WARNING:#}  "))?;
        match (self.stands_for, &self.object[..]) {
            (many, "") => write!(formatter, "{DIM}{} more{DIM:#}", number(many as u64)),
            (1, object) => formatter.write_str(object),
            (many, place) => write!(formatter, "{DIM}{} paths in{DIM:#} {place}", number(many as u64)),
        }
    }
}

pub struct Touches<'a> {
    pub lines: Vec<Line<'a>>,
    /// How many were counted and not listed.
    pub routine: u64,
}

impl<'a> Touches<'a> {
    /// With all the programs taken together.
    pub fn of(programs: &'a [Program], fullness: Fullness) -> Self {
        let (mut touches, mut calls) = (Self { lines: Vec::new(), routine: 0 }, BTreeMap::<_, BTreeSet<_>>::new());
        let mut files = BTreeMap::<&Touch, Vec<&Text>>::new();
        for program in programs {
            let role = program.actor.role;
            let mut is_listed = |is_routine: bool| {
                touches.routine += u64::from(is_routine && !fullness.routine);
                fullness.routine || !is_routine
            };
            for (key @ (_, call), seen) in &program.other_calls {
                if is_listed(seen.findings.is_empty() && is_routine_call(call, role)) {
                    calls.entry((seen.findings.is_empty(), key)).or_default().extend(&seen.findings);
                }
            }
            for (touch, paths) in &program.touched {
                let listed = paths.iter().filter(|path| is_listed(is_routine(touch, path, role)));
                files.entry(touch).or_default().extend(listed);
            }
        }
        let calls = Vec::from_iter(calls);
        for alike in calls.chunk_by(|((one, (class, _)), _), ((other, (next, _)), _)| (one, class) == (other, next)) {
            for (place, ((_, (class, call)), findings)) in
                alike.iter().enumerate().take(fullness.lines.saturating_add(1))
            {
                let is_listed = place < fullness.lines || alike.len() == place + 1;
                touches.lines.push(Line {
                    verb: calls::verb(call),
                    class: *class,
                    error: call.error.as_ref().filter(|_| is_listed),
                    findings: findings.iter().copied().collect(),
                    stands_for: if is_listed { 1 } else { alike.len() - place },
                    object: if is_listed { calls::object(call) } else { String::new() },
                });
            }
        }
        for (Touch { findings, error, class }, mut paths) in files {
            paths.sort();
            paths.dedup();
            touches.lines.extend(fold(paths, fullness.lines).into_iter().map(|Folded { place, paths }| Line {
                verb: if *class == Class::Launch { "exec" } else { class.word() },
                class: *class,
                error: error.as_ref(),
                findings: findings.0.iter().collect(),
                stands_for: paths,
                object: place.to_string(),
            }));
        }
        touches.lines.sort_by_key(|line| line.findings.is_empty());
        touches
    }

    pub fn shown(&self) -> impl Iterator<Item = String> {
        let routine =
            (self.routine > 0).then(|| format!("{DIM}{:<8} {}{DIM:#}", "", counted(self.routine, "routine path")));
        self.lines.iter().map(Line::to_string).chain(routine)
    }
}
