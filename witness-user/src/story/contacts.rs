//! Each address, and the commands that connected to it or listened on it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Command, Program, Seen};
use crate::event::{Call, Kind, Protocol, Text};

pub struct Contact<'a> {
    /// Connect or listen.
    pub kind: Kind,
    pub protocol: Protocol,
    pub address: &'a Text,
    /// The hosts that it stood for, or the process that serves it.
    pub names: BTreeSet<&'a Text>,
    /// In the order of the commands.
    pub visits: Vec<(&'a Command, &'a Program, &'a Call, &'a Seen)>,
}

impl<'a> Contact<'a> {
    /// Connections before listeners, and the network before Unix sockets.
    pub fn all_of(commands: &[&'a Command]) -> Vec<Self> {
        let mut contacts = BTreeMap::new();
        for (command, program) in commands.iter().flat_map(|it| it.programs.iter().map(move |program| (*it, program))) {
            for ((_, call), seen) in &program.other_calls {
                let Some(endpoint) = call.operation.endpoint().filter(|_| is_contact(call)) else { continue };
                let (kind, protocol, address) = (call.operation.kind(), endpoint.protocol, &endpoint.address);
                let new = || Self { kind, protocol, address, names: BTreeSet::new(), visits: Vec::new() };
                let contact = contacts.entry((kind, protocol, address)).or_insert_with(new);
                contact.names.extend(endpoint.host.iter().chain(&endpoint.listener));
                contact.visits.push((command, program, call, seen));
            }
        }
        contacts.into_values().collect()
    }

    pub fn count(&self) -> u64 {
        self.visits.iter().fold(0, |count, (.., seen)| count.saturating_add(seen.count))
    }
}

/// A Unix socket that is not there is how programs search.
pub(super) fn is_contact(call: &Call) -> bool {
    let is_missing = call.error.as_ref().is_some_and(|error| error.as_str() == "ENOENT");
    call.operation.endpoint().is_some() && !is_missing
}
