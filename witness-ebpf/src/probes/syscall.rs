//! Tells which system call has returned. Every call on the machine comes through here, so most leave at once.

use witness_common::settings::{Abi, SYSCALLS, Slot};

use crate::kernel::{Task, Typed, setting};
use crate::open;
use crate::process::Process;

// SAFETY: `Abi` is plain integers. The recorder fills it in before loading.
#[unsafe(no_mangle)]
static ABI: Abi = unsafe { core::mem::zeroed() };

/// x32 programs make the native calls with this bit set.
const X32_BIT: u32 = 0x4000_0000;
/// `-ERESTART_RESTARTBLOCK` to `-ERESTARTSYS`: not failures, because the call comes again.
const RESTARTS: core::ops::RangeInclusive<i64> = -516..=-512;

#[inline(always)]
pub fn returned(registers: Typed, result: i64) -> Option<()> {
    let number = (registers.read::<u32>(&ABI.number) & !X32_BIT) as usize;
    if number >= SYSCALLS {
        return None;
    }
    let calls = &ABI.calls[crate::output::opaque(number) % SYSCALLS];
    let (native, compat) = (setting(&calls[0]), setting(&calls[1]));
    if native | compat == 0 {
        return None;
    }
    let is_compat = Task::current().0.read::<u32>(&ABI.compat_word) & setting(&ABI.compat_bit) != 0;
    let call = if is_compat { compat } else { native };
    if call == 0 || RESTARTS.contains(&result) {
        return None;
    }
    let process = Process::current(Slot::Syscall)?;

    let (offsets, width) =
        if is_compat { (&ABI.compat_arguments, u32::MAX.into()) } else { (&ABI.native_arguments, u64::MAX) };
    let argument = |index: usize| registers.address().read::<u64>(&offsets[index]) & width;
    open::returned(process, call, [argument(0), argument(1), argument(2)], result)
}
