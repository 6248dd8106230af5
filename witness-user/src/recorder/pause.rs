//! Holding a scope still, from a breach until an operator resumes it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Recorder;
use super::control::Resumption;
use crate::event::{Breach, Detail, Event, Hold, HoldChange, Kind, Label, Limit, ProcessId, Response, Text, Time};
use crate::ledger::keys::Keys;
use crate::receipt::TRANSIENT_SCOPE_PREFIX;
use crate::rules::{Charter, Meter};
use crate::sensor::Sensor;
use crate::sensor::cgroup::Cgroup;

/// How often the kernel is asked whether it has frozen a scope, and for how long.
const WHILE_FREEZING: Duration = Duration::from_millis(1);
const FREEZE_PATIENCE_MICROSECONDS: i64 = 1_000_000;
/// Saving a pause waits for the disk, which would hold up the timing of a freeze that is quick.
const SAVE_WITHIN_MICROSECONDS: i64 = 20_000;
/// How often a paused scope is checked for a thaw, or for a new cgroup.
const WHILE_PAUSED: Duration = Duration::from_millis(100);

/// What outlives the recorder.
#[derive(Serialize, Deserialize)]
struct Pause {
    limit: Limit,
    process: ProcessId,
    /// The cgroups that we froze, by id. The agent chooses their names, which need not be UTF-8.
    frozen: BTreeMap<u64, OsString>,
    #[serde(skip)]
    is_unsaved: bool,
    #[serde(skip)]
    freezing: Option<Freezing>,
}

struct Freezing {
    breached: Time,
    during: BTreeMap<Kind, u64>,
    fault: Option<Label>,
}

pub struct Pauses {
    /// It sees each event before that waits for a hash or a commit. The breach that is stored is found again later.
    pub tripwire: Meter,
    held: BTreeMap<Label, Pause>,
    root: Cgroup,
    keys: Keys,
    pub check_at: Option<Instant>,
}

impl Pauses {
    /// With those that an earlier recorder left.
    pub fn of(sensor: &Sensor, root: Cgroup, keys: Keys) -> Result<Self> {
        let mut held = BTreeMap::new();
        for label in sensor.scopes().iter().map(|scope| scope.label()) {
            let pause = keys.pause_note(label)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
            held.extend(
                pause.with_context(|| format!("the note of {label}'s pause is damaged"))?.map(|it| (label.clone(), it)),
            );
        }
        Ok(Self { tripwire: Meter::new(true), check_at: (!held.is_empty()).then(Instant::now), held, root, keys })
    }

    pub fn scopes(&self) -> Vec<Label> {
        self.held.keys().cloned().collect()
    }

    /// Takes each event as it leaves the ring.
    pub fn watch(&mut self, charter: &Charter, event: &Event) {
        let pause = event.actor.as_ref().and_then(|actor| self.held.get_mut(&actor.scope));
        if let Some(freezing) = pause.and_then(|pause| pause.freezing.as_mut()) {
            *freezing.during.entry(event.detail.kind()).or_default() += 1;
        }
        self.tripwire.breaches(charter, event).iter().for_each(|breach| self.answer(event, breach));
    }

    /// The scope is frozen at the next [`Self::enforce`].
    pub fn answer(&mut self, event: &Event, breach: &Breach) {
        if let Some(actor) = event.actor.as_ref().filter(|_| breach.response == Response::Pause) {
            self.held.entry(actor.scope.clone()).or_insert_with(|| {
                self.check_at = Some(Instant::now());
                let freezing = Freezing { breached: event.time, during: BTreeMap::new(), fault: None };
                let (limit, process) = (breach.limit, actor.process);
                Pause { limit, process, frozen: BTreeMap::new(), is_unsaved: true, freezing: Some(freezing) }
            });
        }
    }

    pub fn is_due(&self) -> bool {
        self.check_at.is_some_and(|due| due <= Instant::now())
    }

    /// Freezes all that should be frozen and is not. Returns an event for each thaw that was not ours.
    fn enforce(&mut self, sensor: &Sensor) -> Result<Vec<Event>> {
        let mut thaws = Vec::new();
        for (scope, pause) in &mut self.held {
            let (wanted, mut was_thawed) = (sensor.cgroups_to_freeze(scope, &self.root)?, false);
            for cgroup in &wanted {
                // One that has gone since it was listed has no id.
                let Ok(id) = cgroup.id() else { continue };
                let (is_known, is_set) = (pause.frozen.contains_key(&id), cgroup.is_set_to_freeze().unwrap_or(false));
                match if is_set { Ok(()) } else { cgroup.freeze(true) } {
                    Ok(()) if is_known => was_thawed |= !is_set,
                    Ok(()) => {
                        pause.frozen.insert(id, cgroup.path().into());
                        pause.is_unsaved = true;
                    }
                    Err(error) => {
                        let fault = Label::new(format_args!("a cgroup could not be frozen: {error}"));
                        pause.freezing.iter_mut().for_each(|freezing| freezing.fault = Some(fault.clone()));
                    }
                }
            }
            thaws.extend(was_thawed.then(|| pause.event(scope, HoldChange::Thawed)));
            // A login session or another user has come into it.
            let is_shared = |cgroup: &Cgroup| !wanted.contains(cgroup) && cgroup.is_populated().unwrap_or(false);
            pause.thaw(is_shared).unwrap_or_else(|error| log::warn!("{error:#}"));
            let is_slow = |freezing: &Freezing| Time::now() > freezing.breached.plus(SAVE_WITHIN_MICROSECONDS);
            if pause.is_unsaved && pause.freezing.as_ref().is_none_or(is_slow) {
                pause.remember(scope, &self.keys);
            }
        }
        let is_freezing = self.held.values().any(|pause| pause.freezing.is_some());
        let wait = if is_freezing { WHILE_FREEZING } else { WHILE_PAUSED };
        self.check_at = (!self.held.is_empty()).then(|| Instant::now() + wait);
        Ok(thaws)
    }

