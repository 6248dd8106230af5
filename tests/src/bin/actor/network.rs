//! Sockets, in a network that has only the test's loopback. Each call has a port or a name of its own.

use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};

use crate::{address, attempt, call};

/// A `struct sockaddr_in`.
pub fn loopback(port: u16) -> &'static [u8] {
    [&(libc::AF_INET as u16).to_ne_bytes()[..], &port.to_be_bytes(), &Ipv4Addr::LOCALHOST.octets(), &[0; 8]]
        .concat()
        .leak()
}

pub fn socket(style: i32) -> usize {
    call(libc::SYS_socket, &[libc::AF_INET as usize, style as usize])
}

pub fn every_socket() {
    let _listeners = ["127.0.0.1:4001", "[::1]:4002", "0.0.0.0:4003"].map(|at| TcpListener::bind(at).unwrap());
    TcpStream::connect("127.0.0.1:4001").unwrap();
    TcpStream::connect("[::1]:4002").unwrap();
    let waitless = socket(libc::SOCK_STREAM | libc::SOCK_NONBLOCK);
    assert_eq!(attempt(libc::SYS_connect, &[waitless, address(loopback(4003)), 16]), Err(libc::EINPROGRESS));
    TcpStream::connect("127.0.0.1:4004").unwrap_err();

    let udp = UdpSocket::bind("127.0.0.1:4005").unwrap();
    udp.send_to(b"x", "127.0.0.1:4006").unwrap();
    let (udp, data) = (udp.as_raw_fd() as usize, [address(b"x"), 1]);
    // A `struct mmsghdr`, which starts with a `struct msghdr`.
    let message = |port| [address(loopback(port)), 16, address(&data), 1, 0, 0, 0, 0];
    call(libc::SYS_sendmsg, &[udp, address(&message(4007))]);
    assert_eq!(call(libc::SYS_sendmmsg, &[udp, address(&[message(4008), message(4009)]), 2]), 2);

    let hidden = SocketAddr::from_abstract_name(b"hid\0den").unwrap();
    let _listeners = (UnixListener::bind("stream").unwrap(), UnixListener::bind_addr(&hidden).unwrap());
    std::os::unix::fs::symlink("stream", "alias").unwrap();
    UnixStream::connect("alias").unwrap();
    UnixStream::connect_addr(&hidden).unwrap();
    UnixStream::connect("absent").unwrap_err();
    UnixDatagram::bind("datagrams").unwrap().send_to(b"x", "datagrams").unwrap();
}

/// A connection to a full queue waits, is interrupted by a signal, and is started again by the kernel.
pub fn interrupted_connect() {
    extern "C" fn make_room(_: i32) {
        call(libc::SYS_accept, &[LISTENER]);
    }
    const LISTENER: usize = 100;
    let listener = TcpListener::bind("127.0.0.1:4010").unwrap();
    call(libc::SYS_dup3, &[listener.as_raw_fd() as usize, LISTENER]);
    call(libc::SYS_listen, &[LISTENER, 0]);
    let _filling = TcpStream::connect("127.0.0.1:4010").unwrap();
    // SAFETY: the handler makes one system call. `signal` asks for calls to be restarted.
    unsafe { libc::signal(libc::SIGALRM, make_room as *const () as usize) };
    nix::unistd::alarm::set(1);
    call(libc::SYS_connect, &[socket(libc::SOCK_STREAM), address(loopback(4010)), 16]);
}

/// Looks a name up with the C library, and then tries port 443 at its address and at another.
pub fn ask(name: &str, other: &str) {
    TcpStream::connect((name, 443)).unwrap_err();
    TcpStream::connect((other, 443)).unwrap_err();
}

pub fn connect(path: &str) {
    UnixStream::connect(path).unwrap();
}

pub fn listen(path: &str) {
    UnixListener::bind(path).unwrap().incoming().for_each(drop);
}
