//! The running kernel's struct offsets and function signatures.

use anyhow::{Context, Result, anyhow};
use btfparse::{Offset, Readable, TypeInformation, TypeVariant};
use foldhash::HashMap;
use witness_common::layout::MISSING;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

pub struct Types<'a> {
    all: &'a TypeInformation,
    /// Functions and variables share names with structs, and a module may have a struct `mount` of its own.
    structs: HashMap<&'a str, Vec<u32>>,
}

pub fn parse(btf: &[u8]) -> Result<TypeInformation> {
    TypeInformation::new(&Bytes(btf)).map_err(|error| anyhow!("cannot parse {PATH}: {}", error.message()))
}

impl<'a> Types<'a> {
    pub fn new(all: &'a TypeInformation) -> Self {
        let mut structs: HashMap<&str, Vec<u32>> = HashMap::default();
        for (id, variant) in all.get() {
            if let TypeVariant::Struct(structure) = variant
                && let Some(name) = structure.name()
            {
                structs.entry(name).or_default().push(*id);
            }
        }
        Self { all, structs }
    }

    /// `member` is written as [`witness_common::layout::Layout::resolve`] says.
    pub fn offset_of(&self, structure: &str, member: &str) -> Result<u32> {
        let offset_in = |id: &u32| {
            member.trim_start_matches('?').split('|').find_map(|path| match self.all.offset_of(*id, path) {
                Ok((_, Offset::ByteOffset(offset))) => Some(offset),
                _ => None,
            })
        };
        let found = self.structs.get(structure).into_iter().flatten().find_map(offset_in);
        (found.or(member.starts_with('?').then_some(MISSING))).with_context(|| {
            format!("this kernel has no `{member}` in `struct {structure}`: Witness needs 5.15 or later")
        })
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.all.id_of(&format!("btf_trace_{name}")).is_some()
    }

    /// How many words a function's arguments fill. `None` if there is no such function.
    pub fn arity(&self, function: &str) -> Option<u32> {
        let types = self.all.get();
        let TypeVariant::Func(function) = types.get(&self.all.id_of(function)?)? else { return None };
        let TypeVariant::FuncProto(prototype) = types.get(function.prototype_tid())? else { return None };
        let words = |id| self.all.size_of(id).map_or(1, |bytes| bytes.div_ceil(8) as u32);
        Some(prototype.parameter_list().iter().map(|parameter| words(parameter.tid())).sum())
    }
}

struct Bytes<'a>(&'a [u8]);

impl Readable for Bytes<'_> {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let mut rest = self.0.get(offset as usize..).unwrap_or_default();
        Ok(std::io::Read::read_exact(&mut rest, buffer)?)
    }
}
