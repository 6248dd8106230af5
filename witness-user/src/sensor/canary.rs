//! A process that causes one event of each kind, to prove that the hooks see them on this kernel.
//!
//! It changes nothing outside a directory of its own. Most of its calls are meant to fail.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::event::{Attribute, Detail, Event, Flag, Kind, Operation, Protocol, Status};

/// The only argument with which either binary acts as the canary.
pub const ARGUMENT: &str = "--canary";
const UNUSED_UID: u32 = 65_533;

/// Runs the canary as a child, whose lane the probes know.
pub fn fly() -> Result<()> {
    let directory = tempfile::TempDir::with_prefix("witness-canary-").context("cannot make a directory in TMPDIR")?;
    let mut canary = Command::new("/proc/self/exe");
    canary.arg0("witness-canary").arg(ARGUMENT).current_dir(&directory).env_clear().stdin(Stdio::null());
    let ended = canary.output().context("cannot start the canary")?;
    ensure!(ended.status.success(), "the canary failed: {}", String::from_utf8_lossy(&ended.stderr).trim());
    Ok(())
}

/// The canary's own side.
pub fn sing() -> Result<()> {
    fs::create_dir("directory")?;
    let file = File::create_new("file")?;
    file.set_len(1)?;
    file.set_permissions(Permissions::from_mode(0o600))?;
    let _may_be_refused = std::os::unix::fs::fchown(&file, None, None);
    let _may_be_unsupported = (fs::hard_link("file", "link"), std::os::unix::fs::symlink("file", "symlink"));
    fs::rename("file", "renamed")?;
    fs::remove_file("renamed")?;
    fs::remove_dir("directory")?;
    let _missing = Command::new(Path::new(".").join("missing")).status();

    let _listener = UnixListener::bind("socket")?;
    UnixStream::connect("socket")?;
    // Where there is no loopback these fail, which is as good.
    let udp = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let _unreachable = udp.send_to(&[], (Ipv4Addr::LOCALHOST, udp.local_addr()?.port()));
    let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|tcp| Ok((tcp.local_addr()?, tcp)));
    let _unreachable =
        TcpStream::connect(tcp.as_ref().map_or((Ipv4Addr::LOCALHOST, 0).into(), |(address, _)| *address));

    let recorder = parent_id();
    let nowhere = libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 1 };
    // SAFETY: none of these is given memory to write. The signal is one that is ignored by default.
    unsafe {
        libc::kill(recorder.cast_signed(), libc::SIGURG);
        libc::process_vm_readv(recorder.cast_signed(), &raw const nowhere, 1, &raw const nowhere, 1, 0);
        // With no type it fails at once. An unknown one would have the kernel look for a module.
        libc::mount(c"none".as_ptr(), c".".as_ptr(), std::ptr::null(), 0, std::ptr::null());
        libc::syscall(libc::SYS_bpf, 0, 0, 0);
        libc::setuid(UNUSED_UID);
    }
    Ok(())
}

/// The first thing that the canary did and that is not among the events.
pub fn unseen(events: &[Event]) -> Option<&'static str> {
    use Kind::{Bpf, Delete, Exit, Fork, Link, Listen, Mkdir, Mount, Open, Rename, SetUid, Signal, Trace};
    let confirmed = || events.iter().map(|event| &event.detail).filter(|detail| !detail.flags().has(Flag::Unconfirmed));
    let operations = || confirmed().filter_map(|detail| Some(&detail.call()?.operation));
    let kinds = [Fork, Exit, Open, Delete, Rename, Mkdir, Link, Listen, SetUid, Trace, Signal, Mount, Bpf];
    let exec = |status| confirmed().any(|detail| (detail.kind(), detail.status()) == (Kind::Exec, status));
    let connect = |protocol| operations().any(|it| matches!(it, Operation::Connect(to) if to.protocol == protocol));
    let attribute = |is: fn(&Attribute) -> bool| {
        operations().any(|it| matches!(it, Operation::Attribute { attribute, .. } if is(attribute)))
    };
    let named_file = |detail: &Detail| detail.path().is_some_and(|path| path.bytes().ends_with(b"/renamed"));
    let others = [
        ("exec", exec(Status::Success)),
        ("failed exec", exec(Status::Failure)),
        ("whole path", confirmed().any(named_file)),
        ("change of size", attribute(|it| matches!(it, Attribute::Size(1)))),
        ("change of mode", attribute(|it| matches!(it, Attribute::Mode(0o600)))),
        ("change of owner", attribute(|it| matches!(it, Attribute::Owner { .. }))),
        ("Unix connection", connect(Protocol::Unix)),
        ("TCP connection", connect(Protocol::Tcp)),
        ("UDP datagram", connect(Protocol::Udp)),
    ];
    let by_kind = kinds.map(|kind| (kind.word(), confirmed().any(|detail| detail.kind() == kind)));
    by_kind.into_iter().chain(others).find_map(|(what, seen)| (!seen).then_some(what))
}
