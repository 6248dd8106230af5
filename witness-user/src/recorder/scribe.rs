//! The thread that signs and stores. When the disk fails it gives up its segment, keeps what it can in memory,
//! counts the rest, and goes on in a new segment as soon as one can be made.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;

use super::backlog::Backlog;
use super::control::Task;
use super::office::{Office, OpenSegment};
use super::room::Room;
use super::survey::Since;
use super::wire::Answer;
use crate::event::{Label, Observation, Time};
use crate::ledger::keys::KeysLock;
use crate::receipt::{Draft, SegmentNumber, Stop};
use crate::rules::Rules;

/// How soon a failing disk is tried again, and what was dropped for want of room is declared.
const RETRY: Duration = Duration::from_secs(1);
/// So that a disk which is short of room is not filled with segments, or with gaps.
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Drains that may wait for the scribe. Beyond them, events wait in the ring.
const QUEUED_DRAINS: usize = 4;

/// Resolves when the scribe has closed its last segment, or has failed.
pub type Finished = oneshot::Receiver<Result<SegmentNumber>>;

pub enum Order {
    Record(Vec<Observation>),
    /// For each scope, the units that are followed for it.
    Remember(Vec<(Label, Vec<String>)>),
    /// What follows was judged by these, and belongs in a new segment.
    Adopt(Arc<Rules>),
    /// Answered once all before it is committed, or kept for later.
    Flush(oneshot::Sender<()>),
    /// From an operator, who waits for the answer.
    Requested(Task, SyncSender<Answer<()>>),
    /// Keeps other writers from starting until the segment is closed. Otherwise one could see this writer as
    /// live after its hooks had gone, and declare no gap.
    PrepareToStop(oneshot::Sender<()>),
    /// Reaches systemd's watchdog only if this thread, and the one that gave it, are both at work.
    ReportAlive,
    Stop(Time, Stop),
}

pub struct Scribe {
    office: Office,
    state: State,
    room: Room,
    backlog: Backlog,
    /// When what has been dropped is next declared, and how long after that.
    declaring: (Instant, Duration),
    /// How long to wait after the next failure.
    retry: Duration,
    stopping: Option<KeysLock>,
}

enum State {
    Writing(Box<OpenSegment>),
    Failed(Failure),
}

struct Failure {
    error: anyhow::Error,
    segment: SegmentNumber,
    /// What the failed commit held, and how long the segment is if it was stored after all.
    uncertain: (Vec<Observation>, u64),
    retry_at: Instant,
}

impl Scribe {
    pub fn spawn(office: Office, first: OpenSegment) -> Result<(SyncSender<Order>, Finished)> {
        let ((orders, received), (finish, finished)) = (sync_channel(QUEUED_DRAINS), oneshot::channel());
        let serve = move || finish.send(Self::new(office, first).serve(&received));
        std::thread::Builder::new().name("scribe".into()).spawn(serve)?;
        Ok((orders, finished))
    }

    fn new(office: Office, first: OpenSegment) -> Self {
        let (room, state) = (Room::new(office.board.space.clone()), State::Writing(Box::new(first)));
        let (backlog, declaring) = (Backlog::default(), (Instant::now(), RETRY));
        Self { office, state, room, backlog, declaring, retry: Duration::ZERO, stopping: None }
    }

