//! The two `bpf` commands that aya offers only on programs of its own. Ours may come from an earlier recorder.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const PROG_TEST_RUN: libc::c_long = 10;
const RAW_TRACEPOINT_OPEN: libc::c_long = 17;

/// Attaches a tracing program where it was loaded for. Closing the link's last descriptor detaches it.
pub fn attach(program: BorrowedFd) -> io::Result<OwnedFd> {
    let link = bpf(RAW_TRACEPOINT_OPEN, &mut [0, 0, program.as_raw_fd().cast_unsigned(), 0])?;
    // SAFETY: the call has just made this descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(link) })
}

/// Runs a raw tracepoint program in this thread, and returns its result.
pub fn run(program: BorrowedFd, arguments: &[u64]) -> io::Result<u32> {
    // The words of `union bpf_attr` that this command uses.
    const PROGRAM: usize = 0;
    const RESULT: usize = 1;
    const CONTEXT_SIZE: usize = 10;
    const CONTEXT: usize = 12;
    let (mut attributes, context) = ([0; 20], arguments.as_ptr() as u64);
    attributes[PROGRAM] = program.as_raw_fd().cast_unsigned();
    attributes[CONTEXT_SIZE] = size_of_val(arguments) as u32;
    attributes[CONTEXT..][..2].copy_from_slice(&bytemuck::cast::<_, [u32; 2]>(context));
    bpf(PROG_TEST_RUN, &mut attributes).map(|_| attributes[RESULT])
}

fn bpf(command: libc::c_long, attributes: &mut [u32]) -> io::Result<i32> {
    // SAFETY: the attributes are valid for their length, and any pointer in them is to memory that outlives the call.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of_val(attributes)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}
