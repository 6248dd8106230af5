//! `open` and its relatives, as they return.

use core::mem::offset_of;

use witness_common::record::{MAX_PATH_BYTES, Open, kind};
use witness_common::settings::{Slot, call};

use crate::kernel::{Address, LAYOUT, Task, path_of, read_user};
use crate::output::{Buffer, count_loss};
use crate::process::Process;
use crate::walk;

const SLOT: Slot = Slot::Syscall;
const AT_FDCWD: u32 = -100i32 as u32;
/// `O_CREAT | O_WRONLY | O_TRUNC`
const CREAT_FLAGS: u32 = 0o1101;
const RESOLVE_IN_ROOT: u64 = 0x10;
const S_IFMT: u16 = 0o170_000;

/// What the caller asked for.
struct Request {
    directory: u32,
    /// In the caller's memory. Zero for a handle.
    name: u64,
    flags: u32,
    /// Even an absolute name starts at `directory`.
    in_root: bool,
}

impl Request {
    #[inline(always)]
    fn decode(call: u8, [first, second, third]: [u64; 3]) -> Self {
        let at = Self { directory: first as u32, name: second, flags: third as u32, in_root: false };
        match call {
            call::OPEN => Self { directory: AT_FDCWD, name: first, flags: second as u32, ..at },
            call::CREAT => Self { directory: AT_FDCWD, name: first, flags: CREAT_FLAGS, ..at },
            call::OPENAT2 => {
                let [flags, _mode, resolve] = read_user::<[u64; 3]>(third).unwrap_or_default();
                Self { flags: flags as u32, in_root: resolve & RESOLVE_IN_ROOT != 0, ..at }
            }
            call::OPEN_BY_HANDLE => Self { name: 0, ..at },
            _ => at,
        }
    }

    /// The `struct path` at which the name starts, or null if there is no name.
    #[inline(always)]
    fn start(&self, task: Task) -> Address {
        match read_user::<u8>(self.name) {
            None => Address::NULL,
            Some(b'/') if !self.in_root => task.root(),
            Some(_) if self.directory == AT_FDCWD => task.cwd(),
            Some(_) => path_of(task.file(self.directory)),
        }
    }
}

#[inline(always)]
pub fn returned(mut process: Process, call: u8, arguments: [u64; 3], result: i64) -> Option<()> {
    let buffer = Buffer::of(SLOT as u32)?;
    let sent = process.announce(SLOT, buffer) && {
        let len = describe(&process, buffer, &Request::decode(call, arguments), result);
        buffer.send(len)
    };
    if !sent {
        count_loss(SLOT, process.entry.scope);
    }
    Some(())
}

/// Builds the record and returns its length.
#[inline(always)]
fn describe(process: &Process, buffer: &mut Buffer, request: &Request, result: i64) -> usize {
    // Null after a success too, if another thread has closed the descriptor already.
    let file = if result >= 0 { process.task.file(result as u32) } else { Address::NULL };
    let opened = file != Address::NULL;
    let path = if opened { path_of(file) } else { request.start(process.task) };
    let end = walk::append(SLOT, path, offset_of!(Open, walk), size_of::<Open>());
    // One byte more than any call accepts, to tell a name that was cut from one that just fits.
    let name_len = if opened { 0 } else { buffer.put_user_string::<{ MAX_PATH_BYTES + 1 }>(end, request.name) };

    let record = buffer.record::<Open>();
    record.header = process.header(kind::OPEN);
    record.flags = request.flags;
    record.errno = (-result.min(0)) as u16;
    record.name_len = name_len as u32;
    (record.file_mode, record.file_type) = if opened {
        let inode_mode: u16 = file.follow(&LAYOUT.file_inode).read(&LAYOUT.inode_mode);
        (file.read(&LAYOUT.file_mode), inode_mode & S_IFMT | 1)
    } else {
        (0, 0)
    };
    end + name_len
}
