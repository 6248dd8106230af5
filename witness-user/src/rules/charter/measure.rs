//! What an event amounts to, in the terms of a charter.

use std::borrow::Cow;

use crate::event::{Call, Detail, Endpoint, Event, Flag, Limit, Operation, Protocol, Text};
use crate::rules::deed::Deed;

/// Any program writes to these, and nothing is kept.
fn is_sink(path: &[u8]) -> bool {
    matches!(path, b"/dev/null" | b"/dev/zero" | b"/dev/tty" | b"/dev/ptmx")
        || path.starts_with(b"/dev/pts/")
        || path.starts_with(b"/proc/") && path.ends_with(b"/oom_score_adj")
        || path.starts_with(b"pipe:[")
}

/// The files that a call changes. A hard link opens a way to change the old one.
pub fn written(call: &Call) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let old = call.operation.path().filter(|_| !call.flags.has(Flag::Symbolic));
    let changes = crate::rules::Class::of_call(call).changes_files();
    let paths = old.into_iter().chain(call.operation.to()).filter(move |_| changes);
    paths.map(Text::without_climbs).filter(|path| !is_sink(path))
}

/// The file that an event reads, or gives another name by which it could be read.
pub fn read(detail: &Detail) -> Option<Cow<'_, [u8]>> {
    let reads = |deed: &Deed| matches!(deed, Deed::Read | Deed::List | Deed::Rename | Deed::Link);
    let is_read = Deed::all_of(detail).iter().any(reads) && !detail.flags().has(Flag::Symbolic);
    detail.path().filter(|_| is_read).map(Text::without_climbs)
}

/// A try counts, whether or not anything answered.
pub fn contacted(call: &Call) -> Option<&Endpoint> {
    let Operation::Connect(endpoint) = &call.operation else { return None };
    (!matches!(endpoint.protocol, Protocol::Unix | Protocol::Other)).then_some(endpoint)
}

pub fn port(endpoint: &Endpoint) -> Option<u16> {
    let port = str::from_utf8(endpoint.address.bytes()).ok()?.rsplit_once(':')?.1.parse().ok();
    port.filter(|_| matches!(endpoint.protocol, Protocol::Tcp | Protocol::Udp))
}

/// The limit in a window that the event counts toward, failures apart, and its object.
pub fn counted(event: &Event) -> Option<(Limit, &Text)> {
    match &event.detail {
        Detail::Fork => Some((Limit::Started, &event.actor.as_ref()?.program)),
        Detail::Call(Call { operation: Operation::Delete { path }, error: None, flags })
            if !flags.has(Flag::Directory) =>
        {
            Some((Limit::Deleted, path))
        }
        Detail::Call(call) => Some((Limit::Contacted, &contacted(call)?.address)),
        _ => None,
    }
}
