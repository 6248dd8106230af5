//! Which cgroups are scopes. A restarted unit gets a new cgroup, which is matched here by name before any
//! process can enter it.

use aya_ebpf::Global;
use aya_ebpf::helpers::generated::bpf_get_current_ancestor_cgroup_id;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use witness_common::settings::{
    CGROUP_NAME_BYTES, CgroupName, MAX_SCOPE_DEPTH, MAX_SCOPES, NAMED_BY_PATH, NAMED_BY_UNIT, Slot,
};

use crate::kernel::{Address, LAYOUT};
use crate::output::{Buffer, count_loss};
use crate::walk::Names;

/// From a cgroup's id to its scope.
#[map]
static SCOPES: HashMap<u64, u32> = HashMap::with_max_entries(1024, 0);
/// From the name of a cgroup to the scope that it will be. A unit has two spellings.
#[map]
static AWAITED: HashMap<CgroupName, u32> = HashMap::with_max_entries(2 * MAX_SCOPES as u32, 0);
/// The cgroup that the recorder sees as the root, and from which it spells names.
#[unsafe(no_mangle)]
static ROOT_CGROUP: Global<u64> = Global::new(0);

pub struct TableFull;

/// The scope whose cgroup holds the current task, directly or through children.
#[inline(always)]
pub fn of_current_task() -> Option<u32> {
    for level in 1..=MAX_SCOPE_DEPTH {
        // SAFETY: the helper has no preconditions.
        let ancestor = unsafe { bpf_get_current_ancestor_cgroup_id(level as i32) };
        if ancestor == 0 {
            break;
        }
        // SAFETY: the value is copied at once, and the map's memory is preallocated.
        if let Some(scope) = unsafe { SCOPES.get(ancestor) } {
            return Some(*scope);
        }
    }
    None
}

#[inline(always)]
pub fn cgroup_made(cgroup: Address) -> Result<(), TableFull> {
    if !is_v2(cgroup) {
        return Ok(());
    }
    let Some(scope) = awaited(cgroup, NAMED_BY_PATH).or_else(|| awaited(cgroup, NAMED_BY_UNIT)) else { return Ok(()) };
    SCOPES.insert(id(cgroup), scope, 0).map_err(|_| {
        count_loss(Slot::Cgroup, scope);
        TableFull
    })
}

#[inline(always)]
pub fn cgroup_removed(cgroup: Address) {
    if is_v2(cgroup) {
        // Most cgroups are no scope, and so are not found.
        let _not_found = SCOPES.remove(id(cgroup));
    }
}

/// The tracepoints also fire for v1 hierarchies, which number their cgroups on their own.
#[inline(always)]
fn is_v2(cgroup: Address) -> bool {
    cgroup.follow(&LAYOUT.cgroup_hierarchy).read::<u32>(&LAYOUT.hierarchy_id) == 0
}

#[inline(always)]
fn id(cgroup: Address) -> u64 {
    cgroup.follow(&LAYOUT.cgroup_node).read(&LAYOUT.node_id)
}

#[inline(always)]
fn name(cgroup: Address) -> Address {
    cgroup.follow(&LAYOUT.cgroup_node).follow(&LAYOUT.node_name)
}

/// Spells the cgroup's [`CgroupName`] and looks it up.
#[inline(always)]
fn awaited(cgroup: Address, mark: u8) -> Option<u32> {
    let buffer = Buffer::of(Slot::Cgroup as u32)?;
    for word in buffer.record::<[u64; CGROUP_NAME_BYTES / 8]>() {
        // SAFETY: a reference is valid for writes. A plain loop would become a call that clears byte by byte.
        unsafe { core::ptr::write_volatile(word, 0) }
    }
    *buffer.record() = mark;
    let mut names = Names::new(buffer, 1);
    names.push(name(cgroup));
    let mut ancestor = cgroup;
    for _ in 0..MAX_SCOPE_DEPTH {
        // A cgroup starts with its own `cgroup_subsys_state`, so the parent of that is the parent cgroup.
        ancestor = ancestor.follow(&LAYOUT.cgroup_parent);
        if ancestor == Address::NULL || names.len() >= CGROUP_NAME_BYTES {
            break;
        }
        if id(ancestor) == ROOT_CGROUP.load() {
            // SAFETY: the value is copied at once, and the map's memory is preallocated.
            return unsafe { AWAITED.get(&*buffer.record::<CgroupName>()) }.copied();
        }
        if mark == NAMED_BY_PATH || is_slice(name(ancestor).0) == 0 {
            names.push(name(ancestor));
        }
    }
    None
}

/// Global, to be verified once. It works beyond the name that is being spelt.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_slice(name: u64) -> u32 {
    const AT: usize = 4 * CGROUP_NAME_BYTES;
    const SUFFIX: [u8; 7] = *b".slice\0";
    let Some(buffer) = Buffer::of(Slot::Cgroup as u32) else { return 0 };
    let len = buffer.put_kernel_string::<256>(AT, Address(name));
    let tail = buffer.at::<[u8; 7]>(AT + len - SUFFIX.len());
    u32::from(len > SUFFIX.len() && tail.iter().zip(SUFFIX).all(|(found, wanted)| *found == wanted))
}
