//! The running kernel's struct offsets and function signatures.
//!
//! aya keeps these private, and the crates that do not take a quarter of a second and 100 MB for the few dozen types
//! that we need. The format is in the kernel's `Documentation/bpf/btf.rst`.

use anyhow::{Context, Result};
use foldhash::HashMap;
use witness_common::layout::MISSING;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

#[derive(Clone, Copy)]
struct Type<'a> {
    kind: u32,
    /// Or the type that it refers to.
    size: u32,
    /// Its members, its parameters or the like.
    words: &'a [u32],
}

pub struct Types<'a> {
    /// By id, from 1.
    all: Vec<Type<'a>>,
    strings: &'a [u8],
    /// Two structs may have one name.
    named: HashMap<(u32, &'a [u8]), Vec<u32>>,
}

impl<'a> Types<'a> {
    pub fn parse(file: &'a [u32]) -> Option<Self> {
        let [_magic, header_len, types_at, types_len, strings_at, strings_len] =
            file.first_chunk()?.map(|word| word as usize);
        let mut rest = file.get((header_len + types_at) / 4..)?.get(..types_len / 4)?;
        let strings = bytemuck::cast_slice(file).get(header_len + strings_at..)?.get(..strings_len)?;
        let mut types = Self { all: Vec::new(), strings, named: HashMap::default() };
        while let Some((&[name, info, size], after)) = rest.split_first_chunk() {
            let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
            let len = match kind {
                INT | VARIABLE | DECLARATION_TAG => 1,
                ARRAY => 3,
                ENUM | PROTOTYPE => 2 * count,
                STRUCT | UNION | SECTION | ENUM64 => 3 * count,
                ..ENUM64 => 0,
                _ => return None,
            };
            let words;
            (words, rest) = after.split_at_checked(len)?;
            types.all.push(Type { kind, size, words });
            if matches!(kind, STRUCT | TYPEDEF | FUNCTION) {
                types.named.entry((kind, types.name(name)?)).or_default().push(types.all.len() as u32);
            }
        }
        Some(types)
    }

    fn name(&self, at: u32) -> Option<&'a [u8]> {
        Some(std::ffi::CStr::from_bytes_until_nul(self.strings.get(at as usize..)?).ok()?.to_bytes())
    }

    fn ids(&self, kind: u32, name: &str) -> Vec<u32> {
        self.named.get(&(kind, name.as_bytes())).cloned().unwrap_or_default()
    }

    /// Past any typedefs and qualifiers.
    fn get(&self, id: u32) -> Option<Type<'a>> {
        let found = *self.all.get(id.checked_sub(1)? as usize)?;
        if matches!(found.kind, TYPEDEF..=RESTRICT | TYPE_TAG) { self.get(found.size) } else { Some(found) }
    }

    fn size_of(&self, id: u32) -> Option<u32> {
        self.get(id).map(|found| if found.kind == POINTER { 8 } else { found.size })
    }

    /// The type and the offset of a member, which may be inside one with no name, or of an array's element.
    fn member(&self, id: u32, wanted: &str) -> Option<(u32, u32)> {
        match self.get(id)? {
            Type { kind: ARRAY, words: &[element, ..], .. } => {
                Some((element, wanted.parse::<u32>().ok()? * self.size_of(element)?))
            }
            Type { kind: STRUCT | UNION, words, .. } => words.as_chunks().0.iter().find_map(|&[name, id, bits]| {
                // The top byte is the width of a bit field.
                let offset = (bits & 0xff_ffff) / 8;
                match self.name(name)? {
                    b"" => self.member(id, wanted).map(|(id, within)| (id, offset + within)),
                    name => (name == wanted.as_bytes() && bits >> 24 == 0).then_some((id, offset)),
                }
            }),
            _ => None,
        }
    }

    /// `member` is written as [`witness_common::layout::Layout::resolve`] says.
    pub fn offset_of(&self, structure: &str, member: &str) -> Result<u32> {
        let step = |(id, offset), name| self.member(id, name).map(|(id, within)| (id, offset + within));
        let offset_in =
            |id| member.trim_start_matches('?').split('|').find_map(|path| path.split('.').try_fold((id, 0), step));
        let found = self.ids(STRUCT, structure).into_iter().find_map(offset_in).map(|(_, offset)| offset);
        (found.or(member.starts_with('?').then_some(MISSING))).with_context(|| {
            format!("this kernel has no `{member}` in `struct {structure}`: Witness needs 5.15 or later")
        })
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        !self.ids(TYPEDEF, &format!("btf_trace_{name}")).is_empty()
    }

    /// How many words a function's arguments fill. `None` if there is no such function.
    pub fn arity(&self, function: &str) -> Option<u32> {
        let prototype = self.get(self.get(*self.ids(FUNCTION, function).first()?)?.size)?;
        Some(
            prototype
                .words
                .as_chunks()
                .0
                .iter()
                .map(|&[_name, id]| self.size_of(id).map_or(1, |bytes| bytes.div_ceil(8)))
                .sum(),
        )
    }
}
