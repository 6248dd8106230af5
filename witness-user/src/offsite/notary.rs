//! Those who give a token for a checkpoint, and learn only its hash.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::Address;
use super::http::Endpoint;
use crate::ledger::keys::SystemEntropy;
use crate::ledger::{CALENDAR_SUFFIX, TIME_STAMP_SUFFIX};
use crate::plumbing::read_within;
use crate::receipt::anchor::calendar::{self, Proof};
use crate::receipt::anchor::time_stamp::{self, Token};
use crate::receipt::{Digest, Entropy};

const MAX_ANSWER_BYTES: u64 = 32 << 10;

pub struct Notary {
    kind: Kind,
    endpoint: Endpoint,
}

#[derive(Clone, Copy)]
enum Kind {
    Authority,
    Calendar,
}

impl Notary {
    pub fn authority(address: &Address) -> Self {
        Self { kind: Kind::Authority, endpoint: Endpoint::at(address.clone()) }
    }

    pub fn calendar(address: &Address) -> Self {
        let address = Address(format!("{}/digest", address.0.trim_end_matches('/')));
        Self { kind: Kind::Calendar, endpoint: Endpoint::at(address) }
    }

    /// What follows a checkpoint's name in that of its token.
    pub fn suffix(&self) -> String {
        let kind = match self.kind {
            Kind::Authority => TIME_STAMP_SUFFIX,
            Kind::Calendar => CALENDAR_SUFFIX,
        };
        format!(".{}{kind}", &Digest::of(self.endpoint.address.0.as_bytes()).hex()[..8])
    }

    /// The token's file. An answer that a verifier would call damaged is never returned.
    pub fn attest(&mut self, digest: Digest) -> Result<Vec<u8>> {
        match self.kind {
            Kind::Authority => {
                let nonce = u64::from_ne_bytes(SystemEntropy.array());
                let reply = self.ask("application/timestamp-query", time_stamp::query(digest, nonce)?)?;
                let token = Token::open(&reply).context("its answer is of no use")?;
                ensure!((token.digest, token.nonce) == (digest, Some(nonce)), "it answered another question");
                Ok(reply)
            }
            Kind::Calendar => {
                let file = calendar::file(digest, &self.ask("application/octet-stream", digest.bytes().to_vec())?);
                Proof::parse(&file).context("its answer is not an OpenTimestamps proof").map(|_| file)
            }
        }
    }

    fn ask(&mut self, content_type: &str, question: Vec<u8>) -> Result<Vec<u8>> {
        let response = self.endpoint.post(content_type, question)?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        read_within(response, MAX_ANSWER_BYTES)?
            .with_context(|| format!("its answer is longer than {MAX_ANSWER_BYTES} bytes"))
    }
}

impl fmt::Display for Notary {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.kind {
            Kind::Authority => "time-stamp authority",
            Kind::Calendar => "calendar",
        };
        write!(formatter, "the {kind} at {}", self.endpoint.address.host())
    }
}
