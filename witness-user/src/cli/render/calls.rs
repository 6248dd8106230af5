//! A call in a few words.

use crate::event::{Attribute, Call, Flag, Operation, Protocol, Target};
use crate::rules::Class;

/// What was done, in one word.
pub fn verb(call: &Call) -> &'static str {
    match &call.operation {
        Operation::Open { .. } => Class::of_call(call).word(),
        Operation::Attribute { attribute: Attribute::Size(_), .. } => "resize",
        Operation::Attribute { attribute: Attribute::Mode(_), .. } => "chmod",
        Operation::Attribute { .. } => "chown",
        Operation::Connect(_) if call.flags.has(Flag::Send) => "send",
        other => other.kind().word(),
    }
}

/// What it was done to.
pub fn object(call: &Call) -> String {
    let process = |Target { pid, program }: &Target| format!("pid {pid} {program}").trim_end().to_owned();
    let id = |id: &Option<u32>| id.map_or_else(String::new, |id| id.to_string());
    match &call.operation {
        Operation::Rename { path, to } if call.flags.has(Flag::Exchange) => format!("{path} <-> {to}"),
        Operation::Rename { path, to } => format!("{path} -> {to}"),
        Operation::Link { path, to } => format!("{to} => {path}"),
        Operation::Attribute { path, attribute } => match attribute {
            Attribute::Size(size) => format!("{size} {path}"),
            Attribute::Mode(mode) => format!("{mode:04o} {path}"),
            Attribute::Owner { uid, gid } => format!("{}:{} {path}", id(uid), id(gid)),
        },
        Operation::Connect(endpoint) | Operation::Listen(endpoint) => {
            let protocol = (endpoint.protocol != Protocol::Unix).then(|| format!("{} ", endpoint.protocol));
            let name = endpoint.host.as_ref().or(endpoint.listener.as_ref()).map(|name| format!(" ({name})"));
            format!("{}{}{}", protocol.unwrap_or_default(), endpoint.address, name.unwrap_or_default())
        }
        Operation::SetUid { uid } => uid.to_string(),
        Operation::Trace(target) => process(target),
        Operation::Signal { target, signal } => format!("{signal} to {}", process(target)),
        Operation::Mount { source, path } => format!("{source} on {path}").trim_start().to_owned(),
        Operation::Bpf { command } => command.to_string(),
        Operation::Move { cgroup } if call.flags.has(Flag::Outside) => format!("out of the scope, to {cgroup}"),
        Operation::Move { cgroup } => format!("to {cgroup}"),
        Operation::HandOff { unit } => format!("to {unit}"),
        Operation::Open { path, .. }
        | Operation::FailedExec { path }
        | Operation::Delete { path }
        | Operation::Mkdir { path }
        | Operation::Unmount { path } => path.to_string(),
    }
}
