//! Starting the recorder as root, apart from the terminal.
//!
//! sudo closes descriptors and may take over the terminal while it runs. So the process that it starts only
//! connects back to us, hands the socket to a recorder in a session of its own, and exits.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{geteuid, setsid};

use crate::cli::config::with_shared_ceiling;
use crate::ledger::keys::SystemEntropy;
use crate::receipt::Entropy;
use crate::recorder::attend::attend;

pub const RECORDER_COMMAND: &str = "run-recorder";

/// The root half of `witness run`.
#[derive(Args)]
pub struct Recorder {
    /// The abstract socket to connect to. Without it, standard input is the connection.
    socket: Option<String>,
}

impl Recorder {
    pub fn run(self) -> Result<ExitCode> {
        match self.socket {
            Some(name) => detach(UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?)?,
            None => attend(&io::stdin().as_fd().try_clone_to_owned()?.into(), with_shared_ceiling),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A connection to a new recorder.
pub fn recorder() -> Result<UnixStream> {
    if geteuid().is_root() {
        let (ours, theirs) = UnixStream::pair()?;
        return detach(theirs).map(|()| ours);
    }
    let name = format!("witness-run-{}", SystemEntropy.uuid());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    // With -k, sudo neither uses a cached ticket nor leaves one for the command to find.
    let status = Command::new("sudo")
        .args(["-k", "-p", "witness needs root for its recorder; password for %p: ", "--"])
        .arg(std::env::current_exe()?)
        .args([RECORDER_COMMAND, &name])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .status()
        .map_err(|error| {
            anyhow!("recording needs root, and sudo cannot be run ({error}): install it, or run this as root")
        })?;
    ensure!(
        status.success(),
        "recording needs root, and sudo did not grant it: ask for sudo rights, or run this as root"
    );

    listener.set_nonblocking(true)?;
    loop {
        let (connection, _) = listener.accept().context("the recorder did not connect")?;
        // Anyone can connect to an abstract socket.
        if getsockopt(&connection, sockopt::PeerCredentials)?.uid() == 0 {
            return Ok(connection);
        }
    }
}

fn detach(connection: UnixStream) -> Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("witness").arg(RECORDER_COMMAND).current_dir("/");
    command.stdin(OwnedFd::from(connection)).stdout(Stdio::null()).stderr(Stdio::null());
    let leave_terminal = || {
        setsid()?;
        // The recorder may outlive us, and must not keep open a pipe that our caller waits on.
        // SAFETY: this only sets a flag on each descriptor above the standard three.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        Ok(())
    };
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(leave_terminal) };
    command.spawn().map(drop).context("cannot start the recorder")
}
