//! What a request or an event says about work that is handed elsewhere. Pure.

use std::borrow::Cow;

use super::bus::MethodCall;
use crate::event::{Call, Operation, Protocol, Text};
use crate::rules::Class;
use crate::sensor::unit::{Owner, PULLING_KEYS, Unit};

const SYSTEMD: &str = "org.freedesktop.systemd1";
/// Methods that start so only ask, or take something away.
const HARMLESS: &[&str] = &[
    "Get",
    "List",
    "Lookup",
    "Load",
    "Dump",
    "Describe",
    "Introspect",
    "Ping",
    "Subscribe",
    "Unsubscribe",
    "Ref",
    "Unref",
    "Reset",
    "Kill",
    "Cancel",
    "Disable",
    "Mask",
    "Unmask",
    "Freeze",
    "Thaw",
    "Clean",
    "Abandon",
];
/// On a user's bus, these run nothing for their caller.
const PASSIVE_SERVICES: &[&str] =
    &["org.freedesktop.DBus", "org.freedesktop.Notifications", "org.freedesktop.secrets", "org.a11y.Bus"];
/// On the system's bus, only these run something.
const ACTIVE_SYSTEM_SERVICES: &[&str] = &["org.freedesktop.machine1", "org.freedesktop.PackageKit"];
/// Daemons that run what they are sent, by a part of their process's or their socket's name.
const DAEMONS: &[&str] =
    &["tmux", "screen", "zellij", "docker", "containerd", "podman", "crio", "buildkit", "lxd", "incus", "libvirt"];
const LOCAL_PORTS: &[(u16, &str)] = &[(22, "sshd"), (2375, "docker"), (2376, "docker")];
const SPOOLS: &[(&str, &str)] = &[
    ("/var/spool/cron/atjobs/", "at"),
    ("/var/spool/at/", "at"),
    ("/var/spool/cron/atspool/", "at"),
    ("/var/spool/cron/", "cron"),
    ("/etc/cron", "cron"),
    ("/etc/anacrontab", "cron"),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Intent {
    Harmless,
    /// These units may start.
    Start(Vec<String>),
    /// A command of this unit may run in the cgroup that it has already.
    Signal(String),
    /// Names the receiver.
    Opaque(String),
}

/// `direct` says that the socket is the manager's own, where every call is for it.
pub fn of_method(call: &MethodCall, manager: Owner, direct: bool) -> Intent {
    let MethodCall { destination, member, .. } = call;
    let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| member.starts_with(prefix));
    // A call to a connection by its unique name could be for the manager.
    let may_be_systemd = direct || destination == SYSTEMD || destination.starts_with(':');
    if !may_be_systemd {
        let is_active = match manager {
            Owner::System => ACTIVE_SYSTEM_SERVICES.contains(&destination.as_str()),
            Owner::User(_) => !destination.is_empty() && !PASSIVE_SERVICES.contains(&destination.as_str()),
        };
        let only_asks = starts_with(&["Get", "List", "Introspect", "Ping"]);
        let activates =
            manager != Owner::System && matches!(member.as_str(), "StartServiceByName" | "UpdateActivationEnvironment");
        return if is_active && !only_asks || activates {
            Intent::Opaque(destination.clone())
        } else {
            Intent::Harmless
        };
    }
    let opaque =
        || Intent::Opaque(format!("{} ({member})", if destination.starts_with(':') { destination } else { "systemd" }));
    let unit = call
        .path
        .strip_prefix("/org/freedesktop/systemd1/unit/")
        .map(unescape)
        .or_else(|| call.strings.first().cloned());
    let unit = unit.filter(|name| Unit::is_name(name));
    if starts_with(HARMLESS) || matches!(member.as_str(), "Hello" | "AddMatch" | "RemoveMatch" | "Reexecute") {
        Intent::Harmless
    } else if starts_with(&["Start", "Restart", "TryRestart", "ReloadOr", "Enqueue"]) {
        // A property's name comes before the units that it lists.
        let mut key = "";
        let pulled_in = call.strings.iter().filter(|text| {
            key = if Unit::is_name(text) { key } else { text };
            Unit::is_name(text) && PULLING_KEYS.contains(&key)
        });
        unit.map_or_else(opaque, |unit| Intent::Start([unit].into_iter().chain(pulled_in.cloned()).collect()))
    } else if starts_with(&["Enable", "Reenable", "Link", "Preset", "AddDependency"]) {
        let names = call.strings.iter().filter_map(|file| file.rsplit('/').next()).filter(|name| Unit::is_name(name));
        Some(names.map(str::to_owned).collect::<Vec<_>>())
            .filter(|names| !names.is_empty())
            .map_or_else(opaque, Intent::Start)
    } else if starts_with(&["Reload", "Stop"]) {
        // With no unit it has the manager read its files again.
        unit.map_or(Intent::Harmless, Intent::Signal)
    } else {
        opaque()
    }
}

