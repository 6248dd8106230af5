//! Posting JSON to the operator's webhook.

use anyhow::anyhow;
use reqwest::StatusCode;

use super::Address;
use super::http::Endpoint;

pub enum Undelivered {
    /// Another try may do better.
    ForNow(anyhow::Error),
    ForGood(anyhow::Error),
}

pub struct Webhook(Endpoint);

impl Webhook {
    pub fn at(address: Address) -> Self {
        Self(Endpoint::at(address))
    }

    pub fn post(&mut self, json: Vec<u8>) -> Result<(), Undelivered> {
        let status = self.0.post("application/json", json).map_err(Undelivered::ForNow)?.status();
        let answer = anyhow!("it answered {status}");
        match status {
            _ if status.is_success() => Ok(()),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Err(Undelivered::ForNow(answer)),
            _ if status.is_server_error() => Err(Undelivered::ForNow(answer)),
            _ => Err(Undelivered::ForGood(answer)),
        }
    }
}
