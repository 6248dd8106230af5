//! io_uring under the `syscalls` hooks. A request's names can be read only as it is submitted, and its result only
//! as it completes.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use witness_common::layout::MISSING;
use witness_common::record::{kind, phase};
use witness_common::settings::Slot;

use crate::call::{Attempt, Call};
use crate::files::{RESOLVE_IN_ROOT, Wanted};
use crate::kernel::{Address, LAYOUT, Memory, Pointer, Task, path_of, setting};
use crate::process::Process;
use crate::socket::{Passed, Sock};

/// From `linux/io_uring.h`.
const SENDMSG: u8 = 9;
const CONNECT: u8 = 16;
const OPENAT: u8 = 18;
const SEND: u8 = 26;
const OPENAT2: u8 = 28;
const RENAMEAT: u8 = 35;
const UNLINKAT: u8 = 36;
const MKDIRAT: u8 = 37;
const SYMLINKAT: u8 = 38;
const LINKAT: u8 = 39;
const SEND_ZC: u8 = 47;
const SENDMSG_ZC: u8 = 48;
const FTRUNCATE: u8 = 55;
const BIND: u8 = 56;
const LISTEN: u8 = 57;
const FIXED_FILE: u32 = 1;
const SKIP_SUCCESS: u32 = 1 << 6;

/// Requests that are between the first program and its spare.
#[map]
static SUBMITTED: HashMap<u64, u8> = HashMap::with_max_entries(4096, 0);

/// A request is used again once it is done, and is not always seen to be done.
#[inline(always)]
fn check(request: Address) -> u64 {
    let (ring, tag): (u64, u64) = (request.read(&LAYOUT.request_ring), request.read(&LAYOUT.request_tag));
    ring ^ tag.rotate_left(8) ^ u64::from(request.read::<u8>(&LAYOUT.request_opcode))
}

#[inline(always)]
pub fn submitted(slot: u32, request: Address) -> Option<()> {
    let opcode: u8 = request.read(&LAYOUT.request_opcode);
    let kind = kind_of(opcode)?;
    let mut process = Process::current()?;
    // The first program leaves a mark, and the spare takes it away.
    if slot == Slot::SpareSubmit as u32 {
        SUBMITTED.remove(&request.0).err()?;
    } else {
        SUBMITTED.insert(&request.0, &0, 0).ok()?;
    }
    let flags: u32 = request.read(&LAYOUT.request_flags);
    // A registered file has no descriptor. The request's own file is known once it is done.
    let descriptor = if flags & FIXED_FILE == 0 { request.read(&LAYOUT.request_descriptor) } else { u32::MAX };
    let file = Task::current().file(descriptor);
    let call = if (kind::CONNECT..=kind::LISTEN).contains(&kind) {
        let (sock, passed) = (Sock::of_file(file), passed(request, opcode));
        let matters = sock.matters(kind, passed) || kind == kind::BIND && file == Address::NULL;
        matters.then(|| Call::begin(slot, kind, [0; 2]))??.on_socket(sock, passed)
    } else {
        describe(Call::begin(slot, kind, [0; 2])?, request, kind, file)
    };
    crate::brake::owe(&mut process, call.buffer.len() as u64);
    if flags & SKIP_SUCCESS == 0 {
        call.attempt(request.0, check(request));
    } else {
        call.send_in(phase::UNCONFIRMED, 0);
    }
    Some(())
}

#[inline(always)]
fn kind_of(opcode: u8) -> Option<u8> {
    Some(match opcode {
        OPENAT | OPENAT2 => kind::OPEN,
        UNLINKAT => kind::DELETE,
        MKDIRAT => kind::MKDIR,
        RENAMEAT => kind::RENAME,
        LINKAT => kind::LINK,
        SYMLINKAT => kind::SYMLINK,
        FTRUNCATE => kind::TRUNCATE,
        CONNECT => kind::CONNECT,
        SEND | SEND_ZC | SENDMSG | SENDMSG_ZC => kind::SEND,
        BIND => kind::BIND,
        LISTEN => kind::LISTEN,
        _ => return None,
    })
}

