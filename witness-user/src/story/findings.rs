//! Findings, one for each rule and command, with the events behind it.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::Recorded;
use crate::event::{CommandId, Detail, Event, Label, Role, Time};
use crate::receipt::ReceiptId;
use crate::rules::{Risk, Topic};

/// Past this many, a finding's events are only counted.
const MOST_EVIDENCE: usize = 200;

pub struct Finding {
    pub rule: Label,
    pub risk: Risk,
    pub why: Label,
    pub topic: Option<Topic>,
    /// The topic of the same command's findings that led up to it.
    pub after: Option<Topic>,
    /// `None` for a gap.
    pub by: Option<(Role, CommandId)>,
    /// Those that differ in what was done, each with its receipt. There is at least one.
    pub evidence: Vec<(Event, ReceiptId)>,
    /// How many events there were in all, those that led up to a rule's count among them, and how many are like none
    /// in the evidence.
    pub count: u64,
    pub unlisted: u64,
    listed: HashSet<Detail>,
}

impl Finding {
    pub fn time(&self) -> Time {
        self.evidence[0].0.time
    }

    pub fn command(&self) -> Option<CommandId> {
        self.by.map(|(_, command)| command)
    }
}

#[derive(Default)]
pub struct Findings(HashMap<(Label, Option<(Role, CommandId)>), Finding>);

impl Findings {
    pub(super) fn add(&mut self, recorded: Recorded, name: &Label) {
        let (event, rule) = (recorded.event, recorded.segment.rule(name));
        let by = event.actor.as_ref().map(|actor| (actor.role, actor.command));
        let before = rule.map_or(0, |rule| rule.count.saturating_sub(event.count()));
        let finding = self.0.entry((name.clone(), by)).or_insert_with(|| Finding {
            rule: name.clone(),
            risk: rule.map_or(recorded.receipt.action().risk, |rule| rule.risk),
            why: rule.map_or_else(|| Label::new("The segment's rules do not say why."), |rule| rule.why.clone()),
            topic: rule.and_then(|rule| rule.topic),
            after: rule.and_then(|rule| rule.after),
            by,
            evidence: Vec::new(),
            count: before,
            unlisted: before,
            listed: HashSet::default(),
        });
        finding.count = finding.count.saturating_add(event.count());
        if finding.listed.contains(&event.detail) {
            return;
        }
        if finding.evidence.len() < MOST_EVIDENCE {
            finding.listed.insert(event.detail.clone());
            finding.evidence.push((event.clone(), recorded.receipt.id));
        } else {
            finding.unlisted += 1;
        }
    }

    /// Each rule's together, the gravest rule first. Within one, commands come before the agent's own process, which
    /// connects to its model whatever it has read, and then the earliest first.
    pub fn ranked(&self) -> Vec<Vec<&Finding>> {
        let mut rules: HashMap<_, Vec<_>> = HashMap::default();
        self.0.values().for_each(|finding| rules.entry((&finding.rule, finding.risk)).or_default().push(finding));
        let order = |finding: &&Finding| (finding.by.is_some_and(|(role, _)| role == Role::Agent), finding.time());
        let mut rules: Vec<_> = rules.into_values().collect();
        rules.iter_mut().for_each(|findings| findings.sort_by_key(order));
        rules.sort_by_key(|findings| (Reverse(findings[0].risk), order(&findings[0]), findings[0].rule.clone()));
        rules
    }

    /// For each command and topic, the first event that succeeded: the one that a later finding follows from.
    pub fn causes(&self) -> HashMap<(CommandId, Topic), &Event> {
        let mut causes: HashMap<_, &Event> = HashMap::default();
        for finding in self.0.values().filter(|finding| finding.after.is_none()) {
            let event = finding.evidence.iter().map(|(event, _)| event).find(|event| event.detail.error().is_none());
            if let Some((key, event)) = finding.command().zip(finding.topic).zip(event) {
                let earliest = causes.entry(key).or_insert(event);
                *earliest = std::cmp::min_by_key(*earliest, event, |event| event.time);
            }
        }
        causes
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Finding> {
        self.0.values()
    }
}
