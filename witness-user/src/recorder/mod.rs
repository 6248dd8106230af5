//! The loop that joins the sensor to the ledger. This thread drains the ring; the scribe's signs and stores.

pub mod attend;
mod scribe;
mod survey;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use crate::event::{Detail, Observation, Time};
use crate::receipt::{Privacy, SegmentNumber};
use crate::sensor::{Host, Request, Scope, Sensor};
use scribe::{Order, Scribe};

/// How long events gather in the ring after the first, so that they share receipts and a commit.
const GATHER: Duration = Duration::from_millis(20);
/// How long after activity the kernel is asked whether it skipped a probe.
const SKIP_CHECK: Duration = Duration::from_secs(1);
const GAP_WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// Drains that may wait for the scribe. Beyond them, events wait in the ring.
const QUEUED_DRAINS: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    #[serde(with = "os_path")]
    pub ledger: PathBuf,
    #[serde(with = "os_path")]
    pub keys: PathBuf,
    pub privacy: Privacy,
}

/// serde's own form for paths refuses those that are not UTF-8.
mod os_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}

/// Records until SIGTERM or SIGINT. `watching` is called once events are being recorded.
pub fn watch(requests: &[Request], settings: Settings, watching: impl FnOnce(&[Scope], SegmentNumber)) -> Result<()> {
    block_on(async {
        let mut termination = Termination::listen()?;
        let host = Host::inspect()?;
        let scopes = Scope::resolve(requests, &host.cgroups)?;
        let mut recorder = Recorder::start(host, scopes, settings)?;
        watching(recorder.sensor.scopes(), recorder.first_segment);
        recorder.record_until(termination.requested()).await?;
        recorder.stop().await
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
        // A terminal that closes must not end the record. The handler outlives the value.
        drop(signal(SignalKind::hangup())?);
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
    /// Resolves when the scribe has closed the segment, or has failed.
    scribe: oneshot::Receiver<Result<()>>,
    first_segment: SegmentNumber,
    /// The last drain left records in the ring.
    behind: bool,
    skip_check: Option<Instant>,
    warned_of_gap: Option<Instant>,
}

impl Recorder {
    /// The hooks come first, so that the first receipt's time is one from which nothing is missed.
    fn start(host: Host, scopes: Vec<Scope>, settings: Settings) -> Result<Self> {
        let labels = scopes.iter().map(|scope| scope.label().clone()).collect();
        let sensor = Sensor::attach(&host, scopes)?;
        let ring = sensor.ring().try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
        let ring =
            unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }.map_err(std::io::Error::from)?;
        let scribe = Scribe::start(host, labels, &sensor.idle()?, settings)?;
        let first_segment = scribe.segment();
        let (orders, received) = mpsc::sync_channel(QUEUED_DRAINS);
        let (finished, scribe_result) = oneshot::channel();
        std::thread::Builder::new().name("scribe".into()).spawn(move || finished.send(scribe.serve(&received)))?;
        let scribe = scribe_result;
        Ok(Self { sensor, ring, orders, scribe, first_segment, behind: false, skip_check: None, warned_of_gap: None })
    }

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
            } else {
                let mut ready = self.ring.readable().await?;
                sleep(GATHER).await;
                ready.clear_ready();
            }
            anyhow::Ok(())
        };
        tokio::select! {
            biased;
            value = end => return Ok(Some(value)),
            result = &mut self.scribe => return Err(scribe_failure(result)),
            () = sleep_until(self.skip_check.unwrap_or_else(Instant::now)), if self.skip_check.is_some() => {
                self.check_skips().await?;
            }
            result = records => {
                result?;
                self.drain().await?;
            }
        }
        Ok(None)
    }

    async fn drain(&mut self) -> Result<()> {
        let drained = self.sensor.drain()?;
        self.behind = drained.more;
        self.skip_check.get_or_insert_with(|| Instant::now() + SKIP_CHECK);
        self.record(drained.observations).await
    }

    /// Takes all that was in the ring at the call, and no more than one ring's worth after it.
    async fn catch_up(&mut self) -> Result<()> {
        for _ in 0..Sensor::DRAINS_IN_A_RING {
            self.drain().await?;
            if !self.behind {
                break;
            }
        }
        self.check_skips().await
    }

    async fn check_skips(&mut self) -> Result<()> {
        self.skip_check = None;
        let gap = self.sensor.skipped()?;
        self.record(gap.into_iter().collect()).await
    }

    async fn record(&mut self, observations: Vec<Observation>) -> Result<()> {
        if self.warned_of_gap.is_none_or(|warned| warned.elapsed() > GAP_WARNING_INTERVAL)
            && let Some(Detail::Gap(gap)) = observations
                .iter()
                .map(|observation| &observation.event.detail)
                .find(|detail| matches!(detail, Detail::Gap(_)))
        {
            log::warn!("gap: {}", gap.explanation());
            self.warned_of_gap = Some(Instant::now());
        }
        if observations.is_empty() { Ok(()) } else { self.order(Order::Record(observations)).await }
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

    /// Drains the ring and closes the chain.
    async fn stop(mut self) -> Result<()> {
        self.await_order(Order::PrepareToStop).await?;
        // Both before the hooks go, so that what follows is covered by the time and shows in the CPU count.
        let (time, idle) = (Time::now(), self.sensor.idle()?);
        self.sensor.detach();
        self.catch_up().await?;
        self.order(Order::Stop { time, idle }).await?;
        self.scribe.await.context("the scribe panicked")?
    }
}

fn scribe_failure(result: Result<Result<()>, oneshot::error::RecvError>) -> anyhow::Error {
    let error = result.ok().and_then(Result::err).unwrap_or_else(|| anyhow!("the scribe panicked"));
    anyhow!("{error:#}; recording has stopped, and the next start will declare the gap")
}

/// The user who ran sudo to start this process, unless that was root.
pub fn sudo_user() -> Option<u32> {
    std::env::var("SUDO_UID").ok()?.parse().ok().filter(|uid| *uid != 0 && *uid != u32::MAX)
}
