//! Describing an open.

use witness_common::record::{BLOCKED_OPEN, rank};

use crate::call::Call;
use crate::kernel::{Address, LAYOUT, Memory, Pointer, path_of};
use crate::walk::directory_of;

pub const RESOLVE_IN_ROOT: u64 = 0x10;
/// `O_ACCMODE | O_CREAT | O_TRUNC`
const CHANGING_FLAGS: u64 = 0o1103;
const FMODE_WRITE: u32 = 2;
const READABLE_BY_ALL: u16 = 0o004;

/// What the caller asked for.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub directory: u32,
    pub name: Memory,
    /// Even an absolute name starts at `directory`.
    pub in_root: bool,
}

impl Call {
    /// For a call of the kind `OPEN`, whose first number is the flags.
    #[inline(always)]
    pub fn opened(mut self, file: Address) -> Self {
        self.buffer.push_path(path_of(file));
        let file_mode: u32 = file.read(&LAYOUT.file_mode);
        let inode_mode: u16 = file.follow(&LAYOUT.file_inode).read(&LAYOUT.inode_mode);
        self.record().numbers[1] = u64::from(file_mode) | u64::from(inode_mode) << 32;
        if self.record().numbers[0] & CHANGING_FLAGS == 0 && file_mode & FMODE_WRITE == 0 {
            let is_ordinary = inode_mode & READABLE_BY_ALL != 0 && self.buffer.cursor.hidden == 0;
            self.buffer.header().rank = if is_ordinary { rank::ORDINARY } else { rank::OTHER_READ };
        }
        self
    }

    /// The same, where the current process is the one that opened it.
    #[inline(always)]
    pub fn opened_here(self, file: Address) -> Self {
        let mut open = self.opened(file);
        if crate::block::guard_open(file) {
            open.record().numbers[1] |= BLOCKED_OPEN;
            open.buffer.header().rank = rank::PROCESS;
        }
        open
    }

    /// The same, where there is no file to describe.
    #[inline(always)]
    pub fn wanted(mut self, Wanted { directory, name, in_root }: Wanted) -> Self {
        let first_byte = if in_root { 0 } else { name.load::<u8>() };
        self.buffer.push_path(Address(directory_of(directory, first_byte.into())));
        self.buffer.name_last(name);
        if self.record().numbers[0] & CHANGING_FLAGS == 0 {
            self.buffer.header().rank = rank::OTHER_READ;
        }
        self
    }
}
