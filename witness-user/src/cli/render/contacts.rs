//! Each address, and who reached it.

use std::io::Write;

use anyhow::Result;

use super::brief::TITLE_BYTES;
use super::{Teller, counted, joined};
use crate::cli::terminal::{BAD, BOLD, DIM, WARNING};
use crate::event::Kind;
use crate::story::Contact;

pub fn title(contact: &Contact) -> String {
    let names = if contact.names.is_empty() { String::new() } else { format!(" ({})", joined(&contact.names)) };
    format!("{} {}{names}", contact.protocol, contact.address)
}

/// With the latest `most` visits to each.
pub fn write(output: &mut impl Write, contacts: &[Contact], most: usize, teller: &Teller) -> Result<()> {
    for contact in contacts {
        let what = if contact.kind == Kind::Listen { "listened on" } else { "contacted" };
        writeln!(output, "\n{what} {BOLD}{}{BOLD:#}, {}", title(contact), counted(contact.count(), "time"))?;
        let earlier = contact.visits.len().saturating_sub(most);
        if earlier > 0 {
            writeln!(
                output,
                "{}{DIM}{}, which --all lists{DIM:#}",
                teller.indent(),
                counted(earlier as u64, "earlier line")
            )?;
        }
        for (command, program, call, seen) in &contact.visits[earlier..] {
            let findings =
                if seen.findings.is_empty() { String::new() } else { format!("[{}]  ", joined(&seen.findings)) };
            let error = call.error.as_ref().map_or_else(String::new, |error| format!("failed ({error})  "));
            let (time, id) = (teller.time(seen.time), Teller::id(command).unwrap_or_default());
            let name = program.actor.name();
            let title =
                if command.is_agent() { "the agent itself".into() } else { teller.marked_title(command, TITLE_BYTES) };
            let notes = format!("{BAD}{findings}{BAD:#}{WARNING}{error}{WARNING:#}");
            writeln!(output, "{time}  {DIM}{id:<8}{DIM:#}  {notes}{name} {DIM}in{DIM:#} {title}")?;
        }
    }
    Ok(())
}
