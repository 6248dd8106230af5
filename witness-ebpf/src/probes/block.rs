//! Stopping a forbidden program before its first instruction. A file is known by its inode, whatever it is called.

use aya_ebpf::helpers::generated::bpf_send_signal;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use witness_common::tables::state::{ALLOWING, BLOCKING};
use witness_common::tables::{FileKey, MAX_LISTED, MAX_LISTED_DEPTH, lane, listed};

use crate::kernel::{Address, LAYOUT, Pointer, path_of};
use crate::process::Process;
use crate::state;

const SIGKILL: u32 = 9;

/// The files and directories that the charter names.
#[map]
static LISTED: HashMap<FileKey, u32> = HashMap::with_max_entries(MAX_LISTED, 0);

#[inline(always)]
pub fn key(inode: Address) -> FileKey {
    let device: u32 = inode.follow(&LAYOUT.inode_superblock).read(&LAYOUT.superblock_device);
    let generation: u32 = inode.read(&LAYOUT.inode_generation);
    [inode.read(&LAYOUT.inode_number), u64::from(device) << 32 | u64::from(generation)]
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn listing(inode: u64) -> u32 {
    // SAFETY: the value is copied at once, and the map's memory is preallocated.
    unsafe { LISTED.get(&key(Address(inode))) }.copied().unwrap_or(0)
}

/// That of the file and of each directory above it on its own file system, together.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn listings(file: u64) -> u32 {
    let [_mount, dentry]: [u64; 2] = path_of(Address(file)).load();
    let (mut dentry, mut all) = (Address(dentry), 0);
    for _ in 0..MAX_LISTED_DEPTH {
        all |= listing(dentry.follow(&LAYOUT.dentry_inode).0);
        dentry = dentry.follow(&LAYOUT.dentry_parent);
    }
    all
}

/// Any other lane may be that of a unit which the recorder has yet to refuse.
#[inline(always)]
fn is_bound(lane: u32) -> bool {
    lane::is_scope(lane) && state::get(BLOCKING) >> lane & 1 != 0
}

#[inline(always)]
fn kill() -> bool {
    // SAFETY: the helper has no preconditions, and signals only the current process.
    unsafe { bpf_send_signal(SIGKILL) == 0 }
}

/// The current process has just exec'd. Returns 1 if it has been killed.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn guard_exec(is_interpreted: u32) -> u32 {
    let Some(process) = Process::known(crate::kernel::Task::current()) else { return 0 };
    // With `#!/usr/bin/env sh`, it takes a second exec to reach the interpreter.
    let was_interpreted = core::mem::take(&mut process.entry.runs) & u64::from(listed::SCRIPT);
    if !is_bound(process.entry.lane) {
        return 0;
    }
    let listed = listings(process.task.program().0);
    process.entry.runs = u64::from(if listed & listed::LOADER != 0 { listed::FORBIDDEN } else { 0 })
        | u64::from(if is_interpreted != 0 { listed::SCRIPT } else { 0 })
        | was_interpreted;
    let is_refused = listed & listed::FORBIDDEN != 0 || listed & listed::ALLOWED == 0 && state::get(ALLOWING) != 0;
    (is_refused && kill()).into()
}

/// The current process has just opened a file. A loader or an interpreter does so before it runs any of it.
#[inline(always)]
pub fn guard_open(file: Address) -> bool {
    state::get(BLOCKING) != 0 && guard_file(file.0) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn guard_file(file: u64) -> u32 {
    let Some(process) = Process::known(crate::kernel::Task::current()) else { return 0 };
    let runs = process.entry.runs as u32;
    let inode = Address(file).follow(&LAYOUT.file_inode);
    (runs != 0 && is_bound(process.entry.lane) && listing(inode.0) & runs != 0 && kill()).into()
}