    /// Returns the segment that it closed last.
    fn serve(mut self, orders: &Receiver<Order>) -> Result<SegmentNumber> {
        self.review_room();
        loop {
            let mut next =
                match orders.recv_timeout(self.patience().min(self.office.head_is_due_in().unwrap_or(Duration::MAX))) {
                    Ok(order) => Some(order),
                    Err(RecvTimeoutError::Timeout) => None,
                    Err(RecvTimeoutError::Disconnected) => return Err(anyhow!("the recorder has gone")),
                };
            // What has queued up behind a slow commit shares the next one.
            let (mut drains, mut queued) = (Vec::new(), orders.try_iter().take(QUEUED_DRAINS));
            while let Some(Order::Record(observations)) = next {
                drains.push(observations);
                next = queued.next();
            }
            let (count, is_last) = (drains.len(), matches!(next, Some(Order::Stop(..))));
            self.roll_if_due();
            self.record(
                drains.into_iter().reduce(|mut all, more| (all.extend(more), all).1).unwrap_or_default(),
                is_last,
            );
            self.office.board.lock().served(count);
            self.office.write_head_if_due();
            if let State::Writing(open) = &mut self.state
                && self.office.checkpoint_is_due_in(open) == Some(Duration::ZERO)
                && let Err(error) = self.office.checkpoint(open)
            {
                log::warn!("{error:#}; a later checkpoint will make up for it");
            }
            match next {
                Some(Order::Remember(followed)) => self.remember(&followed),
                Some(Order::Adopt(rules)) => self.adopt(rules),
                Some(Order::Flush(done)) => {
                    self.office.write_head();
                    let _nobody_waits = done.send(());
                }
                Some(Order::Requested(request, answer)) => {
                    let _nobody_waits = answer.send(self.grant(request).map_err(|error| format!("{error:#}")));
                }
                Some(Order::PrepareToStop(done)) => {
                    self.stopping = Some(self.office.keys.lock()?);
                    let _nobody_waits = done.send(());
                }
                Some(Order::ReportAlive) => super::systemd::report_alive(),
                Some(Order::Stop(time, stop)) => return self.stop(time, &stop),
                Some(Order::Record(_)) | None => {}
            }
        }
    }

    /// How long nothing need be done if no order comes.
    fn patience(&self) -> Duration {
        match &self.state {
            State::Failed(failure) => failure.retry_at.saturating_duration_since(Instant::now()),
            State::Writing(_) if self.backlog.has_dropped() || self.stopping.is_some() => RETRY,
            State::Writing(open) => Duration::from_micros(open.expires.microseconds_since(Time::now()))
                .min(self.office.checkpoint_is_due_in(open).unwrap_or(Duration::MAX)),
        }
    }

    fn grant(&mut self, request: Task) -> Result<()> {
        if let (Task::Roll, State::Writing(open)) = (request, &mut self.state) {
            open.expires = Time(0);
            self.roll_if_due();
        }
        match (request, &mut self.state) {
            (Task::Checkpoint, State::Writing(open)) => self.office.checkpoint(open),
            (Task::Roll, State::Writing(_)) => Ok(()),
            (_, State::Failed(failure)) => Err(anyhow!("{:#}", failure.error)),
        }
    }

    fn record(&mut self, mut observations: Vec<Observation>, is_last: bool) {
        self.resume(is_last);
        self.catch_up_with_rules();
        self.review_room();
        if matches!(self.state, State::Failed(_)) {
            return observations.into_iter().for_each(|observation| self.backlog.add(observation));
        }
        let unwanted = observations.extract_if(.., |observation| !self.room.admits(observation));
        unwanted.for_each(|observation| self.backlog.give_up(&observation.event));
        if !self.room.is_shedding() {
            self.declaring = (Instant::now(), RETRY);
        }
        observations.splice(..0, self.take_backlog(is_last));
        self.office.board.lock().status.storage_fault = None;
        self.commit(observations);
    }

    /// Gaps come first, so that a replay knows of a loss before it meets what followed from the lost events.
    fn take_backlog(&mut self, is_last: bool) -> Vec<Observation> {
        let ((due, wait), mut backlog) = (self.declaring, Vec::new());
        if self.backlog.has_dropped() && (is_last || due <= Instant::now()) {
            backlog = self.backlog.take_gaps(Time::now());
            self.office.board.lock().count(&backlog);
            self.declaring = (Instant::now() + wait, (2 * wait).min(LONGEST_RETRY));
            backlog.extend(self.backlog.take_braking(Time::now()));
        }
        backlog.extend(self.backlog.take_kept());
        backlog
    }

    /// Each segment takes only what its own rules judged, or a replay would differ.
    fn catch_up_with_rules(&mut self) {
        while matches!(self.state, State::Writing(_)) && self.backlog.has_later_rules() {
            let backlog = self.take_backlog(false);
            self.commit(backlog);
            if matches!(self.state, State::Writing(_))
                && let Some(rules) = self.backlog.take_next_rules()
            {
                self.office.rules = rules;
                self.roll(Time::now());
            }
        }
    }

    /// Only while a segment is being written.
    fn commit(&mut self, observations: Vec<Observation>) {
        let (State::Writing(open), [_, ..]) = (&mut self.state, &observations[..]) else { return };
        let drafts = open.drafts(observations);
        match self.office.store(open, &drafts) {
            Ok(()) if self.office.head_is_behind() => self.room.reserve.release(),
            Ok(()) => self.retry = Duration::ZERO,
            Err(error) => self.fail(error, drafts.into_iter().flat_map(Draft::observations).collect()),
        }
    }

