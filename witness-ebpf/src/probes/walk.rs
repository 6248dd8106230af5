//! From a file to its names. `bpf_d_path` is not allowed in tracepoints, or on most of the functions that we hook.
//!
//! The walk goes past the process's own root to that of its mount namespace, so `chroot` hides nothing.

use witness_common::record::{MAX_PATH_BYTES, MAX_WALK_STEPS, Object, end};
use witness_common::tables::state::HOME_NAMESPACE;

use crate::buffer::Buffer;
use crate::kernel::{Address, LAYOUT, Memory, Pointer, Task, path_of};
use crate::state;

pub const AT_FDCWD: u32 = -100i32 as u32;
/// `NAME_MAX`, and the NUL.
pub const NAME_BYTES: usize = 256;
/// A caller's name, after the `/dev/fd/N/` that the kernel puts before it for `execveat`. It is longer than any
/// that a call accepts, to tell one that was cut from one that just fits.
const GIVEN_NAME_BYTES: usize = MAX_PATH_BYTES + 32;
const STEPS_A_CLIMB: usize = 8;

/// How far a walk has got.
#[repr(C)]
pub struct Cursor {
    mount: u64,
    mount_root: u64,
    dentry: u64,
    /// Where the last object starts in the buffer.
    object: usize,
    /// The buffer's length when the walk left its first mount, or zero.
    left_mount: usize,
    inode: u64,
    /// Not zero if a name started with a dot.
    pub hidden: u64,
}

/// Each of these appends one [`Object`].
impl Buffer {
    /// A `struct path`, which may be null.
    #[inline(always)]
    pub fn push_path(&mut self, path: Address) {
        self.push_entry(path, path.follow(&LAYOUT.path_dentry));
    }

    /// A dentry on the same mount as a `struct path`.
    #[inline(always)]
    pub fn push_entry(&mut self, path: Address, dentry: Address) {
        push_walk(self, path.read(&LAYOUT.path_mount), dentry.0);
    }

    /// A name that leads nowhere by itself.
    #[inline(always)]
    pub fn push_text(&mut self, text: Memory) {
        push_walk(self, 0, 0);
        self.name_last(text);
    }

    /// A name as the current process passed it, or with no name the descriptor's own file.
    #[inline(always)]
    pub fn push_named(&mut self, descriptor: u32, name: Memory) {
        match name {
            Memory::User(0) => self.push_path(path_of(Task::current().file(descriptor))),
            _ => {
                self.push_path(Address(directory_of(descriptor, name.load::<u8>().into())));
                self.name_last(name);
            }
        }
    }

    /// Adds a name to the object that was appended last.
    #[inline(always)]
    pub fn name_last(&mut self, name: Memory) {
        let len = self.push_string::<GIVEN_NAME_BYTES>(name);
        let object = self.at::<Object>(self.cursor.object);
        (object.name_len, object.named) = (len as u16, 1);
    }
}

