//! The way from the threads that listen to the agent to the recorder's loop. The rations bound what waits in it.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use nix::sys::socket::{getsockopt, sockopt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use super::Said;
use super::ration::{Rations, Refusals, Way};
use crate::event::{Actor, Detail, Event, Label, Observation, Parameters, Source, Text, Time};

pub enum Post {
    /// Who has this pid and uid? No answer means that it is in no scope.
    Identify(u32, u32, oneshot::Sender<Arc<Actor>>),
    Claim(Box<Observation>),
    /// Answered once it is on the record.
    Query(Box<Observation>, oneshot::Sender<()>),
    /// [`Inbox::refusals`] has something.
    Refused,
}

#[derive(Clone)]
pub struct Inbox {
    posts: UnboundedSender<Post>,
    accounts: Arc<Mutex<(Rations, Refusals)>>,
}

impl Inbox {
    pub fn new() -> (Self, UnboundedReceiver<Post>) {
        let (posts, received) = unbounded_channel();
        (Self { posts, accounts: Arc::default() }, received)
    }

    fn accounts(&self) -> MutexGuard<'_, (Rations, Refusals)> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The process that connected, if it is in a scope. It must have sent something, so that its call is in the ring.
    pub fn identify(&self, peer: &UnixStream) -> Option<Arc<Actor>> {
        let (peer, (reply, replied)) = (getsockopt(peer, sockopt::PeerCredentials).ok()?, oneshot::channel());
        self.posts.send(Post::Identify(peer.pid().cast_unsigned(), peer.uid(), reply)).ok()?;
        replied.blocking_recv().ok()
    }

    /// False if it was past the ration.
    pub(super) fn claim(&self, scope: &Label, actor: Option<Arc<Actor>>, source: Source, said: Said) -> bool {
        let way = if matches!(source, Source::Socket { .. }) { Way::Socket } else { Way::Transcript };
        let observation = observed(scope.clone(), actor, source, said);
        let is_taken = self.has_room(scope, way, &observation);
        if is_taken {
            let _has_stopped = self.posts.send(Post::Claim(Box::new(observation)));
        } else {
            self.refuse(scope, "claims came faster than the limit", 1);
        }
        is_taken
    }

    fn has_room(&self, scope: &Label, way: Way, observation: &Observation) -> bool {
        let bytes = observation.arguments.as_ref().map_or(0, |parameters| parameters.bytes().len());
        self.accounts().0.take(scope, way, bytes, Instant::now())
    }

    /// True once it is on the record.
    pub fn query(&self, actor: &Arc<Actor>, tool: Label, parameters: &Parameters) -> bool {
        let event = Event::new(Time::now(), Some(actor.clone()), Detail::Query(tool));
        let observation = Observation { arguments: Some(parameters.to_arguments()), ..event.into() };
        let (reply, replied) = oneshot::channel();
        self.has_room(&actor.scope, Way::Query, &observation)
            && self.posts.send(Post::Query(Box::new(observation), reply)).is_ok()
            && replied.blocking_recv().is_ok()
    }

    /// A count of zero says that nobody knows how many.
    pub fn refuse(&self, scope: &Label, why: &'static str, count: u64) {
        let refusals = &mut self.accounts().1;
        if refusals.0.is_empty() {
            let _has_stopped = self.posts.send(Post::Refused);
        }
        refusals.add(scope, why, count, Time::now());
    }

    /// A claim for each kind of refusal since the last call.
    pub fn refusals(&self) -> Vec<Observation> {
        let missed = |((scope, why), (since, count))| {
            let source = Source::Socket { channel: Text::default() };
            observed(scope, None, source, Said::missed(why, Some(count).filter(|count| *count > 0), Some(since)))
        };
        std::mem::take(&mut self.accounts().1).0.into_iter().map(missed).collect()
    }
}

fn observed(scope: Label, actor: Option<Arc<Actor>>, source: Source, said: Said) -> Observation {
    let (claim, arguments) = said.into_claim(scope, source);
    Observation { arguments, ordinary: true, ..Event::new(Time::now(), actor, Detail::Claim(Box::new(claim))).into() }
}
