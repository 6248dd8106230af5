//! The `syscalls` hooks: each system call as it returns. Every call on the machine comes through here, so most
//! leave at once.

use witness_common::record::kind;
use witness_common::settings::{Abi, SHAPES, SYSCALLS, Shape, Slot, call, source};

use crate::buffer::Buffer;
use crate::call::Call;
use crate::files::{RESOLVE_IN_ROOT, Wanted};
use crate::kernel::{Address, Memory, Pointer, Task, Typed, opaque, setting};
use crate::process::Process;
use crate::socket::{self, Passed, Sock};
use crate::walk::AT_FDCWD;
use crate::{brake, control, tap};

// SAFETY: `Abi` is plain integers. The recorder fills it in before loading.
#[unsafe(no_mangle)]
static ABI: Abi = unsafe { core::mem::zeroed() };

const SLOT: u32 = Slot::Syscall as u32;
/// x32 programs make the native calls with this bit set.
const X32_BIT: u32 = 0x4000_0000;
/// `-ERESTART_RESTARTBLOCK` to `-ERESTARTSYS`: not failures, because the call comes again.
pub const RESTARTS: core::ops::RangeInclusive<i64> = -516..=-512;
const EPERM: i64 = -1;
const PTRACE_ATTACH: u32 = 16;
const PTRACE_SEIZE: u32 = 0x4206;
/// `UIO_MAXIOV`
const MOST_MESSAGES: u64 = 1024;
/// Where in the buffer's values the arguments are put, once in the order of their [`Shape`].
const SHAPED: usize = 10;

#[inline(always)]
pub fn returned(registers: Typed, result: i64) -> Option<()> {
    let raw_number = registers.read::<u32>(&ABI.number);
    let number = (raw_number & !X32_BIT) as usize;
    if number >= SYSCALLS {
        return None;
    }
    let calls = &ABI.calls[opaque(number) % SYSCALLS];
    let (native, compat) = (setting(&calls[0]), setting(&calls[1]));
    if native | compat == 0 {
        return None;
    }
    let is_compat = is_compat();
    let shape = u32::from(if is_compat { compat } else { native });
    let wanted = match shape {
        0 => false,
        _ if shape < setting(&ABI.receiving_shapes) => result > 0 && tap::may_be_tapped(),
        _ => Process::current().is_some(),
    };
    let buffer = wanted.then(|| Buffer::of(SLOT))??;
    for index in 0..6 {
        let (native, compat): (u64, u32) =
            (registers.read(&ABI.native_arguments[index]), registers.read(&ABI.compat_arguments[index]));
        buffer.values[index] = if is_compat { compat.into() } else { native };
    }
    report_syscall(buffer, shape, result, (is_compat || raw_number & X32_BIT != 0).into());
    Some(())
}

/// Whether the current call is a 32-bit one.
#[inline(always)]
pub fn is_compat() -> bool {
    Task::current().0.read::<u32>(&ABI.compat_word) & setting(&ABI.compat_bit) != 0
}

#[inline(always)]
fn shape(index: u32) -> &'static Shape {
    &ABI.shapes[opaque(index) as usize % SHAPES]
}

