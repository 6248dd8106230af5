//! Which system calls the `syscalls` hooks decode, and where each architecture keeps their arguments.

use anyhow::Result;
use bytemuck::Zeroable;
use witness_common::record::kind;
use witness_common::settings::source::{CONSTANT as K, CWD, ZERO as Z};
use witness_common::settings::{Abi, Shape, call};

use super::btf::Types;

#[cfg(target_arch = "x86_64")]
mod machine {
    pub use syscalls::x86::Sysno as Compat;
    pub use syscalls::x86_64::Sysno as Native;

    pub const NUMBER: &str = "orig_ax";
    pub const NATIVE_ARGUMENTS: [&str; 6] = ["di", "si", "dx", "r10", "r8", "r9"];
    pub const COMPAT_ARGUMENTS: [&str; 6] = ["bx", "cx", "dx", "si", "di", "bp"];
    /// `TS_COMPAT`
    pub const COMPAT_MARK: (&str, u32) = ("thread_info.status", 2);
    /// The registers of a 32-bit caller's 64-bit second argument.
    pub const WIDE_LENGTH: [u8; 2] = [1, 2];
    /// The calls that x32 has numbers of its own for.
    pub const OTHER_NUMBERS: &[(&str, usize)] = &[
        ("sendmsg", 518),
        ("execve", 520),
        ("ptrace", 521),
        ("sendmmsg", 538),
        ("process_vm_readv", 539),
        ("process_vm_writev", 540),
        ("execveat", 545),
    ];
}

#[cfg(target_arch = "aarch64")]
mod machine {
    pub use syscalls::aarch64::Sysno as Native;
    pub use syscalls::arm::Sysno as Compat;

    pub const NUMBER: &str = "syscallno";
    /// The result has taken the place of the first argument.
    pub const NATIVE_ARGUMENTS: [&str; 6] = ["orig_x0", "regs.1", "regs.2", "regs.3", "regs.4", "regs.5"];
    pub const COMPAT_ARGUMENTS: [&str; 6] = NATIVE_ARGUMENTS;
    /// `TIF_32BIT`
    pub const COMPAT_MARK: (&str, u32) = ("thread_info.flags", 1 << 22);
    pub const WIDE_LENGTH: [u8; 2] = [2, 3];
    pub const OTHER_NUMBERS: &[(&str, usize)] = &[];
}

const LOW: u8 = machine::WIDE_LENGTH[0];
const HIGH: u8 = machine::WIDE_LENGTH[1];
const CREAT_FLAGS: i32 = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;