/// An object's path has `_` and two hex digits for each byte that is no letter or digit.
fn unescape(label: &str) -> String {
    let mut pieces = label.split('_');
    let first = pieces.next().unwrap_or_default().to_owned();
    let piece =
        |piece: &str| Some(format!("{}{}", char::from(u8::from_str_radix(piece.get(..2)?, 16).ok()?), &piece[2..]));
    [first].into_iter().chain(pieces.filter_map(piece)).collect()
}

/// The file that a call has put or changed.
pub fn written(call: &Call) -> Option<Cow<'_, [u8]>> {
    let path = match Class::of_call(call) {
        Class::Create | Class::Write => call.operation.path(),
        _ => call.operation.to(),
    };
    path.filter(|_| call.error.is_none()).map(Text::without_climbs)
}

/// A bus runs what such a file names, at the first call to it.
fn is_bus_service(path: &[u8]) -> bool {
    let before = path.ends_with(b".service").then(|| memchr::memmem::rfind(path, b"/dbus-1/services/")).flatten();
    before.is_some_and(|len| path[..len].ends_with(b"/.local/share") || path.starts_with(b"/run/user/"))
}

/// The receiver that may run what was written there, if it cannot be followed.
pub fn reader_of(path: &[u8]) -> Option<&'static str> {
    let spool = SPOOLS.iter().find_map(|(spool, receiver)| path.starts_with(spool.as_bytes()).then_some(*receiver));
    spool.or_else(|| is_bus_service(path).then_some("dbus"))
}

/// What may now run something, if the call connected to a receiver that cannot be followed.
pub fn receiver(call: &Call) -> Option<&'static str> {
    let Operation::Connect(endpoint) = &call.operation else { return None };
    let address = String::from_utf8_lossy(endpoint.address.bytes());
    match endpoint.protocol {
        _ if call.error.is_some() => None,
        // Where systemd listens on a daemon's behalf, only the socket's name tells.
        Protocol::Unix => {
            let listener = String::from_utf8_lossy(endpoint.listener.as_ref()?.bytes()).to_lowercase();
            let names = if listener == "systemd" { &*address } else { &listener };
            DAEMONS
                .iter()
                .copied()
                .find(|daemon| names.split(['/', '.', '-', ':', ' ']).any(|name| name.starts_with(daemon)))
        }
        Protocol::Tcp => {
            let address = address.parse::<std::net::SocketAddr>().ok().filter(|address| address.ip().is_loopback())?;
            LOCAL_PORTS.iter().find_map(|(port, receiver)| (*port == address.port()).then_some(*receiver))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{Intent, MethodCall, Owner, SYSTEMD, of_method};

    fn intent(destination: &str, path: &str, member: &str, strings: &str) -> Intent {
        let strings = strings.split_terminator(' ').map(str::to_owned).collect();
        let call = MethodCall {
            destination: destination.into(),
            path: path.into(),
            member: member.into(),
            strings,
            whole: true,
        };
        of_method(&call, Owner::User(1000), false)
    }

    #[test]
    fn only_units_that_a_call_can_start_are_followed() {
        let start = |units: &[&str]| Intent::Start(units.iter().map(|unit| unit.to_string()).collect());
        let transient = "a.timer fail Wants b.service c.service After d.service ExecStart echo e.service";
        assert_eq!(intent(SYSTEMD, "", "StartTransientUnit", transient), start(&["a.timer", "b.service", "c.service"]));
        assert_eq!(
            intent(":1.0", "/org/freedesktop/systemd1/unit/a_2db_2eservice", "Start", "replace"),
            start(&["a-b.service"])
        );
        assert_eq!(intent(SYSTEMD, "", "LinkUnitFiles", "/tmp/a.service"), start(&["a.service"]));
    }

    #[test]
    fn asking_is_harmless_and_what_is_not_known_is_not() {
        assert_eq!(intent(SYSTEMD, "", "GetUnit", "a.service"), Intent::Harmless);
        assert_eq!(intent(SYSTEMD, "", "Reload", ""), Intent::Harmless);
        assert_eq!(intent(SYSTEMD, "", "SetEnvironment", "A=1"), Intent::Opaque("systemd (SetEnvironment)".into()));
        assert_eq!(intent("org.gnome.Terminal", "", "Exec", ""), Intent::Opaque("org.gnome.Terminal".into()));
    }
}
