//! The recorder's dealings with what the agent says: its socket, its transcripts and its queries.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};

use super::scribe::Order;
use super::{GATHER, Recorder, Settings};
use crate::claims::transcript::Follower;
use crate::claims::transcript::broker::Broker;
use crate::claims::{Inbox, Post, Socket};
use crate::event::{Label, Time};

/// So that the ring is never left for long.
const POSTS_AT_ONCE: usize = 1024;
/// Refusals are counted for this long, so that a flood of them costs few receipts.
const BETWEEN_REFUSALS: Duration = Duration::from_secs(2);
/// The agent cannot keep a recorder from stopping.
const CLOSING_PATIENCE: Duration = Duration::from_secs(5);

pub struct Desk {
    pub inbox: Inbox,
    pub follower: Follower,
    socket: Option<Socket>,
    posts: UnboundedReceiver<Post>,
    /// The first that is waiting, and when it is dealt with.
    gathering: Option<(Post, Instant)>,
    refusals_at: Option<Instant>,
}

impl Desk {
    /// While the recorder still has all its powers. It starts no thread.
    pub fn prepare(settings: &Settings) -> Result<Self> {
        let socket = settings.claims_socket.as_deref().map(Socket::bind).transpose()?;
        let (inbox, posts) = Inbox::new();
        let follower = Follower::new(Broker::start()?, inbox.clone());
        Ok(Self { inbox, follower, socket, posts, gathering: None, refusals_at: None })
    }

    /// `found` are the processes that were running already.
    pub fn open(&mut self, found: &[(u32, Label)]) -> Result<()> {
        found.iter().for_each(|(pid, scope)| self.follower.search(*pid, scope));
        self.socket.iter_mut().try_for_each(|socket| socket.serve(self.inbox.clone()))
    }

    /// Resolves when there is something to deal with. It loses nothing if it is cancelled.
    pub async fn is_due(&mut self) {
        if self.gathering.is_none() {
            tokio::select! {
                Some(post) = self.posts.recv() => self.gathering = Some((post, Instant::now() + GATHER)),
                () = sleep_until(self.refusals_at.unwrap_or_else(Instant::now)), if self.refusals_at.is_some() => {}
            }
        }
        if let Some((_, due)) = self.gathering {
            sleep_until(due).await;
        }
    }

    fn take(&mut self) -> Vec<Post> {
        let first = self.gathering.take().map(|(post, _)| post);
        first.into_iter().chain(std::iter::from_fn(|| self.posts.try_recv().ok())).take(POSTS_AT_ONCE).collect()
    }
}

impl Recorder {
    /// The ring comes first, and then it knows each caller.
    pub(super) async fn attend_to_desk(&mut self) -> Result<()> {
        let posts = self.desk.take();
        if posts.iter().any(|post| matches!(post, Post::Query(..))) {
            self.catch_up().await?;
        } else {
            self.drain_to_now().await?;
        }
        let (mut observations, mut waiting) = (Vec::new(), Vec::new());
        for post in posts {
            match post {
                Post::Identify(pid, uid, reply) => {
                    let _has_gone = self.sensor.caller(pid, uid)?.map(|actor| reply.send(actor));
                }
                Post::Claim(claim) => observations.push(*claim),
                Post::Query(query, recorded) => {
                    observations.push(*query);
                    waiting.push(recorded);
                }
                Post::Refused => self.desk.refusals_at = Some(Instant::now() + BETWEEN_REFUSALS),
            }
        }
        if self.desk.refusals_at.take_if(|due| *due <= Instant::now()).is_some() {
            observations.extend(self.desk.inbox.refusals());
        }
        self.record(observations).await?;
        for recorded in waiting {
            self.order(Order::Flush(recorded)).await?;
        }
        Ok(())
    }

    /// Records all that the agent had said by now.
    pub(super) async fn close_desk(&mut self) -> Result<()> {
        // It may have only just opened a transcript.
        self.catch_up().await?;
        let socket = self.desk.socket.as_mut().and_then(Socket::close);
        let threads = Vec::from_iter(socket.into_iter().chain(self.desk.follower.close()));
        if !threads.is_empty() {
            let (done, is_done) = oneshot::channel();
            let join = move || {
                threads.into_iter().for_each(|thread| drop(thread.join()));
                done.send(())
            };
            std::thread::Builder::new().spawn(join)?;
            if self.record_until(timeout(CLOSING_PATIENCE, is_done)).await?.is_err() {
                log::warn!("stopped before the agent's last claims had been read");
                for scope in self.sensor.scopes() {
                    self.desk.inbox.refuse(scope.label(), "the recorder stopped before it had read them", 0);
                }
            }
        }
        for _ in 0..self.desk.posts.len().div_ceil(POSTS_AT_ONCE) + usize::from(self.desk.gathering.is_some()) {
            self.attend_to_desk().await?;
        }
        self.store(self.desk.inbox.refusals(), Time::now()).await
    }
}
