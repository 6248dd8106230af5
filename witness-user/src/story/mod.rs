//! From a ledger to what a person asks of it. Returns data, and checks no signature: that is `audit`'s job.

mod commands;
mod cursor;
mod filter;
mod fold;
mod glance;
mod overview;
mod page;
mod reading;

pub use commands::{Command, Commands, Ending, Touch};
pub use cursor::Cursor;
pub use filter::{Filter, PathPattern};
pub use fold::{Folded, fold, is_routine};
pub use overview::Overview;
pub use page::{Covered, Disclosure, Page, Recorded, Sealed, Withheld};
pub use reading::{Reading, Segment, Visit};
