//! Finding the transcripts that a scope writes, and passing on each new entry.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use hashlink::{LinkedHashMap, LruCache};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::broker::Broker;
use super::path_of;
use super::scan::Request;
use crate::claims::{Inbox, Said};
use crate::event::{Actor, Event, Label, Role, Says, Source, Text, Time, Transcript};

/// Entries this much older than the recorder are signed too, for those that were made while it restarted.
const LOOK_BACK_MICROSECONDS: i64 = 600_000_000;
/// Changes that come in a rush are read together.
const PAUSE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);
/// A file that is being made may not be readable at once.
const FAILURES_FORGIVEN: u32 = 2;
const MAX_FOLLOWED: usize = 256;
/// Of opened transcripts, and of changes, that wait for the worker.
const MAX_WAITING: usize = 1024;
/// So that a transcript which is rewritten is not signed all over again.
const ENTRIES_REMEMBERED: usize = 1 << 15;

enum News {
    /// There is something in [`Opened`].
    Opened,
    /// `None` if the kernel has lost count.
    Changed(Option<(WatchDescriptor, Text)>),
    Closing,
}

/// The transcripts that the worker has yet to hear of, by path. No flood of changes can crowd one out.
type Opened = Arc<Mutex<LinkedHashMap<Text, Followed>>>;

struct Followed {
    scope: Label,
    keeper: Option<Arc<Actor>>,
    request: Request,
    watch: Option<WatchDescriptor>,
    is_due: bool,
    failures: u32,
}

/// Its threads start with the first transcript.
pub struct Follower {
    since: Time,
    inbox: Inbox,
    opened: Opened,
    idle: Option<Broker>,
    working: Option<(SyncSender<News>, JoinHandle<()>)>,
}

/// Under OpenClaw's state directory, wherever that is.
fn is_transcript(path: &[u8]) -> bool {
    (path.ends_with(b".sqlite") || path.ends_with(b".jsonl"))
        && match path.rsplit(|byte| *byte == b'/').take(4).collect::<Vec<_>>()[..] {
            [b"openclaw-agent.sqlite", b"agent", _, b"agents"] => true,
            // The others are its copies and traces.
            [name, b"sessions", _, b"agents"] => name.strip_suffix(b".jsonl").is_some_and(|it| !it.contains(&b'.')),
            _ => false,
        }
}

impl Follower {
    pub fn new(broker: Broker, inbox: Inbox) -> Self {
        let since = Time::now().plus(-LOOK_BACK_MICROSECONDS);
        Self { since, inbox, opened: Opened::default(), idle: Some(broker), working: None }
    }

    /// Takes every event.
    pub fn notice(&mut self, event: &Event) {
        let (Some(call), Some(actor)) = (event.detail.call(), &event.actor) else { return };
        let written = call.operation.to().or(call.operation.path().filter(|_| call.opens_to_write()));
        if let Some(path) = written.filter(|path| call.error.is_none() && is_transcript(path.bytes())) {
            // Whoever keeps a transcript is not an unclaimed command, and no command may earn that by opening one.
            let keeper = (actor.role == Role::Agent).then(|| actor.clone());
            self.follow(Transcript { path: path.clone(), uid: actor.uid, gid: actor.gid }, &actor.scope, keeper);
        }
    }

