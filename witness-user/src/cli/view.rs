//! The views of a story that are printed as text.

use std::io::Write;

use anyhow::Result;
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};

use super::progress::Progress;
use super::render::findings::{self, Room};
use super::render::touches::Fullness;
use super::render::{Teller, brief, contacts, summary, tree};
use super::terminal::DIM;
use crate::rules::Topic;
use crate::story::{Command, Contact, Depth, Filter, Reading, Story, Subject};

/// The default view has no more, findings apart.
const SCREEN_LINES: usize = 40;
const CAVEAT_LINES: usize = 4;
const TREES_AT_ONCE: usize = 16;
/// For one address.
const VISIT_LINES: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// What fits a screen.
    Brief,
    /// Every command.
    Commands,
    /// Trees, unless they would be long.
    #[cfg(feature = "record")]
    Fitting,
    Everything,
}

pub struct View<'a> {
    filter: &'a Filter,
    length: Length,
    pub story: Story,
    pub teller: Teller,
}

impl<'a> View<'a> {
    pub fn read(reading: &'a Reading, length: Length, reveal: bool) -> Result<Self> {
        let filter = &reading.filter;
        let depth = match filter.subject {
            Some(Subject::Findings | Subject::Topic(_)) => Depth::Findings,
            _ if length == Length::Brief && filter.takes_whole_commands() && filter.scopes.is_empty() => Depth::Latest,
            _ => Depth::Whole,
        };
        let _progress = Progress::of(&reading.ledger);
        let story = reading.tell(depth)?;
        Ok(Self { filter, length, teller: Teller::of(&story.overview, filter.period, reveal), story })
    }

    pub fn write(&self, output: &mut impl Write) -> Result<()> {
        let (Self { filter, story, teller, .. }, overview) = (self, &self.story.overview);
        let totals =
            filter.subject.map_or_else(|| format!(": {}", summary::totals(overview, filter)), |_| String::new());
        writeln!(output, "{}{totals}.", summary::extent(overview, &teller.clock))?;
        let most = if self.length == Length::Brief { CAVEAT_LINES } else { usize::MAX };
        let caveats = summary::caveats(overview, filter, most, &teller.clock);
        caveats.iter().try_for_each(|line| writeln!(output, "{line}"))?;
        if let Some(subject) = filter.subject {
            return self.answer(output, subject);
        }
        if overview.findings.all().len() > 0 {
            writeln!(output)?;
            findings::write(
                output,
                story,
                if self.length == Length::Everything { Room::ENDLESS } else { Room::LITTLE },
                teller,
            )?;
        }
        // The verdict, the summary and the blank lines.
        self.write_commands(output, (SCREEN_LINES - 4).saturating_sub(caveats.len()))
    }

    fn write_commands(&self, output: &mut impl Write, room: usize) -> Result<()> {
        let (Self { filter, story, teller, .. }, commands) = (self, self.story.listed());
        let fullness = match self.length {
            Length::Everything => Some(Fullness::EVERYTHING),
            Length::Commands => None,
            // The question was about files, so each is named.
            _ if !filter.paths.is_empty() => {
                Some(Fullness { argument_bytes: Fullness::FOLDED.argument_bytes, ..Fullness::EVERYTHING })
            }
            #[cfg(feature = "record")]
            Length::Fitting => {
                let programs: usize = commands.iter().map(|command| command.programs.len()).sum();
                (programs <= SCREEN_LINES / 2).then_some(Fullness::FOLDED)
            }
            Length::Brief => (!filter.takes_whole_commands()).then_some(Fullness::FOLDED),
        };
        let Some(fullness) = fullness else {
            writeln!(output)?;
            return match self.length {
                Length::Commands => brief::write_all(output, &commands, teller),
                _ => brief::write_latest(output, story, room, teller),
            };
        };
        let is_shown = |it: &&&Command| fullness.routine || !filter.takes_whole_commands() || !it.is_launcher();
        let draw = |command: &&Command| {
            let mut drawn = vec![b'\n'];
            tree::write(&mut drawn, command, |index| command.programs[index].wanted, fullness, teller).map(|()| drawn)
        };
        for commands in commands.chunks(TREES_AT_ONCE) {
            let trees = commands.par_iter().filter(is_shown).map(draw).collect::<Result<Vec<_>>>()?;
            trees.iter().try_for_each(|tree| output.write_all(tree))?;
        }
        if !fullness.routine && !commands.is_empty() {
            writeln!(
                output,
                "\n{DIM}Routine paths are counted and large trees are folded: `witness log --all` has every file.{DIM:#}"
            )?;
        }
        Ok(())
    }

    fn answer(&self, output: &mut impl Write, subject: Subject) -> Result<()> {
        let (Self { story, teller, .. }, is_all) = (self, self.length == Length::Everything);
        if subject != Subject::Network {
            writeln!(output)?;
        }
        let is_answered = match subject {
            Subject::Network => {
                let contacts = Contact::all_of(&story.listed());
                contacts::write(output, &contacts, if is_all { usize::MAX } else { VISIT_LINES }, teller)?;
                !contacts.is_empty()
            }
            Subject::Changes => {
                let fullness = if is_all { Fullness::EVERYTHING } else { Fullness::FOLDED };
                let mut write =
                    |any, command: &&_| anyhow::Ok(any | tree::write_flat(output, command, fullness, teller)?);
                story.listed().iter().try_fold(false, &mut write)?
            }
            _ => findings::write(output, story, if is_all { Room::ENDLESS } else { Room::MUCH }, teller)?,
        };
        let remark = match subject {
            Subject::Changes if is_answered && !is_all => {
                "The agent's own state is left out, and --all has every file."
            }
            _ if is_answered => return Ok(()),
            Subject::Changes => "No file was changed, but for routine ones, which --all lists.",
            Subject::Network => "\nNo connection was made, and nothing was listened on.",
            Subject::Topic(Topic::Secrets) => "No rule found a credential read or sought.",
            Subject::Topic(Topic::Persistence) => {
                "No rule found anything set to run again, or the agent's setup changed."
            }
            Subject::Findings => "There are no findings.",
        };
        Ok(writeln!(output, "{remark}")?)
    }
}
