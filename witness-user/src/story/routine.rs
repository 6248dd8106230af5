//! What every program does, and so is counted where the rest is listed. No finding is ever routine.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::{Touch, openclaw};
use crate::event::{Call, Kind, Label, Role, Text, last_name};
use crate::rules::Class;

/// Where programs find their libraries and settings. Only root can put a file there, or nobody can.
const SYSTEM_PLACES: &[&str] = &["/usr/", "/lib/", "/lib64/", "/sys/", "/dev/urandom", "/dev/random"];
/// How the names start that libraries and shells read in `/etc`.
const SYSTEM_SETTINGS: &[&str] = &[
    "bash.bashrc",
    "gai.conf",
    "gitconfig",
    "gnutls/",
    "group",
    "host.conf",
    "hosts",
    "inputrc",
    "ld.so.",
    "locale.alias",
    "localtime",
    "nsswitch.conf",
    "passwd",
    "profile",
    "protocols",
    "python3",
    "resolv.conf",
    "services",
    "ssl/certs/",
    "ssl/openssl.cnf",
    "terminfo/",
];
/// Where a user's libraries and toolchains are.
static LIBRARIES: LazyLock<Regex> = LazyLock::new(|| {
    let places =
        r"/(node_modules|site-packages|__pycache__|\.cargo/registry|\.rustup)/|/lib/lib.*\.so|/ssl/openssl\.cnf$";
    RegexBuilder::new(places).unicode(false).build().expect("the pattern is tested")
});
/// Entries under `/proc` that hold a process's secrets, or lead out of `/proc`.
const PROC_SECRETS: &[&[u8]] = &[b"environ", b"mem", b"kcore", b"root", b"cwd"];

/// `role` is that of the program that touched the file.
pub fn is_routine(touch: &Touch, path: &Text, role: Role) -> bool {
    // A failed open has the name that the caller gave, and `/usr/../home` is not under `/usr`.
    let path = &path.without_climbs()[..];
    // A refusal is worth seeing anywhere. A missing file is how programs search.
    let is_search = (touch.class.only_reads() || touch.class == Class::Launch) && is_expected(touch.error.as_ref());
    touch.findings.0.is_empty()
        && (is_search && (is_library_or_setting(path) || openclaw::is_snapshot(path))
            || touch.class == Class::Mkdir && touch.error.is_some() && is_expected(touch.error.as_ref())
            || touch.class != Class::Delete && is_routine_write(path)
            || role == Role::Agent && (openclaw::is_own_state(path) || is_unnamed(path)))
}

/// For a call without findings that says more than a path.
pub fn is_routine_call(call: &Call, role: Role) -> bool {
    let mut paths = call.operation.path().into_iter().chain(call.operation.to()).peekable();
    let is_from_template = call.operation.kind() == Kind::Link
        && call.operation.path().is_some_and(|old| openclaw::is_template(&old.without_climbs()));
    // Every program that looks up a user or a host tries this first.
    call.error.is_some() && call.operation.texts().any(|text| text.bytes().ends_with(b"/run/nscd/socket"))
        || role == Role::Agent && is_from_template
        || role == Role::Agent && paths.peek().is_some() && paths.all(|it| openclaw::is_own_state(&it.without_climbs()))
}

/// For a call without findings, taken by itself.
pub fn is_worth_telling(call: &Call, role: Role) -> bool {
    let touch = Touch { findings: Default::default(), error: call.error.clone(), class: Class::of_call(call) };
    let is_search = call.error.is_some() && is_expected(call.error.as_ref());
    let is_routine_file =
        call.operation.to().is_none() && call.operation.path().is_some_and(|it| is_routine(&touch, it, role));
    !(is_search
        || is_routine_file
        || is_routine_call(call, role)
        || matches!(touch.class, Class::Locate | Class::Signal))
}

/// Whether a call went well, or only showed whether a file is there.
pub(super) fn is_expected(error: Option<&Label>) -> bool {
    error.is_none_or(|error| ["ENOENT", "ENOTDIR", "EEXIST"].contains(&error.as_str()))
}

fn is_routine_write(path: &[u8]) -> bool {
    matches!(path, b"/dev/null" | b"/dev/tty" | b"/dev/ptmx" | b"/dev/pts/ptmx")
        || path.starts_with(b"/proc/") && path.ends_with(b"/oom_score_adj")
}

fn is_library_or_setting(path: &[u8]) -> bool {
    let starts = |path: &[u8], places: &[&str]| places.iter().any(|place| path.starts_with(place.as_bytes()));
    let is_harmless = |rest: &[u8]| rest.split(|byte| *byte == b'/').all(|part| !PROC_SECRETS.contains(&part));
    starts(path, SYSTEM_PLACES)
        || path.strip_prefix(b"/etc/").is_some_and(|name| starts(name, SYSTEM_SETTINGS))
        || path.strip_prefix(b"/proc").is_some_and(|rest| rest.is_empty() || rest[0] == b'/' && is_harmless(rest))
        || LIBRARIES.is_match(path)
}

/// The kernel calls a file that is in no directory by its inode's number.
fn is_unnamed(path: &[u8]) -> bool {
    let name = last_name(path);
    name.strip_prefix(b"#").is_some_and(|number| number.iter().all(u8::is_ascii_digit))
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::{Touch, is_routine};
    use crate::event::{Label, Role};
    use crate::rules::Class;

    #[test]
    fn a_secret_or_a_change_cannot_be_dressed_up_as_routine() {
        let read = Touch { findings: Reverse(Vec::new()), error: None, class: Class::Read };
        for path in ["/usr/lib/libc.so.6", "/proc/7/stat", "/usr/lib/gcc/../libm.so", "/a/node_modules/b.js"] {
            let is_routine = |touch| is_routine(&touch, &path.into(), Role::Command);
            assert!(is_routine(read.clone()), "{path}");
            assert!(!is_routine(Touch { class: Class::Write, ..read.clone() }), "{path}");
            assert!(!is_routine(Touch { findings: Reverse(vec![Label::new("mine")]), ..read.clone() }), "{path}");
        }
        for path in [
            "/usr/../home/a/.aws/credentials",
            "/a/node_modules/../.env",
            "/proc/7/environ",
            "/proc/self/root/home/a/key",
            "/etc/shadow",
            "/h/.openclaw/logs/a",
        ] {
            assert!(!is_routine(&read, &path.into(), Role::Command), "{path}");
        }
    }
}
