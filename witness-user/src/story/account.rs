//! What a command read, changed and contacted, with all its programs taken together and routine left out.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::routine::{is_expected, is_routine, is_routine_call};
use super::{Command, Program, openclaw};
use crate::event::{Call, Endpoint, Operation, Protocol, Text, words};
use crate::rules::Class;

words! {
    /// In the order in which they are told.
    Use {
        Read = "read",
        /// A try at a file with a finding, or one that was refused.
        Sought = "sought",
        Changed = "changed",
        Deleted = "deleted",
    }
}

#[derive(Default)]
pub struct Paths<'a> {
    /// Those with findings, which are named first.
    pub flagged: HashSet<&'a Text>,
    pub others: HashSet<&'a Text>,
}

#[derive(Default)]
pub struct Account<'a> {
    pub files: BTreeMap<Use, Paths<'a>>,
    pub contacted: BTreeSet<&'a Endpoint>,
    /// Connections that were refused.
    pub tried: BTreeSet<&'a Endpoint>,
    pub listened: BTreeSet<&'a Endpoint>,
    /// One of each other kind that deserves a word, such as a mount.
    pub others: BTreeMap<Class, &'a Call>,
}

impl<'a> Account<'a> {
    fn add(&mut self, program: &'a Program) {
        let role = program.actor.role;
        for (touch, paths) in &program.touched {
            let is_flagged = !touch.findings.0.is_empty();
            let usage = match touch.class {
                _ if touch.error.is_some() && is_expected(touch.error.as_ref()) && !is_flagged => continue,
                _ if touch.error.is_some() => Use::Sought,
                Class::Delete | Class::Rmdir => Use::Deleted,
                Class::Locate => continue,
                class if class.only_reads() => Use::Read,
                _ => Use::Changed,
            };
            self.add_files(usage, is_flagged, paths.iter().filter(|path| !is_routine(touch, path, role)));
        }
        for ((class, call), seen) in &program.other_calls {
            let is_flagged = !seen.findings.is_empty();
            match &call.operation {
                _ if !is_flagged && is_routine_call(call, role) => {}
                Operation::Connect(to) if to.protocol != Protocol::Unix || call.error.is_none() => {
                    if call.error.is_some() { &mut self.tried } else { &mut self.contacted }.insert(to);
                }
                _ if call.error.is_some() && !is_flagged => {}
                Operation::Listen(endpoint) => drop(self.listened.insert(endpoint)),
                operation if class.changes_files() => {
                    let usage = if call.error.is_some() { Use::Sought } else { Use::Changed };
                    let old = operation.path().filter(|_| is_flagged || *class != Class::Link);
                    self.add_files(usage, is_flagged, old.into_iter().chain(operation.to()));
                }
                // Any parent ends its children.
                Operation::Signal { .. } if !is_flagged => {}
                _ => drop(self.others.insert(*class, call)),
            }
        }
    }

    fn add_files(&mut self, usage: Use, is_flagged: bool, paths: impl Iterator<Item = &'a Text>) {
        let listed = self.files.entry(usage).or_default();
        if is_flagged { &mut listed.flagged } else { &mut listed.others }.extend(paths);
    }

    fn stays_on_host(&self) -> bool {
        self.contacted.iter().chain(&self.tried).chain(&self.listened).all(|it| it.protocol == Protocol::Unix)
    }

    /// A file is told once. One that was made and deleted may have been made last, so it counts as changed.
    fn tidy(&mut self) {
        let mut told: HashSet<_> = self.files.values().flat_map(|paths| &paths.flagged).copied().collect();
        for usage in [Use::Changed, Use::Deleted, Use::Read, Use::Sought] {
            self.files.get_mut(&usage).into_iter().for_each(|paths| paths.others.retain(|path| told.insert(path)));
        }
        self.files.retain(|_, paths| !paths.flagged.is_empty() || !paths.others.is_empty());
    }
}

impl Program {
    /// Whether it changed nothing, reached no network and has no finding.
    pub(super) fn is_idle(&self) -> bool {
        let mut account = Account::default();
        account.add(self);
        account.tidy();
        !self.has_findings() && account.files.range(Use::Changed..).next().is_none() && account.stays_on_host()
    }
}

impl Command {
    pub fn account(&self) -> Account<'_> {
        let mut account = Account::default();
        self.programs.iter().for_each(|program| account.add(program));
        account.tidy();
        account
    }

    /// Whether it is only a process that entered the scope, took its uid and looked for its program.
    pub fn is_launcher(&self) -> bool {
        let only_launched = |it: &Program| {
            let mut classes = it.touched.keys().map(|touch| touch.class).chain(it.other_calls.keys().map(|key| key.0));
            it.started.is_none() && !it.has_findings() && classes.all(|it| matches!(it, Class::Launch | Class::SetUid))
        };
        self.opening.is_none() && self.end.is_none() && !self.is_running() && self.programs.iter().all(only_launched)
    }

    /// Whether the agent ran it for itself, and it did nothing that calls for a look.
    pub fn is_housekeeping(&self) -> bool {
        // git and npm each have a directory of their own.
        let tool = self.opening.as_ref().map(|opening| [b".", opening.exec.path.file_name()].concat());
        let is_own = |path: &&Text| {
            let path = path.without_climbs();
            openclaw::is_own_state(&path) || path.split(|byte| *byte == b'/').any(|name| Some(name) == tool.as_deref())
        };
        openclaw::is_housekeeping(self) && !self.programs.iter().any(Program::has_findings) && {
            let account = self.account();
            let mut changes = account.files.range(Use::Changed..).flat_map(|(_, paths)| &paths.others);
            changes.all(is_own) && account.stays_on_host() && account.others.is_empty()
        }
    }
}
