//! The two kinds of traffic that the recorder reads, and never stores: DNS answers to a scope, and a scope's
//! requests to systemd or a message bus.
//!
//! A request is read as its receiver gets it. So it does not matter how it was sent, the sender cannot change it any
//! more, and the receiver has not acted yet.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use witness_common::record::{self, CHUNK_BYTES, Header, kind, phase, rank};
use witness_common::tables::lane;
use witness_common::tables::state::{ASKED, ASKER, RESOLVING};

use crate::buffer::Buffer;
use crate::call::Call;
use crate::kernel::{Address, LAYOUT, Pointer, Task, now, opaque};
use crate::process::Process;
use crate::socket::{AF_UNIX, Passed, Sock};
use crate::state;

pub const DNS_PORT: u16 = 53;
pub const SYSTEMD: u64 = u64::from_le_bytes(*b"systemd\0");
const DBUS_DAEMON: u64 = u64::from_le_bytes(*b"dbus-dae");
const DBUS_BROKER: u64 = u64::from_le_bytes(*b"dbus-bro");
/// After so long with no question, reads stop paying for a look at their socket. A socket that stays connected to
/// its name server is asked again without our knowing, so this is generous.
const RESOLVING_NANOSECONDS: u64 = 3600 * 1_000_000_000;

/// From a `struct sock` to the process on whose behalf it is read. To push an entry out, a process would have to
/// hold this many connections open at once.
#[map]
static TAPPED: LruHashMap<u64, Header> = LruHashMap::with_max_entries(32_768, 0);

// Older verifiers take a map's value only from the stack or another map, hence the copies.

#[inline(always)]
pub fn name_server(sock: Address, asker: Header) {
    state::set(RESOLVING, asker.time);
    let _never_full = TAPPED.insert(&sock.0, &opaque(asker), 0);
}

/// `sock` is the far end of a watched process's new connection.
#[inline(always)]
pub fn connection(sock: Address, client: Header) {
    let _never_full = TAPPED.insert(&sock.0, &opaque(client), 0);
}

/// A quick test, which nearly every read on the machine fails.
#[inline(always)]
pub fn may_be_tapped() -> bool {
    is_receiver() || state::get(RESOLVING) != 0 && Process::known(Task::current()).is_some()
}

#[inline(always)]
fn is_receiver() -> bool {
    matches!(Task::current().name(), SYSTEMD | DBUS_DAEMON | DBUS_BROKER)
}

/// The current process has read `len` bytes, of which `readable` are at `bytes`. Returns its lane if it has one.
#[inline(always)]
pub fn received(slot: u32, sock: Sock, bytes: u64, readable: u64, len: u64) -> Option<u32> {
    let buffer = Buffer::of(slot).filter(|_| sock.0 != Address::NULL)?;
    let owner = if sock.family() == AF_UNIX { client_of(sock.0) } else { asker_of(sock.0) }?;
    let header =
        Header { kind: kind::RECEIVED, rank: rank::PROCESS, phase: phase::WHOLE, objects: 0, errno: 0, ..owner };
    buffer.begin(record::Call { header: Header { time: now(), ..header }, key: 0, numbers: [sock.0.0, len] });
    if sock.family() == AF_UNIX {
        state::set(ASKER, lane::scope(owner.lane).into());
        state::set(ASKED, buffer.header().time);
    } else {
        buffer.header().rank = rank::OTHER_READ;
    }
    let call = Call { buffer }.on_socket(sock, Passed::NOTHING);
    let without_bytes = call.buffer.len();
    if readable == 0 || !call.buffer.push_user_bytes(bytes, (readable as usize).min(CHUNK_BYTES)) {
        call.buffer.set_len(without_bytes);
    }
    let lane = call.send();
    (sock.family() != AF_UNIX).then_some(lane)
}

/// An entry may be that of an earlier socket at the same address, which is why both of these check its process.
#[inline(always)]
fn tapped(sock: Address) -> Option<Header> {
    // SAFETY: the value is copied at once, and the map's memory is preallocated.
    unsafe { TAPPED.get(&sock.0) }.copied()
}

#[inline(always)]
fn asker_of(sock: Address) -> Option<Header> {
    if now() - state::get(RESOLVING) > RESOLVING_NANOSECONDS {
        state::set(RESOLVING, 0);
    }
    let port = u16::from_be(sock.read(&LAYOUT.sock_remote_port));
    tapped(sock).filter(|asker| asker.pid == Task::current().tgid() && matches!(port, 0 | DNS_PORT))
}

#[inline(always)]
fn client_of(sock: Address) -> Option<Header> {
    // What a watched manager starts is watched by descent.
    if !is_receiver() || Process::known(Task::current()).is_some() {
        return None;
    }
    let pid = sock.follow(&LAYOUT.sock_peer);
    match Task::of_pid(pid).and_then(Process::known) {
        Some(client) => Some(client.header(kind::RECEIVED, rank::PROCESS)),
        // The process that connected may have gone.
        None => tapped(sock).filter(|client| client.pid == pid.read::<u32>(&LAYOUT.pid_number)),
    }
}
