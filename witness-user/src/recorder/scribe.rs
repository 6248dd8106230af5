//! The writer's side of a recorder: it starts, fills, rolls and closes segments.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::Settings;
use super::survey::{Since, Survey};
use crate::event::{Label, Observation, Time};
use crate::ledger::access::{self, LedgerDirectory};
use crate::ledger::keys::{Keys, KeysLock, WriterKeys};
use crate::ledger::{Ledger, SegmentWriter};
use crate::receipt::seal::DataKey;
use crate::receipt::{
    Chain, Digest, Draft, End, Entropy, Entry, FORMAT, Grouper, Head, Idle, Privacy, SegmentNumber, Start, Stop,
    SystemEntropy,
};
use crate::rules::Rules;
use crate::sensor::{BLIND_SPOTS, HOOKS, Host};

const MAX_SEGMENT_BYTES: u64 = 128 << 20;
const DAY_MICROSECONDS: i64 = 86_400 * 1_000_000;

pub enum Order {
    Record(Vec<Observation>),
    /// Answered once all before it is committed.
    Flush(oneshot::Sender<()>),
    /// Keeps other writers from starting until the segment is closed. Otherwise one could see this writer as
    /// live after its hooks had gone, and declare no gap.
    PrepareToStop(oneshot::Sender<()>),
    Stop {
        time: Time,
        idle: Vec<Idle>,
    },
}

pub struct Scribe {
    office: Office,
    open: OpenSegment,
    stopping: Option<KeysLock>,
}

/// What stays the same from one segment to the next.
struct Office {
    ledger: Ledger,
    id: Uuid,
    directory: LedgerDirectory,
    keys: Keys,
    writer_keys: WriterKeys,
    survey: Survey,
    rules: Rules,
    privacy: Privacy,
    host: Host,
    scopes: Vec<Label>,
}

struct OpenSegment {
    number: SegmentNumber,
    writer: SegmentWriter,
    signer: Signer,
    /// The midnight, UTC, at which it rolls.
    expires: Time,
}

struct Signer {
    chain: Chain,
    grouper: Grouper,
}

impl Signer {
    fn sign(&mut self, drafts: Vec<Draft>, rules: &Rules) -> Vec<Entry> {
        let now = Time::now();
        drafts.into_iter().map(|draft| self.chain.append(draft, rules, now, &mut SystemEntropy)).collect()
    }

    fn batches(&mut self, observations: Vec<Observation>, rules: &Rules) -> Vec<Vec<Entry>> {
        let mut observations = observations.into_iter();
        let batch = || Some(self.grouper.batch(&mut observations)).map(|drafts| self.sign(drafts, rules));
        std::iter::from_fn(batch).take_while(|entries| !entries.is_empty()).collect()
    }
}

impl Scribe {
    /// Returns once the first receipt is durable. `idle` is how the scopes stood when the hooks were in place.
    pub fn start(host: Host, scopes: Vec<Label>, idle: &[Idle], settings: Settings) -> Result<Self> {
        let time = Time::now();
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
        access::refuse_foreign(&ledger)?;
        ensure!(ledger.segments()?.is_empty() || keys.has_signing_key() || keys.identity()?.is_some(), foreign());

        let lock = keys.lock()?;
        let writer_keys = keys.for_writing(&lock, &mut SystemEntropy)?;
        let id = match ledger.id(&keys.heads(), &writer_keys.identity)? {
            Some(id) => id,
            None if ledger.segments()?.is_empty() => SystemEntropy.uuid(),
            None => bail!(foreign()),
        };
        let directory = LedgerDirectory::claim(&ledger)?;
        if let Some(Err(error)) = super::sudo_user().map(|uid| directory.admit_reader(uid)) {
            log::warn!("{} takes no access lists ({error}), so reading it needs sudo", ledger.directory().display());
        }
        keys.heads().register(&ledger, id)?;

        let (survey, rules, privacy) = (Survey::default(), Rules::built_in(), settings.privacy);
        let mut office = Office { ledger, id, directory, keys, writer_keys, survey, rules, privacy, host, scopes };
        let open = office.open_segment(&lock, time, Since::Start { idle })?;
        Ok(Self { office, open, stopping: None })
    }

    pub fn segment(&self) -> SegmentNumber {
        self.open.number
    }

