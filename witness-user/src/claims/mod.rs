//! What the agent says it did: frames on the emitter socket, and entries in its transcripts. All of it is hostile.

#[cfg(feature = "record")]
mod frame;
#[cfg(any(all(test, feature = "record"), feature = "fuzz"))]
pub mod fuzz;
#[cfg(feature = "record")]
mod inbox;
mod object;
#[cfg(feature = "record")]
mod ration;
mod said;
#[cfg(feature = "record")]
mod seats;
#[cfg(feature = "record")]
mod socket;
pub mod transcript;

#[cfg(feature = "record")]
pub use inbox::{Inbox, Post};
pub use said::Said;
#[cfg(feature = "record")]
pub use seats::Seats;
#[cfg(feature = "record")]
pub use socket::Socket;

/// For a thread whose work the agent chooses.
#[cfg(feature = "record")]
pub fn give_way() {
    crate::plumbing::lower_priority(5);
}
