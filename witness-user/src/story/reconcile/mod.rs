//! Holding the agent's story against the kernel's record.

mod blind;
mod effects;
mod transcripts;
mod unclaimed;
mod verdicts;

use anyhow::Result;

pub use effects::Outlived;
pub use transcripts::{Change, Edit};
pub use unclaimed::Unclaimed;
pub use verdicts::{Checked, Standing};

use blind::Blind;

use super::tools::{Heard, Pairing, Place, WIDEST_MICROSECONDS};
use super::{Filter, Reading, Story};
use crate::event::{Label, Period, Says, Time, Transcript, words};

words! {
    /// Worst last.
    Agreement {
        Agree = "agree",
        Unchecked = "not-checkable",
        Disagree = "disagree",
    }
}

pub struct Reconciliation {
    pub story: Story,
    pub calls: Vec<Checked>,
    pub unclaimed: Vec<Unclaimed>,
    pub outlived: Vec<Outlived>,
    pub edits: Vec<Edit>,
    /// What else could not be checked.
    pub doubts: Vec<Label>,
    /// Programs that are not unclaimed only because they sent claims or queries, or started one that did.
    pub senders: Vec<Place>,
    pub housekeeping: usize,
    /// Whether any source of claims was found.
    pub has_claims: bool,
}

impl Reconciliation {
    pub fn agreement(&self) -> Agreement {
        let unclaimed = self.unclaimed.iter().map(|it| it.doubt.map_or(Agreement::Disagree, |_| Agreement::Unchecked));
        (self.calls.iter().map(Checked::agreement).chain(unclaimed))
            .chain(self.edits.first().map(|_| Agreement::Disagree))
            .chain(self.doubts.first().map(|_| Agreement::Unchecked))
            .max()
            .unwrap_or(Agreement::Agree)
    }
}

impl Reading {
    /// `named` take the place of the transcripts that the recorder followed.
    pub fn reconcile(&self, named: &[Transcript]) -> Result<Reconciliation> {
        // A call and its command may lie on either side of an end of the period.
        let asked = self.filter.period;
        let filter = Filter { period: asked.widened(WIDEST_MICROSECONDS), ..self.filter.clone() };
        let wide = Self { filter, ..self.clone() };
        let (mut story, mut spoken) = wide.tell_apart()?;
        let blind = Blind::of(&story, &wide.filter);

        let mut doubts = missed(&spoken.claims, asked);
        let gaps = story.overview.gaps.iter().filter(|(gap, until)| asked.overlaps(Period::between(gap.from, *until)));
        if gaps.count() + story.overview.abandoned(&self.filter).len() > 0 {
            doubts.push(Label::new("the record has gaps, in which anything may have run: `witness verify` lists them"));
        }
        if !story.overview.recorded.is_some_and(|recorded| recorded.overlaps(asked)) {
            doubts.push(Label::new("no recorder was running in that period"));
        }
        let edits = transcripts::compare(&mut spoken.claims, named, &story.overview, &blind, asked, &mut doubts)?;

        let pairing = Pairing::of(&spoken.claims, &mut story.commands);
        let senders = Vec::from_iter(spoken.claims.iter().filter_map(|it| it.sender.clone()));
        let mut sorted = unclaimed::sort(&story.commands, &pairing, &senders, &spoken.askers);
        let effects = effects::gather(&wide, &story.commands, &pairing)?;
        let mut calls = verdicts::check(&pairing, &effects, &mut sorted.unclaimed, &story, &blind);

        let is_asked = |time: Time| asked.overlaps(Period::at(time));
        calls.retain(|checked| is_asked(checked.call.time));
        sorted.unclaimed.retain(|unclaimed| is_asked(story.commands.at(unclaimed.place).time));
        let outlived = effects.outlived.into_iter().filter(|it| asked.overlaps(it.period)).collect();
        Ok(Reconciliation {
            calls,
            unclaimed: sorted.unclaimed,
            outlived,
            edits,
            doubts,
            senders: sorted.senders,
            housekeeping: sorted.housekeeping.into_iter().filter(|time| is_asked(*time)).count(),
            has_claims: !spoken.claims.is_empty(),
            story,
        })
    }
}

/// One line for each reason.
fn missed(claims: &[Heard], asked: Period) -> Vec<Label> {
    let mut counts = std::collections::BTreeMap::<&Label, u64>::new();
    for heard in claims.iter().filter(|heard| asked.overlaps(Period::between(heard.when(), heard.time))) {
        if let Says::Missed { why, count } = &heard.claim.says {
            let all = counts.entry(why).or_default();
            *all = all.saturating_add(count.unwrap_or(0));
        }
    }
    let line = |(why, count)| match count {
        0 => Label::new(format_args!("claims may be missing: {why}")),
        1 => Label::new(format_args!("1 claim is missing: {why}")),
        _ => Label::new(format_args!("{count} claims are missing: {why}")),
    };
    counts.into_iter().map(line).collect()
}
