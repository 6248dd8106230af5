//! Part of a ledger in one file, with all that it takes to check it.

mod check;
mod pack;

pub(super) use check::verify;
pub use pack::{Packed, Packing, Selection};