    fn review_room(&mut self) {
        self.room.review().inspect(|news| self.office.alerts.short_of_room(news));
    }

    fn fail(&mut self, error: anyhow::Error, uncertain: Vec<Observation>) {
        let State::Writing(open) = &self.state else { return };
        log::warn!("{error:#}; events are kept or counted until a new segment can be written");
        self.office.board.lock().status.storage_fault = Some(Label::new(format_args!("{error:#}")));
        self.office.alerts.disk_failed();
        self.room.reserve.release();
        let retry_at = Instant::now() + self.retry;
        self.retry = (2 * self.retry).clamp(RETRY, LONGEST_RETRY);
        self.state =
            State::Failed(Failure { error, segment: open.number, uncertain: (uncertain, open.length()), retry_at });
    }

    /// An ordinary start of a segment finds out how the failed one ended.
    fn resume(&mut self, at_once: bool) {
        let State::Failed(failure) = &mut self.state else { return };
        if !at_once && Instant::now() < failure.retry_at {
            return;
        }
        let since =
            Since::Continuing { segment: failure.segment, unstored_from: self.backlog.earliest(&failure.uncertain.0) };
        match under_lock(&mut self.office, &self.stopping, |office, lock| {
            office.start_segment(lock, Time::now(), since)
        }) {
            Ok(open) => {
                let (uncertain, length) = std::mem::take(&mut failure.uncertain);
                if self.office.stored_length(failure.segment) < length {
                    self.backlog.put_back(uncertain);
                }
                log::warn!("recording goes on in segment {}", open.number);
                (self.state, self.declaring.0) = (State::Writing(Box::new(open)), Instant::now());
            }
            Err(error) => (failure.error, failure.retry_at) = (error, Instant::now() + RETRY),
        }
    }

    fn roll_if_due(&mut self) {
        let time = Time::now();
        if self.stopping.is_none() && matches!(&self.state, State::Writing(open) if open.is_due(time)) {
            self.roll(time);
        }
    }

    /// The old segment stays live until the new one is, so a reader never finds a moment with no writer.
    fn roll(&mut self, time: Time) {
        let State::Writing(open) = &mut self.state else { return };
        let since = Since::Continuing { segment: open.number, unstored_from: self.backlog.earliest(&[]) };
        let rolled = under_lock(&mut self.office, &self.stopping, |office, lock| {
            office.close(open, time, Stop::continued(), None)?;
            office.start_segment(lock, time, since)
        });
        match rolled {
            Ok(next) => **open = next,
            Err(error) => self.fail(error, Vec::new()),
        }
    }

    fn adopt(&mut self, rules: Arc<Rules>) {
        self.backlog.add_rules(rules);
        self.catch_up_with_rules();
        match &self.state {
            State::Writing(open) => log::info!("reloaded the rules, into segment {}", open.number),
            State::Failed(_) => log::info!("reloaded the rules, which get their segment once one can be written"),
        }
    }

    fn remember(&self, followed: &[(Label, Vec<String>)]) {
        if let Err(error) =
            followed.iter().try_for_each(|(scope, units)| self.office.keys.remember_followed(scope, units))
        {
            log::warn!("{error:#}; the next recorder will not know which units to follow");
        }
    }

    /// The first failure frees the reserve, so there is a second try.
    fn stop(mut self, time: Time, stop: &Stop) -> Result<SegmentNumber> {
        for _ in 0..2 {
            self.record(Vec::new(), true);
            if let State::Writing(open) = &mut self.state {
                match self.office.close(open, time, stop.clone(), None) {
                    Ok(()) => return Ok(open.number),
                    Err(error) => self.fail(error, Vec::new()),
                }
            }
        }
        let State::Failed(failure) = self.state else { unreachable!("each turn of the loop ends in a failure") };
        Err(failure.error)
    }
}

/// A recorder that is stopping holds the keys' lock already.
fn under_lock<T>(
    office: &mut Office,
    held: &Option<KeysLock>,
    work: impl FnOnce(&mut Office, &KeysLock) -> Result<T>,
) -> Result<T> {
    match held {
        Some(lock) => work(office, lock),
        None => office.keys.lock().and_then(|lock| work(office, &lock)),
    }
}
