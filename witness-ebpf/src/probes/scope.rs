//! Which cgroups and users are scopes. A restarted unit gets a new cgroup, which is matched here by name before
//! any process can enter it.

use aya_ebpf::helpers::generated::bpf_get_current_ancestor_cgroup_id;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use bytemuck::Zeroable;
use witness_common::record::{Header, kind, rank};
use witness_common::settings::Slot;
use witness_common::tables::state::{ANSWERED, ASKED, ASKER, LANES_MADE};
use witness_common::tables::{
    CGROUP_NAME_BYTES, CgroupName, MAX_FOLLOWED, MAX_SCOPE_DEPTH, MAX_SCOPES, NAMED_BY_PATH, NAMED_BY_UNIT,
    NAMED_IN_PART, lane,
};

use crate::buffer::Buffer;
use crate::kernel::{Address, LAYOUT, Memory, Pointer, SETTINGS, Task, now, setting};
use crate::walk::NAME_BYTES;
use crate::{state, tap};

/// From a cgroup's id to its lane.
#[map]
static SCOPES: HashMap<u64, u32> = HashMap::with_max_entries(4096, 0);
/// From the name of a cgroup to the lane that it will have. A unit has two spellings.
#[map]
static AWAITED: HashMap<CgroupName, u32> = HashMap::with_max_entries(2 * (MAX_SCOPES + MAX_FOLLOWED) as u32, 0);
/// The lanes that the recorder has accepted. Only recorders use it, so that the next one knows.
#[map]
static LANES: HashMap<u32, CgroupName> = HashMap::with_max_entries(4096, aya_ebpf::bindings::BPF_F_NO_PREALLOC);

/// A name is spelt just after a bare header.
const NAME_AT: usize = size_of::<Header>();

pub struct NoRoom;

/// The lane of the current task, or [`lane::NONE`]. A scope wins over a cgroup that the recorder may yet refuse.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn current_lane() -> u32 {
    let by_cgroup = lane_of_cgroup(MAX_SCOPES as u32 - 1);
    if by_cgroup != lane::NONE {
        return by_cgroup;
    }
    if setting(&SETTINGS.has_users) != 0 {
        let uid = Task::current().credential(&LAYOUT.cred_uid);
        if let Some(scope) = SETTINGS.users.iter().position(|user| uid != 0 && setting(user) == uid) {
            return scope as u32;
        }
    }
    if state::get(LANES_MADE) == 0 { lane::NONE } else { lane_of_cgroup(lane::NONE) }
}

/// The innermost lane, up to `highest`, whose cgroup holds the current task.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lane_of_cgroup(highest: u32) -> u32 {
    let mut innermost = lane::NONE;
    for level in 1..=MAX_SCOPE_DEPTH {
        // SAFETY: the helper has no preconditions.
        let ancestor = unsafe { bpf_get_current_ancestor_cgroup_id(level as i32) };
        if ancestor == 0 {
            break;
        }
        // SAFETY: the value is copied at once, and the map's memory is preallocated.
        innermost = unsafe { SCOPES.get(&ancestor) }.copied().filter(|lane| *lane <= highest).unwrap_or(innermost);
    }
    innermost
}

#[inline(always)]
pub fn cgroup_made(cgroup: Address) -> Result<(), NoRoom> {
    let Some(buffer) = Buffer::of(Slot::Cgroup as u32).filter(|_| is_v2(cgroup)) else { return Ok(()) };
    let awaited = awaited(buffer, cgroup, NAMED_BY_PATH).or_else(|| awaited(buffer, cgroup, NAMED_BY_UNIT));
    // The manager may be acting on a request that the recorder has not read yet.
    let asked = || {
        let unanswered = state::get(ASKED) > state::get(ANSWERED) && Task::current().name() == tap::SYSTEMD;
        (unanswered && is_slice(buffer, name(cgroup).0) == 0).then(|| lane::NEW + state::get(ASKER) as u32)
    };
    let Some(mut lane) = awaited.or_else(asked) else { return Ok(()) };
    let announced = lane::is_scope(lane) || {
        // The kernel makes one cgroup at a time.
        let serial = state::get(LANES_MADE) % (1 << 27) + 1;
        state::set(LANES_MADE, serial);
        lane = serial as u32 * lane::NEW + lane::scope(lane);
        let (kind, rank, start) = (kind::LANE, rank::PROCESS, id(cgroup));
        send_name(buffer, Header { kind, rank, lane, start, time: now(), ..Header::zeroed() })
    };
    if announced && SCOPES.insert(&id(cgroup), &lane, 0).is_ok() {
        return Ok(());
    }
    state::count_loss(lane);
    Err(NoRoom)
}

