//! How a recorder is doing. Its threads write here, and `witness status` and the metrics read.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::room::{self, Pressure};
use crate::event::{Detail, Kind, Label, Observation, Time};
use crate::ledger::Space;
use crate::receipt::SegmentNumber;

const RATE_SECONDS: u64 = 10;

/// The field names are those of `witness status --json`. Counts are since this recorder started.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub pid: u32,
    pub started: Time,
    pub scopes: Vec<Label>,
    pub hooks: Label,
    pub blind_spots: Vec<Label>,
    pub events: u64,
    pub events_per_second: f64,
    /// How long the oldest event of the last commit took to get there, or longer if one is waiting still.
    pub lag_microseconds: u64,
    pub lost: u64,
    pub gaps: u64,
    pub braked_microseconds: u64,
    pub last_receipt: Option<LastReceipt>,
    /// The scopes that the charter holds frozen.
    pub paused: Vec<Label>,
    pub pauses: u64,
    pub ledger_bytes: u64,
    pub ledger_max_bytes: u64,
    pub disk_free_bytes: Option<u64>,
    /// Room is running out, and nothing is lost yet.
    pub storage_warning: Option<Label>,
    /// Why events are not being stored.
    pub storage_fault: Option<Label>,
    pub anchors: Vec<AnchorStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastReceipt {
    pub segment: SegmentNumber,
    pub sequence: u64,
    pub time: Time,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AnchorStatus {
    pub name: Label,
    /// When it last took something, from this recorder or another.
    pub last: Option<Time>,
    /// The last try failed.
    pub behind: bool,
}

pub struct Progress {
    pub status: Status,
    /// The total of events, now and then over the last few seconds.
    totals: VecDeque<(Instant, u64)>,
    /// The time of the first event of each drain that the scribe has yet to deal with.
    waiting: VecDeque<Time>,
}

/// Shared by the recorder's threads.
#[derive(Clone)]
pub struct Board {
    progress: Arc<Mutex<Progress>>,
    pub space: Space,
}

impl Board {
    pub fn new(space: Space, scopes: Vec<Label>, hooks: Label, blind_spots: Vec<Label>) -> Self {
        let (pid, started) = (std::process::id(), Time::now());
        let status = Status { pid, started, scopes, hooks, blind_spots, ..Status::default() };
        let progress = Progress { status, totals: VecDeque::new(), waiting: VecDeque::new() };
        Self { progress: Arc::new(Mutex::new(progress)), space }
    }

    pub fn lock(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns what takes the news of each try: when the anchor last took something, and whether it is behind.
    pub fn add_anchor<N: Display>(
        &self,
        name: &N,
        last: Option<SystemTime>,
    ) -> impl Fn(Option<SystemTime>, bool) + use<N> {
        let time = |last: Option<SystemTime>| Some(Time::from(Timestamp::try_from(last?).ok()?));
        let (board, anchors) = (self.clone(), &mut self.lock().status.anchors);
        let (name, place) = (name.to_string(), anchors.len());
        let name = name.strip_prefix("the ").unwrap_or(&name);
        // Two notaries may share a host, and metrics tell them apart by name alone.
        let is_taken = anchors.iter().any(|anchor| anchor.name.as_str() == name);
        let name = if is_taken { Label::new(format_args!("{name} ({})", place + 1)) } else { Label::new(name) };
        anchors.push(AnchorStatus { name, last: time(last), behind: false });
        move |last, behind| {
            let anchor = &mut board.lock().status.anchors[place];
            (anchor.last, anchor.behind) = (time(last), behind);
        }
    }

    pub fn snapshot(&self) -> Status {
        let usage = self.space.usage(room::WHEN_SHORT);
        let (mut status, told) = (self.lock().snapshot(), Pressure::explain(usage));
        (status.ledger_bytes, status.ledger_max_bytes) = (usage.bytes, usage.max_bytes);
        status.disk_free_bytes = usage.disk.map(|disk| disk.free);
        match Pressure::of(usage) {
            Pressure::Shedding(_) => status.storage_fault = status.storage_fault.or(told),
            Pressure::Warning | Pressure::None => status.storage_warning = told,
        }
        status
    }
}

impl Progress {
    pub fn drained(&mut self, observations: &[Observation]) {
        self.forget_old_totals();
        if self.totals.back().is_none_or(|(at, _)| at.elapsed() > Duration::from_millis(200)) {
            self.totals.push_back((Instant::now(), self.status.events));
        }
        self.status.events += observations.len() as u64;
        self.count(observations);
    }

    /// A drain goes to the scribe.
    pub fn queued(&mut self, since: Time) {
        self.waiting.push_back(since);
    }

    /// Takes note of gaps, braking and pauses.
    pub fn count(&mut self, observations: &[Observation]) {
        let status = &mut self.status;
        for observation in observations {
            match &observation.event.detail {
                Detail::Gap(gap) => (status.gaps, status.lost) = (status.gaps + 1, status.lost + gap.lost.unwrap_or(0)),
                Detail::Brake { microseconds, .. } => status.braked_microseconds += microseconds,
                Detail::Hold(hold) if hold.kind() == Kind::Pause => status.pauses += 1,
                _ => {}
            }
        }
    }

    /// The scribe has dealt with this many drains.
    pub fn served(&mut self, drains: usize) {
        if drains > 0 {
            self.status.lag_microseconds = self.longest_wait();
            self.waiting.drain(..drains.min(self.waiting.len()));
        }
    }

    fn longest_wait(&self) -> u64 {
        self.waiting.front().map_or(0, |oldest| Time::now().microseconds_since(*oldest))
    }

    fn forget_old_totals(&mut self) {
        while self.totals.pop_front_if(|(at, _)| at.elapsed().as_secs() >= RATE_SECONDS).is_some() {}
    }

    fn snapshot(&mut self) -> Status {
        self.forget_old_totals();
        let recent = self.totals.front().map_or(0, |(_, earlier)| self.status.events - earlier);
        let lag_microseconds = self.status.lag_microseconds.max(self.longest_wait());
        Status { events_per_second: recent as f64 / RATE_SECONDS as f64, lag_microseconds, ..self.status.clone() }
    }
}
