//! Checking evidence. Needs no secret and no root, and writes nothing.

mod batch;
mod segment;
mod verdict;
mod verify;

pub use verdict::{Check, Outcome, Reason, Verdict};
pub use verify::{Question, verify};
