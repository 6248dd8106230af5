//! Checking evidence. Needs no secret and no root, and writes nothing.

mod anchors;
mod batch;
mod bundle;
mod checkpoints;
mod completeness;
mod coverage;
mod foreign;
mod question;
mod quick;
mod replay;
mod segment;
mod verdict;
mod verify;

pub use anchors::{AnchorKind, Anchored};
pub use bundle::{Packed, Packing, Selection};
pub use coverage::{Abandoned, Coverage, Ending};
pub use question::{Held, Provenance, Question};
pub use quick::{Ends, Quick, check_quickly};
pub use replay::{Classification, Difference, Replayed, Told, replay};
use segment::confessed;

pub use verdict::{Check, Outcome, Reason, Verdict};
pub use verify::{first_altered, verify};