#[inline(always)]
fn describe(mut call: Call, request: Address, kind: u8, file: Address) -> Call {
    let name = |offset| Memory::Kernel(request.follow(offset).follow(&LAYOUT.filename_name));
    let number = |offset| u64::from(request.read::<u32>(offset));
    let named = |call: &mut Call, directory, offset| call.buffer.push_named(request.read(directory), name(offset));
    match kind {
        kind::OPEN => {
            let [flags, _mode, resolve] = request.read::<[u64; 3]>(&LAYOUT.uring_open_how);
            call.record().numbers[0] = flags;
            let (directory, in_root) = (request.read(&LAYOUT.uring_open_directory), resolve & RESOLVE_IN_ROOT != 0);
            return call.wanted(Wanted { directory, name: name(&LAYOUT.uring_open_name), in_root });
        }
        kind::DELETE => {
            call.record().numbers[0] = number(&LAYOUT.uring_unlink_flags);
            named(&mut call, &LAYOUT.uring_unlink_directory, &LAYOUT.uring_unlink_name);
        }
        kind::MKDIR => named(&mut call, &LAYOUT.uring_mkdir_directory, &LAYOUT.uring_mkdir_name),
        kind::RENAME => {
            call.record().numbers[0] = number(&LAYOUT.uring_rename_flags);
            named(&mut call, &LAYOUT.uring_rename_directory, &LAYOUT.uring_rename_name);
            named(&mut call, &LAYOUT.uring_rename_new_directory, &LAYOUT.uring_rename_new_name);
        }
        kind::LINK | kind::SYMLINK => {
            if kind == kind::LINK {
                named(&mut call, &LAYOUT.uring_link_directory, &LAYOUT.uring_link_name);
            } else {
                call.buffer.push_text(name(&LAYOUT.uring_link_name));
            }
            named(&mut call, &LAYOUT.uring_link_new_directory, &LAYOUT.uring_link_new_name);
        }
        _ => {
            call.record().numbers[0] = request.read(&LAYOUT.uring_truncate_length);
            call.buffer.push_path(path_of(file));
        }
    }
    call
}

#[inline(always)]
fn passed(request: Address, opcode: u8) -> Passed {
    let data = request.follow(&LAYOUT.request_data);
    // Older kernels copy an address only when they come to use it.
    let copied_late = setting(&LAYOUT.uring_send_address) != MISSING;
    match opcode {
        CONNECT => {
            Passed(Memory::User(request.read(&LAYOUT.uring_connect_address)), request.read(&LAYOUT.uring_connect_len))
        }
        // What is bound is read from the socket once it is done.
        BIND | LISTEN => Passed::NOTHING,
        _ if !copied_late => Passed::in_kernel_message(data.member(&LAYOUT.uring_message)),
        SENDMSG | SENDMSG_ZC => {
            Passed::in_user_message(request.read(&LAYOUT.uring_send_message), crate::syscall::is_compat())
        }
        _ => {
            let address: u64 = request.read(&LAYOUT.uring_send_address);
            let len = if address == 0 { 0 } else { request.read::<u16>(&LAYOUT.uring_send_len) };
            Passed(Memory::User(address), len.into())
        }
    }
}

/// This may run in any process, or in an interrupt.
#[inline(always)]
pub fn completed(slot: u32, request: Address) -> Option<()> {
    let attempt = Attempt::get(request.0).filter(|attempt| attempt.check == check(request))?;
    let result = i64::from(request.read::<i32>(&LAYOUT.request_result));
    let (mut call, task) = (attempt.finish(slot, request.0, result)?, Task::current());
    let own_file = request.follow(&LAYOUT.request_file);
    if task.tgid() == attempt.header.pid {
        call.buffer.namespace = task.mount_namespace();
        match attempt.header.kind {
            kind::OPEN if result >= 0 && request.read::<u32>(&LAYOUT.uring_open_slot) == 0 => {
                call.record().numbers[0] = request.read(&LAYOUT.uring_open_how);
                call = call.opened(task.file(result as u32));
            }
            kind::TRUNCATE => call.buffer.push_path(path_of(own_file)),
            kind::CONNECT..=kind::LISTEN => call = call.on_socket(Sock::of_file(own_file), Passed::NOTHING),
            _ => {}
        }
    }
    call.send();
    Some(())
}
