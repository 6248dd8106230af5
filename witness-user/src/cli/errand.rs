//! The parts that either binary plays when Witness runs it again as a process of its own.

use std::process::ExitCode;

use super::terminal;
use crate::claims::transcript::apart;
#[cfg(feature = "record")]
use crate::{claims::transcript::broker, recorder::inquiry, recorder::privileges, sensor::canary};

pub fn run_if_asked() -> Option<ExitCode> {
    let [_, argument] = &Vec::from_iter(std::env::args_os())[..] else { return None };
    let result = match argument.to_str()? {
        apart::ARGUMENT => apart::main(),
        #[cfg(feature = "record")]
        canary::ARGUMENT => canary::sing(),
        #[cfg(feature = "record")]
        broker::ARGUMENT => privileges::settle_as_broker().and_then(|()| broker::main()),
        #[cfg(feature = "record")]
        inquiry::ARGUMENT => inquiry::serve(super::mcp::answer),
        _ => return None,
    };
    Some(terminal::conclude("witness", result.map(|()| ExitCode::SUCCESS), super::COULD_NOT_RUN))
}