    /// Any error ends the recorder with its segment unclosed, so that an ordinary start is the only recovery.
    pub fn serve(mut self, orders: &Receiver<Order>) -> Result<()> {
        loop {
            let until_midnight = Duration::from_micros((self.open.expires.0 - Time::now().0).max(0).cast_unsigned());
            let received = match self.stopping {
                Some(_) => orders.recv().map_err(RecvTimeoutError::from),
                None => orders.recv_timeout(until_midnight),
            };
            let mut next = match received {
                Ok(order) => Some(order),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            self.roll_if_due()?;
            // What has queued up behind a slow commit shares the next one.
            let (mut observations, mut queued) = (Vec::new(), orders.try_iter().take(super::QUEUED_DRAINS));
            while let Some(Order::Record(more)) = next {
                observations.extend(more);
                next = queued.next();
            }
            let batches = self.open.signer.batches(observations, &self.office.rules);
            self.commit(&batches, false)?;
            match next {
                Some(Order::Flush(done)) => drop(done.send(())),
                Some(Order::PrepareToStop(done)) => {
                    self.stopping = Some(self.office.keys.lock()?);
                    let _nobody_waits = done.send(());
                }
                Some(Order::Stop { time, idle }) => return self.close(time, Stop { continued: false, idle }),
                Some(Order::Record(_)) | None => {}
            }
        }
    }

    /// A crash between the two steps leaves a ledger that is ahead of its head, which is sound.
    fn commit(&mut self, batches: &[Vec<Entry>], closed: bool) -> Result<()> {
        let Some(last) = batches.last().and_then(|entries| entries.last()) else { return Ok(()) };
        self.office.directory.check_in_place()?;
        self.open.writer.commit(batches)?;
        self.office.write_head(self.open.number, last, closed)
    }

    fn close(&mut self, time: Time, stop: Stop) -> Result<()> {
        let entries = self.open.signer.sign(vec![Draft::Stop { time, stop }], &self.office.rules);
        self.commit(&[entries], true)?;
        self.open.writer.finish()
    }

    /// The old segment stays live until the new one is, so a reader never finds a moment with no writer.
    fn roll_if_due(&mut self) -> Result<()> {
        let time = Time::now();
        if self.stopping.is_none() && (time >= self.open.expires || self.open.writer.bytes()? >= MAX_SEGMENT_BYTES) {
            let lock = self.office.keys.lock()?;
            self.close(time, Stop { continued: true, idle: Vec::new() })?;
            self.open = self.office.open_segment(&lock, time, Since::Roll(self.open.number))?;
        }
        Ok(())
    }
}

impl Office {
    fn open_segment(&mut self, _: &KeysLock, time: Time, since: Since) -> Result<OpenSegment> {
        self.directory.check_in_place()?;
        self.survey.update(&self.ledger, &self.keys.heads(), self.id, &self.writer_keys.identity)?;
        let number = self.survey.next_number()?;
        let between = self.survey.between(&since, &self.scopes, &self.host.boot, time);
        let missing = self.survey.missing();
        if let Some(End { segment, .. }) = missing.first() {
            log::warn!(
                "the ledger is not intact: segment {segment} has less than its head signs; that is now on the record"
            );
        }

        let chain_id = number.chain_id(self.id);
        let (data_key, wrapped) = DataKey::generate(&self.writer_keys.disclosure, &chain_id, &mut SystemEntropy)
            .context("disclosure.pub is not a usable key: restore it from a good copy")?;
        let start = Box::new(Start {
            blind_spots: BLIND_SPOTS.iter().map(Label::new).collect(),
            boot: self.host.boot.clone(),
            closed: between.closed,
            continues: if let Since::Roll(previous) = since { Some(previous) } else { None },
            data_key: Digest::of(&wrapped),
            discard_arguments: self.privacy.discard_arguments,
            format: FORMAT,
            hooks: Label::new(HOOKS),
            kernel: self.host.kernel.clone(),
            ledger: self.id,
            missing,
            previous: self.survey.previous(),
            scopes: self.scopes.clone(),
            segment: number,
            unwatched: between.unwatched,
            version: Label::new(env!("CARGO_PKG_VERSION")),
        });
        let chain = Chain::new(chain_id, self.writer_keys.signing.clone(), data_key, self.privacy.clone());
        let mut signer = Signer { chain, grouper: Grouper::default() };
        // The gaps are stored with the start, so that no crash can leave an end named and its gap undeclared.
        let mut batches = vec![signer.sign(vec![Draft::Start { time, start }], &self.rules)];
        batches.extend(signer.batches(between.gaps.into_iter().map(Observation::from).collect(), &self.rules));
        let writer = SegmentWriter::create(&self.ledger, number, &wrapped, &batches)?;
        self.write_head(number, batches.iter().flatten().last().expect("there is a start"), false)?;
        let expires = Time((time.0.div_euclid(DAY_MICROSECONDS) + 1) * DAY_MICROSECONDS);
        Ok(OpenSegment { number, writer, signer, expires })
    }

    fn write_head(&self, segment: SegmentNumber, last: &Entry, closed: bool) -> Result<()> {
        let head = Head { closed, end: End { hash: last.hash, segment, sequence: last.sequence }, ledger: self.id };
        self.keys.heads().write(head, &self.writer_keys.signing)
    }
}
