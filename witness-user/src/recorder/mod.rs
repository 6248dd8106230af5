//! The loop that joins the sensor to the ledger. This thread drains the ring; the scribe's signs and stores.

mod alerts;
pub mod attend;
mod backlog;
mod board;
pub mod control;
mod couriers;
mod delivery;
mod desk;
pub mod doctor;
pub mod inquiry;
mod machine;
mod metrics;
mod office;
mod pause;
pub mod privileges;
mod programs;
mod readiness;
mod room;
mod rulebook;
mod scribe;
pub mod service;
mod settings;
mod start;
mod steward;
mod survey;
mod systemd;
pub mod upkeep;
pub mod wire;

use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::OptionFuture;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{Instant, Interval, sleep, sleep_until};

pub use board::{AnchorStatus, Status};
pub use settings::{Anchors, Settings};

use crate::event::{Observation, Response, Time};
use crate::receipt::repeats::{self, Folder};
use crate::receipt::{SegmentNumber, Stop};
use crate::rules::{Judge, Meter};
use crate::sensor::{Host, Request, Scope, Sensor};
use board::Board;
use control::{Control, Requested};
use couriers::Couriers;
use desk::Desk;
use pause::Pauses;
use programs::ProgramWatch;
use rulebook::Rulebook;
use scribe::Order;

/// How long events gather in the ring after the first, so that they share receipts and a commit.
const GATHER: Duration = Duration::from_millis(30);
/// How often the ring is read meanwhile, where a breach would pause the scope.
const GLANCE: Duration = Duration::from_millis(5);
/// How soon we look again for a program's hash.
const HASH_PAUSE: Duration = Duration::from_millis(2);
/// How long after activity the sensor reviews it.
const REVIEW: Duration = Duration::from_secs(1);

