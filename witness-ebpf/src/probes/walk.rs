//! From a file to its names. `bpf_d_path` is not allowed in tracepoints, or on most of the functions that we hook.
//!
//! The walk goes past the process's own root to that of its mount namespace, so `chroot` hides nothing.

use witness_common::record::{MAX_PATH_BYTES, MAX_WALK_STEPS, Object, end};
use witness_common::tables::state::HOME_NAMESPACE;

use crate::buffer::Buffer;
use crate::kernel::{Address, LAYOUT, Memory, Pointer, Task, path_of, setting};
use crate::state;

pub const AT_FDCWD: u32 = -100i32 as u32;
/// `NAME_MAX`, and the NUL.
pub const NAME_BYTES: usize = 256;
/// A caller's name, after the `/dev/fd/N/` that the kernel puts before it for `execveat`. It is longer than any
/// that a call accepts, to tell one that was cut from one that just fits.
const GIVEN_NAME_BYTES: usize = MAX_PATH_BYTES + 32;
const STEPS_A_CLIMB: usize = 8;
const WINDOW_WORDS: usize = 9;
/// Every kernel keeps names of this size, with their NUL, in the dentry itself.
const SHORT_NAME_BYTES: usize = 32;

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
    /// A copy of the dentry from its parent on, which takes in a short name.
    window: [u64; WINDOW_WORDS],
}

impl Cursor {
    /// A member of the dentry, from the window. The verifier refuses a kernel in which it lies outside the buffer,
    /// and the canary one in which it lies outside the window.
    #[inline(always)]
    fn seen<T: bytemuck::Pod>(&self, offset: &u32) -> T {
        let at = setting(offset).wrapping_sub(setting(&LAYOUT.dentry_parent)) as usize;
        // SAFETY: as above.
        unsafe { self.window.as_ptr().byte_add(at).cast::<T>().read() }
    }
}

/// Each of these appends one [`Object`].
impl Buffer {
    /// A `struct path`, which may be null. It is two pointers in every kernel.
    #[inline(always)]
    pub fn push_path(&mut self, path: Address) {
        let [vfsmount, dentry] = path.load();
        push_walk(self, vfsmount, dentry);
    }

    /// A dentry on the same mount as a `struct path`.
    #[inline(always)]
    pub fn push_entry(&mut self, path: Address, dentry: Address) {
        push_walk(self, path.load(), dentry.0);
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
    let cursor = &mut buffer.cursor;
    (cursor.mount, cursor.mount_root, cursor.dentry) = (mount.0, mount_root, dentry.0);
    (cursor.object, cursor.left_mount, cursor.inode, cursor.hidden) = (at, 0, 0, 0);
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
    // Each call of a helper costs more than all the rest, so one read gets the parent and most names.
    // SAFETY: the length is the window's.
    unsafe {
        Memory::Kernel(dentry.member(&LAYOUT.dentry_parent))
            .copy_to(buffer.cursor.window.as_mut_ptr().cast(), 8 * WINDOW_WORDS)
    };
    let (name, len) =
        (Address(buffer.cursor.seen(&LAYOUT.dentry_name)), buffer.cursor.seen::<u32>(&LAYOUT.dentry_name_len) as usize);
    if name == dentry.member(&LAYOUT.dentry_short_name) && len < SHORT_NAME_BYTES {
        *buffer.at(at) = buffer.cursor.seen::<[u64; SHORT_NAME_BYTES / 8]>(&LAYOUT.dentry_short_name);
        *buffer.at(at + len) = 0u8;
        buffer.set_len(at + len + 1);
    } else {
        buffer.push_string::<NAME_BYTES>(Memory::Kernel(name));
    }
    // All ones in the top bits only for a dot, without a branch.
    buffer.cursor.hidden |= crate::kernel::opaque(u64::from(*buffer.at::<u8>(at) ^ b'.').wrapping_sub(1)) >> 63;
    buffer.cursor.dentry = buffer.cursor.window[0];
    if buffer.cursor.dentry != dentry.0 {
        return None;
    }
    let filesystem = dentry.follow(&LAYOUT.dentry_superblock).follow(&LAYOUT.superblock_type);
    buffer.push_string::<NAME_BYTES>(Memory::Kernel(filesystem.follow(&LAYOUT.filesystem_name)));
    buffer.cursor.inode = dentry.follow(&LAYOUT.dentry_inode).read(&LAYOUT.inode_number);
    Some(end::UNMOUNTED)
}
