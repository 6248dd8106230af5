//! From a ledger to what a person asks of it. Returns data, and checks no signature: that is `audit`'s job.

mod commands;
mod cursor;
mod filter;
mod fold;
mod overview;
mod reading;

pub use commands::{Command, Commands, Ending, Touch};
pub use cursor::Cursor;
pub use filter::{Filter, PathPattern};
pub use fold::{Folded, fold, is_routine};
pub use overview::Overview;
pub use reading::{Covered, Disclosure, Page, Reading, Recorded, Sealed, Segment, Visit, Withheld};
