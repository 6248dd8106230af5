//! What leaves this host. The only place with IP traffic.

mod webhook;

pub use webhook::{Address, Undelivered, Webhook};
