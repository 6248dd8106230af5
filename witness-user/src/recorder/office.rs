//! Starting, filling and closing one writer's segments.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use uuid::Uuid;

use super::Settings;
use super::alerts::Alerts;
use super::board::{Board, LastReceipt};
use super::couriers::Couriers;
use super::delivery::Source;
use super::survey::{Since, Survey};
use crate::event::{Label, Observation, Time};
use crate::ledger::access::{self, LedgerDirectory};
use crate::ledger::keys::{Keys, KeysLock, SystemEntropy, WriterKeys};
use crate::ledger::{CheckpointName, Ledger, ReadError, SegmentWriter};
use crate::receipt::merkle::{Frontier, Root};
use crate::receipt::seal::DataKey;
use crate::receipt::{
    Chain, Checkpoint, Digest, Draft, End, Entropy, Entry, FORMAT, Grouper, Head, Privacy, SegmentNumber, Signers,
    Start, Stop, Upkeep,
};
use crate::rules::Rules;
use crate::sensor::Host;

const MAX_SEGMENT_BYTES: u64 = 128 << 20;
/// A head costs as much as a commit, so in a busy second only the first and the last commit get one.
const HEAD_INTERVAL: Duration = Duration::from_secs(1);
const DAY_MICROSECONDS: i64 = 86_400 * 1_000_000;

/// What stays the same from one segment to the next.
pub struct Office {
    pub ledger: Ledger,
    pub keys: Keys,
    pub board: Board,
    pub alerts: Alerts,
    pub couriers: Couriers,
    /// For the next segment.
    pub rules: Arc<Rules>,
    id: Uuid,
    directory: LedgerDirectory,
    writer_keys: WriterKeys,
    survey: Survey,
    /// The roots of ended segments that still lack a last checkpoint, so that each is read once. `None` if damaged.
    unclosed: BTreeMap<SegmentNumber, Option<Root>>,
    privacy: Privacy,
    host: Host,
    checkpoint_every: Duration,
    first_segment: Option<SegmentNumber>,
    /// The last head could not be written.
    head_is_behind: bool,
    unwritten_head: Option<Head>,
    next_head_at: Instant,
}

pub struct OpenSegment {
    pub number: SegmentNumber,
    writer: SegmentWriter,
    chain: Chain,
    grouper: Grouper,
    rules: Arc<Rules>,
    /// The midnight, UTC, at which it rolls.
    pub expires: Time,
    /// How many receipts its latest checkpoint covers, and when that was made or last tried.
    checkpointed: (u64, Instant),
}

impl OpenSegment {
    pub fn is_due(&self, now: Time) -> bool {
        now >= self.expires || self.writer.bytes() >= MAX_SEGMENT_BYTES
    }

    /// Receipts that have been signed, whether or not they were stored.
    pub fn length(&self) -> u64 {
        self.chain.length()
    }

    pub fn drafts(&mut self, observations: Vec<Observation>) -> Vec<Vec<Draft>> {
        self.grouper.batches(observations)
    }
}

impl Office {
    /// Makes sure of the keys and the ledger, and returns still holding the keys' lock.
    pub fn open(host: Host, settings: Settings, rules: Arc<Rules>, board: Board) -> Result<(Self, KeysLock)> {
        let (ledger, keys) = (Ledger::at(settings.ledger), Keys::at(settings.keys));
        let foreign = || {
            format!(
                "the ledger in {} was not signed with the key in {}: name its keys with --keys, or another --ledger",
                ledger.directory().display(),
                keys.directory().display()
            )
        };
        ensure!(
            !std::path::absolute(keys.directory())?.starts_with(std::path::absolute(ledger.directory())?),
            "the keys cannot be inside the ledger, where its heads would be lost with it: choose another --keys"
        );
        access::refuse_foreign(&ledger, keys.heads().id_at(&ledger)?.is_some())?;
        ensure!(ledger.segments()?.is_empty() || keys.has_signing_key() || keys.identity()?.is_some(), foreign());

        let lock = keys.lock()?;
        let writer_keys = keys.for_writing(&lock, &mut SystemEntropy)?;
        let id = match ledger.id(&keys.heads(), &writer_keys.lineage)? {
            Some(id) => id,
            None if ledger.segments()?.is_empty() => SystemEntropy.uuid(),
            None => bail!(foreign()),
        };
        let directory = LedgerDirectory::claim(&ledger)?;
        if let Some(Err(error)) = crate::plumbing::sudo_user().map(|uid| directory.admit_reader(uid)) {
            log::warn!("{} takes no access lists ({error}), so reading it needs sudo", ledger.directory().display());
        }
        keys.heads().register(&ledger, id)?;

        let (survey, alerts, privacy) = (Survey::default(), Alerts::new(settings.webhook), settings.privacy);
        Ok((
            Self {
                ledger,
                keys,
                board,
                alerts,
                couriers: Couriers::default(),
                checkpoint_every: settings.checkpoint_every,
                first_segment: None,
                id,
                directory,
                writer_keys,
                survey,
                unclosed: BTreeMap::new(),
                rules,
                privacy,
                host,
                head_is_behind: false,
                unwritten_head: None,
                next_head_at: Instant::now(),
            },
            lock,
        ))
    }

