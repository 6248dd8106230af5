//! From a socket to the address that a call was about. The socket's own word is taken where it has one, since what
//! the caller passed may have been changed, or ignored.

use std::net::{IpAddr, SocketAddr};

use witness_common::record::{Socket, SocketAddress, kind};

use super::hosts::Hosts;
use super::path::Place;
use crate::event::{Endpoint, Flag, Flags, Operation, Protocol, Text};

/// `place` is a Unix socket's file if it has a bound name, and otherwise where the name that was passed starts.
/// `None` if the call names no address.
pub fn describe(kind: u8, socket: &Socket, place: Place, hosts: &Hosts, lane: u32) -> Option<(Operation, Flags)> {
    let passed_family = bytes(&socket.passed).first_chunk().map(|family| i32::from(u16::from_ne_bytes(*family)));
    let has_peer = socket.remote_port != 0 || socket.bound.len != 0;
    if kind == kind::CONNECT && passed_family == Some(libc::AF_UNSPEC) && !has_peer {
        return None;
    }
    let family = Some(i32::from(socket.family)).filter(|family| *family != 0).or(passed_family);
    let mut flags = Flags::default().with(Flag::Send, kind == kind::SEND);
    let mut endpoint = Endpoint { protocol: Protocol::Other, address: "(unknown)".into(), host: None, listener: None };
    match family {
        Some(libc::AF_INET | libc::AF_INET6) => {
            endpoint.protocol = match i32::from(socket.protocol) {
                libc::IPPROTO_TCP | libc::IPPROTO_MPTCP => Protocol::Tcp,
                libc::IPPROTO_UDP => Protocol::Udp,
                _ => Protocol::Ip,
            };
            let address = inet(kind, socket);
            // A client binds to no port in particular.
            let is_stream = i32::from(socket.style) == libc::SOCK_STREAM;
            let asked_for_any = passed_inet(socket).is_some_and(|passed| passed.port() == 0);
            if kind == kind::BIND && (is_stream || asked_for_any) {
                return None;
            }
            if let Some(address) = address {
                let ip = address.ip().to_canonical();
                endpoint.address = SocketAddr::new(ip, address.port()).to_string().as_str().into();
                endpoint.host = hosts.name_of(lane, ip).filter(|_| matches!(kind, kind::CONNECT | kind::SEND));
            }
        }
        Some(libc::AF_UNIX) if kind != kind::BIND => {
            let (address, place_flags) = unix(socket, place);
            let listener = until_nul(&socket.outsider);
            endpoint = Endpoint {
                protocol: Protocol::Unix,
                address,
                host: None,
                listener: (!listener.is_empty()).then(|| listener.into()),
            };
            flags = flags.and(place_flags);
        }
        _ if kind == kind::BIND => return None,
        Some(family) => endpoint.address = format!("family {family}").as_str().into(),
        None => {}
    }
    let operation = if matches!(kind, kind::CONNECT | kind::SEND) { Operation::Connect } else { Operation::Listen };
    Some((operation(Box::new(endpoint)), flags))
}

fn bytes(address: &SocketAddress) -> &[u8] {
    address.bytes.get(..address.len as usize).unwrap_or_default()
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

/// The name that a Unix socket was bound to, with `@` for the NUL that starts an abstract one.
pub fn bound_name(address: &SocketAddress) -> Vec<u8> {
    match bytes(address).get(2..).unwrap_or_default() {
        [0, name @ ..] => [b"@", name].concat(),
        path => until_nul(path).to_vec(),
    }
}

fn inet(kind: u8, socket: &Socket) -> Option<SocketAddr> {
    let own = |bytes: [u8; 16], port: u16| {
        let [v4, ..] = bytemuck::cast::<_, [[u8; 4]; 4]>(bytes);
        let ip: IpAddr = if i32::from(socket.family) == libc::AF_INET { v4.into() } else { bytes.into() };
        (port != 0).then(|| SocketAddr::new(ip, port))
    };
    let own = match kind {
        kind::SEND if i32::from(socket.style) != libc::SOCK_STREAM => None,
        kind::CONNECT | kind::SEND => own(socket.remote, socket.remote_port),
        _ => own(socket.local, socket.local_port),
    };
    own.or_else(|| passed_inet(socket))
}

fn passed_inet(socket: &Socket) -> Option<SocketAddr> {
    let ([family @ .., high, low], rest) = bytes(&socket.passed).split_first_chunk::<4>()?;
    let ip: IpAddr = match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET6 => (*rest.get(4..)?.first_chunk::<16>()?).into(),
        // IPv4 sends a datagram that names no family, too.
        _ => (*rest.first_chunk::<4>()?).into(),
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes([*high, *low])))
}

fn unix(socket: &Socket, place: Place) -> (Text, Flags) {
    let is_bound = socket.bound.len != 0;
    let address = if is_bound { &socket.bound } else { &socket.passed };
    if bytes(address).get(2).is_none_or(|first| *first == 0) {
        return (bound_name(address).into(), Flags::default());
    }
    let place = if is_bound { place } else { place.join(&bound_name(address)) };
    (place.clone().into_text(), place.flags)
}
