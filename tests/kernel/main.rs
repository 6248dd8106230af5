//! Real processes under the real probes. These run on the host, and again in each guest on both sets of hooks.

mod arguments;
mod block;
mod changes;
#[cfg(target_arch = "x86_64")]
mod compat;
mod findings;
mod hand_offs;
mod loss;
mod network;
mod opens;
mod paths;
mod powers;
mod processes;
mod programs;
mod scopes;
mod uring;
