//! How many connections each user holds, so that no user can take them from another.

use std::collections::BTreeMap;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use nix::sys::socket::{getsockopt, sockopt};

/// Of all users together. A recorder may have only 1,024 descriptors, and needs some for the ledger.
const MAX_SEATS: usize = 256;

type Taken = BTreeMap<u32, Vec<Weak<UnixStream>>>;

#[derive(Clone)]
pub struct Seats {
    each: usize,
    shared: Arc<(Mutex<Taken>, Condvar)>,
}

impl Seats {
    pub fn for_each_user(each: usize) -> Self {
        Self { each, shared: Arc::default() }
    }

    fn taken(&self) -> MutexGuard<'_, Taken> {
        let mut taken = self.shared.0.lock().unwrap_or_else(PoisonError::into_inner);
        tidy(&mut taken);
        taken
    }

    /// Serves the client on a thread of its own. It is given back if there is no seat for it.
    pub fn serve(
        &self,
        client: UnixStream,
        serve: impl FnOnce(&UnixStream) + Send + 'static,
    ) -> Result<(), UnixStream> {
        let mut taken = self.taken();
        let Ok(peer) = getsockopt(&client, sockopt::PeerCredentials) else { return Err(client) };
        let all: usize = taken.values().map(Vec::len).sum();
        let own = taken.entry(peer.uid()).or_default();
        if own.len() >= self.each || all >= MAX_SEATS {
            return Err(client);
        }
        let (client, seats) = (Arc::new(client), self.clone());
        own.push(Arc::downgrade(&client));
        let unserved = client.clone();
        let started = std::thread::Builder::new().name("caller".into()).spawn(move || {
            serve(&client);
            drop(client);
            let _so_that_no_waiter_misses_it = seats.taken();
            seats.shared.1.notify_all();
        });
        // The lock is still held, so the thread cannot look for its seat to be free before this copy has gone.
        Arc::into_inner(unserved).filter(|_| started.is_err()).map_or(Ok(()), Err)
    }

    /// Lets each client send no more, and returns once all that they had sent has been served.
    pub fn clear(&self) {
        let taken = self.taken();
        for client in taken.values().flatten().filter_map(Weak::upgrade) {
            let _has_gone = client.shutdown(Shutdown::Read);
        }
        drop(self.shared.1.wait_while(taken, |taken| (tidy(taken), !taken.is_empty()).1));
    }
}

fn tidy(taken: &mut Taken) {
    taken.values_mut().for_each(|clients| clients.retain(|client| client.strong_count() > 0));
    taken.retain(|_, clients| !clients.is_empty());
}
