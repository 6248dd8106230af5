//! From the probes' walks and a caller's names to paths.

use witness_common::record::{MAX_PATH_BYTES, Object, end};

use crate::event::{Flag, Flags, Text};
use crate::sensor::mounts::Mounts;

/// Starts with `/` only if it is the whole path from the root of a mount namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Empty if there was nothing to walk.
    bytes: Vec<u8>,
    pub flags: Flags,
}

/// From the root down. Each name ends with a NUL.
fn downwards(names: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut ends = memchr::memrchr_iter(0, names).peekable();
    std::iter::from_fn(move || {
        let end = ends.next()?;
        Some(&names[ends.peek().map_or(0, |before| before + 1)..end])
    })
}

fn descend<'a>(bytes: &mut Vec<u8>, names: impl Iterator<Item = &'a [u8]>) {
    for name in names {
        if bytes != b"/" {
            bytes.push(b'/');
        }
        bytes.extend_from_slice(name);
    }
}

impl Place {
    pub fn of_walk(object: &Object, names: &[u8]) -> Self {
        let mut names = downwards(names);
        let mut bytes = Vec::with_capacity(usize::from(object.len) + usize::from(object.name_len) + 1);
        match object.end {
            end::ROOT => bytes.push(b'/'),
            end::ABSENT => return Self { bytes, flags: Flag::Partial.into() },
            end::TOO_DEEP => bytes.extend(b"..."),
            end::UNMOUNTED => {
                bytes = unmounted(names.next().unwrap_or_default(), names.next().unwrap_or_default(), object.inode);
            }
            _ => bytes.extend(b"(unreachable)"),
        }
        let deleted = object.unlinked != 0 || bytes.starts_with(b"memfd:");
        descend(&mut bytes, names);
        Self {
            bytes,
            flags: Flags::default().with(Flag::Partial, object.end != end::ROOT).with(Flag::Deleted, deleted),
        }
    }

    /// For a process with mounts of its own: the file's path among the machine's, if it has one there.
    pub fn at_home(self, object: &Object, names: &[u8], above: &[u8], mounts: &mut Mounts) -> Self {
        let mut in_filesystem = b"/".to_vec();
        // The walk above ends with the file system's root and its name.
        descend(&mut in_filesystem, downwards(above).skip(2));
        descend(&mut in_filesystem, downwards(names.get(..object.within.into()).unwrap_or_default()));
        match (!above.is_empty()).then(|| mounts.path_of(object.device, &in_filesystem, &self.bytes)).flatten() {
            Some(bytes) => Self { bytes, flags: Flags::default().with(Flag::Deleted, object.unlinked != 0) },
            None => Self { flags: self.flags.with(Flag::Private, true), ..self },
        }
    }

    /// Where `name` leads from here. `..` stays, because what it means depends on symlinks.
    pub fn join(mut self, name: &[u8]) -> Self {
        if self.bytes.is_empty() {
            self.bytes.extend(b"(unknown)");
        }
        descend(&mut self.bytes, name.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b".")));
        let kept = [Flag::Partial, Flag::Private].map(|flag| Flags::default().with(flag, self.flags.has(flag)));
        let flags = kept[0].and(kept[1]).with(Flag::Partial, name.len() >= MAX_PATH_BYTES).with(Flag::AsNamed, true);
        Self { bytes: self.bytes, flags }
    }

    pub fn is_absent(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Where the text of a symlink at this place leads.
    pub fn beside(&self, text: &[u8]) -> Self {
        let parent = memchr::memrchr(b'/', &self.bytes).map_or(&b""[..], |slash| &self.bytes[..slash.max(1)]);
        Self { bytes: if text.starts_with(b"/") { b"/" } else { parent }.to_vec(), flags: self.flags }.join(text)
    }

    pub fn into_text(self) -> Text {
        self.bytes.into()
    }
}

/// Named as `/proc/PID/fd` names such things: `pipe:[123]`, `memfd:name`.
fn unmounted(filesystem: &[u8], name: &[u8], inode: u64) -> Vec<u8> {
    if name.starts_with(b"memfd:") {
        return name.to_vec();
    }
    let kind = match filesystem {
        b"pipefs" => b"pipe",
        b"sockfs" => &b"socket"[..],
        other => other,
    };
    [kind, format!(":[{inode}]").as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use witness_common::record::{Object, end};

    use super::Place;

    fn place(end: u8, names: &[u8]) -> Place {
        Place::of_walk(&Object { inode: 7, end, ..bytemuck::Zeroable::zeroed() }, names)
    }

    #[test]
    fn only_a_whole_path_looks_absolute() {
        assert_eq!(place(end::ROOT, b"b\0a\0").into_text(), "/a/b".into());
        assert_eq!(place(end::ROOT, b"").into_text(), "/".into());
        assert_eq!(place(end::TOO_DEEP, b"passwd\0etc\0").into_text(), ".../etc/passwd".into());
        assert_eq!(place(end::FOREIGN_ROOT, b"etc\0").into_text(), "(unreachable)/etc".into());
        assert_eq!(place(end::UNMOUNTED, b"\0pipefs\0").into_text(), "pipe:[7]".into());
        assert_eq!(place(end::UNMOUNTED, b"a\0/\0ext4\0").into_text(), "ext4:[7]/a".into());
        assert_eq!(place(end::ABSENT, b"").join(b"/etc/passwd").into_text(), "(unknown)/etc/passwd".into());
    }

    #[test]
    fn a_name_is_tidied_without_changing_where_it_leads() {
        assert_eq!(place(end::ROOT, b"").join(b"//a/./b/").into_text(), "/a/b".into());
        assert_eq!(place(end::ROOT, b"a\0").join(b"link/../c").into_text(), "/a/link/../c".into());
        assert_eq!(place(end::ROOT, b"link\0a\0").beside(b"../c").into_text(), "/a/../c".into());
        assert_eq!(place(end::ROOT, b"link\0a\0").beside(b"/c").into_text(), "/c".into());
    }
}
