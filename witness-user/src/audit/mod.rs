//! Checking evidence. Needs no secret and no root, and writes nothing.

mod batch;
mod coverage;
mod ends;
mod segment;
mod verdict;
mod verify;

pub use coverage::{Abandoned, Coverage, Ending};
pub use ends::{Ends, check_ends};
pub use verdict::{Check, Outcome, Reason, Verdict};
pub use verify::{Question, verify};
