//! What leaves this host. The only place with IP traffic.

mod http;
mod metrics;
mod notary;
mod store;
mod webhook;

pub use http::Address;
pub use metrics::serve_metrics;
pub use notary::Notary;
pub use store::{Store, StoreAddress};
pub use webhook::{Undelivered, Webhook};
