//! What the agent says it did: frames on the emitter socket, and entries in its transcripts. All of it is hostile.

#[cfg(feature = "record")]
mod frame;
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

/// For a thread whose work the agent chooses. It is started at the recorder's raised priority.
#[cfg(feature = "record")]
pub fn give_way() {
    let _may_be_lower = rustix::process::setpriority_process(None, 5);
}