/// The `struct path` from which the current process's name starts, given its first byte.
#[inline(always)]
pub fn directory_of(descriptor: u32, first_byte: u32) -> u64 {
    let task = Task::current();
    match descriptor {
        _ if first_byte == u32::from(b'/') => task.root().0,
        AT_FDCWD => task.cwd().0,
        _ => path_of(task.file(descriptor)).0,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn push_walk(buffer: *mut Buffer, vfsmount: u64, dentry: u64) -> u32 {
    let Some(buffer) = Buffer::passed(buffer) else { return 0 };
    let (at, dentry) = (buffer.len().next_multiple_of(8), Address(dentry));
    let names_at = at + size_of::<Object>();
    buffer.set_len(names_at);
    buffer.header().objects += 1;
    let mount = Address(vfsmount).container(&LAYOUT.mount_vfsmount);
    let mount_root = mount.read(&LAYOUT.mount_root);
    buffer.cursor =
        Cursor { mount: mount.0, mount_root, dentry: dentry.0, object: at, left_mount: 0, inode: 0, hidden: 0 };
    let mut object: Object = bytemuck::Zeroable::zeroed();
    if dentry != Address::NULL {
        let unhashed = dentry.read::<u64>(&LAYOUT.dentry_hashed) == 0;
        object.unlinked = u8::from(unhashed && dentry.follow(&LAYOUT.dentry_parent) != dentry);
        object.end = climb_all(buffer) as u8;
        let (names_end, left_mount) = (buffer.len(), buffer.cursor.left_mount);
        (object.len, object.inode) = ((names_end - names_at) as u16, buffer.cursor.inode);
        // Elsewhere, mounts can make a path say anything. The file system's own names cannot be changed so.
        if buffer.namespace != state::get(HOME_NAMESPACE) && left_mount != 0 {
            (buffer.cursor.dentry, buffer.cursor.mount_root) = (mount_root, 0);
            let whole = climb_all(buffer) == u32::from(end::UNMOUNTED);
            object.device = dentry.follow(&LAYOUT.dentry_superblock).read(&LAYOUT.superblock_device);
            object.within = (left_mount - names_at) as u16;
            buffer.set_len(if whole { buffer.len() } else { names_end });
            object.above = (buffer.len() - names_end) as u16;
        }
    }
    *buffer.at(buffer.cursor.object) = object;
    0
}

/// Returns why the walk ended.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn climb_all(buffer: *mut Buffer) -> u32 {
    let mut climbs = (0..MAX_WALK_STEPS / STEPS_A_CLIMB).map(|_| climb(buffer));
    climbs.find(|ended| *ended != end::ABSENT.into()).unwrap_or(end::TOO_DEEP.into())
}

/// Returns why the walk ended, or [`end::ABSENT`] if it has not.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn climb(buffer: *mut Buffer) -> u32 {
    let Some(buffer) = Buffer::passed(buffer) else { return 0 };
    (0..STEPS_A_CLIMB).find_map(|_| step(buffer)).unwrap_or(end::ABSENT).into()
}

#[inline(always)]
fn step(buffer: &mut Buffer) -> Option<u8> {
    let (mount, dentry) = (Address(buffer.cursor.mount), Address(buffer.cursor.dentry));
    if dentry.0 == buffer.cursor.mount_root {
        if buffer.cursor.left_mount == 0 {
            buffer.cursor.left_mount = buffer.len();
        }
        let parent = mount.follow(&LAYOUT.mount_parent);
        if parent == mount {
            let is_own = mount == Address(buffer.namespace).follow(&LAYOUT.mounts_root);
            return Some(if is_own { end::ROOT } else { end::FOREIGN_ROOT });
        }
        buffer.cursor.dentry = mount.read(&LAYOUT.mount_point);
        (buffer.cursor.mount, buffer.cursor.mount_root) = (parent.0, parent.read(&LAYOUT.mount_root));
        return None;
    }
    let at = buffer.len();
    if at - buffer.cursor.object >= MAX_PATH_BYTES + size_of::<Object>() {
        return Some(end::TOO_DEEP);
    }
    buffer.push_string::<NAME_BYTES>(Memory::Kernel(dentry.follow(&LAYOUT.dentry_name)));
    // All ones in the top bits only for a dot, without a branch.
    buffer.cursor.hidden |= crate::kernel::opaque(u64::from(*buffer.at::<u8>(at) ^ b'.').wrapping_sub(1)) >> 63;
    buffer.cursor.dentry = dentry.read(&LAYOUT.dentry_parent);
    if buffer.cursor.dentry != dentry.0 {
        return None;
    }
    let filesystem = dentry.follow(&LAYOUT.dentry_superblock).follow(&LAYOUT.superblock_type);
    buffer.push_string::<NAME_BYTES>(Memory::Kernel(filesystem.follow(&LAYOUT.filesystem_name)));
    buffer.cursor.inode = dentry.follow(&LAYOUT.dentry_inode).read(&LAYOUT.inode_number);
    Some(end::UNMOUNTED)
}
