//! From a reading to its story.

use anyhow::Result;

use super::{Command, Commands, Overview, Reading, Visit};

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

impl Reading {
    pub fn tell(&self, depth: Depth) -> Result<Story> {
        let depth = if self.is_bundle { Depth::Whole } else { depth };
        let (mut overview, mut damage) = if depth == Depth::Whole { Default::default() } else { self.overview()? };
        let (mut commands, mut earlier) = (Commands::default(), 0);
        match depth {
            Depth::Findings => {}
            Depth::Latest => {
                damage = damage.or(self.gather_latest(&mut commands, overview.tally.stored)?);
                let begun = commands.all_mut().filter(|command| command.wanted && command.opening.is_some()).count();
                earlier = overview.tally.commands.saturating_sub(begun as u64);
            }
            Depth::Whole => damage = self.gather(&mut commands, &mut overview)?,
        }
        for (id, time) in overview.findings.all().filter_map(|finding| Some((finding.command()?, finding.time()))) {
            commands.entry(id, time);
        }
        self.find_openings(&mut commands)?;
        Ok(Story { overview, commands, earlier, damage })
    }

    fn gather(&self, commands: &mut Commands, overview: &mut Overview) -> Result<Option<anyhow::Error>> {
        self.visit(|visit| {
            match visit {
                Visit::Begin(segment) => overview.begin(segment, &self.filter),
                Visit::Page(page) => {
                    for (recorded, passes) in page.for_story(&self.filter) {
                        overview.add(recorded, &self.filter, passes);
                        commands.add(recorded, passes);
                    }
                }
                Visit::End(_) => {}
            }
            Ok(())
        })
    }
}
