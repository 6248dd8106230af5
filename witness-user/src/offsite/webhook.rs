//! Posting JSON to the operator's webhook.

use std::str::FromStr;
use std::time::Duration;

use anyhow::anyhow;
use reqwest::blocking::Client;
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use serde::{Deserialize, Serialize};

const PATIENCE: Duration = Duration::from_secs(10);

/// The URL is often the webhook's only secret, so the type cannot be printed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address(String);

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(typed: &str) -> anyhow::Result<Self> {
        match Url::parse(typed) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url.into())),
            _ => Err(anyhow!("the webhook is not a URL that starts with https:// or http://")),
        }
    }
}

pub enum Undelivered {
    /// Another try may do better.
    ForNow(anyhow::Error),
    ForGood(anyhow::Error),
}

pub struct Webhook {
    address: Address,
    /// It has a thread of its own, so it is made only once there is something to send.
    client: Option<Client>,
}

impl Webhook {
    pub fn at(address: Address) -> Self {
        Self { address, client: None }
    }

    pub fn post(&mut self, json: Vec<u8>) -> Result<(), Undelivered> {
        let status = self.exchange(json).map_err(|error| Undelivered::ForNow(error.without_url().into()))?;
        let answer = anyhow!("it answered {status}");
        match status {
            _ if status.is_success() => Ok(()),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Err(Undelivered::ForNow(answer)),
            _ if status.is_server_error() => Err(Undelivered::ForNow(answer)),
            _ => Err(Undelivered::ForGood(answer)),
        }
    }

    fn exchange(&mut self, json: Vec<u8>) -> reqwest::Result<StatusCode> {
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
        Ok(client.post(&self.address.0).header(CONTENT_TYPE, "application/json").body(json).send()?.status())
    }
}
