//! Describing a call on a socket.

use witness_common::record::{self, ADDRESS_BYTES, Socket, SocketAddress, kind};

use crate::buffer::Buffer;
use crate::call::Call;
use crate::kernel::{Address, LAYOUT, Memory, Pointer, Task, opaque};
use crate::process::Process;
use crate::tap;

pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
/// It only talks to the kernel.
pub const AF_NETLINK: u16 = 16;
const SOCK_DGRAM: u16 = 2;
const S_IFMT: u16 = 0o170_000;
const S_IFSOCK: u16 = 0o140_000;
const SOCKET_AT: usize = size_of::<record::Call>();

/// A `struct sock`, or null.
#[derive(Clone, Copy)]
pub struct Sock(pub Address);

/// A `struct sockaddr` and its length.
#[derive(Clone, Copy)]
pub struct Passed(pub Memory, pub u32);

impl Passed {
    pub const NOTHING: Self = Self(Memory::User(0), 0);

    /// From a `struct msghdr`.
    #[inline(always)]
    pub fn in_kernel_message(message: Address) -> Self {
        let name = message.follow(&LAYOUT.message_name);
        Self(Memory::Kernel(name), if name == Address::NULL { 0 } else { message.read(&LAYOUT.message_name_len) })
    }

    /// From a `struct user_msghdr`, which is `narrow` for a 32-bit caller.
    #[inline(always)]
    pub fn in_user_message(message: u64, narrow: bool) -> Self {
        let [first, second] = Memory::User(message).load::<[u64; 2]>();
        let (name, len) = if narrow { (first & u64::from(u32::MAX), first >> 32) } else { (first, second) };
        Self(Memory::User(name), if name == 0 { 0 } else { len as u32 })
    }
}

impl Sock {
    #[inline(always)]
    pub fn of_socket(socket: Address) -> Self {
        Self(socket.follow(&LAYOUT.socket_sock))
    }

    #[inline(always)]
    pub fn of_file(file: Address) -> Self {
        let is_socket = file.follow(&LAYOUT.file_inode).read::<u16>(&LAYOUT.inode_mode) & S_IFMT == S_IFSOCK;
        if is_socket { Self::of_socket(file.follow(&LAYOUT.file_private)) } else { Self(Address::NULL) }
    }

    #[inline(always)]
    pub fn family(self) -> u16 {
        self.0.read(&LAYOUT.sock_family)
    }

    /// Whether a call of this kind says where the process can reach or be reached. Binding does so only for datagrams.
    #[inline(always)]
    pub fn matters(self, kind: u8, passed: Passed) -> bool {
        match kind {
            kind::SEND if passed.1 == 0 => false,
            kind::BIND => {
                matches!(self.family(), AF_INET | AF_INET6) && self.0.read::<u16>(&LAYOUT.sock_type) == SOCK_DGRAM
            }
            _ => self.family() != AF_NETLINK,
        }
    }
}

/// Reports a whole call, and returns its lane.
#[inline(always)]
pub fn report(slot: u32, kind: u8, sock: Sock, passed: Passed, result: i64) -> Option<u32> {
    sock.matters(kind, passed).then_some(())?;
    Some(Call::begin(slot, kind, [0; 2])?.with_result(result).on_socket(sock, passed).send())
}

impl Call {
    #[inline(always)]
    pub fn on_socket(self, sock: Sock, Passed(address, len): Passed) -> Self {
        self.buffer.clear::<Socket>(SOCKET_AT);
        copy_address(&mut self.buffer.at::<Socket>(SOCKET_AT).passed, address, len);
        push_socket(self.buffer, sock.0.0);
        self
    }
}

#[inline(always)]
fn copy_address(destination: &mut SocketAddress, source: Memory, len: u32) {
    let len = (opaque(len.min(ADDRESS_BYTES as u32).wrapping_sub(1)) as usize % ADDRESS_BYTES) + 1;
    // SAFETY: the length is at most that of the destination.
    let copied = unsafe { source.copy_to(destination.bytes.as_mut_ptr(), len) };
    destination.len = if copied { len as u64 } else { 0 };
}

/// Fills in all but what was passed, and taps the socket if it leads to a name server or a service manager.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn push_socket(buffer: *mut Buffer, sock: u64) -> u32 {
    let Some(buffer) = Buffer::passed(buffer) else { return 0 };
    buffer.set_len(SOCKET_AT + size_of::<Socket>());
    let (sock, kind) = (Address(sock), buffer.header().kind);
    let socket = buffer.at::<Socket>(SOCKET_AT);
    socket.family = sock.read(&LAYOUT.sock_family);
    (socket.style, socket.protocol) = (sock.read(&LAYOUT.sock_type), sock.read(&LAYOUT.sock_protocol));
    match socket.family {
        AF_INET | AF_INET6 => {
            describe_inet(socket, sock);
            let port = u16::from_be_bytes([socket.passed.bytes[2], socket.passed.bytes[3]]);
            if matches!(kind, kind::CONNECT | kind::SEND) && port == tap::DNS_PORT {
                tap::name_server(sock, *buffer.header());
            }
        }
        AF_UNIX => {
            let has_peer = kind == kind::CONNECT && buffer.header().errno == 0;
            let named = if has_peer { sock.follow(&LAYOUT.unix_peer) } else { sock };
            if has_peer {
                describe_listener(buffer.at(SOCKET_AT), sock);
                tap::connection(named, *buffer.header());
            }
            let is_named = has_peer || matches!(kind, kind::LISTEN | kind::RECEIVED);
            let (address, path) = (named.follow(&LAYOUT.unix_address), named.member(&LAYOUT.unix_path));
            if is_named {
                let name = Memory::Kernel(address.member(&LAYOUT.unix_address_name));
                copy_address(&mut buffer.at::<Socket>(SOCKET_AT).bound, name, address.read(&LAYOUT.unix_address_len));
            }
            if kind != kind::RECEIVED {
                let first_byte = buffer.at::<Socket>(SOCKET_AT).passed.bytes[2];
                let start = || Address(crate::walk::directory_of(crate::walk::AT_FDCWD, first_byte.into()));
                buffer.push_path(if is_named { path } else { start() });
            }
        }
        _ => {}
    }
    0
}

#[inline(always)]
fn describe_inet(socket: &mut Socket, sock: Address) {
    socket.remote_port = u16::from_be(sock.read(&LAYOUT.sock_remote_port));
    socket.local_port = sock.read(&LAYOUT.sock_local_port);
    let copy = |destination: &mut [u8; 16], offset, len| {
        // SAFETY: each length is at most that of the destination.
        unsafe { Memory::Kernel(sock.member(offset)).copy_to(destination.as_mut_ptr(), len) };
    };
    if socket.family == AF_INET {
        copy(&mut socket.remote, &LAYOUT.sock_remote_v4, 4);
        copy(&mut socket.local, &LAYOUT.sock_local_v4, 4);
    } else {
        copy(&mut socket.remote, &LAYOUT.sock_remote_v6, 16);
        copy(&mut socket.local, &LAYOUT.sock_local_v6, 16);
    }
}

#[inline(always)]
fn describe_listener(socket: &mut Socket, sock: Address) {
    let Some(listener) = Task::of_pid(sock.follow(&LAYOUT.sock_peer)) else { return };
    if Process::known(listener).is_some() {
        socket.peer_is_watched = 1;
    } else {
        // SAFETY: a task's name is as long as the destination.
        unsafe { Memory::Kernel(listener.0.member(&LAYOUT.task_name)).copy_to(socket.outsider.as_mut_ptr(), 16) };
    }
}
