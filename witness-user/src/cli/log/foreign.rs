//! `witness log --receipts` on the chains of another issuer.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};

use crate::cli::render::json;
use crate::cli::render::receipts::{Row, Table};
use crate::cli::terminal;
use crate::ledger::ReadError;
use crate::ledger::foreign::{self, FileKind, ForeignRow};
use crate::receipt::foreign::Foreign;
use crate::story::Filter;

pub fn list(path: &Path, kind: FileKind, filter: &Filter, as_json: bool) -> Result<ExitCode> {
    let mut output = terminal::stdout_for(as_json);
    let (mut table, mut damage) = (Table::default(), None);
    let take = |stored: Vec<ForeignRow>| {
        for ForeignRow { number, json, .. } in stored {
            match Foreign::parse(&json).and_then(|receipt| Row::of_foreign(&receipt)) {
                Err(why) => _ = damage.get_or_insert(anyhow!("entry {number} is not a receipt: {why}")),
                Ok(row)
                    if !row
                        .passes(filter)
                        .context("only --since, --until, --action, --risk and --status apply here")? => {}
                Ok(_) if as_json => json::line(&mut output, &json)?,
                Ok(row) => table.rows.push(row),
            }
        }
        Ok(true)
    };
    match foreign::each_chunk(path, kind, take) {
        Err(ReadError::Unreadable(error)) => return Err(error),
        read => damage = damage.or(read.err().map(|damaged| damaged.in_file(path))),
    }
    if !as_json {
        table.write(&mut output)?;
    }
    output.flush()?;
    Ok(terminal::after_damage(damage))
}