/// The call's registers are in the buffer's values. `narrow` says that its structs have 32-bit pointers.
#[inline(always)]
fn report_syscall(buffer: &mut Buffer, index: u32, result: i64, narrow: u32) -> u32 {
    let mut shape = shape(index);
    if setting(&shape.call) == call::SOCKETCALL {
        let [number, arguments, ..] = buffer.values;
        shape = self::shape(setting(&ABI.socketcalls[opaque(number) as usize % 32]).into());
        // One by one, because the array may end where the page does.
        for (index, value) in (0..6).zip(&mut buffer.values) {
            *value = Memory::User(arguments + 4 * index).load::<u32>().into();
        }
    }
    buffer.values[usize::from(source::ZERO)] = 0;
    buffer.values[usize::from(source::CONSTANT)] = setting(&shape.constant);
    buffer.values[usize::from(source::CWD)] = AT_FDCWD.into();
    for index in 0..6 {
        buffer.values[SHAPED + index] = buffer.values[usize::from(setting(&shape.sources[index])) % 16];
    }
    if setting(&shape.short_ids) != 0 {
        for id in &mut buffer.values[SHAPED + 4..] {
            *id = if *id as u16 == u16::MAX { control::UNCHANGED } else { (*id as u16).into() }.into();
        }
    }
    match setting(&shape.call) {
        // Not under `dispatch`, where the frames would come to more stack than a program may have.
        call @ (call::SEND_MESSAGE | call::SEND_MESSAGES) if !RESTARTS.contains(&result) => {
            let sock = Sock::of_file(Task::current().file(buffer.values[SHAPED] as u32));
            let count = if call == call::SEND_MESSAGES { result.max(1) as u64 } else { 1 };
            report_messages(sock.0.0, buffer.values[SHAPED + 1], count, result, narrow)
        }
        call => dispatch(buffer, call.into(), result, narrow),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn dispatch(buffer: *mut Buffer, call: u32, result: i64, narrow: u32) -> u32 {
    let Some(buffer) = Buffer::passed(buffer) else { return 0 };
    // A connection goes on being made while its call is interrupted, and the call may never come again.
    if !RESTARTS.contains(&result) || call == kind::CONNECT.into() {
        let arguments = core::array::from_fn(|index| buffer.values[SHAPED + index]);
        if let Some(lane) = report(call as u8, arguments, result, narrow != 0) {
            brake::after(lane, SLOT);
        }
    }
    0
}

#[inline(always)]
fn report(call: u8, arguments: [u64; 6], result: i64, narrow: bool) -> Option<u32> {
    let [descriptor, name, new_descriptor, new_name, first, second] = arguments;
    let (descriptor, nobody) = (descriptor as u32, Task(Address::NULL));
    let sock = || Sock::of_file(Task::current().file(descriptor));
    match call {
        kind::OPEN | call::OPEN_HOW | call::OPEN_BY_HANDLE => {
            let how = || Memory::User(first).load::<[u64; 3]>();
            let [flags, _mode, resolve] = if call == call::OPEN_HOW { how() } else { [first, 0, 0] };
            let open = Call::begin(SLOT, kind::OPEN, [flags, 0])?.with_result(result);
            let wanted =
                Wanted { directory: descriptor, name: Memory::User(name), in_root: resolve & RESOLVE_IN_ROOT != 0 };
            // Null after a success too, if another thread has closed the descriptor already.
            let file = if result >= 0 { Task::current().file(result as u32) } else { Address::NULL };
            Some(if file == Address::NULL { open.wanted(wanted) } else { open.opened_here(file) }.send())
        }
        kind::FAILED_EXEC | kind::SIGNAL | call::URING_ENTER if result >= 0 => brake::settle(),
        kind::FAILED_EXEC..=kind::CHOWN | kind::MOUNT | kind::UNMOUNT | call::MOVE_MOUNT => {
            let kind = if call == call::MOVE_MOUNT { kind::MOUNT } else { call };
            let change = Call::begin(SLOT, kind, [first, second])?.with_result(result);
            if matches!(call, kind::SYMLINK | kind::MOUNT) {
                change.buffer.push_text(Memory::User(name));
            } else {
                change.buffer.push_named(descriptor, Memory::User(name));
            }
            if matches!(kind, kind::RENAME | kind::LINK | kind::SYMLINK | kind::MOUNT) {
                change.buffer.push_named(new_descriptor as u32, Memory::User(new_name));
            }
            Some(change.send())
        }
        kind::CONNECT..=kind::LISTEN => {
            let passed = Passed(Memory::User(name), if name == 0 { 0 } else { first as u32 });
            socket::report(SLOT, call, sock(), passed, result)
        }
        call::RECEIVE | call::RECEIVE_MESSAGE if result > 0 => {
            let len = result as u64;
            let [bytes, room] = if call == call::RECEIVE { [name, len] } else { first_vector(name, narrow) };
            tap::received(SLOT, sock(), bytes, room.min(len), len)
        }
        kind::SETUID => control::uid_set(SLOT, first as u32, second as u32, result),
        call::PTRACE if !matches!(second as u32, PTRACE_ATTACH | PTRACE_SEIZE) => None,
        call::PTRACE | kind::TRACE => control::reached(SLOT, kind::TRACE, nobody, [first, 0], result),
        // `signal_generate` sees those that are sent.
        kind::SIGNAL if result == EPERM && second as u32 != 0 => {
            control::reached(SLOT, kind::SIGNAL, nobody, [first, second], result)
        }
        kind::BPF => control::bpf_called(SLOT, first as u32, result),
        _ => None,
    }
}

/// The start and length of the first buffer of a `struct user_msghdr`.
#[inline(always)]
fn first_vector(message: u64, narrow: bool) -> [u64; 2] {
    if narrow {
        let vectors = Memory::User(message + 8).load::<u32>();
        Memory::User(vectors.into()).load::<[u32; 2]>().map(u64::from)
    } else {
        Memory::User(Memory::User(message + 16).load()).load()
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_messages(sock: u64, messages: u64, count: u64, result: i64, narrow: u32) -> u32 {
    // The size of a `struct mmsghdr`.
    let stride = if narrow != 0 { 32 } else { 64 };
    for index in (0..MOST_MESSAGES).take_while(|index| *index < opaque(count)) {
        report_message(sock, messages + index * stride, result, narrow);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_message(sock: u64, message: u64, result: i64, narrow: u32) -> u32 {
    let passed = Passed::in_user_message(message, narrow != 0);
    if let Some(lane) = socket::report(SLOT, kind::SEND, Sock(Address(sock)), passed, result) {
        brake::after(lane, SLOT);
    }
    0
}