/// Records until SIGTERM or SIGINT. `watching` is called once events are being recorded.
pub fn watch(requests: &[Request], settings: Settings, watching: impl FnOnce(&Sensor, SegmentNumber)) -> Result<()> {
    block_on(async {
        let mut termination = Termination::listen()?;
        let host = Host::inspect()?;
        let scopes = Scope::resolve(requests, &host.cgroups)?;
        let tag = systemd::tag(&scopes, &settings)?;
        let mut store = systemd::Store::open(tag.clone())?;
        let sensor = match store.take() {
            Some(descriptors) => Sensor::inherit(&host, scopes, descriptors)?,
            None => Sensor::attach(&host, scopes, settings.hooks)?,
        };
        store.keep(sensor.hooks().descriptors())?;
        let mut recorder = Recorder::start(host, sensor, settings)?;
        watching(&recorder.sensor, recorder.first_segment);
        systemd::ready(&tag)?;
        recorder.record_until(termination.requested()).await?;
        recorder.stop().await?.iter().for_each(|behind| log::warn!("{behind}"));
        Ok(())
    })
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

struct Termination {
    terminate: Signal,
    interrupt: Signal,
}

impl Termination {
    fn listen() -> Result<Self> {
        // SIGHUP must not end a recorder that is still starting. The handler outlives the value.
        drop(signal(SignalKind::hangup())?);
        // Nor must a limit on the size of files, which is then a failing disk like any other.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

struct Recorder {
    sensor: Sensor,
    ring: AsyncFd<OwnedFd>,
    orders: mpsc::SyncSender<Order>,
    scribe: scribe::Finished,
    board: Board,
    control: Option<Control>,
    requests: UnboundedReceiver<Requested>,
    couriers: Couriers,
    desk: Desk,
    first_segment: SegmentNumber,
    /// The last drain left records in the ring.
    behind: bool,
    review_at: Option<Instant>,
    repeats: Folder,
    release_at: Option<Instant>,
    rulebook: Rulebook,
    judge: Judge,
    meter: Meter,
    pauses: Pauses,
    /// When the events that have been collected are passed on.
    gathered_at: Option<Instant>,
    programs: Option<ProgramWatch>,
    hangup: Signal,
    heartbeat: Option<Interval>,
}

impl Recorder {
    async fn record_until<T>(&mut self, end: impl Future<Output = T>) -> Result<T> {
        let mut end = std::pin::pin!(end);
        loop {
            if let Some(value) = self.turn(&mut end).await? {
                return Ok(value);
            }
        }
    }

    /// Sleeps until there is work and does it, unless `end` comes first. Nothing runs while nothing happens.
    async fn turn<T>(&mut self, end: impl Future<Output = T>) -> Result<Option<T>> {
        let records = async {
            if self.behind {
                // Lets the runtime notice a signal during a flood.
                tokio::task::yield_now().await;
            } else if self.gathered_at.is_some() {
                sleep(GLANCE).await;
            } else if self.sensor.is_holding() {
                sleep(HASH_PAUSE).await;
            } else {
                let mut ready = self.ring.readable().await?;
                if self.judge.rules().responds_with(Response::Pause) {
                    self.gathered_at = Some(Instant::now() + GATHER);
                } else {
                    sleep(GATHER).await;
                }
                ready.clear_ready();
            }
            anyhow::Ok(())
        };
        tokio::select! {
            biased;
            value = end => return Ok(Some(value)),
            result = &mut self.scribe => return Err(scribe_failure(result)),
            Some(_) = OptionFuture::from(self.heartbeat.as_mut().map(Interval::tick)) => {
                self.order(Order::ReportAlive).await?;
            }
            _ = self.hangup.recv() => self.reload().await?,
            () = sleep_until(self.pauses.check_at.unwrap_or_else(Instant::now)), if self.pauses.check_at.is_some() => {
                self.check_pauses(false).await?;
            }
            Some((request, answer)) = self.requests.recv() => match request {
                control::Request::Resume(resumption) => {
                    let _nobody_waits = answer.send(self.resume(resumption).await?.map_err(|error| format!("{error:#}")));
                }
                control::Request::Scribe(task) => {
                    self.catch_up().await?;
                    self.order(Order::Requested(task, answer)).await?;
                }
            },
            changed = ProgramWatch::changed(&self.programs) => {
                changed?;
                self.find_programs_again().await?;
            }
            () = sleep_until(self.review_at.unwrap_or_else(Instant::now)), if self.review_at.is_some() => {
                self.sensor.review()?;
                self.review_at = self.sensor.awaits_review().then(|| Instant::now() + REVIEW);
                self.drain().await?;
            }
            () = sleep_until(self.release_at.unwrap_or_else(Instant::now)), if self.release_at.is_some() => {
                self.release_repeats().await?;
            }
            () = self.desk.is_due() => self.attend_to_desk().await?,
            result = records => {
                result?;
                self.review_at.get_or_insert_with(|| Instant::now() + REVIEW);
                if self.gathered_at.is_some_and(|due| Instant::now() < due) && !self.behind {
                    self.collect()?;
                } else {
                    self.drain().await?;
                }
            }
        }
        Ok(None)
    }

    async fn drain(&mut self) -> Result<()> {
        self.collect()?;
        self.gathered_at = None;
        let observations = self.sensor.release();
        if !observations.is_empty() {
            self.review_at.get_or_insert_with(|| Instant::now() + REVIEW);
        }
        observations.iter().for_each(|observation| self.desk.follower.notice(&observation.event));
        if let Some(followed) = self.sensor.newly_followed() {
            self.order(Order::Remember(followed)).await?;
        }
        self.record(observations).await
    }

    /// Takes all that was in the ring at the call, and no more than one ring's worth after it.
    async fn drain_to_now(&mut self) -> Result<()> {
        for _ in 0..Sensor::DRAINS_IN_A_RING {
            self.drain().await?;
            if !self.behind {
                break;
            }
        }
        Ok(())
    }

    /// Also all that waits for a hash, a review or more repeats.
    async fn catch_up(&mut self) -> Result<()> {
        self.drain_to_now().await?;
        self.sensor.review()?;
        self.drain().await?;
        for _ in 0..Sensor::HASH_PATIENCE.div_duration_f32(HASH_PAUSE) as usize {
            if !self.sensor.is_holding() {
                break;
            }
            sleep(HASH_PAUSE).await;
            self.drain().await?;
        }
        self.release_repeats().await
    }

    async fn record(&mut self, observations: Vec<Observation>) -> Result<()> {
        if observations.is_empty() {
            return Ok(());
        }
        self.board.lock().drained(&observations);
        let since = observations[0].event.time;
        let charter = self.judge.rules().charter();
        let mut folded = self.repeats.fold(observations, |event| charter.is_some_and(|it| it.refuses(event)));
        if self.judge_all(&mut folded) {
            // What came after a finding may be one too, though it was none before.
            let mut released = self.repeats.start_afresh();
            self.judge_all(&mut released);
            folded.extend(released);
        }
        // Early enough to be committed in time.
        let release_at = self.release_at.unwrap_or_else(|| Instant::now() + repeats::LONGEST_WAIT - 10 * REVIEW);
        self.release_at = self.repeats.is_holding().then_some(release_at);
        self.store(folded, since).await
    }

    async fn release_repeats(&mut self) -> Result<()> {
        let mut released = self.repeats.release(None);
        self.judge_all(&mut released);
        self.release_at = None;
        self.store(released, Time::now()).await
    }

    /// `since` is when the first of them was due.
    async fn store(&mut self, observations: Vec<Observation>, since: Time) -> Result<()> {
        if observations.is_empty() {
            return Ok(());
        }
        self.board.lock().queued(since);
        self.order(Order::Record(observations)).await
    }

    /// Blocks while the scribe's queue is full.
    async fn order(&mut self, order: Order) -> Result<()> {
        match self.orders.send(order) {
            Ok(()) => Ok(()),
            Err(_) => Err(scribe_failure((&mut self.scribe).await)),
        }
    }

    /// Returns once the scribe has carried out the order, and all before it.
    async fn await_order(&mut self, order: fn(oneshot::Sender<()>) -> Order) -> Result<()> {
        let (done, is_done) = oneshot::channel();
        self.order(order(done)).await?;
        match is_done.await {
            Ok(()) => Ok(()),
            Err(_) => Err(scribe_failure((&mut self.scribe).await)),
        }
    }

    /// Drains the ring up to now, and closes the chain. Returns a line for each anchor that is behind.
    async fn stop(mut self) -> Result<Vec<String>> {
        self.close_desk().await?;
        self.await_order(Order::PrepareToStop).await?;
        let shut_down = if machine::is_going_down() { self.sensor.empty()? } else { Vec::new() };
        // Both before the boundary, so that what follows is covered by the time and shows in the CPU count.
        let (time, idle) = (Time::now(), self.sensor.idle()?);
        self.sensor.draw_boundary()?;
        self.catch_up().await?;
        self.check_pauses(true).await?;
        self.drain().await?;
        self.order(Order::Stop(time, Stop { continued: false, idle, shut_down })).await?;
        match self.scribe.await {
            Ok(Ok(segment)) => self.sensor.hand_over(segment)?,
            failed => return Err(scribe_failure(failed)),
        }
        self.pauses.scopes().iter().for_each(|it| log::warn!("{it} stays paused: `witness resume` needs a recorder"));
        drop((self.control, self.requests, self.desk));
        Ok(self.couriers.dismiss())
    }
}

fn scribe_failure(result: Result<Result<SegmentNumber>, oneshot::error::RecvError>) -> anyhow::Error {
    let error = result.ok().and_then(Result::err).unwrap_or_else(|| anyhow!("the scribe panicked"));
    anyhow!("{error:#}; recording has stopped, and the next start will declare the gap")
}
