//! Giving events their findings and breaches, answering those, and changing the rules.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustix::thread::CapabilitySet;

use super::Recorder;
use super::programs::ProgramWatch;
use super::scribe::Order;
use crate::event::{Breach, Detail, Event, Observation, Response};
use crate::receipt::repeats::Folder;
use crate::rules::{Charter, Rules};
use crate::sensor::Sensor;

/// Several recorders may share a file, so it is no error.
pub fn warn_of_unbound(rules: &Rules, sensor: &Sensor) {
    if rules.charter().is_some_and(|charter| !sensor.scopes().iter().any(|scope| charter.binds(scope.label()))) {
        log::warn!("the charter names none of this recorder's scopes, so it holds for nothing here");
    }
}

impl Recorder {
    /// Reads the ring, and freezes a scope as soon as that shows a breach.
    pub(super) fn collect(&mut self) -> Result<()> {
        let (charter, pauses) = (self.judge.rules().charter().filter(|it| it.has(Response::Pause)), &mut self.pauses);
        self.behind = self.sensor.collect(|event| charter.into_iter().for_each(|it| pauses.watch(it, event)))?;
        if self.pauses.is_due() { self.enforce_pauses() } else { Ok(()) }
    }

    /// Returns whether there were any findings or breaches.
    pub(super) fn judge_all(&mut self, observations: &mut Vec<Observation>) -> bool {
        if let Some(charter) = self.judge.rules().clone().charter() {
            self.add_breaches(charter, observations);
        }
        observations.iter_mut().fold(false, |any, observation| {
            observation.findings = self.judge.findings(&observation.event);
            observation.ordinary &= observation.findings.is_empty();
            any || !observation.findings.is_empty() || observation.event.detail.breach().is_some()
        })
    }

    /// Puts each after its event.
    fn add_breaches(&mut self, charter: &Charter, observations: &mut Vec<Observation>) {
        let mut breaches = Vec::new();
        for (index, observation) in observations.iter_mut().enumerate() {
            for breach in self.meter.breaches(charter, &observation.event) {
                self.respond(&observation.event, &breach);
                observation.ordinary = false;
                let Event { time, actor, .. } = &observation.event;
                breaches.push((index, Event::new(*time, actor.clone(), Detail::Breach(Box::new(breach)))));
            }
        }
        if !breaches.is_empty() {
            let mut breaches = breaches.into_iter().peekable();
            for (index, observation) in std::mem::take(observations).into_iter().enumerate() {
                observations.push(observation);
                observations
                    .extend(std::iter::from_fn(|| breaches.next_if(|(at, _)| *at == index)).map(|(_, it)| it.into()));
            }
        }
    }

    fn respond(&mut self, event: &Event, breach: &Breach) {
        self.pauses.answer(event, breach);
        if let Some(actor) = event.actor.as_ref().filter(|_| breach.response == Response::Block && !breach.prevented)
            && let Err(error) = self.sensor.kill(actor.process)
        {
            log::warn!("cannot end process {}, which the charter forbids: {error:#}", actor.process.pid);
        }
    }

    /// All that came before the signal is judged by the old rules.
    pub(super) async fn reload(&mut self) -> Result<()> {
        let rules = self.rulebook.read().and_then(|rules| self.check_powers(&rules).map(|()| rules));
        self.adopt(rules).await
    }

    /// Only a change of what the names lead to, or of a forbidden program's bytes, takes a new segment.
    pub(super) async fn find_programs_again(&mut self) -> Result<()> {
        self.programs = ProgramWatch::of(self.judge.rules())?;
        self.sensor.block(self.judge.rules().charter())?;
        match Rules::clone(self.judge.rules()).with_programs_as_found() {
            Ok(rules) if rules.text() == self.judge.rules().text() => Ok(()),
            rules => self.adopt(rules.map(Arc::new)).await,
        }
    }

    /// It has given up whatever its first charter did not need.
    fn check_powers(&self, rules: &Rules) -> Result<()> {
        let Some(charter) = rules.charter() else { return Ok(()) };
        let held = rustix::thread::capabilities(None)?.effective;
        let mut bound = self.sensor.scopes().iter().filter(|scope| charter.binds(scope.label()));
        let can_freeze = held.contains(CapabilitySet::DAC_OVERRIDE) || !bound.any(|it| it.way_to_thaw(&[]).is_some());
        ensure!(
            can_freeze || !charter.has(Response::Pause),
            "to pause a cgroup that a user owns, restart the recorder"
        );
        if charter.has(Response::Block) && !held.contains(CapabilitySet::KILL) {
            log::warn!("until the recorder is restarted, a program that is caught after it began may be left running");
        }
        Ok(())
    }

    async fn adopt(&mut self, rules: Result<Arc<Rules>>) -> Result<()> {
        let rules = rules.and_then(|rules| crate::rules::Judge::new(rules.clone()).map(|_| rules));
        let rules = match rules {
            Ok(rules) => rules,
            Err(error) => {
                log::warn!("{error:#}; the old rules stay in force");
                return Ok(());
            }
        };
        self.catch_up().await?;
        self.programs = ProgramWatch::of(&rules)?;
        self.sensor.block(rules.charter())?;
        warn_of_unbound(&rules, &self.sensor);
        self.pauses.tripwire = self.meter.clone();
        self.judge.change_rules(rules.clone())?;
        self.repeats = Folder::default();
        self.order(Order::Adopt(rules)).await
    }
}
