//! Fitting many paths into a few lines. Nothing is dropped: a folded line says how many it stands for.

use crate::event::Text;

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

    use super::{Folded, fold};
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