    /// For a process that was running before the recorder, and may never open its transcript again.
    pub fn search(&mut self, pid: u32, scope: &Label) {
        for descriptor in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
            let path = Text::from(fs::read_link(descriptor.path()).unwrap_or_default().as_path());
            // A process's own directory has its effective ids.
            if is_transcript(path.bytes())
                && let Ok(process) = fs::metadata(format!("/proc/{pid}"))
            {
                self.follow(Transcript { path, uid: process.uid(), gid: process.gid() }, scope, None);
            }
        }
    }

    fn follow(&mut self, file: Transcript, scope: &Label, keeper: Option<Arc<Actor>>) {
        let refuse = || self.inbox.refuse(scope, "a transcript could not be followed", 0);
        if let Some(broker) = self.idle.take() {
            match Worker::start(broker, self.inbox.clone(), self.opened.clone()) {
                Ok(worker) => self.working = Some(worker),
                Err(error) => {
                    log::warn!("cannot follow the agent's transcripts: {error:#}");
                    refuse();
                }
            }
        }
        // What is written once it has closed is signed by the next recorder.
        let Some((news, _)) = &self.working else { return };
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let keeper = keeper.or(opened.remove(&file.path).and_then(|earlier| earlier.keeper));
        if opened.len() >= MAX_WAITING {
            return refuse();
        }
        let (path, request) = (file.path.clone(), Request { file, since: self.since, after: None });
        opened.insert(path, Followed { scope: scope.clone(), keeper, request, watch: None, is_due: true, failures: 0 });
        let _is_awake_already = news.try_send(News::Opened);
    }

    /// The thread ends once it has had a last look at each transcript.
    pub fn close(&mut self) -> Option<JoinHandle<()>> {
        let (news, worker) = self.working.take()?;
        thread::Builder::new().spawn(move || drop((news.send(News::Closing), worker.join()))).ok()
    }
}

struct Worker {
    broker: Broker,
    inbox: Inbox,
    opened: Opened,
    changes: Arc<Inotify>,
    followed: LruCache<Text, Followed>,
    signed: LruCache<[u8; 32], ()>,
}

impl Worker {
    fn start(broker: Broker, inbox: Inbox, opened: Opened) -> Result<(SyncSender<News>, JoinHandle<()>)> {
        let (changes, (news, received)) =
            (Arc::new(Inotify::init(InitFlags::IN_CLOEXEC)?), mpsc::sync_channel(MAX_WAITING));
        let (watched, told) = (changes.clone(), news.clone());
        thread::Builder::new().name("changes".into()).spawn(move || pass_on(&watched, &told))?;
        let (followed, signed) = (LruCache::new_unbounded(), LruCache::new(ENTRIES_REMEMBERED));
        let worker = Self { broker, inbox, opened, changes, followed, signed };
        Ok((news, thread::Builder::new().name("transcripts".into()).spawn(move || worker.run(&received))?))
    }

    fn run(mut self, news: &Receiver<News>) {
        crate::claims::give_way();
        let mut is_closing = false;
        loop {
            let waits = self.followed.iter().filter(|(_, it)| it.is_due).map(|(_, it)| RETRY * it.failures);
            let first = match news.recv_timeout(waits.min().unwrap_or(if is_closing { PAUSE } else { Duration::MAX })) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            thread::sleep(if first.is_some() { PAUSE } else { Duration::ZERO });
            for news in first.into_iter().chain(news.try_iter().take(MAX_WAITING)) {
                is_closing |= matches!(news, News::Closing);
                self.take(news);
            }
            let opened = std::mem::take(&mut *self.opened.lock().unwrap_or_else(PoisonError::into_inner));
            opened.into_iter().for_each(|(_, opened)| self.add(opened));
            let mut all = std::mem::replace(&mut self.followed, LruCache::new_unbounded());
            all.iter_mut().filter(|(_, it)| it.is_due).for_each(|(_, followed)| self.look(followed, is_closing));
            self.followed = all;
            if is_closing && self.followed.iter().all(|(_, it)| !it.is_due) {
                return;
            }
        }
    }

    fn take(&mut self, news: News) {
        match news {
            News::Opened => {}
            News::Changed(Some((watch, name))) => {
                let name = name.bytes().strip_suffix(b"-wal").unwrap_or(name.bytes());
                let changed =
                    self.followed.iter().filter(|(path, it)| it.watch == Some(watch) && path.file_name() == name);
                // Looking one up makes it the last to be given up.
                for path in Vec::from_iter(changed.map(|(path, _)| path.clone())) {
                    self.followed.get_mut(&path).into_iter().for_each(|followed| followed.is_due = true);
                }
            }
            News::Changed(None) | News::Closing => self.followed.iter_mut().for_each(|(_, it)| it.is_due = true),
        }
    }

