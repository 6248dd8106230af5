//! Fitting many paths into a few lines. Nothing is dropped: a folded line says how many it stands for.

use crate::event::Text;

/// Where programs find their libraries and settings. Only root can put a file there, or nobody can.
const SYSTEM_PLACES: &[&str] = &[
    "/usr/",
    "/lib/",
    "/lib64/",
    "/sys/",
    "/dev/null",
    "/dev/tty",
    "/dev/urandom",
    "/etc/ld.so.",
    "/etc/locale.alias",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/ssl/certs/",
    "/etc/ssl/openssl.cnf",
];
/// Entries under `/proc` that hold a process's secrets, or lead out of `/proc`.
const PROC_SECRETS: &[&[u8]] = &[b"environ", b"mem", b"kcore", b"root", b"cwd"];

/// Whether reading the path is what any program does to start.
pub fn is_routine(path: &Text) -> bool {
    let bytes = path.bytes();
    let in_system = SYSTEM_PLACES.iter().any(|place| bytes.starts_with(place.as_bytes()));
    let in_proc = bytes
        .strip_prefix(b"/proc/")
        .is_some_and(|rest| rest.split(|byte| *byte == b'/').all(|part| !PROC_SECRETS.contains(&part)));
    // A failed open has the name that the caller gave, and `/usr/../home` is not under `/usr`.
    (in_system || in_proc) && !climbs_out(bytes)
}

fn climbs_out(path: &[u8]) -> bool {
    let mut depth = 0;
    path.split(|byte| *byte == b'/').skip(2).any(|part| {
        depth += if part == b".." { -1 } else { 1 };
        depth < 0
    })
}

#[derive(Debug, PartialEq, Eq)]
pub struct Folded {
    /// A path, or the directory, with its slash, that holds them all.
    pub place: Text,
    pub paths: usize,
}

/// At most `lines` lines. Directories that are cheap to open up go first, so that a lone file in an unusual
/// place is named and a thousand in one tree are counted.
pub fn fold(mut paths: Vec<&Text>, lines: usize) -> Vec<Folded> {
    paths.sort();
    if paths.len() <= lines {
        return paths.into_iter().map(|path| Folded { place: path.clone(), paths: 1 }).collect();
    }
    let mut groups = vec![Group::new(&paths)];
    loop {
        let affordable = |(_, group): &(usize, &Group)| (2..=lines + 1 - groups.len()).contains(&group.parts.len());
        let cheapest = groups
            .iter()
            .enumerate()
            .filter(affordable)
            .min_by_key(|(_, group)| (group.parts.len(), group.paths.len()));
        let Some((index, _)) = cheapest else { break };
        let parts = std::mem::take(&mut groups[index].parts);
        groups.splice(index..=index, parts.into_iter().map(Group::new));
    }
    groups.into_iter().map(|group| Folded { place: group.place, paths: group.paths.len() }).collect()
}

/// Sorted paths, and how they divide just below the place that they share.
struct Group<'a> {
    paths: &'a [&'a Text],
    place: Text,
    parts: Vec<&'a [&'a Text]>,
}

impl<'a> Group<'a> {
    fn new(paths: &'a [&'a Text]) -> Self {
        let place = Text::common_place([paths[0], paths[paths.len() - 1]]);
        let entry = |path: &'a Text| path.bytes()[place.bytes().len()..].split_inclusive(|byte| *byte == b'/').next();
        Self { paths, parts: paths.chunk_by(|one, other| entry(one) == entry(other)).collect(), place }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::{prop_assert, prop_assert_eq, proptest};

    use super::{Folded, fold, is_routine};
    use crate::event::Text;

    #[test]
    fn one_key_among_a_thousand_sources_is_named() {
        let mut paths: Vec<Text> = (0..1000).map(|index| format!("/home/a/src/{index}.rs").as_str().into()).collect();
        paths.push("/home/a/.ssh/id".into());
        let expected = [("/home/a/.ssh/id", 1), ("/home/a/src/", 1000)];
        assert_eq!(
            fold(paths.iter().collect(), 5),
            expected.map(|(place, paths)| Folded { place: place.into(), paths })
        );
    }

    #[test]
    fn a_secret_cannot_be_dressed_up_as_routine() {
        for path in ["/usr/lib/libc.so.6", "/proc/7/stat", "/usr/lib/gcc/../libm.so"] {
            assert!(is_routine(&path.into()), "{path}");
        }
        for path in ["/usr/../home/a/.aws/credentials", "/proc/7/environ", "/proc/self/root/home/a/key", "/etc/shadow"]
        {
            assert!(!is_routine(&path.into()), "{path}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn folding_fits_and_loses_nothing(paths in btree_set("(/?[ab.]{1,2}){1,4}", 0..60), lines in 1..12usize) {
            let paths: Vec<Text> = paths.iter().map(|path| path.as_str().into()).collect();
            let folded = fold(paths.iter().collect(), lines);
            prop_assert!(folded.len() <= lines);
            prop_assert_eq!(folded.iter().map(|line| line.paths).sum::<usize>(), paths.len());
            prop_assert!(paths.iter().all(|path| folded.iter().any(|line| path.bytes().starts_with(line.place.bytes()))));
        }
    }
}
