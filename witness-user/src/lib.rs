//! Witness records what an AI agent's processes do, from the Linux kernel, as signed and chained receipts.
//!
//! This library is the inside of `witness` and `witnessd`, not an interface for other programs.
//! A module imports only from those listed above it.

mod plumbing;

pub mod event;

pub mod rules;

pub mod receipt;

pub mod ledger;

#[cfg(feature = "record")]
pub mod sensor;

pub mod claims;

#[cfg(feature = "record")]
pub mod offsite;

pub mod audit;

pub mod story;

#[cfg(feature = "record")]
pub mod recorder;

pub mod cli;

#[cfg(any(all(test, feature = "record"), feature = "fuzz"))]
pub mod fuzz;

#[cfg(test)]
mod testing;
