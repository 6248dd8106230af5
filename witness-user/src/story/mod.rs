//! From a ledger to what a person asks of it. Returns data, and checks no signature: that is `audit`'s job.

mod account;
mod bundle;
mod commands;
mod contacts;
mod cursor;
mod filter;
mod findings;
mod fold;
mod follow;
mod glance;
mod latest;
mod lookup;
mod openclaw;
mod overview;
mod page;
mod program;
mod reading;
mod routine;
mod tell;
mod written;

pub use account::{Account, Paths, Use};
pub use commands::{Command, Commands};
pub use contacts::Contact;
pub use cursor::Cursor;
pub use filter::{Filter, PathPattern, Subject};
pub use findings::{Finding, Findings};
pub use fold::{Folded, fold};
pub use lookup::Located;
pub use overview::Overview;
pub use page::{Covered, Disclosure, Page, Recorded, Sealed, Withheld};
pub use program::{Ending, Program, Seen, Started, Touch};
pub use reading::{Reading, Segment, Visit};
pub use routine::{is_routine, is_routine_call, is_worth_telling};
pub use tell::{Depth, Story};
