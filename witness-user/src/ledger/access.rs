//! Making files and directories that only root can write, and that the right people can read.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Group, User, geteuid, getgrouplist};
use xattr::FileExt;

use super::{DATA_KEY_SUFFIX, Ledger, SEGMENT_SUFFIX, checkpoints, rotations};

pub const READERS_GROUP: &str = "witness";
pub(super) const SUBDIRECTORIES: [&str; 2] = [checkpoints::DIRECTORY, rotations::DIRECTORY];
const TEMPORARY_SUFFIX: &str = ".new";
const ACCESS_LIST: &str = "system.posix_acl_access";
const DEFAULT_LIST: &str = "system.posix_acl_default";

#[derive(Clone, Copy)]
pub enum Mode {
    Secret = 0o600,
    /// Readable by the directory's group, and by whoever its access list names.
    Evidence = 0o640,
    Public = 0o644,
    Program = 0o755,
}

/// A file that no reader can open or lock until it is published under its real name.
pub struct Temporary {
    file: tempfile::NamedTempFile,
    destination: PathBuf,
}

impl Temporary {
    /// The name is fixed, so that crashes do not pile files up. Only one process at a time writes each destination.
    pub fn beside(destination: &Path) -> io::Result<Self> {
        let name = temporary_name(destination);
        match fs::remove_file(&name) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let file = File::options().read(true).write(true).create_new(true).mode(Mode::Secret as u32).open(&name)?;
        let file = tempfile::NamedTempFile::from_parts(file, tempfile::TempPath::try_from_path(name)?);
        Ok(Self { file, destination: destination.to_owned() })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Durable on return. Fails if the destination exists.
    pub(super) fn publish_new(self, mode: Mode) -> io::Result<File> {
        self.settle(mode)?;
        let file = self.file.persist_noclobber(&self.destination)?;
        sync_parent(&self.destination)?;
        Ok(file)
    }

    fn settle(&self, mode: Mode) -> io::Result<()> {
        self.file().set_permissions(Permissions::from_mode(mode as u32))?;
        self.file().sync_all()
    }

    fn holding(destination: &Path, contents: &[u8]) -> io::Result<Self> {
        let temporary = Self::beside(destination)?;
        temporary.file().write_all(contents)?;
        Ok(temporary)
    }
}

/// Durable on return. Never overwrites.
pub fn create(path: &Path, contents: &[u8], mode: Mode) -> Result<()> {
    let created = Temporary::holding(path, contents).and_then(|temporary| temporary.publish_new(mode));
    created.map(drop).with_context(|| format!("cannot create {}", path.display()))
}

/// Creates a file in one of a ledger's subdirectories, which is made again if it has been removed.
pub(super) fn create_below(path: &Path, contents: &[u8]) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    make_subdirectory(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    create(path, contents, Mode::Evidence)
}

/// For the same readers as its parent.
fn make_subdirectory(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        made => made?,
    }
    // The list that it inherits is meant for files, and lets nobody search it.
    if let Ok(Some(inherited)) = xattr::get(path, DEFAULT_LIST) {
        xattr::set(path, ACCESS_LIST, &access_list(&users_in(&inherited), 1))?;
    }
    fs::set_permissions(path, Permissions::from_mode(0o2750))?;
    sync_parent(path)
}

/// The file need not exist.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// A power cut leaves the old contents or the new, and never a mix.
pub fn replace(path: &Path, contents: &[u8], mode: Mode) -> Result<()> {
    let replaced = Temporary::holding(path, contents).and_then(|temporary| {
        temporary.settle(mode)?;
        Ok(temporary.file.persist(path)?)
    });
    replaced.map(drop).with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}

/// Makes the directory and its missing parents, readable by all whatever the umask.
pub fn make_public_directory(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing: Vec<_> = path.ancestors().take_while(|ancestor| !ancestor.is_dir()).collect();
    missing.into_iter().rev().try_for_each(|directory| {
        DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
        File::open(directory)?.set_permissions(Permissions::from_mode(0o755))?;
        sync_parent(directory)
    })
}