    /// The scopes for which there is no more waiting, each with whether it is frozen.
    fn settled(&self, sensor: &Sensor, at_once: bool) -> Result<Vec<(Label, bool)>> {
        let mut settled = Vec::new();
        for (scope, freezing) in self.held.iter().filter_map(|(scope, pause)| Some((scope, pause.freezing.as_ref()?))) {
            let is_frozen =
                sensor.cgroups_to_freeze(scope, &self.root)?.iter().all(|it| it.is_frozen().unwrap_or(true));
            let is_late =
                Time::now() > freezing.breached.plus(FREEZE_PATIENCE_MICROSECONDS) || freezing.fault.is_some();
            settled.extend((is_frozen || is_late || at_once).then(|| (scope.clone(), is_frozen)));
        }
        Ok(settled)
    }

    fn conclude(&mut self, sensor: &Sensor, scope: &Label, is_frozen: bool, time: Time) -> Result<Option<Event>> {
        let Some(pause) = self.held.get_mut(scope) else { return Ok(None) };
        let Some(Freezing { breached, during, fault }) = pause.freezing.take() else { return Ok(None) };
        let outside = sensor.processes_outside(scope, &sensor.cgroups_to_freeze(scope, &self.root)?, &self.root)?;
        let fault = fault.or_else(|| match outside {
            0 if is_frozen => None,
            0 => Some(Label::new("some of it was still busy in the kernel, and freezes when it returns")),
            _ => Some(Label::new(format_args!(
                "{outside} of its processes are in a login session or a cgroup that is not its own, and run on"
            ))),
        });
        pause.remember(scope, &self.keys);
        let delay_microseconds = time.microseconds_since(breached);
        let change = HoldChange::Paused { delay_microseconds, during: during.into_iter().collect(), fault };
        Ok(Some(Event { time, ..pause.event(scope, change) }))
    }
}

impl Pause {
    fn event(&self, scope: &Label, change: HoldChange) -> Event {
        let hold = Hold { scope: scope.clone(), limit: self.limit, process: self.process, change };
        Event::new(Time::now(), None, Detail::Hold(Box::new(hold)))
    }

    /// Those of our cgroups that are chosen. It forgets them, and any that have gone.
    fn thaw(&mut self, is_chosen: impl Fn(&Cgroup) -> bool) -> Result<()> {
        for (id, path) in self.frozen.clone() {
            match Cgroup::at(path.as_ref()).filter(|cgroup| cgroup.id().ok() == Some(id)) {
                Some(cgroup) if !is_chosen(&cgroup) => continue,
                Some(cgroup) => ensure!(
                    cgroup.freeze(false).is_ok() || cgroup.id().is_err(),
                    "cannot thaw {}",
                    Text::from(path.as_encoded_bytes())
                ),
                None => {}
            }
            self.frozen.remove(&id);
            self.is_unsaved = true;
        }
        Ok(())
    }

    fn remember(&mut self, scope: &Label, keys: &Keys) {
        self.is_unsaved = false;
        let bytes = serde_json::to_vec(self).expect("a pause has only string keys");
        if !scope.as_str().starts_with(TRANSIENT_SCOPE_PREFIX)
            && let Err(error) = keys.remember_pause(scope, Some(&bytes))
        {
            log::warn!("{error:#}; the next recorder will not know that {scope} is paused");
        }
    }
}

impl Recorder {
    /// A pause is recorded once the scope is still and all that it did meanwhile has left the ring.
    pub(super) async fn check_pauses(&mut self, at_once: bool) -> Result<()> {
        self.enforce_pauses()?;
        let (settled, time) = (self.pauses.settled(&self.sensor, at_once)?, Time::now());
        if !settled.is_empty() {
            self.drain_to_now().await?;
        }
        for (scope, is_frozen) in settled {
            self.pauses
                .conclude(&self.sensor, &scope, is_frozen, time)?
                .into_iter()
                .for_each(|it| self.sensor.append(it));
        }
        self.board.lock().status.paused = self.pauses.scopes();
        Ok(())
    }

    pub(super) fn enforce_pauses(&mut self) -> Result<()> {
        self.pauses.enforce(&self.sensor)?.into_iter().for_each(|thaw| self.sensor.append(thaw));
        Ok(())
    }

    /// It is on its way to the record before anything is thawed.
    pub(super) async fn resume(&mut self, Resumption { scope, user, pid }: Resumption) -> Result<Result<()>> {
        self.catch_up().await?;
        self.check_pauses(true).await?;
        let Some(mut pause) = self.pauses.held.remove(&scope) else {
            return Ok(Err(anyhow::anyhow!("{scope} is not paused")));
        };
        let event = pause.event(&scope, HoldChange::Resumed { user, pid });
        self.pauses.tripwire.breaches(&Charter::default(), &event);
        self.sensor.append(event);
        self.catch_up().await?;
        self.await_order(super::scribe::Order::Flush).await?;
        let thawed = pause.thaw(|_| true).and_then(|()| self.pauses.keys.remember_pause(&scope, None));
        if thawed.is_err() {
            self.pauses.held.insert(scope, pause);
            self.pauses.check_at = Some(Instant::now());
        }
        self.board.lock().status.paused = self.pauses.scopes();
        Ok(thawed)
    }
}
