//! Real processes under the real probes. These run on the host and again in each guest.

mod arguments;
mod loss;
mod opens;
mod processes;
mod scopes;
