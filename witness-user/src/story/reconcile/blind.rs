//! When something may be missing from the kernel's record.

use std::collections::BTreeMap;

use crate::event::{Label, Period, Time};
use crate::story::{Filter, Story};

/// For each scope, or with `None` for every scope: periods that do not overlap, from the earliest. The agent can make
/// as many gaps as it makes calls.
pub struct Blind(BTreeMap<Option<Label>, Vec<Period>>);

impl Blind {
    pub fn of(story: &Story, filter: &Filter) -> Self {
        let overview = &story.overview;
        let gaps = overview.gaps.iter().map(|(gap, until)| (gap.scope.clone(), Period::between(gap.from, *until)));
        let abandoned = overview.abandoned(filter).into_iter().map(|it| (it.scope, it.from));
        let left = overview.left(filter).into_iter().map(|it| (it.scope, it.from));
        let ended = overview.recorded.filter(|_| !overview.live).map(|recorded| (None, recorded.until));
        let since = abandoned.chain(left).map(|(scope, from)| (Some(scope), from)).chain(ended);
        Self::during(gaps.chain(since.map(|(scope, from)| (scope, Period::between(from, Time::MAX)))).collect())
    }

    fn during(mut periods: Vec<(Option<Label>, Period)>) -> Self {
        periods.sort_by_key(|(_, period)| period.from);
        let mut scopes = BTreeMap::<_, Vec<Period>>::new();
        for (scope, period) in periods {
            let apart = scopes.entry(scope).or_default();
            let earlier = apart.pop_if(|last| last.overlaps(period));
            apart.push(period.joined_to(earlier));
        }
        Self(scopes)
    }

    pub fn covers(&self, scope: &Label, period: Period) -> bool {
        let mut lists = [None, Some(scope.clone())].into_iter().filter_map(|scope| self.0.get(&scope));
        lists.any(|apart| {
            apart.get(apart.partition_point(|gap| gap.until < period.from)).is_some_and(|gap| gap.overlaps(period))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::{prop_assert_eq, proptest};

    use super::Blind;
    use crate::event::{Label, Period, Time};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn it_covers_what_any_one_gap_does(gaps in vec((0..3usize, 0..60i64, 0..12i64), 0..12), from in 0..70i64, length in 0..4i64) {
            let scopes = [None, Some(Label::new("own")), Some(Label::new("other"))];
            let period = |from, length| Period::between(Time(from), Time(from + length));
            let blind = Blind::during(gaps.iter().map(|(scope, from, length)| (scopes[*scope].clone(), period(*from, *length))).collect());
            let by_search = gaps.iter().any(|gap| gap.0 < 2 && period(gap.1, gap.2).overlaps(period(from, length)));
            prop_assert_eq!(blind.covers(&Label::new("own"), period(from, length)), by_search);
        }
    }
}