/// The calls' names, what they do, their [`Shape::sources`], and the constant `K`. Those that receive come first.
#[rustfmt::skip]
const CALLS: &[(&str, u8, [u8; 6], i32)] = &[
    ("read recv recvfrom",                 call::RECEIVE,         [0, 1, Z, Z, Z, Z], 0),
    ("recvmsg",                            call::RECEIVE_MESSAGE, [0, 1, Z, Z, Z, Z], 0),
    ("open",                               kind::OPEN,            [CWD, 0, Z, Z, 1, Z], 0),
    ("creat",                              kind::OPEN,            [CWD, 0, Z, Z, K, Z], CREAT_FLAGS),
    ("openat",                             kind::OPEN,            [0, 1, Z, Z, 2, Z], 0),
    ("openat2",                            call::OPEN_HOW,        [0, 1, Z, Z, 2, Z], 0),
    ("open_by_handle_at",                  call::OPEN_BY_HANDLE,  [0, Z, Z, Z, 2, Z], 0),
    ("execve",                             kind::FAILED_EXEC,     [CWD, 0, Z, Z, Z, Z], 0),
    ("execveat",                           kind::FAILED_EXEC,     [0, 1, Z, Z, Z, Z], 0),
    ("unlink",                             kind::DELETE,          [CWD, 0, Z, Z, Z, Z], 0),
    ("rmdir",                              kind::DELETE,          [CWD, 0, Z, Z, K, Z], libc::AT_REMOVEDIR),
    ("unlinkat",                           kind::DELETE,          [0, 1, Z, Z, 2, Z], 0),
    ("mkdir",                              kind::MKDIR,           [CWD, 0, Z, Z, Z, Z], 0),
    ("mkdirat",                            kind::MKDIR,           [0, 1, Z, Z, Z, Z], 0),
    ("rename",                             kind::RENAME,          [CWD, 0, CWD, 1, Z, Z], 0),
    ("renameat",                           kind::RENAME,          [0, 1, 2, 3, Z, Z], 0),
    ("renameat2",                          kind::RENAME,          [0, 1, 2, 3, 4, Z], 0),
    ("link",                               kind::LINK,            [CWD, 0, CWD, 1, Z, Z], 0),
    ("linkat",                             kind::LINK,            [0, 1, 2, 3, Z, Z], 0),
    ("symlink",                            kind::SYMLINK,         [Z, 0, CWD, 1, Z, Z], 0),
    ("symlinkat",                          kind::SYMLINK,         [Z, 0, 1, 2, Z, Z], 0),
    ("truncate",                           kind::TRUNCATE,        [CWD, 0, Z, Z, 1, Z], 0),
    ("ftruncate",                          kind::TRUNCATE,        [0, Z, Z, Z, 1, Z], 0),
    ("truncate64",                         kind::TRUNCATE,        [CWD, 0, Z, Z, LOW, HIGH], 0),
    ("ftruncate64",                        kind::TRUNCATE,        [0, Z, Z, Z, LOW, HIGH], 0),
    ("chmod",                              kind::CHMOD,           [CWD, 0, Z, Z, 1, Z], 0),
    ("fchmod",                             kind::CHMOD,           [0, Z, Z, Z, 1, Z], 0),
    ("fchmodat fchmodat2",                 kind::CHMOD,           [0, 1, Z, Z, 2, Z], 0),
    ("chown lchown chown32 lchown32",      kind::CHOWN,           [CWD, 0, Z, Z, 1, 2], 0),
    ("fchown fchown32",                    kind::CHOWN,           [0, Z, Z, Z, 1, 2], 0),
    ("fchownat",                           kind::CHOWN,           [0, 1, Z, Z, 2, 3], 0),
    ("connect",                            kind::CONNECT,         [0, 1, Z, Z, 2, Z], 0),
    ("bind",                               kind::BIND,            [0, 1, Z, Z, 2, Z], 0),
    ("listen",                             kind::LISTEN,          [0, Z, Z, Z, Z, Z], 0),
    ("sendto",                             kind::SEND,            [0, 4, Z, Z, 5, Z], 0),
    ("sendmsg",                            call::SEND_MESSAGE,    [0, 1, Z, Z, Z, Z], 0),
    ("sendmmsg",                           call::SEND_MESSAGES,   [0, 1, Z, Z, Z, Z], 0),
    ("socketcall",                         call::SOCKETCALL,      [Z; 6], 0),
    ("setuid setuid32",                    kind::SETUID,          [Z, Z, Z, Z, 0, 0], 0),
    ("setreuid setreuid32",                kind::SETUID,          [Z, Z, Z, Z, 0, 1], 0),
    ("setresuid setresuid32",              kind::SETUID,          [Z, Z, Z, Z, 0, 1], 0),
    ("ptrace",                             call::PTRACE,          [Z, Z, Z, Z, 1, 0], 0),
    ("process_vm_readv process_vm_writev", kind::TRACE,           [Z, Z, Z, Z, 0, Z], 0),
    ("kill tkill rt_sigqueueinfo",         kind::SIGNAL,          [Z, Z, Z, Z, 0, 1], 0),
    ("tgkill rt_tgsigqueueinfo",           kind::SIGNAL,          [Z, Z, Z, Z, 0, 2], 0),
    ("pidfd_send_signal",                  kind::SIGNAL,          [Z, Z, Z, Z, Z, 1], 0),
    ("mount",                              kind::MOUNT,           [Z, 0, CWD, 1, Z, Z], 0),
    ("move_mount",                         call::MOVE_MOUNT,      [0, 1, 2, 3, Z, Z], 0),
    ("umount umount2",                     kind::UNMOUNT,         [CWD, 0, Z, Z, Z, Z], 0),
    ("io_uring_enter",                     call::URING_ENTER,     [Z; 6], 0),
    ("bpf",                                kind::BPF,             [Z, Z, Z, Z, 0, Z], 0),
];
const RECEIVING_CALLS: u32 = 2;
/// From `linux/net.h`.
const SOCKETCALLS: &[(&str, usize)] = &[
    ("bind", 2),
    ("connect", 3),
    ("listen", 4),
    ("recv", 10),
    ("sendto", 11),
    ("recvfrom", 12),
    ("sendmsg", 16),
    ("recvmsg", 17),
    ("sendmmsg", 20),
];

pub fn abi(types: &Types) -> Result<Abi> {
    let mut abi = Abi::zeroed();
    abi.number = types.offset_of("pt_regs", machine::NUMBER)?;
    for index in 0..6 {
        abi.native_arguments[index] = types.offset_of("pt_regs", machine::NATIVE_ARGUMENTS[index])?;
        abi.compat_arguments[index] = types.offset_of("pt_regs", machine::COMPAT_ARGUMENTS[index])?;
    }
    (abi.compat_word, abi.compat_bit) =
        (types.offset_of("task_struct", machine::COMPAT_MARK.0)?, machine::COMPAT_MARK.1);
    abi.receiving_shapes = 1 + RECEIVING_CALLS;

    let mut shapes = vec![Shape::zeroed()];
    let mut index_of = |shape: Shape| {
        let known = shapes.iter().position(|known| *known == shape);
        known.unwrap_or_else(|| (shapes.len(), shapes.push(shape)).0) as u8
    };
    for &(names, call, sources, constant) in CALLS {
        let shape = Shape { call, short_ids: 0, sources, constant: constant as u64 };
        let index = index_of(shape);
        for name in names.split(' ') {
            let listed =
                |numbers: &'static [(&str, usize)]| numbers.iter().find(|(of, _)| *of == name).map(|(_, at)| *at);
            let native = name.parse::<machine::Native>().ok().map(|number| number.id() as usize);
            native.into_iter().chain(listed(machine::OTHER_NUMBERS)).for_each(|number| abi.calls[number][0] = index);
            listed(SOCKETCALLS).into_iter().for_each(|number| abi.socketcalls[number] = index);
            if let Ok(number) = name.parse::<machine::Compat>() {
                let short_ids = format!("{name}32").parse::<machine::Compat>().is_ok().into();
                abi.calls[number.id() as usize][1] = index_of(Shape { short_ids, ..shape });
            }
        }
    }
    abi.shapes[..shapes.len()].copy_from_slice(&shapes);
    Ok(abi)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::{CALLS, machine};

    #[test]
    fn every_name_is_a_system_call() {
        // On x86 it is reached only through `socketcall`.
        for name in CALLS.iter().flat_map(|(names, ..)| names.split(' ')).filter(|name| *name != "recv") {
            assert!(name.parse::<machine::Native>().is_ok() || name.parse::<machine::Compat>().is_ok(), "{name}");
        }
    }
}
