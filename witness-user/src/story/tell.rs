//! From a reading to its story.

use std::sync::Arc;

use anyhow::Result;

use super::tools::{Heard, Pairing, WIDEST_MICROSECONDS};
use super::{Command, Commands, Overview, Reading, Visit};
use crate::event::{Actor, Detail, Kind, Period};

/// How much of a ledger is read. The overview always covers all of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only the findings, and how their commands began.
    Findings,
    /// The latest commands, for a filter that asks only about time.
    Latest,
    Whole,
}

pub struct Story {
    pub overview: Overview,
    pub commands: Commands,
    /// How many commands began too early to be among them.
    pub earlier: u64,
    /// The first that was met. All else was read.
    pub damage: Option<anyhow::Error>,
}

impl Story {
    /// The commands with events that passed the filter, from the earliest.
    pub fn listed(&self) -> Vec<&Command> {
        let mut listed = self.commands.wanted();
        // Segments that were written side by side are read one after the other. Across a step of the clock, only the
        // order of the ring is true.
        if self.overview.steps.is_empty() {
            listed.sort_by_key(|command| command.time);
        }
        listed
    }
}

/// What the agent itself said to the recorder.
#[derive(Default)]
pub(super) struct Spoken {
    pub claims: Vec<Heard>,
    /// Those that asked for their record.
    pub askers: Vec<Arc<Actor>>,
}

impl Reading {
    pub fn tell(&self, depth: Depth) -> Result<Story> {
        let (mut story, claims) = match depth {
            Depth::Findings | Depth::Latest if !self.is_bundle => self.tell_in_part(depth)?,
            _ => self.tell_apart().map(|(story, spoken)| (story, spoken.claims))?,
        };
        Pairing::of(&claims, &mut story.commands);
        Ok(story)
    }

    fn tell_in_part(&self, depth: Depth) -> Result<(Story, Vec<Heard>)> {
        let (overview, damage) = self.overview()?;
        let (mut story, mut claims) =
            (Story { overview, commands: Commands::default(), earlier: 0, damage }, Vec::new());
        if depth == Depth::Latest {
            let (commands, tally) = (&mut story.commands, &story.overview.tally);
            story.damage = story.damage.or(self.gather_latest(commands, tally.stored)?);
            let begun = Vec::from_iter(commands.all().filter(|command| command.wanted && command.opening.is_some()));
            story.earlier = tally.commands.saturating_sub(begun.len() as u64);
            if let Some(from) = begun.iter().map(|it| it.time).min().filter(|_| tally.total(&[Kind::Claim]) > 0) {
                claims = self.claims(Period::between(from, self.filter.period.until).widened(WIDEST_MICROSECONDS))?;
            }
        }
        self.complete(&mut story).map(|()| (story, claims))
    }

    /// All of it, with no command yet put under its call.
    pub(super) fn tell_apart(&self) -> Result<(Story, Spoken)> {
        let (mut overview, mut commands, mut spoken) = (Overview::default(), Commands::default(), Spoken::default());
        let damage = self.visit(|visit| {
            match visit {
                Visit::Begin(segment) => overview.begin(segment, &self.filter),
                Visit::Page(page) => {
                    for (recorded, passes) in page.for_story(&self.filter) {
                        overview.add(recorded, &self.filter, passes);
                        commands.add(recorded, passes);
                        spoken.claims.extend(Heard::of(recorded, &self.filter));
                        let is_query = matches!(recorded.event.detail, Detail::Query(_));
                        spoken.askers.extend(recorded.event.actor.as_ref().filter(|_| is_query).cloned());
                    }
                }
                Visit::End(_) => {}
            }
            Ok(())
        })?;
        let mut story = Story { overview, commands, earlier: 0, damage };
        self.complete(&mut story).map(|()| (story, spoken))
    }

    /// Adds the commands that have findings, and how each command began.
    fn complete(&self, Story { overview, commands, .. }: &mut Story) -> Result<()> {
        for (id, time) in overview.findings.all().filter_map(|finding| Some((finding.command()?, finding.time()))) {
            commands.entry(id, time);
        }
        self.find_openings(commands)
    }
}