    fn add(&mut self, mut opened: Followed) {
        let path = opened.request.file.path.clone();
        // Its directory may have been made again.
        let written = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_MOVED_TO | AddWatchFlags::IN_ONLYDIR;
        opened.watch = path_of(&path).parent().and_then(|directory| self.changes.add_watch(directory, written).ok());
        match self.followed.remove(&path) {
            Some(known) => {
                (opened.request.after, opened.failures) = (known.request.after, known.failures);
                opened.keeper = opened.keeper.or(known.keeper);
                opened.is_due = known.is_due || known.watch != opened.watch || opened.watch.is_none();
            }
            None => self.tell(&opened, Said::new("", None, Says::Nothing, None)),
        }
        self.followed.insert(path, opened);
        if self.followed.len() > MAX_FOLLOWED
            && let Some((_, oldest)) = self.followed.remove_lru()
        {
            self.give_up(&oldest);
        }
    }

    /// Lines are followed again at their next open, but a database is held open.
    fn give_up(&self, followed: &Followed) {
        if followed.is_due || followed.request.file.path.bytes().ends_with(b".sqlite") {
            self.inbox.refuse(&followed.scope, "too many transcripts were in use to follow them all", 0);
        }
        if let Some(watch) = followed.watch
            && self.followed.iter().all(|(_, other)| other.watch != Some(watch))
        {
            let _has_gone = self.changes.rm_watch(watch);
        }
    }

    /// Of the file as a whole.
    fn tell(&self, followed: &Followed, said: Said) {
        let source = Source::Transcript { file: followed.request.file.clone(), entry: None };
        self.inbox.claim(&followed.scope, followed.keeper.clone(), source, said);
    }

    fn look(&mut self, followed: &mut Followed, is_last: bool) {
        let batch = match self.broker.read(&followed.request) {
            Ok(batch) => batch.unwrap_or_default(),
            Err(error) => {
                if followed.failures == FAILURES_FORGIVEN || is_last && followed.failures < FAILURES_FORGIVEN {
                    let why = format_args!("the transcript could not be read: {error:#}");
                    self.tell(followed, Said::missed(why, None, None));
                }
                followed.failures = (followed.failures + 1).min(FAILURES_FORGIVEN + 1);
                followed.is_due = !is_last && followed.failures <= FAILURES_FORGIVEN;
                return;
            }
        };
        (followed.request.after, followed.is_due, followed.failures) = (batch.last, batch.has_more, 0);
        let mut taken = BTreeSet::new();
        for (entry, said) in batch.entries {
            let source = Source::Transcript { file: followed.request.file.clone(), entry };
            if entry.is_none_or(|entry| !self.signed.contains_key(&entry.sha256))
                && self.inbox.claim(&followed.scope, followed.keeper.clone(), source, said)
            {
                taken.extend(entry.map(|entry| entry.sha256));
            }
        }
        self.signed.extend(taken.into_iter().map(|sha256| (sha256, ())));
    }
}

fn pass_on(changes: &Inotify, news: &SyncSender<News>) {
    crate::claims::give_way();
    loop {
        for change in changes.read_events().unwrap_or_default() {
            let named = change.name.map(|name| (change.wd, name.as_encoded_bytes().into()));
            if news.send(News::Changed(named)).is_err() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_transcript;

    #[test]
    fn only_openclaws_own_two_forms_are_transcripts() {
        for path in ["/h/.openclaw/agents/main/agent/openclaw-agent.sqlite", "/state/agents/b/sessions/1f.jsonl"] {
            assert!(is_transcript(path.as_bytes()), "{path}");
        }
        for path in ["/h/state/openclaw.sqlite", "/h/sessions/1f.jsonl", "/s/agents/b/sessions/1f.trajectory.jsonl"] {
            assert!(!is_transcript(path.as_bytes()), "{path}");
        }
    }
}
