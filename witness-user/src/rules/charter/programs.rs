//! Which programs may run. The names are looked up when the rules are read, and what was found is stored with them,
//! so that the comparison can be made again on any machine.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::List;
use crate::event::{Actor, Exec, Flag, Text};

/// Where a bare name is looked for.
const SYSTEM_DIRECTORIES: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const MAX_NAMES: usize = 1000;

/// A program's name in the system's directories, or the whole path of a program or of a directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let name = typed.trim_end_matches("/**").trim_end_matches("/*").trim_end_matches('/');
        let why = match name {
            "" => "it is empty, or would match everything",
            _ if name.contains(['*', '?']) => "name each program, or their directory",
            _ if name.trim() != name || name.contains(' ') && !name.contains('/') => {
                "give it with no arguments or spaces"
            }
            _ if name.contains('/') && !name.starts_with('/') => "give a bare name, or the whole path",
            _ => return Ok(Self(name.into())),
        };
        Err(format!("`{typed}` is no program: {why}"))
    }
}

impl Name {
    /// The paths that it can stand for, before any symlink is followed.
    pub fn paths(&self) -> Vec<String> {
        match self.0.starts_with('/') {
            true => vec![self.0.clone()],
            false => SYSTEM_DIRECTORIES.iter().map(|directory| format!("{directory}/{}", self.0)).collect(),
        }
    }
}

/// What the names stood for on the recorder's machine.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Found {
    pub allowed: BTreeSet<String>,
    pub forbidden: Vec<FoundProgram>,
    /// They run the program that they are given.
    pub loaders: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FoundProgram {
    pub name: String,
    pub path: String,
    /// `None` for a directory.
    pub sha256: Option<String>,
    pub is_script: bool,
}

#[derive(Clone, Deserialize)]
#[serde(from = "List<Vec<Name>>")]
pub struct Programs {
    pub names: List<Vec<Name>>,
    pub found: Found,
    /// Each path that an allowed name can stand for.
    allowed: BTreeSet<String>,
}

impl From<List<Vec<Name>>> for Programs {
    fn from(names: List<Vec<Name>>) -> Self {
        Self { allowed: names.allow.iter().flatten().flat_map(Name::paths).collect(), names, found: Found::default() }
    }
}

/// The path itself, and each directory above it.
fn and_above(path: &[u8]) -> impl Iterator<Item = &str> {
    let ends = memchr::memchr_iter(b'/', path).chain([path.len()]);
    ends.filter_map(|end| str::from_utf8(&path[..end]).ok())
}

impl Programs {
    pub(super) fn flaw(&self, empty: &'static str) -> Option<&'static str> {
        match [&self.names.allow, &self.names.forbid] {
            [None, None] => Some(empty),
            lists => {
                lists.into_iter().flatten().any(|it| it.len() > MAX_NAMES).then_some("a list has at most 1,000 names")
            }
        }
    }

    /// The name that forbids this file.
    pub(super) fn forbidding(&self, file: &Text) -> Option<&str> {
        let path = file.without_climbs();
        let is_at = |place: &str| and_above(&path).any(|above| above == place);
        let mut typed = self.names.forbid.iter().flatten().map(|name| name.0.as_str());
        let typed = typed.find(|name| name.as_bytes() == file.file_name() || is_at(name));
        typed.or_else(|| Some(&self.found.forbidden.iter().find(|found| is_at(&found.path))?.name))
    }

    fn allows(&self, file: &Text) -> bool {
        let is_listed = |path: &str| self.allowed.contains(path) || self.found.allowed.contains(path);
        self.names.allow.is_none() || and_above(&file.without_climbs()).any(is_listed)
    }

    /// Whether the kernel stops it when it opens what it was given to run, if that is a file which it knows.
    pub(super) fn is_stopped_at_open(&self, actor: &Actor, exec: &Exec, given: &Text) -> bool {
        let is_known = |found: &&FoundProgram| Some(found.name.as_str()) == self.forbidding(given);
        let known = self.found.forbidden.iter().filter(|found| found.sha256.is_some()).find(is_known);
        let is_loader = self.found.loaders.iter().any(|loader| loader.as_bytes() == actor.program.bytes());
        known.is_some_and(|known| {
            let mut paths = Name(known.name.clone()).paths().into_iter().chain([known.path.clone()]);
            paths.any(|path| path.as_bytes() == given.bytes()) && (is_loader || known.is_script && exec.path == *given)
        })
    }

    /// The file that may not run, and why.
    pub(super) fn refuse<'a>(&self, actor: &'a Actor, exec: &'a Exec) -> Option<(&'a Text, String)> {
        let sha256 = exec.sha256.map(const_hex::encode);
        let same = self.found.forbidden.iter().find(|found| found.sha256.is_some() && found.sha256 == sha256);
        let forbidden =
            |file: &'a Text| Some((file, format!("is forbidden as {}", Text::from(self.forbidding(file)?))));
        let is_loader = actor.program.file_name().starts_with(b"ld-") || actor.program.file_name() == b"ld.so";
        // Its path would be true only in a mount namespace of the agent's making, or of no file at all.
        let is_elsewhere =
            self.names.allow.is_some() && [Flag::Private, Flag::Fileless].iter().any(|it| exec.flags.has(*it));
        let mut ran = [&actor.program].into_iter().chain(exec.script.iter().filter(|_| is_loader));
        forbidden(&actor.program)
            .or_else(|| {
                Some((
                    &actor.program,
                    format!("has the bytes of {}, which is forbidden", Text::from(same?.path.as_str())),
                ))
            })
            .or_else(|| {
                Some((ran.find(|file| is_elsewhere || !self.allows(file))?, "is not among those allowed".into()))
            })
            .or_else(|| forbidden(exec.script.as_ref()?))
    }
}
