//! A thread for each anchor, and one for retention. The recorder only rings their bells, so none can hold it up.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::board::Board;
use super::delivery::{Shipper, Source};
use super::{Settings, upkeep};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// How long a recorder that has stopped waits for its last checkpoint to be anchored.
const FAREWELL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Rung,
    Working,
    Done,
    Failed,
}

#[derive(Clone, Default)]
struct Bell(Arc<(Mutex<State>, Condvar)>);

impl Bell {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ring(&self) {
        *self.state() = State::Rung;
        self.0.1.notify_all();
    }

    fn wait_while(&self, patience: Duration, holds: impl Fn(State) -> bool) -> MutexGuard<'_, State> {
        self.0
            .1
            .wait_timeout_while(self.state(), patience, |state| holds(*state))
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }

    fn serve(&self, name: &str, mut round: impl FnMut() -> Result<()>) -> ! {
        crate::plumbing::lower_priority(0);
        let mut retry = None;
        loop {
            *self.wait_while(retry.unwrap_or(Duration::MAX), |state| state != State::Rung) = State::Working;
            let result = round();
            match (&result, retry) {
                (Err(error), None) => log::warn!("{name}: {error:#}; nothing is lost, and it will be tried again"),
                (Ok(()), Some(_)) => log::info!("{name} has caught up"),
                _ => {}
            }
            retry = result.is_err().then(|| retry.map_or(FIRST_RETRY, |last: Duration| (2 * last).min(LONGEST_RETRY)));
            let mut state = self.state();
            if *state == State::Working {
                *state = if result.is_ok() { State::Done } else { State::Failed };
            }
            self.0.1.notify_all();
        }
    }
}

/// A notary rings the archive when it has got a token.
#[derive(Clone, Default)]
pub struct Couriers(Vec<(String, Bell)>);

impl Couriers {
    pub fn start(source: &Source, settings: &Settings, board: &Board) -> Result<Self> {
        let (mut couriers, archive) = (Self::default(), Bell::default());
        for mut notary in settings.anchors.notaries() {
            let (source, archive) = (source.clone(), archive.clone());
            let report = board.add_anchor(&notary, source.last_stamp(&notary));
            couriers.add(notary.to_string(), Bell::default(), move || {
                let result = source.stamp(&mut notary, || archive.ring());
                report(source.last_stamp(&notary), result.is_err());
                result
            })?;
        }
        if let Some(address) = settings.anchors.archive.clone() {
            let name = format!("the archive {address}");
            let mut shipper = Shipper::new(source.clone(), address, settings.anchors.with_data_keys);
            let report = board.add_anchor(&name, shipper.last_shipment());
            couriers.add(name, archive, move || {
                let result = shipper.ship(None);
                report(shipper.last_shipment(), result.is_err());
                result
            })?;
        }
        if let Some(kept) = settings.retain {
            let settings = settings.clone();
            couriers.add("retention".into(), Bell::default(), move || upkeep::retain(&settings, kept))?;
        }
        Ok(couriers)
    }

    fn add(&mut self, name: String, bell: Bell, round: impl FnMut() -> Result<()> + Send + 'static) -> Result<()> {
        self.0.push((name.clone(), bell.clone()));
        std::thread::Builder::new().name("courier".into()).spawn(move || bell.serve(&name, round))?;
        Ok(())
    }

    /// There is a new checkpoint.
    pub fn ring(&self) {
        self.0.iter().for_each(|(_, bell)| bell.ring());
    }

    /// Waits until each has had its try, and returns a line for each that has not caught up.
    pub fn dismiss(&self) -> Vec<String> {
        let deadline = Instant::now() + FAREWELL;
        let is_behind = |(_, bell): &&(String, Bell)| {
            let patience = deadline.saturating_duration_since(Instant::now());
            *bell.wait_while(patience, |state| matches!(state, State::Rung | State::Working)) != State::Done
        };
        let line = |(name, _): &(String, Bell)| {
            format!("{name} is behind; the next recorder or `witness anchor` will send the rest")
        };
        self.0.iter().filter(is_behind).map(line).collect()
    }
}
