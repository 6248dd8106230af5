//! The running kernel's struct offsets and system call convention, from its BTF.

use anyhow::{Context, Result, anyhow};
use btfparse::{Offset, Readable, TypeInformation, TypeVariant};
use witness_common::layout::Layout;
use witness_common::settings::{Abi, SYSCALLS, call};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

/// Members of `pt_regs` and `task_struct`, and for each call its native and its 32-bit number.
struct Convention {
    number: &'static str,
    native_arguments: [&'static str; 3],
    compat_arguments: [&'static str; 3],
    compat_word: &'static str,
    compat_bit: u32,
    calls: [(u8, Option<usize>, usize); 5],
}

#[cfg(target_arch = "x86_64")]
const CONVENTION: Convention = Convention {
    number: "orig_ax",
    native_arguments: ["di", "si", "dx"],
    compat_arguments: ["bx", "cx", "dx"],
    compat_word: "thread_info.status",
    // TS_COMPAT
    compat_bit: 2,
    calls: [
        (call::OPEN, Some(2), 5),
        (call::CREAT, Some(85), 8),
        (call::OPENAT, Some(257), 295),
        (call::OPEN_BY_HANDLE, Some(304), 342),
        (call::OPENAT2, Some(437), 437),
    ],
};

#[cfg(target_arch = "aarch64")]
const CONVENTION: Convention = Convention {
    number: "syscallno",
    // The result has taken the place of the first argument.
    native_arguments: ["orig_x0", "regs.1", "regs.2"],
    compat_arguments: ["orig_x0", "regs.1", "regs.2"],
    compat_word: "thread_info.flags",
    // TIF_32BIT
    compat_bit: 1 << 22,
    calls: [
        (call::OPEN, None, 5),
        (call::CREAT, None, 8),
        (call::OPENAT, Some(56), 322),
        (call::OPEN_BY_HANDLE, Some(265), 371),
        (call::OPENAT2, Some(437), 437),
    ],
};

pub fn settings(btf: &[u8]) -> Result<(Layout, Abi)> {
    let types =
        TypeInformation::new(&Bytes(btf)).map_err(|error| anyhow!("cannot parse {PATH}: {}", error.message()))?;
    // Functions and variables share names with structs, and a module may have a struct `mount` of its own.
    let mut structs: foldhash::HashMap<&str, Vec<u32>> = foldhash::HashMap::default();
    for (id, variant) in types.get() {
        if let TypeVariant::Struct(structure) = variant
            && let Some(name) = structure.name()
        {
            structs.entry(name).or_default().push(*id);
        }
    }
    let offset_of = |structure: &str, member: &str| {
        (structs.get(structure).into_iter().flatten())
            .find_map(|id| match types.offset_of(*id, member) {
                Ok((_, Offset::ByteOffset(offset))) => Some(offset),
                _ => None,
            })
            .with_context(|| {
                format!("this kernel has no `{member}` in `struct {structure}`: Witness needs 5.15 or later")
            })
    };
    let registers = |[first, second, third]: [&str; 3]| {
        anyhow::Ok([offset_of("pt_regs", first)?, offset_of("pt_regs", second)?, offset_of("pt_regs", third)?])
    };
    let mut calls = [[0; 2]; SYSCALLS];
    for (call, native, compat) in CONVENTION.calls {
        if let Some(native) = native {
            calls[native][0] = call;
        }
        calls[compat][1] = call;
    }
    let abi = Abi {
        number: offset_of("pt_regs", CONVENTION.number)?,
        native_arguments: registers(CONVENTION.native_arguments)?,
        compat_arguments: registers(CONVENTION.compat_arguments)?,
        compat_word: offset_of("task_struct", CONVENTION.compat_word)?,
        compat_bit: CONVENTION.compat_bit,
        calls,
    };
    Ok((Layout::resolve(offset_of)?, abi))
}

struct Bytes<'a>(&'a [u8]);

impl Readable for Bytes<'_> {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let mut rest = self.0.get(offset as usize..).unwrap_or_default();
        Ok(std::io::Read::read_exact(&mut rest, buffer)?)
    }
}