    pub fn source(&self) -> Source {
        Source {
            ledger: self.ledger.clone(),
            keys: self.keys.clone(),
            id: self.id,
            host: self.writer_keys.lineage.host(),
        }
    }

    pub fn signers(&self) -> &Signers {
        &self.writer_keys.signers
    }

    /// Catches up with what other writers have done, and gives each segment that has ended its last checkpoint.
    pub fn take_stock(&mut self, lock: &KeysLock) -> Result<()> {
        self.directory.check_in_place()?;
        self.write_head();
        if self.keys.rotations().has_retired(self.signers().classical.identity()) {
            self.writer_keys = self.keys.for_writing(lock, &mut SystemEntropy)?;
        }
        self.ledger.rotations().copy_from(&self.keys.rotations())?;
        self.survey.update(&self.ledger, &self.keys.heads(), self.id, &self.writer_keys.lineage)?;
        for end in self.survey.ends() {
            let known = self.unclosed.remove(&end.segment);
            if self.ledger.checkpoint_file(CheckpointName::end_of(end.segment)).exists() {
                continue;
            }
            let root = known.map_or_else(|| ReadError::unless_damaged(root_at(&self.ledger, end)), Ok)?;
            if root.is_none_or(|root| self.write_checkpoint(end.segment, root, true).is_err()) {
                self.unclosed.insert(end.segment, root);
            }
        }
        Ok(())
    }

    /// Returns once the first receipt is durable.
    pub fn start_segment(&mut self, lock: &KeysLock, time: Time, since: Since) -> Result<OpenSegment> {
        self.take_stock(lock)?;
        let (number, status) = (self.survey.next_number()?, self.board.lock().status.clone());
        let between = self.survey.between(&since, &status.scopes, &self.host.boot, time);
        let missing = self.survey.missing();
        if let Some(End { segment, .. }) = missing.first() {
            log::warn!(
                "the ledger is not intact: segment {segment} has less than its head signs; that is now on the record"
            );
        }

        let chain_id = number.chain_id(self.id);
        let (data_key, wrapped) = DataKey::generate(&self.writer_keys.disclosure, &chain_id, &mut SystemEntropy)
            .context("disclosure.pub is not a usable key: restore it from a good copy")?;
        let (continues, unstored_from) = match since {
            Since::Continuing { segment, unstored_from } => (Some(segment), unstored_from),
            Since::Start { .. } => (None, None),
        };
        let start = Box::new(Start {
            blind_spots: status.blind_spots,
            boot: self.host.boot.clone(),
            closed: between.closed,
            continues,
            data_key: Digest::of(&wrapped),
            discard_arguments: self.privacy.discard_arguments,
            format: FORMAT,
            hooks: status.hooks,
            kernel: self.host.kernel.clone(),
            ledger: self.id,
            missing,
            previous: self.survey.previous(),
            recorder: self.first_segment.unwrap_or(number),
            scopes: status.scopes,
            segment: number,
            unstored_from,
            unwatched: between.unwatched,
            version: Label::new(env!("CARGO_PKG_VERSION")),
        });
        let mut chain = Chain::new(chain_id, self.signers().classical.clone(), data_key, self.privacy.clone());
        let (mut grouper, gaps) = (Grouper::default(), Vec::from_iter(between.gaps.into_iter().map(Observation::from)));
        self.board.lock().count(&gaps);
        // The gaps are stored with the start, so that no crash can leave an end named and its gap undeclared.
        let drafts: Vec<_> = [vec![Draft::Start { time, start }]].into_iter().chain(grouper.batches(gaps)).collect();
        let batches = chain.append(&drafts, &self.rules, Time::now(), &mut SystemEntropy);
        let writer = SegmentWriter::create(&self.ledger, number, &wrapped, &batches)?;
        self.first_segment.get_or_insert(number);
        self.note_stored(number, &batches, false);
        self.alerts.stored(&drafts, &batches, &self.rules);
        self.write_head();
        let expires = Time((time.0.div_euclid(DAY_MICROSECONDS) + 1) * DAY_MICROSECONDS);
        Ok(OpenSegment {
            number,
            writer,
            chain,
            grouper,
            rules: self.rules.clone(),
            expires,
            checkpointed: (0, Instant::now()),
        })
    }

