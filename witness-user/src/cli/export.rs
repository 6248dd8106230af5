//! `witness export`

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use tempfile::NamedTempFile;

use super::options::Places;
use super::progress::Progress;
use super::render::counted;
use super::terminal;

use crate::ledger::keys::{SIGNING_PUBLIC, identity_pem};
use crate::ledger::{Ledger, ReadError};
use crate::receipt::{Identity, SegmentNumber};

/// Write the chains out for other tools. Events and sealed arguments stay in the ledger
#[derive(Args)]
#[command(after_help = "Example:
  witness export --format agent-receipts --output chains")]
pub struct Export {
    #[arg(long, value_enum, default_value = "agent-receipts")]
    format: Format,
    /// Gets CHAIN.jsonl and CHAIN.pub for each segment, and witness.pub
    #[arg(long, value_name = "DIR", default_value = "witness-export")]
    output: PathBuf,
}

#[derive(Clone, ValueEnum)]
enum Format {
    /// One signed Agent Receipts credential a line
    AgentReceipts,
}

impl Export {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let (Format::AgentReceipts, ledger) = (&self.format, places.ledger());
        let segments = ledger.existing_segments()?;
        let trusted = places.keys().lineage()?.map(|lineage| lineage.first().identity.clone());
        fs::create_dir_all(&self.output).with_context(|| format!("cannot create {}", self.output.display()))?;
        let (mut issuers, mut damage) = (Vec::new(), ledger.first_hole()?);
        let progress = Progress::of(&ledger);
        for segment in segments {
            match self.write_chain(&ledger, segment) {
                Ok(issuer) => issuers.push(issuer),
                Err(ReadError::Unreadable(error)) => return Err(error),
                Err(damaged) => drop(damage.get_or_insert(damaged.in_segment(segment))),
            }
        }
        drop(progress);
        if trusted.is_none() {
            terminal::say(
                "witness",
                "the keys directory has no witness.pub, so the exported one is only the ledger's claim",
            );
        }
        if let Some(identity) = trusted.as_ref().or(issuers.first()) {
            self.write_key(SIGNING_PUBLIC, identity)?;
        }
        terminal::say(
            "witness",
            format_args!("wrote {} to {}", counted(issuers.len() as u64, "chain"), self.output.display()),
        );
        Ok(terminal::after_damage(damage))
    }

    /// Returns the issuer that the chain names.
    fn write_chain(&self, ledger: &Ledger, segment: SegmentNumber) -> Result<Identity, ReadError> {
        let mut reader = ledger.read(segment)?;
        let (issuer, start) = (reader.claimed_issuer()?, reader.claimed_start_alone()?);
        // Not the `chain_id` as it stands: in a forged ledger that could be any path.
        let name = segment.chain_id(start.ledger);
        let cannot_write = |error: io::Error| ReadError::Unreadable(self.cannot_write(error));
        // Private, as the ledger is: receipts name files and programs.
        let mut file = BufWriter::new(NamedTempFile::new_in(&self.output).map_err(cannot_write)?);
        reader.each_row(|row| file.write_all(&row.lines()?).map_err(cannot_write))?;
        let file = file.into_inner().map_err(|error| cannot_write(error.into_error()))?;
        (self.publish(file, &format!("{name}.jsonl")).and_then(|()| self.write_key(&format!("{name}.pub"), &issuer)))
            .map_err(ReadError::Unreadable)?;
        Ok(issuer)
    }

    fn write_key(&self, name: &str, identity: &Identity) -> Result<()> {
        let write = || {
            let mut file = NamedTempFile::new_in(&self.output)?;
            file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            file.write_all(identity_pem(identity).as_bytes()).map(|()| file)
        };
        self.publish(write().map_err(|error| self.cannot_write(error))?, name)
    }

    /// An earlier export may be the only good copy of a ledger that has been altered since, so it is only extended.
    fn publish(&self, mut file: NamedTempFile, name: &str) -> Result<()> {
        let path = self.output.join(name);
        ensure!(
            extends(file.as_file_mut(), &path).with_context(|| format!("cannot read {}", path.display()))?,
            "{} holds something that this ledger does not: keep it, and choose another --output",
            path.display()
        );
        file.persist(path).map(drop).map_err(|error| self.cannot_write(error.error))
    }

    fn cannot_write(&self, error: io::Error) -> anyhow::Error {
        anyhow::anyhow!("cannot write to {}: {error}: choose another directory with --output", self.output.display())
    }
}

fn extends(new: &mut File, old: &Path) -> io::Result<bool> {
    let mut old = match File::open(old) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        file => BufReader::new(file?),
    };
    new.rewind()?;
    let mut same_place = Vec::new();
    while let chunk @ [_, ..] = old.fill_buf()? {
        same_place.clear();
        Read::take(&*new, chunk.len() as u64).read_to_end(&mut same_place)?;
        if chunk != same_place {
            return Ok(false);
        }
        old.consume(same_place.len());
    }
    Ok(true)
}
