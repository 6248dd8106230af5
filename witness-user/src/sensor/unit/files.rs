//! Unit files. An agent can write them, so only names of units are taken from them.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use super::{Owner, PULLING_KEYS, Unit, has_processes};
use crate::plumbing::read_within;

/// Of all the files of one unit, which are read while the ring waits.
const MAX_BYTES: u64 = 128 << 10;
/// Of its drop-ins, and of its links to other units.
const MAX_ENTRIES: usize = 128;

/// Where unit files are, as systemd.unit(5) lists them.
pub struct UnitDirectories {
    pub(super) owned: Vec<(Owner, PathBuf)>,
    /// Units that any user's manager can run.
    pub(super) shared: Vec<PathBuf>,
}

impl UnitDirectories {
    pub fn standard() -> Self {
        let prefixes = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map(Path::new);
        let generated = ["transient", "generator", "generator.early", "generator.late"];
        let mut owned: Vec<_> = (prefixes.iter().map(|prefix| prefix.join("systemd/system")))
            .chain(generated.map(|name| Path::new("/run/systemd").join(name)))
            .map(|directory| (Owner::System, directory))
            .collect();
        for (uid, home) in homes() {
            let runtime = PathBuf::from(format!("/run/user/{uid}/systemd"));
            let directories = [".config/systemd/user", ".config/systemd/user.control", ".local/share/systemd/user"]
                .map(|place| home.join(place));
            let directories =
                directories.into_iter().chain(generated.iter().chain(&["user"]).map(|name| runtime.join(name)));
            owned.extend(directories.map(|directory| (Owner::User(uid), directory)));
        }
        Self { owned, shared: prefixes.iter().map(|prefix| prefix.join("systemd/user")).collect() }
    }

    fn of(&self, owner: Owner) -> impl Iterator<Item = &PathBuf> {
        let own = self.owned.iter().filter(move |(of, _)| *of == owner).map(|(_, directory)| directory);
        own.chain(self.shared.iter().filter(move |_| owner != Owner::System))
    }

    /// Its own file or its template's, and their drop-ins. `None` if there are too many to look at.
    pub fn files_of(&self, unit: &Unit) -> Option<Vec<PathBuf>> {
        let names: Vec<_> = [unit.name.clone()].into_iter().chain(template_of(&unit.name)).collect();
        let mut files = Vec::from_iter(self.of(unit.owner).flat_map(|it| names.iter().map(|name| it.join(name))));
        files.extend(few_files_in(files.iter().map(|file| file.with_added_extension("d")))?);
        files.retain(|file| file.is_file());
        Some(files)
    }

    /// The units that starting it can start, and the one that it is an alias of. False if it can start others too,
    /// whose names cannot be foreseen, or its files are past a limit.
    pub fn pulled_in_by(&self, unit: &Unit) -> (Vec<Unit>, bool) {
        let mut names = BTreeSet::from_iter(self.of(unit.owner).filter_map(|it| installed_as(it, &unit.name)));
        let all_named = self.add_names(unit, &mut names) == Some(true) && names.iter().all(|name| !name.contains('%'));
        let units = names.into_iter().filter(|name| Unit::is_name(name)).map(|name| Unit::new(unit.owner, name));
        (units.filter(|unit| !unit.is_target()).collect(), all_named)
    }

    /// False if it starts a unit for each connection. `None` if it had to stop short.
    fn add_names(&self, unit: &Unit, names: &mut BTreeSet<String>) -> Option<bool> {
        let links_in =
            |it: &PathBuf| ["wants", "requires", "upholds"].map(|kind| it.join(&unit.name).with_added_extension(kind));
        let links = few_files_in(self.of(unit.owner).flat_map(links_in))?;
        names.extend(links.iter().filter_map(|link| Some(link.file_name()?.to_str()?.to_owned())));
        let (mut room, mut accepts) = (MAX_BYTES, false);
        for file in self.files_of(unit)? {
            let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(file);
            let Ok(bytes) = opened.and_then(|file| read_within(file, room)) else { continue };
            let bytes = bytes?;
            room -= bytes.len() as u64;
            let text = String::from_utf8_lossy(&bytes).replace("\\\n", " ");
            for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
                accepts |= key.trim() == "Accept" && !["no", "false", "0", "off"].contains(&value.trim());
                if PULLING_KEYS.contains(&key.trim()) {
                    names.extend(value.split_whitespace().map(str::to_owned));
                }
            }
        }
        Some(!accepts)
    }
}

/// `None` if they have too many entries in all.
fn few_files_in(directories: impl Iterator<Item = PathBuf>) -> Option<Vec<PathBuf>> {
    let entries = directories.flat_map(std::fs::read_dir).flatten().take(MAX_ENTRIES + 1);
    let entries = Some(Vec::from_iter(entries)).filter(|entries| entries.len() <= MAX_ENTRIES)?;
    Some(entries.into_iter().flatten().map(|entry| entry.path()).collect())
}

