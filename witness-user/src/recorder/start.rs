//! From attached hooks to a recorder with all its threads. What needs root's powers comes before they are given up,
//! and each thread after.

use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::interval;

use super::board::Board;
use super::control::Control;
use super::couriers::Couriers;
use super::desk::Desk;
use super::inquiry::Inquiries;
use super::office::{Office, OpenSegment};
use super::pause::Pauses;
use super::programs::ProgramWatch;
use super::rulebook::Rulebook;
use super::scribe::Scribe;
use super::survey::{Boot, Since};
use super::{Recorder, Settings, machine, metrics, privileges, readiness, steward, systemd};
use crate::event::{Label, Response, Time};
use crate::ledger::keys::Keys;
use crate::offsite::serve_metrics;
use crate::receipt::repeats::Folder;
use crate::rules::{Judge, Meter, Rules};
use crate::sensor::{Host, Scope, Sensor};

impl Recorder {
    /// The scopes are watched first, so that the first receipt's time is one from which nothing is missed.
    pub(super) fn start(host: Host, mut sensor: Sensor, settings: Settings) -> Result<Self> {
        let (keys, rulebook) = (Keys::at(&settings.keys), Rulebook::of(&settings)?);
        let (hangup, judge) = (signal(SignalKind::hangup())?, Judge::new(rulebook.read()?)?);
        let programs = ProgramWatch::of(judge.rules())?;
        sensor.block(judge.rules().charter())?;
        let pauses = Pauses::of(&sensor, host.cgroups.clone(), keys.clone())?;
        let mut desk = Desk::prepare(&settings)?;
        let found = sensor.watch(&host, |scope| keys.followed(scope))?;
        let (mut office, first) = start_first_segment(&host, &mut sensor, &settings, judge.rules(), &found)?;
        let (first_segment, board) = (first.number, office.board.clone());
        let control = Control::bind(&office.ledger, first_segment)
            .map_err(|error| log::warn!("cannot listen in /run/witness ({error:#}): `witness status` will not work"))
            .ok();
        board.lock().status.paused = pauses.scopes();
        keep_only_needed_powers(&host, &sensor, judge.rules(), &pauses)?;

        steward::warn_of_unbound(judge.rules(), &sensor);
        let (requester, requests) = unbounded_channel();
        if let Some(control) = &control {
            let inquiries = Inquiries::new(desk.inbox.clone(), &settings);
            control.serve(office.ledger.clone(), board.clone(), requester, inquiries)?;
        }
        desk.open(&found)?;
        let couriers = start_offsite(&mut office, &settings)?;
        let (orders, scribe) = Scribe::spawn(office, first)?;

        // SAFETY: it only gives back free memory, of which loading the probes has left much.
        unsafe { libmimalloc_sys::mi_collect(true) };

        Ok(Self {
            ring: readiness::of(sensor.ring())?,
            sensor,
            orders,
            scribe,
            board,
            control,
            requests,
            couriers,
            desk,
            first_segment,
            behind: true,
            review_at: None,
            repeats: Folder::default(),
            release_at: None,
            rulebook,
            judge,
            meter: Meter::new(true),
            pauses,
            gathered_at: None,
            programs,
            hangup,
            heartbeat: systemd::heartbeat().map(interval),
        })
    }
}

/// `found` are the processes that were running already, each with its scope.
fn start_first_segment(
    host: &Host,
    sensor: &mut Sensor,
    settings: &Settings,
    rules: &Arc<Rules>,
    found: &[(u32, Label)],
) -> Result<(Office, OpenSegment)> {
    let (time, idle) = (Time::now(), sensor.idle()?);
    let scopes = Vec::from_iter(sensor.scopes().iter().map(|scope| scope.label().clone()));
    let empty = scopes.iter().filter(|scope| found.iter().all(|(_, busy)| busy != *scope));
    let boot = machine::boot_before().map(|previous| Boot { previous, empty: empty.cloned().collect() });
    let since = match sensor.take_over()? {
        Some(segment) => Since::Continuing { segment, unstored_from: None },
        None => Since::Start { idle: &idle, boot: boot.as_ref() },
    };
    let (hooks, blind_spots) = (sensor.hooks().set(), sensor.hooks().blind_spots());
    let board = Board::new(settings.space(), scopes, Label::new(hooks), blind_spots.iter().map(Label::new).collect());
    let (mut office, lock) = Office::open(host.clone(), settings.clone(), rules.clone(), board)?;
    let first = office.start_segment(&lock, time, since)?;
    Ok((office, first))
}

fn keep_only_needed_powers(host: &Host, sensor: &Sensor, rules: &Rules, pauses: &Pauses) -> Result<()> {
    let freezes = rules.responds_with(Response::Pause) || !pauses.scopes().is_empty();
    let changes_cgroups = freezes || sensor.scopes().iter().any(Scope::is_transient);
    privileges::settle(host, changes_cgroups, rules.responds_with(Response::Block))
}

/// Alerts, anchors and metrics.
fn start_offsite(office: &mut Office, settings: &Settings) -> Result<Couriers> {
    office.alerts.start()?;
    office.couriers = Couriers::start(&office.source(), settings, &office.board)?;
    if let Some(address) = settings.metrics {
        let board = office.board.clone();
        serve_metrics(address, move || metrics::page(board.snapshot()))?;
    }
    Ok(office.couriers.clone())
}
