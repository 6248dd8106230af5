//! What others give back for a checkpoint. Each is about the SHA-256 of the checkpoint's whole file.

pub mod calendar;
pub mod time_stamp;
