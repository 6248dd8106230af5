//! What an auditor asks, and all that they bring to it from outside the evidence.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow};
use rayon::prelude::{IntoParallelIterator, ParallelIterator};
use uuid::Uuid;

use super::anchors::{Anchor, AnchorKind};
use super::{Check, Reason};
use crate::event::{Label, Period, Time};
use crate::ledger::foreign::FileKind;
use crate::ledger::{Archive, Heads, Ledger, bundle};
use crate::plumbing::read_named;
use crate::receipt::anchor::time_stamp::Authorities;
use crate::receipt::{Checkpoint, Digest, Lineage, Note, Refusal, SegmentNumber};

/// Room for a few thousand checkpoints.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct Question {
    /// Its path may also be a bundle's, or that of another issuer's receipts.
    pub ledger: Ledger,
    pub provenance: Provenance,
    /// A key from the evidence itself is never this.
    pub trusted: Option<Lineage>,
    /// Narrows completeness only. Integrity is always checked in full.
    pub period: Period,
    pub authorities: Option<Authorities>,
    pub held: Held,
}

pub enum Provenance {
    /// A host's own ledger, or a copy of it.
    Host(Heads),
    /// An archive has only closed segments, and need not have their data keys.
    Archived(Uuid),
}

impl Question {
    /// The trusted keys are followed through the rotations that the evidence has.
    pub fn new(ledger: Ledger, provenance: Provenance, trusted: Option<Lineage>, period: Period) -> Result<Self> {
        let path = ledger.directory();
        let rotations = match FileKind::of(path)? {
            None => ledger.rotations().notes()?,
            Some(FileKind::Bundle) => {
                bundle::Reader::open(path).map_err(|error| error.in_file(path))?.0.rotation_notes()
            }
            Some(_) => Vec::new(),
        };
        let trusted = trusted.map(|trusted| trusted.through_notes(rotations));
        Ok(Self { ledger, provenance, trusted, period, authorities: None, held: Held::default() })
    }

    pub(super) fn is_archived(&self) -> bool {
        matches!(self.provenance, Provenance::Archived(_))
    }

    pub(super) fn heads(&self) -> Option<&Heads> {
        if let Provenance::Host(heads) = &self.provenance { Some(heads) } else { None }
    }
}

/// Checkpoints that were kept where the host could not rewrite them.
#[derive(Default)]
pub struct Held {
    pub(super) checkpoints: Vec<(Checkpoint, Anchor)>,
    /// Those that the trusted keys did not sign.
    pub(super) refused: Vec<Reason>,
    /// The archives that have nothing of this host.
    pub(super) empty: Vec<Label>,
    /// By the hash of their files, an archive's that the trusted keys signed. The evidence has the same files.
    opened: BTreeMap<[u8; 32], Checkpoint>,
}

impl Held {
    pub fn add_file(&mut self, path: &Path, trusted: &Lineage) -> Result<()> {
        let name = Label::new(path.display());
        let bytes = read_named(path, "the checkpoints", MAX_FILE_BYTES, |_| false)?.unwrap_or_default();
        let refuse = |why: &str| anyhow!("{name} is not what `witness checkpoint` prints: {why}");
        for note in Note::parse_all(&bytes).map_err(|why| refuse(&why))? {
            let segment =
                Checkpoint::claimed(&note).ok_or_else(|| refuse("the text above its signatures differs"))?.segment;
            self.add(
                segment,
                Checkpoint::open(&note, trusted),
                Anchor { kind: AnchorKind::File, by: name.clone(), at: None },
            );
        }
        Ok(())
    }

    /// Takes the checkpoints of these ledgers of an archive.
    pub fn add_archived(&mut self, archive: &Archive, ledgers: &[(Uuid, Ledger)], trusted: &Lineage) -> Result<()> {
        let before = self.checkpoints.len() + self.refused.len();
        for (_, ledger) in ledgers {
            let open = |name| {
                let bytes = ledger.checkpoint(name, &[])?.map(|stored| stored.note).unwrap_or_default();
                let at = jiff::Timestamp::try_from(ledger.checkpoint_file(name).metadata()?.modified()?)?;
                Ok((name.segment, Digest::of(&bytes), Checkpoint::open_file(&bytes, trusted), Time::from(at)))
            };
            let names = Vec::from_iter(ledger.checkpoints()?.0.into_keys());
            for (segment, digest, opened, at) in names.into_par_iter().map(open).collect::<Result<Vec<_>>>()? {
                self.opened.extend(opened.ok().map(|checkpoint| (*digest.bytes(), checkpoint)));
                let at = archive.is_dated.then_some(at);
                self.add(segment, opened, Anchor { kind: AnchorKind::Archive, by: archive.name.clone(), at });
            }
        }
        self.empty.extend((before == self.checkpoints.len() + self.refused.len()).then(|| archive.name.clone()));
        Ok(())
    }

    pub(super) fn is_nothing(&self) -> bool {
        self.checkpoints.is_empty() && self.refused.is_empty() && self.empty.is_empty()
    }

    /// The checkpoint in the file that has this hash, if its signatures have been checked.
    pub(super) fn opened(&self, file: Digest) -> Option<Checkpoint> {
        self.opened.get(file.bytes()).copied()
    }

    fn add(&mut self, segment: SegmentNumber, opened: Result<Checkpoint, Refusal>, anchor: Anchor) {
        match opened {
            Ok(checkpoint) => self.checkpoints.push((checkpoint, anchor)),
            Err(refusal) => {
                let text = format!("its checkpoint in {} {refusal}", anchor.by);
                self.refused.push(Reason::altered(Check::of_refusal(refusal, Check::Anchors), segment, text));
            }
        }
    }
}