    /// After an error the commit is uncertain, and the segment must be given up.
    pub fn store(&mut self, segment: &mut OpenSegment, drafts: &[Vec<Draft>]) -> Result<()> {
        let batches = segment.chain.append(drafts, &segment.rules, Time::now(), &mut SystemEntropy);
        self.directory.check_in_place()?;
        self.board.space.note_written(segment.writer.commit(&batches)?);
        self.alerts.stored(drafts, &batches, &segment.rules);
        self.note_stored(
            segment.number,
            &batches,
            matches!(drafts.last().map(Vec::as_slice), Some([Draft::Stop { .. }])),
        );
        Ok(())
    }

    /// The segment stays live until it is dropped.
    pub fn close(&mut self, segment: &mut OpenSegment, time: Time, stop: Stop, upkeep: Option<Upkeep>) -> Result<()> {
        self.store(segment, &[vec![Draft::Stop { time, stop, upkeep }]])?;
        // With no room to fold its log into it, a segment is whole all the same.
        if let Err(error) = segment.writer.finish() {
            log::warn!("{error:#}; keep its -wal file with it");
        }
        if let Err(error) = self.write_checkpoint(segment.number, segment.chain.root(), true) {
            log::warn!("{error:#}; the next segment's writer will try again");
        }
        Ok(())
    }

    /// `None` while there is nothing new.
    pub fn checkpoint_is_due_in(&self, segment: &OpenSegment) -> Option<Duration> {
        let (length, at) = segment.checkpointed;
        (length < segment.length()).then(|| self.checkpoint_every.saturating_sub(at.elapsed()))
    }

    /// Does nothing if there is nothing new.
    pub fn checkpoint(&self, segment: &mut OpenSegment) -> Result<()> {
        segment.checkpointed.1 = Instant::now();
        if segment.checkpointed.0 < segment.length() {
            self.write_checkpoint(segment.number, segment.chain.root(), false)?;
            segment.checkpointed.0 = segment.length();
        }
        Ok(())
    }

    /// The receipts are durable already, and a later checkpoint covers them too, so a failure here stops nothing.
    fn write_checkpoint(&self, segment: SegmentNumber, root: Root, closed: bool) -> Result<()> {
        let checkpoint = Checkpoint { ledger: self.id, segment, root, closed };
        (self.ledger.add_checkpoint_file(CheckpointName::of(&checkpoint), checkpoint.sign(self.signers()).as_bytes()))
            .inspect(|()| self.couriers.ring())
    }

    /// How many receipts a segment that was given up had, when the last one was started.
    pub fn stored_length(&self, segment: SegmentNumber) -> u64 {
        self.survey.length_of(segment)
    }

    pub fn head_is_behind(&self) -> bool {
        self.head_is_behind
    }

    fn note_stored(&mut self, segment: SegmentNumber, batches: &[Vec<Entry>], closed: bool) {
        let Some(&Entry { hash, sequence, .. }) = batches.last().and_then(|entries| entries.last()) else { return };
        self.board.lock().status.last_receipt = Some(LastReceipt { segment, sequence, time: Time::now() });
        self.unwritten_head =
            Some(Head { closed, end: End { hash, segment, sequence }, format: FORMAT, ledger: self.id });
        if closed { self.write_head() } else { self.write_head_if_due() }
    }

    pub fn write_head_if_due(&mut self) {
        if self.head_is_due_in() == Some(Duration::ZERO) {
            self.write_head();
        }
    }

    pub fn head_is_due_in(&self) -> Option<Duration> {
        self.unwritten_head.map(|_| self.next_head_at.saturating_duration_since(Instant::now()))
    }

    /// A ledger that is ahead of its head is sound, so neither a crash nor a failure here stops anything.
    pub fn write_head(&mut self) {
        let Some(head) = self.unwritten_head.take() else { return };
        self.next_head_at = Instant::now() + HEAD_INTERVAL;
        let failure = self.keys.heads().write(head, &self.signers().classical).err();
        self.unwritten_head = failure.is_some().then_some(head);
        let was_behind = std::mem::replace(&mut self.head_is_behind, failure.is_some());
        if let Some(error) = failure.filter(|_| !was_behind) {
            log::warn!("{error:#}; until a head can be written, a cut of the newest receipts would not show");
        }
    }
}

/// Damaged, unless every receipt links up to the end, which has been verified.
fn root_at(ledger: &Ledger, end: End) -> Result<Root, ReadError> {
    let (mut tree, mut last, mut is_linked) = (Frontier::default(), None, true);
    ledger.read(end.segment)?.each_row(|row| {
        for (receipt, hash) in row.claimed()? {
            is_linked &= receipt.subject.chain.previous_receipt_hash == last.replace(hash);
            tree.push(hash);
        }
        Ok(())
    })?;
    (is_linked && last == Some(end.hash)).then(|| tree.root()).ok_or_else(|| ReadError::Damaged("it is broken".into()))
}
