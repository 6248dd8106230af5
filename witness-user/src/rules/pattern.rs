//! Patterns for paths, programs and addresses.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use globset::{GlobBuilder, GlobSet};
use serde::Deserialize;

use super::layer::Several;

pub const ADDRESS_ADVICE: &str = "write an address as `10.0.*` or `::1`, with no range or brackets";

const MAX_PATTERN_BYTES: usize = 4096;
const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];

/// A glob that takes in all below what it names. One that does not start with `/` holds in any directory, and so
/// does one that starts with `~/`, since a home can be anywhere.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(String);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let plain = typed.strip_prefix("~/").unwrap_or(&typed).trim_end_matches("/**").trim_end_matches('/');
        let why = match plain {
            "" | "~" => "it would match everything; leave the key out, or name something below it".into(),
            _ if plain.len() > MAX_PATTERN_BYTES => return Err(format!("a pattern is over {MAX_PATTERN_BYTES} bytes")),
            _ if plain.starts_with(['~', '$']) => "write `~/` for any home, or the whole path".into(),
            _ if plain.split('/').skip(1).any(str::is_empty)
                || plain.split('/').any(|name| [".", ".."].contains(&name)) =>
            {
                "no resolved path has `.`, `..` or `//` in it".into()
            }
            _ if plain.trim() != plain => "it has a space at one end".into(),
            _ => match GlobBuilder::new(plain).build() {
                Ok(_) => return Ok(Self(if plain.starts_with('/') { plain.into() } else { format!("**/{plain}") })),
                Err(error) => error.kind().to_string(),
            },
        };
        Err(format!("`{typed}` is no pattern: {why}"))
    }
}

impl Pattern {
    pub fn is_valid(typed: &str) -> bool {
        Self::try_from(typed.to_owned()).is_ok()
    }

    fn with_below(&self) -> [String; 2] {
        [self.0.clone(), format!("{}/**", self.0)]
    }

    fn is_bare(&self) -> bool {
        self.0.strip_prefix("**/").is_some_and(|name| !name.contains('/'))
    }

    fn is_for_ip_addresses(&self) -> bool {
        let is_part = |it: char| it.is_ascii_digit() || it.is_ascii_hexdigit() && !self.0.contains('.');
        self.0.chars().filter(|it| it.is_alphanumeric()).all(is_part)
    }

    /// The directories that it names on its way. One at the top, such as `/etc`, holds too much else to count.
    fn directories(&self) -> impl Iterator<Item = &str> {
        let ends = self.0.match_indices('/').skip(if self.0.starts_with('/') { 2 } else { 1 });
        let plain = ends.map(|(end, _)| &self.0[..end]).take_while(|start| !start.contains(['[', '{', '\\']));
        plain.filter(|start| !start.ends_with("/*") && !start.ends_with("/**"))
    }

    /// Text that every match has in it.
    fn clue(&self) -> &str {
        let plain = self.0.split(&SPECIAL[2..]).next().unwrap_or_default();
        // `**/` can match nothing, slash and all.
        plain.split(SPECIAL).map(|part| part.trim_matches('/')).max_by_key(|part| part.len()).unwrap_or_default()
    }
}

/// Any one may match. They are compiled on first use, since a reader of the ledger needs none.
#[derive(Clone, Deserialize)]
#[serde(from = "Several<Pattern>")]
pub struct Patterns {
    list: Vec<Pattern>,
    inside: OnceLock<Option<GlobSet>>,
    around: OnceLock<Option<GlobSet>>,
    programs: OnceLock<Option<GlobSet>>,
    hosts: OnceLock<Option<GlobSet>>,
}

impl From<Several<Pattern>> for Patterns {
    fn from(Several(list): Several<Pattern>) -> Self {
        let [inside, around, programs, hosts] = Default::default();
        Self { list, inside, around, programs, hosts }
    }
}

fn compile(globs: impl Iterator<Item = impl AsRef<str>>) -> Option<GlobSet> {
    let globs = globs.map(|glob| GlobBuilder::new(glob.as_ref()).literal_separator(true).build());
    GlobSet::new(globs.collect::<Result<Vec<_>, _>>().ok()?).ok()
}

fn is_in(set: Option<&GlobSet>, text: &[u8]) -> bool {
    set.is_some_and(|set| set.is_match(OsStr::from_bytes(text)))
}

impl Patterns {
    fn inside(&self) -> Option<&GlobSet> {
        self.inside.get_or_init(|| compile(self.list.iter().flat_map(Pattern::with_below))).as_ref()
    }

    fn around(&self) -> Option<&GlobSet> {
        self.around.get_or_init(|| compile(self.list.iter().flat_map(Pattern::directories))).as_ref()
    }

    fn programs(&self) -> Option<&GlobSet> {
        let globs = |it: &Pattern| it.with_below().into_iter().take(if it.is_bare() { 1 } else { 2 });
        self.programs.get_or_init(|| compile(self.list.iter().flat_map(globs))).as_ref()
    }

