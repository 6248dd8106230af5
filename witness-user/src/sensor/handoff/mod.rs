//! Work that a scope hands to something else. What it starts through systemd is followed. The rest is a gap that
//! names the receiver.

pub(super) mod bus;
mod followed;
pub(super) mod intent;

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use hashlink::LruCache;
use witness_common::tables::lane;
use witness_common::tables::state::ANSWERED;

pub use followed::Followed;

use super::Scope;
use super::decode::Received;
use super::hooks::Tables;
use super::unit::{Owner, Unit, UnitDirectories, home_of};
use crate::event::{Actor, Call, Detail, Event, Flags, Gap, GapCause, Label, Operation, Text, Time};
use intent::Intent;

const MOST_RECEIVERS: usize = 256;
const MOST_STREAMS: usize = 256;
/// Units that one request can pull in.
const MOST_UNITS: usize = 64;
/// One receiver gets one gap in this time.
const GAP_MICROSECONDS: i64 = 1_000_000;

pub struct HandOffs {
    pub followed: Followed,
    /// Those in the middle of a message, by socket and sender.
    streams: HashMap<(u64, u32), bus::Stream>,
    /// When each scope last had a gap for each receiver.
    declared: LruCache<(Label, Label), Time>,
}

/// One process's act, and where the events that it leads to go.
pub struct Occasion<'a> {
    pub actor: Arc<Actor>,
    pub time: Time,
    pub lane: u32,
    pub scopes: &'a [Scope],
    pub tables: &'a mut Tables,
    pub events: &'a mut Vec<Event>,
}

impl HandOffs {
    pub fn new(followed: Followed) -> Self {
        Self { followed, streams: HashMap::default(), declared: LruCache::new(MOST_RECEIVERS) }
    }

