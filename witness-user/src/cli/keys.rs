//! `witness keys`

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::json;

use super::options::Places;
use super::render::json;
use super::terminal;
use crate::ledger::keys::{identity_pem, post_quantum_pem};

/// Show the public keys, or replace the signing keys
#[derive(Subcommand)]
#[command(after_help = "Example:
  witness keys show > host.keys")]
pub enum KeysCommand {
    /// Print the public keys. The output is a file for `witness verify --key`
    #[command(after_help = "Example:
  witness keys show > host.keys")]
    Show {
        /// One JSON object
        #[arg(long)]
        json: bool,
    },
    /// Sign with new keys from now on. Any public key, old or new, still verifies the whole ledger
    #[cfg(feature = "record")]
    #[command(after_help = "Example:
  sudo witness keys rotate")]
    Rotate,
}

impl KeysCommand {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        match self {
            Self::Show { json } => show(places, json)?,
            #[cfg(feature = "record")]
            Self::Rotate => {
                let new = crate::recorder::upkeep::rotate(&places.settings()?)?;
                terminal::say(
                    "witness",
                    format_args!("signing as {} from now on; the old private keys are gone", new.did()),
                );
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn show(places: &Places, as_json: bool) -> Result<()> {
    let absent =
        || format!("there are no keys in {}: a recorder makes them, or name them with --keys", places.keys.display());
    let (lineage, mut output) = (places.keys().lineage()?.with_context(absent)?, terminal::raw_stdout());
    let (current, earlier) = (lineage.last(), &lineage.generations()[..lineage.generations().len() - 1]);
    let retired = Vec::from_iter(earlier.iter().map(|generation| generation.identity.did()));
    let (classical, post_quantum) =
        (identity_pem(&current.identity), current.post_quantum.as_ref().map(post_quantum_pem));
    if as_json {
        let (host, issuer) = (lineage.host(), current.identity.did());
        let keys = json!({ "host": host, "issuer": issuer, "retired": retired, "ed25519": classical, "ml_dsa_65": post_quantum });
        json::write(&mut output, &keys)?;
    } else {
        writeln!(output, "Host     {}\nIssuer   {}", lineage.host(), current.identity.did())?;
        retired.iter().try_for_each(|did| writeln!(output, "Retired  {did}"))?;
        write!(output, "\nEd25519, for receipts and checkpoints\n{classical}")?;
        post_quantum.iter().try_for_each(|pem| write!(output, "\nML-DSA-65, for checkpoints\n{pem}"))?;
    }
    Ok(output.flush()?)
}