impl Unit {
    /// The unit that a file defines, adds to or enables, if its writer has a manager that reads it.
    pub fn of_file(path: &[u8], writer: u32, home_of: fn(u32) -> Option<PathBuf>) -> Option<Self> {
        let (before, after) = str::from_utf8(path).ok()?.rsplit_once("/systemd/")?;
        let (kind, file) = after.split_once('/')?;
        let is_at_home = |place| {
            before.strip_suffix(place).is_some_and(|home| home_of(writer).is_some_and(|own| own == Path::new(home)))
        };
        let owner = match writer {
            0 if kind.starts_with("system")
                && ["/etc", "/run", "/lib", "/usr/lib", "/usr/local/lib"].contains(&before) =>
            {
                Owner::System
            }
            _ if before == format!("/run/user/{writer}") => Owner::User(writer),
            _ if kind.starts_with("user") && ["/.config", "/.local/share"].into_iter().any(is_at_home) => {
                Owner::User(writer)
            }
            _ => return None,
        };
        let name = match file.split_once('/') {
            Some((directory, link)) => directory.strip_suffix(".d").unwrap_or(link),
            None => file,
        };
        Self::is_name(name).then(|| Self::new(owner, name.to_owned()))
    }
}

/// As it resolves, like the paths of events.
pub fn home_of(uid: u32) -> Option<PathBuf> {
    User::from_uid(uid.into()).ok()??.dir.canonicalize().ok()
}

fn instance_of(name: &str) -> Option<&str> {
    Some(name.split_once('@')?.1.rsplit_once('.')?.0)
}

fn template_of(name: &str) -> Option<String> {
    instance_of(name).map(|instance| name.replacen(&format!("@{instance}"), "@", 1))
}

/// Of local users, and of those from a directory service who are logged in, linger or ran sudo.
fn homes() -> BTreeSet<(u32, PathBuf)> {
    let passwd = std::fs::read("/etc/passwd").unwrap_or_default();
    let passwd = String::from_utf8_lossy(&passwd);
    let uids = (passwd.lines().filter_map(|line| line.split(':').nth(2).map(str::to_owned)))
        .chain(files_in(Path::new("/run/user")).map(|(name, _)| name))
        .filter_map(|uid| uid.parse().ok())
        .chain(crate::plumbing::sudo_user());
    let users = uids.filter_map(|uid| User::from_uid(Uid::from_raw(uid)).ok()?);
    users.map(|user| (user.uid.as_raw(), user.dir)).collect()
}

pub(super) fn files_in(directory: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

/// The name under which the unit runs, if `directory` has its file or its template's. An alias is a link to a
/// file of another name.
pub(super) fn installed_as(directory: &Path, name: &str) -> Option<String> {
    let file = [name.to_owned()]
        .into_iter()
        .chain(template_of(name))
        .find_map(|file| directory.join(file).canonicalize().ok())?;
    // A masked unit is a link to /dev/null.
    let real = file.file_name()?.to_str().filter(|real| has_processes(real))?;
    Some(instance_of(name).map_or_else(|| real.to_owned(), |instance| real.replacen("@.", &format!("@{instance}."), 1)))
}

#[cfg(test)]
mod tests {
    use super::{MAX_BYTES, MAX_ENTRIES, Owner, Unit, UnitDirectories};

    #[test]
    fn files_that_are_past_a_limit_could_pull_in_anything() {
        let crowd =
            |below: &str, count| Vec::from_iter((0..count).map(|it| (format!("a.service.{below}/{it}.service"), 0)));
        let long = |bytes| vec![("a.service".to_owned(), 1000), ("a.service.d/more.conf".to_owned(), bytes - 1000)];
        for past in [0, 1] {
            let (entries, bytes) = (MAX_ENTRIES + past, MAX_BYTES as usize + past);
            for files in [crowd("d", entries), crowd("wants", entries), long(bytes)] {
                let directory = tempfile::tempdir().unwrap();
                for (path, bytes) in files.iter().map(|(name, bytes)| (directory.path().join(name), *bytes)) {
                    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                    std::fs::write(path, "#".repeat(bytes)).unwrap();
                }
                let directories =
                    UnitDirectories { owned: vec![(Owner::System, directory.path().into())], shared: Vec::new() };
                let (_, all_named) = directories.pulled_in_by(&Unit::new(Owner::System, "a.service".into()));
                assert_eq!(all_named, past == 0, "{}", files[0].0);
            }
        }
    }

    #[test]
    fn only_a_file_that_a_manager_reads_names_a_unit() {
        for (path, writer, unit) in [
            ("/home/a/.config/systemd/user/a.service", 9, Some("9/a.service")),
            ("/home/a/.config/systemd/user/a.service.d/b.conf", 9, Some("9/a.service")),
            ("/home/a/.config/systemd/user/default.target.wants/a.timer", 9, Some("9/a.timer")),
            ("/etc/systemd/system/a.service", 0, Some("system/a.service")),
            ("/home/a/dotfiles/.config/systemd/user/a.service", 9, None),
            ("/home/a/package/lib/systemd/system/a.service", 0, None),
            ("/home/a/.config/systemd/user/notes.txt", 9, None),
        ] {
            assert_eq!(
                Unit::of_file(path.as_bytes(), writer, |_| Some("/home/a".into()))
                    .map(|unit| unit.to_string())
                    .as_deref(),
                unit,
                "{path}"
            );
        }
    }
}