    /// False if they are too large for the matcher.
    pub fn can_be_compiled(&self) -> bool {
        self.inside().and(self.around()).is_some()
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        is_in(self.inside(), text)
    }

    /// A bare name is that of the program itself, and not of a directory that it is in.
    pub fn name(&self, program: &[u8]) -> bool {
        is_in(self.programs(), program)
    }

    /// Anyone can give a host a name such as `10.0.example.com`, or one with a slash in it.
    pub fn name_host(&self, host: &[u8]) -> bool {
        let named = || compile(self.list.iter().filter(|it| !it.is_for_ip_addresses()).map(|it| &it.0));
        !host.contains(&b'/') && is_in(self.hosts.get_or_init(named).as_ref(), host)
    }

    /// The whole directories that each starts with, for those that hold from the root.
    pub fn plain_starts(&self) -> impl Iterator<Item = &str> {
        let anchored = self.list.iter().map(|it| it.0.as_str()).filter(|it| it.starts_with('/'));
        anchored.map(|it| it.split_once(SPECIAL).and_then(|(plain, _)| plain.rsplit_once('/')).map_or(it, |it| it.0))
    }

    pub fn are_anchored(&self) -> bool {
        self.list.iter().all(|pattern| pattern.0.starts_with('/'))
    }

    /// Whether one is written as a range or in brackets, as other tools take addresses.
    pub fn has_foreign_address(&self) -> bool {
        let is_range = |it: &str| it.split_once('/').is_some_and(|(ip, _)| ip.parse::<std::net::IpAddr>().is_ok());
        let mut typed = self.list.iter().filter_map(|pattern| pattern.0.strip_prefix("**/"));
        typed.any(|typed| is_range(typed) || typed.starts_with('[') && typed.contains("::"))
    }

    /// Whether a directory at this path holds something that matches.
    pub fn lie_below(&self, path: &[u8]) -> bool {
        is_in(self.around(), path)
    }

    pub fn clues(&self) -> impl Iterator<Item = &str> {
        self.list.iter().map(Pattern::clue)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop_assert, proptest};

    use super::{Pattern, Patterns, Several};

    fn patterns(typed: &str) -> Option<Patterns> {
        Some(Several(vec![Pattern::try_from(typed.to_owned()).ok()?]).into())
    }

    #[test]
    fn a_pattern_takes_in_what_is_below_it_in_any_home() {
        for (typed, path, expected) in [
            ("~/.ssh", "/srv/nobody/.ssh/id", true),
            ("~/.ssh/", "/.ssh", true),
            ("~/.ssh", "/home/a/.ssh/new\nline", true),
            ("~/.ssh", "/home/a/not.ssh/id", false),
            ("~/.ssh", "/home/a/.sshd", false),
            ("/etc/cron*", "/etc/cron.d/job", true),
            ("/etc/cron*", "/image/etc/cron.d/job", false),
            ("/srv/*/db", "/srv/a/b/db", false),
            ("*.pem", "/etc/keys/a.pem", true),
            ("pip", "pip", true),
            ("*.example.com", "api.example.com", true),
        ] {
            assert_eq!(patterns(typed).unwrap().matches(path.as_bytes()), expected, "{typed} on {path}");
        }
    }

    #[test]
    fn no_host_name_passes_for_an_ip_address_or_for_another_host() {
        for (typed, host, expected) in [
            ("10.0.*", "10.0.example.com", false),
            ("fd00:*", "fd00:443", false),
            ("api.example.com", "api.example.com/.example.net", false),
            ("api.example.com", "example.net/api.example.com", false),
            ("163.com", "163.com", true),
            ("*.cafe.de:443", "www.cafe.de:443", true),
            ("localhost", "localhost", true),
        ] {
            assert_eq!(patterns(typed).unwrap().name_host(host.as_bytes()), expected, "{typed} on {host}");
        }
    }

    #[test]
    fn the_directories_on_the_way_are_known() {
        let (home, system) = (patterns("~/.config/gh/hosts.yml").unwrap(), patterns("/var/lib/witness").unwrap());
        assert!(home.lie_below(b"/home/a/.config") && home.lie_below(b"/home/a/.config/gh"));
        assert!(!home.lie_below(b"/home/a") && !home.lie_below(b"/home/a/.config/other"));
        assert!(system.lie_below(b"/var/lib") && !system.lie_below(b"/var"));
    }

    proptest! {
        #![proptest_config(proptest::prelude::ProptestConfig { cases: 2000, ..crate::testing::seeded() })]

        #[test]
        fn every_match_has_the_clue(typed in r"(/|[ab]|\*|\*\*/|\?|\[ab\]|\{a,b/\}){1,5}", path in "(/?[ab]{1,2}){1,3}") {
            if let Some(patterns) = patterns(&typed) {
                prop_assert!(patterns.can_be_compiled());
                prop_assert!(!patterns.matches(path.as_bytes()) || patterns.clues().all(|clue| path.contains(clue)));
            }
        }
    }
}
