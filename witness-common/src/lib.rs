//! What the probes and the recorder must agree on, byte for byte.
#![no_std]

pub mod functions;
pub mod layout;
pub mod record;
pub mod settings;
pub mod tables;
