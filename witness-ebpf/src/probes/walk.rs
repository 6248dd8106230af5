//! From a `struct path` to its names. `bpf_d_path` is not allowed in tracepoints.
//!
//! The walk goes past the process's own root to that of its mount namespace, so `chroot` hides nothing.

use witness_common::record::{MAX_PATH_BYTES, MAX_WALK_STEPS, Walk, end};
use witness_common::settings::Slot;

use crate::kernel::{Address, LAYOUT, Task, setting};
use crate::output::Buffer;

/// `NAME_MAX`, and the NUL.
const NAME_BYTES: usize = 256;

/// Writes the names of `path` at `names_at` in the slot's buffer, and their [`Walk`] at `walk_at`.
/// Returns where the names end.
#[inline(always)]
pub fn append(slot: Slot, path: Address, walk_at: usize, names_at: usize) -> usize {
    names_at + walk_path(slot as u32, path.0, walk_at as u32, names_at as u32) as usize
}

/// A global function is verified once, and not again at each call. It takes only integers.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_path(slot: u32, path: u64, walk_at: u32, names_at: u32) -> u32 {
    let Some(buffer) = Buffer::of(slot) else { return 0 };
    let mut walk = Walk { inode: 0, len: 0, end: end::ABSENT, unlinked: 0, padding: [0; 2] };
    if path != 0 {
        climb(buffer, Address(path), names_at as usize, &mut walk);
    }
    *buffer.at(walk_at as usize & !7) = walk;
    walk.len
}

#[inline(always)]
fn climb(buffer: &mut Buffer, path: Address, names_at: usize, walk: &mut Walk) {
    let vfsmount = path.follow(&LAYOUT.path_mount);
    let mut mount = Address(vfsmount.0.wrapping_sub(setting(&LAYOUT.mount_vfsmount).into()));
    let mut mount_root = mount.follow(&LAYOUT.mount_root);
    let mut dentry = path.follow(&LAYOUT.path_dentry);
    let unhashed = dentry.read::<u64>(&LAYOUT.dentry_hashed) == 0;
    walk.unlinked = u8::from(unhashed && dentry.follow(&LAYOUT.dentry_parent) != dentry);

    // The length lives in the buffer, whose contents the verifier does not track. Were it in a register, each
    // mix of directories and mounts would be a new state to explore.
    let mut names = Names::new(buffer, names_at);
    walk.end = end::TOO_DEEP;
    for _ in 0..MAX_WALK_STEPS {
        if dentry == mount_root {
            let parent = mount.follow(&LAYOUT.mount_parent);
            if parent == mount {
                walk.end = if mount == namespace_root() { end::ROOT } else { end::FOREIGN_ROOT };
                break;
            }
            dentry = mount.follow(&LAYOUT.mount_point);
            mount = parent;
            mount_root = mount.follow(&LAYOUT.mount_root);
            continue;
        }
        if names.len() >= MAX_PATH_BYTES {
            break;
        }
        names.push(dentry.follow(&LAYOUT.dentry_name));
        let parent = dentry.follow(&LAYOUT.dentry_parent);
        if parent == dentry {
            let filesystem = dentry.follow(&LAYOUT.dentry_superblock).follow(&LAYOUT.superblock_type);
            names.push(filesystem.follow(&LAYOUT.filesystem_name));
            walk.inode = dentry.follow(&LAYOUT.dentry_inode).read(&LAYOUT.inode_number);
            walk.end = end::UNMOUNTED;
            break;
        }
        dentry = parent;
    }
    walk.len = names.len() as u32;
}

#[inline(always)]
fn namespace_root() -> Address {
    let namespace = Task::current().0.follow(&LAYOUT.task_nsproxy).follow(&LAYOUT.nsproxy_mounts);
    namespace.address().follow(&LAYOUT.mounts_root)
}

/// Names laid end to end in a buffer.
pub struct Names<'a> {
    buffer: &'a mut Buffer,
    start: usize,
}

impl<'a> Names<'a> {
    #[inline(always)]
    pub fn new(buffer: &'a mut Buffer, start: usize) -> Self {
        buffer.set_counter(0);
        Self { buffer, start }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.buffer.counter()
    }

    #[inline(always)]
    pub fn push(&mut self, name: Address) {
        let copied = self.buffer.put_kernel_string::<NAME_BYTES>(self.start + self.len(), name);
        self.buffer.set_counter(self.len() + copied);
    }
}