/// Makes sure of a directory that only root can write. An empty one is taken over, whoever made it.
/// Returns it, and whether it was empty.
pub(super) fn claim_directory(path: &Path, option: &str) -> Result<(File, bool)> {
    let shown = path.display();
    let claim = || {
        make_public_directory(path)?;
        let directory = File::open(path)?;
        let is_empty = || Ok::<_, io::Error>(contents_of(path)?.is_empty());
        // A sticky directory, such as /tmp, is everyone's.
        if is_empty()? && directory.metadata()?.mode() & libc::S_ISVTX == 0 {
            fchown(&directory, Some(geteuid().as_raw()), None)?;
            directory.set_permissions(Permissions::from_mode(0o755))?;
        }
        check_writable(path)?;
        // Asked again, because its old owner could write to it until now.
        Ok::<_, io::Error>((directory.metadata()?, directory, is_empty()?))
    };
    let (metadata, directory, was_empty) = match claim() {
        Ok(claimed) => claimed,
        Err(error) => bail!("cannot write to {shown}: {error}: choose another directory with {option}"),
    };
    ensure!(
        metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o022 == 0,
        "{shown} can be changed by others than root: run `chown -R root` and `chmod -R go-w` on it, \
         or choose another directory with {option}"
    );
    Ok((directory, was_empty))
}

/// For root this fails only where the file system is read-only or the directory immutable.
pub fn check_writable(directory: &Path) -> io::Result<()> {
    Ok(nix::unistd::access(directory, nix::unistd::AccessFlags::W_OK)?)
}

fn contents_of(directory: &Path) -> io::Result<Vec<std::ffi::OsString>> {
    let names: io::Result<Vec<_>> = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect();
    // A file system of its own is a good place for a ledger.
    Ok(names?.into_iter().filter(|name| name != "lost+found").collect())
}

pub(super) fn temporary_name(path: &Path) -> PathBuf {
    path.with_added_extension(&TEMPORARY_SUFFIX[1..])
}

