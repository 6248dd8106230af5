//! The SHA-256 of each program that is run. Other threads read the files. Events wait here for them, in order,
//! while the ring goes on being drained.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};
use witness_common::record::FileIdentity;

use crate::event::{Detail, Flag, Observation};
use crate::plumbing::{lower_priority, sha256};
use crate::rules::MAX_HASHED_BYTES;

pub const PATIENCE: Duration = Duration::from_secs(10);
/// An exec stops waiting for its hash once this much waits behind it.
const MAX_HELD_BYTES: usize = 16 << 20;
const MAX_THREADS: usize = 8;
const MAX_CACHED: usize = 8192;

/// `None` once the file has proved unreadable.
type Answer = Arc<OnceLock<Option<[u8; 32]>>>;

struct Job {
    identity: FileIdentity,
    /// Where the file may be: through the process while that runs, and by its path.
    places: [PathBuf; 2],
    answer: Answer,
}

#[derive(Default)]
pub struct Digests {
    cache: HashMap<FileIdentity, Answer>,
    /// These have nothing before them that waits.
    ready: Vec<Observation>,
    held: VecDeque<(Observation, Option<(Answer, Instant)>)>,
    held_bytes: usize,
    jobs: VecDeque<Job>,
    /// Each thread holds a copy.
    threads: Arc<()>,
}

impl Digests {
    pub fn push(&mut self, observation: Observation, program: Option<FileIdentity>) {
        if program.is_none() && self.held.is_empty() {
            return self.ready.push(observation);
        }
        let awaited = program.zip(observation.event.actor.as_ref()).map(|(identity, actor)| {
            let path = OsStr::from_bytes(actor.program.bytes()).into();
            (self.answer(identity, [format!("/proc/{}/exe", actor.process.pid).into(), path]), Instant::now())
        });
        self.held_bytes += observation.weight();
        self.held.push_back((observation, awaited));
    }

    fn answer(&mut self, identity: FileIdentity, places: [PathBuf; 2]) -> Answer {
        // A file that was out of reach once may not be so now. One in memory can be changed without a trace.
        let holds = |hash: &Option<_>| hash.is_some() && identity.filesystem != TMPFS_MAGIC.0 as u64;
        if let Some(known) = self.cache.get(&identity).filter(|known| known.get().is_none_or(holds)) {
            return known.clone();
        }
        let answer = Answer::default();
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        if identity.size <= MAX_HASHED_BYTES && self.jobs.len() < MAX_CACHED {
            self.cache.insert(identity, answer.clone());
            self.jobs.push_back(Job { identity, places, answer: answer.clone() });
        }
        answer
    }

    pub fn waiting(&self) -> usize {
        self.ready.len() + self.held.len()
    }

    /// The events that wait, but for the first so many.
    pub fn after(&self, count: usize) -> impl Iterator<Item = &Observation> {
        let held = self.held.range(count.saturating_sub(self.ready.len())..).map(|(observation, _)| observation);
        self.ready[count.min(self.ready.len())..].iter().chain(held)
    }

    pub fn is_holding(&self) -> bool {
        !(self.held.is_empty() && self.ready.is_empty())
    }

    /// The events that need wait no longer.
    pub fn release(&mut self) -> Vec<Observation> {
        while Arc::strong_count(&self.threads) <= MAX_THREADS
            && let Some(job) = self.jobs.pop_front()
        {
            let (counted, identity) = (self.threads.clone(), job.identity);
            if std::thread::Builder::new().name("digest".into()).spawn(move || (job.run(), counted)).is_err() {
                // Or each later exec of it would wait for an answer that never comes.
                self.cache.remove(&identity);
            }
        }
        let room = Vec::with_capacity(self.ready.len());
        let mut released = std::mem::replace(&mut self.ready, room);
        released.reserve(self.held.len());
        let is_full = |held_bytes| held_bytes > MAX_HELD_BYTES;
        // An answer that nobody else holds has no job.
        let is_coming = |(answer, since): &(Answer, Instant)| {
            answer.get().is_none() && Arc::strong_count(answer) > 1 && since.elapsed() < PATIENCE
        };
        while let Some((mut observation, awaited)) =
            self.held.pop_front_if(|(_, awaited)| is_full(self.held_bytes) || !awaited.as_ref().is_some_and(is_coming))
        {
            self.held_bytes -= observation.weight();
            if let (Detail::Exec(exec), Some((answer, _))) = (&mut observation.event.detail, awaited) {
                let answer = answer.get().copied();
                exec.sha256 = answer.flatten();
                exec.flags =
                    exec.flags.with(Flag::Unhashed, answer.is_none()).with(Flag::Unreadable, answer == Some(None));
            }
            released.push(observation);
        }
        released
    }
}

impl Job {
    fn run(self) {
        lower_priority(0);
        self.answer.get_or_init(|| self.places.iter().find_map(|place| self.hash(place)));
    }

    /// The agent chooses the path, so nothing is opened for reading until it is known to be the file that ran.
    fn hash(&self, place: &PathBuf) -> Option<[u8; 32]> {
        let found = File::options().read(true).custom_flags(libc::O_PATH).open(place).ok()?;
        self.is_the_file(&found)?;
        let file = File::open(format!("/proc/self/fd/{}", found.as_raw_fd())).ok()?;
        let hash = sha256(file.take(self.identity.size)).ok()?;
        self.is_the_file(&found).map(|()| hash)
    }

    fn is_the_file(&self, file: &File) -> Option<()> {
        let (found, ran) = (file.metadata().ok().filter(Metadata::is_file)?, self.identity);
        let device = libc::major(found.dev()) << 20 | libc::minor(found.dev());
        // These two report other devices than the kernel keeps for them.
        let filesystem = fstatfs(file).ok()?.filesystem_type();
        let is_alike =
            [BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC].contains(&filesystem) && filesystem.0 as u64 == ran.filesystem;
        let changed = (found.ctime(), found.ctime_nsec()) == (ran.changed_seconds, ran.changed_nanoseconds.into());
        ((found.ino(), found.len()) == (ran.inode, ran.size) && changed && (device == ran.device || is_alike))
            .then_some(())
    }
}
