//! From the probes' walks and a caller's names to paths.

use witness_common::record::{Walk, end};

use crate::event::Text;

/// Starts with `/` only if it is the whole path from the root of the process's mount namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    bytes: Vec<u8>,
    /// Something is missing from the front or the back.
    pub partial: bool,
    /// The file is in no directory: deleted, or never in one.
    pub fileless: bool,
}

impl Place {
    pub fn of_walk(walk: &Walk, names: &[u8]) -> Self {
        // From the root down. The first piece is the nothing after the last NUL.
        let mut names = names.rsplit(|byte| *byte == 0).skip(1);
        let mut bytes = match walk.end {
            end::ROOT => Vec::with_capacity(walk.len as usize),
            end::ABSENT => return Self { bytes: Vec::new(), partial: true, fileless: false },
            end::TOO_DEEP => b"...".to_vec(),
            end::UNMOUNTED => unmounted(names.next().unwrap_or_default(), names.next().unwrap_or_default(), walk.inode),
            _ => b"(unreachable)".to_vec(),
        };
        let fileless = walk.unlinked != 0 || bytes.starts_with(b"memfd:");
        for name in names {
            bytes.push(b'/');
            bytes.extend(name);
        }
        if bytes.is_empty() {
            bytes.push(b'/');
        }
        Self { partial: walk.end != end::ROOT, bytes, fileless }
    }

    /// Where `name` leads from here. `..` stays, because what it means depends on symlinks.
    pub fn join(&self, name: &[u8]) -> Self {
        let mut bytes = if self.bytes.is_empty() { b"(unknown)".to_vec() } else { self.bytes.clone() };
        for part in name.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b".")) {
            if bytes != b"/" {
                bytes.push(b'/');
            }
            bytes.extend(part);
        }
        Self { bytes, partial: self.partial, fileless: false }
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
    use witness_common::record::{Walk, end};

    use super::Place;

    fn place(end: u8, names: &[u8]) -> Place {
        Place::of_walk(&Walk { inode: 7, len: names.len() as u32, end, unlinked: 0, padding: [0; 2] }, names)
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
    }
}