fn is_ledger_file(name: &str) -> bool {
    let name = name.strip_suffix(TEMPORARY_SUFFIX).or(name.strip_suffix("-wal")).unwrap_or(name);
    let number = [SEGMENT_SUFFIX, DATA_KEY_SUFFIX].iter().find_map(|suffix| name.strip_suffix(suffix));
    number.is_some_and(|number| number.len() >= 8 && number.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Refuses a directory that holds no segment but something else. Changes nothing. Where a ledger `was_begun`,
/// a crash may have left some of its files.
pub fn refuse_foreign(ledger: &Ledger, was_begun: bool) -> Result<()> {
    let path = ledger.directory();
    if path.exists() && ledger.segments()?.is_empty() {
        let names = contents_of(path).with_context(|| format!("cannot read {}", path.display()))?;
        let is_ours = |name: &str| was_begun && is_ledger_file(name) || SUBDIRECTORIES.contains(&name);
        ensure!(
            names.iter().all(|name| name.to_str().is_some_and(is_ours)),
            "{} is not a Witness ledger, and is not empty: choose a new or empty directory with --ledger",
            path.display()
        );
    }
    Ok(())
}

pub(super) fn is_same_file(path: &Path, file: &File) -> bool {
    let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(path.metadata()).is_some_and(|found| Some(found) == identity(file.metadata()))
}

/// Whether the user is root, in the ledger's group, or on its access list.
pub fn may_read(ledger: &Ledger, uid: u32) -> bool {
    let is_listed = || Some(users_in(&xattr::get_deref(ledger.directory(), ACCESS_LIST).ok()??).contains(&uid));
    let is_member = || Some(groups_of(uid).contains(&ledger.directory().metadata().ok()?.gid()));
    uid == 0 || is_listed() == Some(true) || is_member() == Some(true)
}

/// As the user would have them after logging in.
pub fn groups_of(uid: u32) -> Vec<u32> {
    let listed = || {
        let user = User::from_uid(uid.into()).ok()??;
        getgrouplist(&std::ffi::CString::new(user.name).ok()?, user.gid).ok()
    };
    listed().into_iter().flatten().map(|group| group.as_raw()).collect()
}

/// A ledger's directory, held open by its writer.
pub struct LedgerDirectory {
    path: PathBuf,
    directory: File,
}

impl LedgerDirectory {
    /// Files made in it from now on are readable by the group `witness`, if there is one.
    pub fn claim(ledger: &Ledger) -> Result<Self> {
        let path = ledger.directory();
        let (directory, was_empty) = claim_directory(path, "--ledger")?;
        let claimed = Self { path: path.to_owned(), directory };
        let group = Group::from_name(READERS_GROUP).ok().flatten().map(|group| group.gid.as_raw());
        let share = || {
            if was_empty {
                // Whoever made the directory may have left an access list on it, and a group of their own.
                for list in [ACCESS_LIST, DEFAULT_LIST] {
                    let _absent = claimed.directory.remove_xattr(list);
                }
                fchown(&claimed.directory, None, Some(group.unwrap_or(0)))?;
                // With the set-group-id bit, new files get the directory's group.
                claimed.directory.set_permissions(Permissions::from_mode(0o2750))?;
            } else if group.is_some() && claimed.directory.metadata()?.gid() == 0 {
                claimed.files()?.try_for_each(|file| fchown(file, None, group))?;
                claimed.subdirectories().try_for_each(|directory| fchown(directory, None, group))?;
                fchown(&claimed.directory, None, group)?;
            }
            // Now, since only with all of root's powers does a directory keep its set-group-id bit.
            SUBDIRECTORIES.iter().try_for_each(|name| make_subdirectory(&path.join(name)))
        };
        share().with_context(|| format!("cannot set who may read {}", path.display()))?;
        Ok(claimed)
    }

    /// Lets one more user read the ledger, as it is and as it grows.
    pub fn admit_reader(&self, uid: u32) -> io::Result<()> {
        let mut readers = self.directory.get_xattr(DEFAULT_LIST)?.map_or_else(BTreeSet::new, |list| users_in(&list));
        if readers.insert(uid) {
            let (for_files, for_directory) = (access_list(&readers, 0), access_list(&readers, 1));
            self.files()?.try_for_each(|file| file.set_xattr(ACCESS_LIST, &for_files))?;
            for directory in self.subdirectories().chain([self.directory.try_clone()?]) {
                directory.set_xattr(ACCESS_LIST, &for_directory)?;
                directory.set_xattr(DEFAULT_LIST, &for_files)?;
            }
        }
        Ok(())
    }

    /// Fails if the path leads elsewhere now. Whoever owns a parent directory can bring that about.
    pub fn check_in_place(&self) -> Result<()> {
        let in_place = is_same_file(&self.path, &self.directory);
        ensure!(in_place, "{} was moved or removed while it was being written", self.path.display());
        Ok(())
    }

    /// Those that can be opened. A live writer's log may go at any moment.
    fn files(&self) -> io::Result<impl Iterator<Item = File>> {
        let names = contents_of(&self.path)?.into_iter().filter(|name| name.to_str().is_some_and(is_ledger_file));
        let below = SUBDIRECTORIES.iter().flat_map(|name| fs::read_dir(self.path.join(name))).flatten().flatten();
        Ok(names.map(|name| self.path.join(name)).chain(below.map(|entry| entry.path())).flat_map(open_itself))
    }

    fn subdirectories(&self) -> impl Iterator<Item = File> {
        SUBDIRECTORIES.iter().flat_map(|name| open_itself(self.path.join(name)))
    }
}

fn open_itself(path: PathBuf) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// The tags of `linux/posix_acl.h`.
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

/// A POSIX access list as an extended attribute: a version, then a tag, permissions and an id for each entry.
fn access_list(readers: &BTreeSet<u32>, search: u16) -> Vec<u8> {
    let (read, nobody) = (4 | search, u32::MAX);
    let entries = ([(OWNER, read | 2, nobody)].into_iter())
        .chain(readers.iter().map(|uid| (USER, read, *uid)))
        .chain([(GROUP, read, nobody), (MASK, read, nobody), (OTHERS, 0, nobody)]);
    let mut list = 2u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        list.extend([&tag.to_le_bytes()[..], &permissions.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    list
}

fn users_in(list: &[u8]) -> BTreeSet<u32> {
    let (entries, _) = list.get(4..).unwrap_or_default().as_chunks::<8>();
    (entries.iter().filter(|entry| entry[..2] == USER.to_le_bytes()))
        .map(|[_, _, _, _, id @ ..]| u32::from_le_bytes(*id))
        .collect()
}
