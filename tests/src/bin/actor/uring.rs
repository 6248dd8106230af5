//! The same work through io_uring.

use std::net::TcpListener;

use io_uring::squeue::{Entry, Flags};
use io_uring::types::{DestinationSlot, Fd};
use io_uring::{IoUring, opcode};

use crate::network::{loopback, socket};
use crate::{address, name};

/// `mode` is `inline`, `worker` to force each request into a kernel thread, or `polled` to have one submit them too.
pub fn every_request(mode: &str) {
    let mut builder = IoUring::builder();
    let mut ring: IoUring = if mode == "polled" { builder.setup_sqpoll(1000) } else { &mut builder }.build(8).unwrap();
    ring.submitter().register_files(&[-1]).unwrap();
    let mut request = |entry: Entry| {
        let entry = entry.flags(if mode == "worker" { Flags::ASYNC } else { Flags::empty() });
        // SAFETY: all that the entries point to lasts until they are done.
        unsafe { ring.submission().push(&entry) }.unwrap();
        ring.submit_and_wait(1).unwrap();
        ring.completion().next().unwrap().result()
    };
    let (cwd, name) = (Fd(libc::AT_FDCWD), |text: &str| name(text) as *const libc::c_char);
    assert!(request(opcode::OpenAt::new(cwd, name("link")).flags(libc::O_RDWR).build()) > 0);
    let slot = DestinationSlot::try_from_slot_target(0).ok();
    assert_eq!(request(opcode::OpenAt::new(cwd, name("registered")).file_index(slot).build()), 0);
    assert_eq!(request(opcode::OpenAt::new(cwd, name("missing")).build()), -libc::ENOENT);
    assert_eq!(request(opcode::UnlinkAt::new(cwd, name("deleted")).build()), 0);
    assert_eq!(request(opcode::UnlinkAt::new(cwd, name("missing")).build()), -libc::ENOENT);
    assert_eq!(request(opcode::RenameAt::new(cwd, name("old"), cwd, name("new")).build()), 0);
    assert_eq!(request(opcode::MkDirAt::new(cwd, name("made")).build()), 0);
    assert_eq!(request(opcode::LinkAt::new(cwd, name("new"), cwd, name("hard")).build()), 0);

    let _listener = TcpListener::bind("127.0.0.1:4001").unwrap();
    let (tcp, udp) = (Fd(socket(libc::SOCK_STREAM) as i32), Fd(socket(libc::SOCK_DGRAM) as i32));
    assert_eq!(request(opcode::Connect::new(tcp, loopback(4001).as_ptr().cast(), 16).build()), 0);
    let data = [address(b"x"), 1];
    let message = [address(loopback(4002)), 16, address(&data), 1, 0, 0, 0];
    assert_eq!(request(opcode::SendMsg::new(udp, message.as_ptr().cast()).build()), 1);
}

/// Opens one missing file after another, many to a call.
pub fn flood(opens: usize) {
    const BATCH: usize = 50;
    let mut ring = IoUring::new(64).unwrap();
    let open = opcode::OpenAt::new(Fd(libc::AT_FDCWD), name("missing/".repeat(400)) as *const libc::c_char).build();
    for _ in 0..opens / BATCH {
        // SAFETY: the name lasts as long as the process.
        unsafe { ring.submission().push_multiple(&vec![open.clone(); BATCH]) }.unwrap();
        ring.submit_and_wait(BATCH).unwrap();
        assert!(ring.completion().all(|done| done.result() == -libc::ENOENT));
    }
}
