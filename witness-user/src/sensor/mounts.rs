//! Where each file system is mounted in the machine's own namespace.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use foldhash::HashMap;

/// The table is read again when it is needed and older than this.
const LIFETIME: Duration = Duration::from_secs(1);

pub struct Mount {
    /// As the kernel keeps it, which is not as `stat` gives it.
    device: u32,
    /// The directory of the device that is mounted.
    root: PathBuf,
    pub point: PathBuf,
    pub is_cgroup2: bool,
}

pub struct Mounts {
    table: PathBuf,
    read_at: Option<Instant>,
    by_device: HashMap<u32, Vec<Mount>>,
}

impl Mounts {
    /// Those that the process sees.
    pub fn of_process(pid: u32) -> Self {
        Self { table: format!("/proc/{pid}/mountinfo").into(), read_at: None, by_device: HashMap::default() }
    }

    /// `inside` is a path from the root of the device's file system. Of several answers, `preferred` wins, and
    /// otherwise the one through the mount that shows most.
    pub fn path_of(&mut self, device: u32, inside: &[u8], preferred: &[u8]) -> Option<Vec<u8>> {
        if self.read_at.is_none_or(|read_at| read_at.elapsed() > LIFETIME) {
            self.read_at = Some(Instant::now());
            self.by_device = by_device(&std::fs::read(&self.table).unwrap_or_default());
        }
        let inside = Path::new(OsStr::from_bytes(inside));
        let answers = self.by_device.get(&device)?.iter().filter_map(|Mount { root, point, .. }| {
            let path: PathBuf = point.components().chain(inside.strip_prefix(root).ok()?.components()).collect();
            Some((root.as_os_str().len(), path.into_os_string().into_vec()))
        });
        answers.min_by_key(|(root_len, path)| (path != preferred, *root_len)).map(|(_, path)| path)
    }
}

/// All that the recorder itself sees.
pub fn own() -> std::io::Result<Vec<Mount>> {
    Ok(parse(&std::fs::read("/proc/self/mountinfo")?).collect())
}

fn by_device(table: &[u8]) -> HashMap<u32, Vec<Mount>> {
    let mut by_device: HashMap<_, Vec<_>> = HashMap::default();
    parse(table).for_each(|mount| by_device.entry(mount.device).or_default().push(mount));
    by_device
}

fn parse(table: &[u8]) -> impl Iterator<Item = Mount> {
    table.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|byte| *byte == b' ').skip(2);
        let (major, minor) = str::from_utf8(fields.next()?).ok()?.split_once(':')?;
        let device = major.parse::<u32>().ok()? << 20 | minor.parse::<u32>().ok()?;
        let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
        // The type follows any number of optional fields.
        Some(Mount { device, root, point, is_cgroup2: fields.skip_while(|field| *field != b"-").nth(1)? == b"cgroup2" })
    })
}

/// Every backslash starts three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    std::ffi::OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::{Mounts, by_device};

    #[test]
    fn a_file_is_named_through_the_mount_that_the_process_used_or_else_the_widest() {
        let table = b"1 0 8:2 /a/b /srv rw - ext4 x rw\n2 0 8:2 / /my\\040disk rw - ext4 x rw\n";
        let mut mounts = Mounts { by_device: by_device(table), read_at: Some(Instant::now()), ..Mounts::of_process(1) };
        assert_eq!(mounts.path_of(8 << 20 | 2, b"/a/b/c", b"/srv/c").unwrap(), b"/srv/c");
        assert_eq!(mounts.path_of(8 << 20 | 2, b"/a/b/c", b"/tmp/c").unwrap(), b"/my disk/a/b/c");
        assert_eq!(mounts.path_of(8 << 20 | 3, b"/a/b/c", b"/srv/c"), None);
    }
}