#[inline(always)]
pub fn cgroup_removed(cgroup: Address) {
    if is_v2(cgroup) {
        // Most cgroups are no scope, and so are not found.
        let _not_found = SCOPES.remove(&id(cgroup));
    }
}

/// Reports the cgroup to which a watched process has gone.
#[inline(always)]
pub fn send_move(buffer: &mut Buffer, header: Header, cgroup: Address) -> bool {
    spell(buffer, cgroup.0, NAMED_BY_PATH.into());
    send_name(buffer, header)
}

#[inline(always)]
fn send_name(buffer: &mut Buffer, header: Header) -> bool {
    buffer.begin(header);
    buffer.set_len(NAME_AT + CGROUP_NAME_BYTES);
    buffer.send()
}

/// The tracepoints also fire for v1 hierarchies, which number their cgroups on their own.
#[inline(always)]
pub fn is_v2(cgroup: Address) -> bool {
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

#[inline(always)]
fn awaited(buffer: &mut Buffer, cgroup: Address, mark: u8) -> Option<u32> {
    spell(buffer, cgroup.0, mark.into());
    let name: &CgroupName = buffer.at(NAME_AT);
    // SAFETY: the value is copied at once, and the map's memory is preallocated.
    unsafe { AWAITED.get(name) }.copied()
}

/// Writes the cgroup's [`CgroupName`].
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn spell(buffer: *mut Buffer, cgroup: u64, mark: u32) -> u32 {
    let Some(buffer) = Buffer::passed(buffer) else { return 0 };
    buffer.clear::<CgroupName>(NAME_AT);
    *buffer.at(NAME_AT) = NAMED_IN_PART;
    buffer.set_len(NAME_AT + 1);
    let mut ancestor = Address(cgroup);
    for _ in 0..=MAX_SCOPE_DEPTH {
        if ancestor == Address::NULL || buffer.len() >= NAME_AT + CGROUP_NAME_BYTES {
            break;
        }
        if id(ancestor) == setting(&SETTINGS.root_cgroup) {
            *buffer.at(NAME_AT) = mark as u8;
            break;
        }
        if mark == NAMED_BY_PATH.into() || ancestor.0 == cgroup || is_slice(buffer, name(ancestor).0) == 0 {
            buffer.push_string::<NAME_BYTES>(Memory::Kernel(name(ancestor)));
        }
        // A cgroup starts with its own `cgroup_subsys_state`, so the parent of that is the parent cgroup.
        ancestor = ancestor.follow(&LAYOUT.cgroup_parent);
    }
    0
}

/// It works beyond the name that is being spelt.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_slice(buffer: *mut Buffer, name: u64) -> u32 {
    const SUFFIX: [u8; 7] = *b".slice\0";
    let Some(buffer) = Buffer::passed(buffer) else { return 0 };
    let spelt = buffer.len();
    buffer.set_len(4 * CGROUP_NAME_BYTES);
    let len = buffer.push_string::<NAME_BYTES>(Memory::Kernel(Address(name)));
    let tail = *buffer.at::<[u8; 7]>(buffer.len() - SUFFIX.len());
    buffer.set_len(spelt);
    u32::from(len > SUFFIX.len() && tail.iter().zip(SUFFIX).all(|(found, wanted)| *found == wanted))
}