    /// Most calls are reads, for which no occasion is made.
    pub fn notice<'a>(&mut self, call: &Call, occasion: impl FnOnce() -> Occasion<'a>) -> Result<()> {
        let written = intent::written(call);
        let receiver = written.as_deref().map_or_else(|| intent::receiver(call), intent::reader_of);
        if written.is_none() && receiver.is_none() {
            return Ok(());
        }
        let occasion = &mut occasion();
        if let Some(receiver) = receiver {
            self.declare(receiver, occasion);
        }
        match written.and_then(|path| Unit::of_file(&path, occasion.actor.uid, home_of)) {
            Some(unit) => self.follow(vec![unit], true, occasion),
            None => Ok(()),
        }
    }

    pub fn request(&mut self, request: &Received, occasion: &mut Occasion) -> Result<()> {
        let (socket, uid) = (&request.socket[..], request.actor.uid);
        let is_of_system = matches!(
            socket.strip_prefix(b"/var").unwrap_or(socket),
            b"/run/systemd/private" | b"/run/dbus/system_bus_socket"
        );
        let user = String::from_utf8_lossy(socket)
            .strip_prefix("/run/user/")
            .and_then(|rest| rest.split('/').next()?.parse().ok());
        let manager = if is_of_system { Owner::System } else { Owner::User(user.unwrap_or(uid)) };

        let (key, mut calls) = ((request.stream, request.header.pid), Vec::new());
        let is_readable = if memchr::memmem::find(socket, b"/io.systemd.").is_some() {
            // Varlink, whose other methods answer questions. A piece of a call could be of any method.
            let is_whole = request.bytes.ends_with(b"\0") && request.unseen == 0 && !request.bytes.contains(&b'\\');
            is_whole && memchr::memmem::find(&request.bytes, b"Start").is_none()
        } else if socket.ends_with(b"/notify") {
            true
        } else {
            let mut stream = self.streams.remove(&key).unwrap_or_default();
            let read = stream.read(&request.bytes, request.unseen, &mut calls).is_ok();
            let has_room = self.streams.len() < MOST_STREAMS || stream.is_at_rest();
            if !has_room {
                self.streams.clear();
            }
            if read && !stream.is_at_rest() {
                self.streams.insert(key, stream);
            }
            read && has_room
        };
        for call in &calls {
            match intent::of_method(call, manager, socket.ends_with(b"/systemd/private")) {
                Intent::Harmless => {}
                Intent::Opaque(receiver) => self.declare(Text::from(receiver.as_str()), occasion),
                // The request may be refused, and must not have another's unit watched.
                Intent::Start(_) if uid != 0 && manager != Owner::User(uid) => self.declare("systemd", occasion),
                Intent::Start(names) => self.start(manager, names, call.whole, occasion)?,
                Intent::Signal(name) => self.check_running(&Unit::new(manager, name), occasion),
            }
        }
        if !is_readable {
            self.declare(format_args!("whatever listens on {}", Text::from(socket)), occasion);
        }
        // Each unit that was asked for is awaited by name now, so the probes need not watch every new one.
        occasion.tables.set(ANSWERED, request.header.time)
    }

    fn start(&mut self, manager: Owner, names: Vec<String>, all_named: bool, occasion: &mut Occasion) -> Result<()> {
        let units: Vec<_> = names.into_iter().map(|name| Unit::new(manager, name)).collect();
        // A target starts whatever has been enabled for it.
        if !all_named || units[0].is_target() {
            self.declare(units[0].as_receiver(), occasion);
        }
        let unit = Label::new(&units[0]);
        let call = Call { operation: Operation::HandOff { unit }, flags: Flags::default(), error: None };
        occasion.events.push(Event::new(occasion.time, Some(occasion.actor.clone()), Detail::Call(call)));
        self.follow(units, false, occasion)
    }

    /// Follows the units, and all that their files pull in.
    fn follow(&mut self, mut units: Vec<Unit>, written: bool, occasion: &mut Occasion) -> Result<()> {
        let (directories, mut seen) = (LazyCell::new(UnitDirectories::standard), BTreeSet::new());
        while let Some(unit) = units.pop() {
            if !seen.insert(unit.clone()) || occasion.scopes.iter().any(|scope| scope.holds_unit(&unit)) {
                continue;
            }
            if seen.len() > MOST_UNITS
                || !self.followed.follow(&unit, lane::scope(occasion.lane), written, occasion.tables)?
            {
                self.declare(unit.as_receiver(), occasion);
                break;
            }
            units.extend(unit.activated());
            if !written {
                self.check_running(&unit, occasion);
                let (pulled_in, all_named) = directories.pulled_in_by(&unit);
                units.extend(pulled_in);
                if !all_named {
                    self.declare(unit.as_receiver(), occasion);
                }
            } else if self.followed.units.keys().any(|other| unit.may_spawn(other) || other.may_spawn(&unit)) {
                self.declare(unit.as_receiver(), occasion);
            }
        }
        Ok(())
    }

    /// A unit that the scope has changed, and that was running before, can run the scope's commands unwatched.
    fn check_running(&mut self, unit: &Unit, occasion: &mut Occasion) {
        if self.followed.units.get(unit).is_some_and(|entry| entry.written)
            && self.followed.may_run_unwatched(unit, occasion.tables)
        {
            self.declare(unit.as_receiver(), occasion);
        }
    }

    fn declare(&mut self, receiver: impl std::fmt::Display, occasion: &mut Occasion) {
        let Occasion { actor, time, .. } = occasion;
        let mut receiver = receiver.to_string();
        receiver.truncate(receiver.floor_char_boundary(Gap::MAX_RECEIVER_BYTES));
        let key @ (scope, receiver) = &(actor.scope.clone(), Label::new(receiver));
        if self.declared.get(key).is_none_or(|at| !(0..GAP_MICROSECONDS).contains(&(time.0 - at.0))) {
            let gap = Gap {
                receiver: Some(receiver.clone()),
                ..Gap::new(GapCause::HandOff, Some(scope.clone()), *time, None)
            };
            occasion.events.push(Event::new(*time, Some(actor.clone()), Detail::Gap(Box::new(gap))));
            self.declared.insert(key.clone(), *time);
        }
    }
}
