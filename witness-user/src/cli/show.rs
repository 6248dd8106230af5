//! `witness show`

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

use super::options::Places;
use super::progress::Progress;
use super::render::touches::Fullness;
use super::render::{Teller, json, receipts, tree};
use super::terminal::{self, BOLD, Output};
use crate::event::{CommandId, Role};
use crate::receipt::ReceiptId;
use crate::story::{Command, Covered, Located, Page, Reading};

const LEAST_ID_DIGITS: usize = 4;

/// Show one receipt, and its command's process tree with what each process touched
#[derive(Args)]
#[command(after_help = "Example:
  witness show db4c5bdd --all")]
pub struct Show {
    /// A receipt's id, or the start of it, as `witness log` prints it
    #[arg(value_parser = id_prefix)]
    id: String,
    /// List libraries and other routine files too, and spell out the agent's wrappers
    #[arg(long)]
    all: bool,
    /// One JSON object: the signed receipt and its events
    #[arg(long)]
    json: bool,
    /// Do not mask credentials in command lines
    #[arg(long)]
    reveal: bool,
}

pub fn id_prefix(typed: &str) -> Result<String, &'static str> {
    let typed = typed.trim().to_ascii_lowercase();
    let digits = typed.strip_prefix("urn:receipt:").unwrap_or(&typed).replace('-', "");
    let is_id = (LEAST_ID_DIGITS..=32).contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_id.then_some(digits).ok_or("give at least the first four hex digits of an id from `witness log`")
}

pub fn find(reading: &Reading, id: &str) -> Result<Located> {
    let _progress = Progress::of(&reading.ledger);
    let (found, damage) = reading.locate(id)?;
    match (&found[..], damage) {
        ([only], _) => Ok(*only),
        ([], Some(damage)) => Err(damage),
        ([], None) => bail!("no receipt's id starts with {}: `witness log` lists the ids", id),
        (several, _) => {
            let ids: Vec<_> = several.iter().take(5).map(|found| found.id.0.to_string()).collect();
            bail!("{} ids start with {}: give more of one, such as {}", several.len(), id, ids.join(", "))
        }
    }
}

impl Show {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let (reading, teller) = (places.reading(self.reveal)?, Teller::new(self.reveal));
        let found = find(&reading, &self.id)?;
        let mut output = terminal::stdout_for(self.json);
        let command =
            reading.with_receipt(found, |page, covered| self.write_receipt(&mut output, page, covered, &teller))?;
        output.flush()?;
        let progress = Progress::of(&reading.ledger);
        let (command, damage) = command.map_or(Ok((None, None)), |id| reading.command(id))?;
        drop(progress);
        command.iter().try_for_each(|command| self.write_command(&mut output, command, found.id, &teller))?;
        output.flush()?;
        teller.discloser.explain(places);
        Ok(terminal::after_damage(damage))
    }

    /// Returns the command whose tree should follow, if the receipt is about just one.
    fn write_receipt(
        &self,
        output: &mut Output,
        page: &Page,
        covered: &Covered,
        teller: &Teller,
    ) -> Result<Option<CommandId>> {
        if self.json {
            let events = page.events_of(covered).map(|it| json::EventLine::new(it, None, &teller.discloser)).collect();
            json::write(output, &json::Shown { receipt: crate::event::json::parse(&covered.line)?, events })?;
            return Ok(None);
        }
        receipts::write_full(output, page, covered, &teller.discloser)?;
        // An agent's tree has all that it has ever done, which says nothing of one file.
        let is_exec = covered.is_exec();
        let actors = covered.events.iter().map(|numbered| numbered.event.actor.as_ref());
        let mut commands =
            actors.map(|actor| actor.filter(|it| is_exec || it.role != Role::Agent).map(|it| it.command));
        Ok(commands.next().flatten().filter(|first| commands.all(|other| other == Some(*first))))
    }

    /// For an exec, only what led to it and what came of it.
    fn write_command(&self, output: &mut Output, command: &Command, id: ReceiptId, teller: &Teller) -> Result<()> {
        let asked = command.programs.iter().position(|it| it.started.as_ref().is_some_and(|it| it.receipt == id));
        let mut is_wanted = Vec::with_capacity(command.programs.len());
        for (index, program) in command.programs.iter().enumerate() {
            let is_asked = asked.is_none_or(|asked| asked == 0 || asked == index);
            is_wanted.push(is_asked || program.parent.is_some_and(|parent| is_wanted[parent]));
        }
        let by = command.run_by.as_ref().map(|by| format!(", run by pid {} {}", by.process.pid, by.name()));
        writeln!(output, "\n{BOLD}Command{BOLD:#}{}", by.unwrap_or_default())?;
        tree::write(
            output,
            command,
            |index| is_wanted[index],
            if self.all { Fullness::EVERYTHING } else { Fullness::FULL },
            teller,
        )
    }
}
