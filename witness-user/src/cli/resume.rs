//! `witness resume`

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::options::Places;
use super::render::joined;
use super::terminal::say;
use crate::plumbing::sudo_user;
use crate::recorder::control;

/// Thaw a scope that the charter has paused. It is recorded, with who asked
#[derive(Args)]
#[command(
    after_help = "The command that was paused may go on as it was doing. Any other is held to the charter afresh.

Example:
  witness log --findings && sudo witness resume"
)]
pub struct Resume {
    /// Its label, or the name of its unit or cgroup, or its uid; needed if several are paused
    scope: Option<String>,
}

impl Resume {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        crate::plumbing::require_root("resume a scope")?;
        let recorders = control::ask(&places.ledger())?.into_iter().collect::<Result<Vec<_>>>()?;
        ensure!(!recorders.is_empty(), "no recorder is running, so a scope would go on unwatched: start one first");
        let paused = Vec::from_iter(recorders.into_iter().flat_map(|status| status.paused));
        let mut meant =
            Vec::from_iter(paused.iter().filter(|it| self.scope.as_ref().is_none_or(|name| it.is_scope_called(name))));
        meant.dedup();
        match meant[..] {
            [scope] => {
                control::resume(&places.ledger(), scope, sudo_user())?;
                say("witness", format_args!("resumed {scope}"));
                Ok(ExitCode::SUCCESS)
            }
            [] if paused.is_empty() => bail!("no scope is paused"),
            _ => bail!("name one of the scopes that are paused: {}", joined(&paused)),
        }
    }
}
