//! Posting to a URL that the operator named.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::Url;
use reqwest::blocking::{Client, Response};
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use serde::{Deserialize, Serialize};

const PATIENCE: Duration = Duration::from_secs(10);

/// A URL may hold a secret, so the type cannot be printed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address(pub(super) String);

impl Address {
    /// `what` names it in the error.
    pub fn parse(typed: &str, what: &str) -> Result<Self> {
        match Url::parse(typed) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url.into())),
            _ => Err(anyhow!("{what} is not a URL that starts with https:// or http://")),
        }
    }

    pub(super) fn host(&self) -> String {
        Url::parse(&self.0).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
    }
}

pub(super) struct Endpoint {
    pub address: Address,
    /// It has a thread of its own, so it is made only once there is something to send.
    client: Option<Client>,
}

impl Endpoint {
    pub fn at(address: Address) -> Self {
        Self { address, client: None }
    }

    pub fn post(&mut self, content_type: &str, body: Vec<u8>) -> Result<Response> {
        self.exchange(content_type, body).map_err(|error| error.without_url().into())
    }

    fn exchange(&mut self, content_type: &str, body: Vec<u8>) -> reqwest::Result<Response> {
        let client = match &self.client {
            Some(client) => client,
            None => {
                // A redirect would turn the POST into a GET, or send it somewhere that the operator did not name.
                let builder = Client::builder().timeout(PATIENCE).redirect(Policy::none()).pool_max_idle_per_host(0);
                // A machine with no certificates can still use plain HTTP.
                let builder = if self.address.0.starts_with("http:") { builder.tls_certs_only([]) } else { builder };
                self.client.insert(builder.user_agent(concat!("witness/", env!("CARGO_PKG_VERSION"))).build()?)
            }
        };
        // The client's own limit is for each read, so an answer that drips could outlast it.
        client.post(&self.address.0).timeout(PATIENCE).header(CONTENT_TYPE, content_type).body(body).send()
    }
}
