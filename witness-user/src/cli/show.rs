//! `witness show`

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

use super::options::Places;
use super::progress::Progress;
use super::render::arguments::Discloser;
use super::render::{commands, json, receipts};
use super::terminal::{self, Output};
use crate::event::Kind;
use crate::receipt::{ReceiptId, SegmentNumber};
use crate::story::{Command, Commands, Covered, Filter, Page, Reading, Visit};

const LEAST_ID_DIGITS: usize = 4;

/// Show one command or receipt in full
#[derive(Args)]
pub struct Show {
    /// A receipt's id, or the start of it, as `witness log` prints it
    #[arg(value_parser = id_prefix)]
    id: String,
    /// One JSON object: the signed receipt and its events
    #[arg(long)]
    json: bool,
    /// Do not mask credentials in command lines
    #[arg(long)]
    reveal: bool,
}

fn id_prefix(typed: &str) -> Result<String, &'static str> {
    let typed = typed.trim().to_ascii_lowercase();
    let digits = typed.strip_prefix("urn:receipt:").unwrap_or(&typed).replace('-', "");
    let is_id = (LEAST_ID_DIGITS..=32).contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_id.then_some(digits).ok_or("give at least the first four hex digits of an id from `witness log`")
}

impl Show {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let mut reading = places.reading(self.reveal)?;
        let (id, segment, is_exec) =
            self.find(&Reading { filter: Filter { kinds: vec![Kind::Exec], ..Filter::default() }, ..reading.clone() })?;
        // A command can outlive its segment.
        reading.segments.retain(|later| *later == segment || is_exec && !self.json && *later > segment);
        let mut discloser = Discloser::new(self.reveal);
        let mut output = if self.json { terminal::raw_stdout() } else { terminal::stdout() };
        let (mut commands, mut shown) = (Commands::default(), None);
        let damage = reading.visit(|visit| {
            let Visit::Page(page) = visit else { return Ok(()) };
            if let Some(covered) = page.receipts.iter().find(|covered| covered.receipt.id == id) {
                self.write_receipt(&mut output, page, covered, &mut discloser)?;
            }
            for recorded in page.events().into_iter().filter(|_| is_exec) {
                let command = |commands: &Commands| recorded.event.actor.as_ref().and_then(|actor| commands.of(actor));
                let is_shown = shown.is_some() && command(&commands) == shown;
                commands.add(recorded, is_shown || recorded.event.detail.kind() == Kind::Fork);
                if recorded.receipt.id == id {
                    shown = command(&commands);
                }
            }
            Ok(())
        })?;
        if let Some(index) = shown.filter(|_| !self.json) {
            write_command(&mut output, &commands.into_list(), index, &mut discloser)?;
        }
        output.flush()?;
        discloser.explain(places);
        Ok(terminal::after_damage(damage))
    }

    /// The receipt's whole id, its segment, and whether it is an exec's.
    fn find(&self, reading: &Reading) -> Result<(ReceiptId, SegmentNumber, bool)> {
        let (mut found, _progress) = (Vec::new(), Progress::of(&reading.ledger));
        let damage = reading.visit(|visit| {
            if let Visit::Page(page) = visit {
                let receipts = page.receipts.iter().map(|covered| &covered.receipt);
                let matches = receipts.filter(|receipt| receipt.id.0.simple().to_string().starts_with(&self.id));
                found.extend(
                    matches.map(|receipt| (receipt.id, page.segment.number, receipt.statement().arguments.is_some())),
                );
            }
            Ok(())
        })?;
        match (&found[..], damage) {
            ([only], _) => Ok(*only),
            ([], Some(damage)) => Err(damage),
            ([], None) => bail!("no receipt's id starts with {}: `witness log` lists the ids", self.id),
            (several, _) => {
                let ids: Vec<_> = several.iter().take(5).map(|(id, ..)| id.0.to_string()).collect();
                bail!("{} ids start with {}: give more of one, such as {}", several.len(), self.id, ids.join(", "))
            }
        }
    }

    fn write_receipt(
        &self,
        output: &mut Output,
        page: &Page,
        covered: &Covered,
        discloser: &mut Discloser,
    ) -> Result<()> {
        if !self.json {
            return receipts::write_full(output, page, covered);
        }
        let events = page.events_of(covered).map(|recorded| json::EventLine::new(recorded, None, discloser)).collect();
        json::write(output, &json::Shown { receipt: serde_json::from_slice(&covered.line)?, events })
    }
}

fn write_command(output: &mut Output, list: &[Command], index: usize, discloser: &mut Discloser) -> Result<()> {
    let children: Vec<_> = list.iter().filter(|command| command.parent == Some(index)).collect();
    commands::write_full(output, &list[index], list[index].parent.map(|parent| &list[parent]), &children, discloser)
}
