//! `witness verify`

mod archive;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::options::{Places, Times};
use super::progress::Progress;
use super::render::audit::{write_json, write_text};
use super::terminal;
use crate::audit::{self, Check, Outcome, Provenance, Question, Reason, Verdict};
use crate::event::Label;
use crate::ledger::Ledger;
use crate::ledger::keys::{read_pem_file, read_trusted};
use crate::receipt::Lineage;
use crate::receipt::anchor::time_stamp::Authorities;
use archive::{Source, Wanted};

/// Check that the record is intact and complete, and how far it is anchored
#[derive(Args)]
#[command(after_help = "Exit status:
  0  intact and complete, under a trusted key
  1  not intact
  2  could not run
  3  nothing was found altered, but something is unproven

--since and --until narrow the question of completeness. Integrity is always checked in full.

Examples:
  witness verify --against monday.checkpoint --tsa-ca authority.pem
  witness verify incident.bundle --key host.keys
  witness verify s3://audit/fleet --key one.keys --key other.keys")]
pub struct Verify {
    /// In place of --ledger: a ledger, a bundle, an archive's directory or URL, or another issuer's receipts
    path: Option<PathBuf>,
    /// Public keys to trust, in place of the keys directory's: witness.pub, witness-pq.pub, or `witness keys show`
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Prove that the ledger extends the checkpoints in this file, or in this archive
    #[arg(long, value_name = "FILE|URL")]
    against: Vec<PathBuf>,
    /// Certificates of the time-stamp authorities to trust, or of their roots
    #[arg(long, value_name = "FILE")]
    tsa_ca: Vec<PathBuf>,
    #[command(flatten)]
    times: Times,
    /// One JSON object
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let trusted = match &self.key[..] {
            [] => Vec::from_iter(places.keys().lineage()?),
            files => read_trusted(files)?.into_iter().map(Lineage::from).collect(),
        };
        let (path, authorities) = (self.path.as_ref().unwrap_or(&places.ledger), self.authorities()?);
        // Moving a host's own ledger into an archive's shape must not free it from its heads.
        let may_be_archive = self.path.is_some() && places.keys().heads().id_at(&Ledger::at(path))?.is_none();
        let verdicts = match may_be_archive.then(|| Source::holding_hosts(path)).transpose()?.flatten() {
            Some(source) => self.check_archive(&source, &trusted, authorities)?,
            None => {
                ensure!(trusted.len() <= 1, "only an archive has several hosts: give the keys of one");
                let (heads, period) = (Provenance::Host(places.keys().heads()), self.times.period()?);
                let question = Question::new(Ledger::at(path), heads, trusted.into_iter().next(), period)?;
                vec![(None, self.check(Question { authorities, ..question })?)]
            }
        };
        terminal::unless_closed(if self.json { write_json(&verdicts) } else { write_text(&verdicts) })?;
        Ok(ExitCode::from(match verdicts.iter().map(|(_, verdict)| verdict.outcome()).max() {
            Some(Outcome::Proven) => 0,
            Some(Outcome::Altered) => 1,
            Some(Outcome::Unproven) | None => 3,
        }))
    }

    fn authorities(&self) -> Result<Option<Authorities>> {
        let mut authorities = Authorities::default();
        for file in &self.tsa_ca {
            let pem = read_pem_file(file, "the certificates")?;
            authorities.add(&pem).with_context(|| format!("{} is not an authority's certificate", file.display()))?;
        }
        Ok((!self.tsa_ca.is_empty()).then_some(authorities))
    }

    fn check(&self, mut question: Question) -> Result<Verdict> {
        for against in &self.against {
            let trusted = question.trusted.as_ref().context("--against needs a trusted key: give --key")?;
            if against.is_dir() || Source::is_url(against) {
                let host = trusted.host();
                let (archive, _copy) = Source::at(against)?.fetch(&host, Wanted::Checkpoints)?;
                question.held.add_archived(&archive, &archive.ledgers(&host)?, trusted)?;
            } else {
                question.held.add_file(Path::new(against), trusted)?;
            }
        }
        let _progress = Progress::of(&question.ledger);
        audit::verify(&question)
    }

    fn check_archive(
        &self,
        source: &Source,
        trusted: &[Lineage],
        authorities: Option<Authorities>,
    ) -> Result<Vec<(Option<Label>, Verdict)>> {
        ensure!(
            self.against.is_empty() || source.ledger.is_some(),
            "--against is for one ledger: name its HOST/LEDGER"
        );
        let (mut verdicts, mut is_used) = (Vec::new(), vec![false; trusted.len()]);
        for host in source.hosts()? {
            let (archive, _copy) = source.fetch(&host, Wanted::All)?;
            for (id, ledger) in
                archive.ledgers(&host)?.into_iter().filter(|(id, _)| source.ledger.is_none_or(|it| it == *id))
            {
                let rotations = ledger.rotations().read()?;
                let lineages = trusted.iter().map(|keys| keys.clone().through(&rotations));
                let (places, keys): (Vec<_>, Vec<_>) = lineages.enumerate().filter(|(_, it)| it.host() == host).unzip();
                places.into_iter().for_each(|place| is_used[place] = true);
                let keys = keys.into_iter().next();
                let mut question = Question::new(ledger.clone(), Provenance::Archived(id), keys, self.times.period()?)?;
                if let Some(keys) = &question.trusted {
                    question.held.add_archived(&archive, &[(id, ledger)], keys)?;
                }
                let mut verdict = self.check(Question { authorities: authorities.clone(), ..question })?;
                let doubt =
                    "If others could write to this directory, the latest segments could have been removed unnoticed.";
                verdict.notes.extend((!archive.is_dated).then(|| Label::new(doubt)));
                verdicts.push((Some(Label::new(format_args!("{host}/{id}"))), verdict));
            }
        }
        ensure!(!verdicts.is_empty(), "there is no ledger in {source}");
        // The keys directory is this machine's, which need not be one of the hosts.
        for (keys, _) in trusted.iter().zip(is_used).filter(|(_, is_used)| !is_used && !self.key.is_empty()) {
            let text = format!("the archive has no ledger by {}", keys.last().identity.did());
            let reasons = vec![Reason::new(Outcome::Unproven, Check::Completeness, text)];
            verdicts.push((Some(Label::new(keys.host())), Verdict { reasons, ..Verdict::default() }));
        }
        Ok(verdicts)
    }
}
