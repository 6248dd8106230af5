//! Checking evidence. Needs no secret and no root, and writes nothing.

mod batch;
mod coverage;
mod segment;
mod verdict;
mod verify;

pub use coverage::{Abandoned, Coverage, Ending};
pub use verdict::{Check, Outcome, Reason, Verdict};
pub use verify::{Question, verify};
