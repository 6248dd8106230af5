//! The part of an Agent Receipts credential (spec 0.5.0) that we write, less its proof.
//!
//! Fields are declared in the order of their JSON names and numbers stay below 2^53, so that `serde_json`
//! writes RFC 8785 bytes directly. Other verifiers refuse empty optional strings and nulls: leave those out.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

use super::{Digest, KeyRotation, Statement};
use crate::event::{Label, Status, Time};
use crate::rules::Risk;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Receipt {
    #[serde(rename = "@context")]
    pub(super) context: (W3cContext, ReceiptContext),
    #[serde(rename = "credentialSubject")]
    pub subject: Subject,
    pub id: ReceiptId,
    pub issuance_date: Time,
    pub issuer: Issuer,
    #[serde(rename = "type")]
    pub(super) types: (CredentialType, ReceiptType),
    pub(super) version: SpecVersion,
}

impl Receipt {
    pub fn sequence(&self) -> u64 {
        self.subject.chain.sequence
    }

    pub fn action(&self) -> &Action {
        &self.subject.action
    }

    pub fn statement(&self) -> &Statement {
        &self.issuer.runtime.witness
    }

    /// `sealed` is the [hash](super::seal::hash) of the sealed value.
    pub fn commits_to(&self, body: &[u8], sealed: Option<Digest>) -> bool {
        self.action().parameters_hash == Parameters::hash(body, sealed)
    }

    /// The bytes that are signed and hashed.
    pub(super) fn canonical(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(2048);
        serde_json::to_writer(&mut bytes, self).expect("a receipt has only string keys");
        bytes
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ShortId(u32);

impl ReceiptId {
    /// Its start, which is enough for `witness show`.
    pub fn short(self) -> ShortId {
        ShortId(self.0.as_fields().0)
    }
}

impl fmt::Display for ShortId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:08x}", self.0)
    }
}

/// Defines a type with a single value, for a string that the spec fixes.
macro_rules! fixed {
    ($($name:ident = $text:literal;)*) => {$(
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        pub(super) enum $name {
            #[default]
            #[serde(rename = $text)]
            Fixed,
        }
    )*};
}

fixed! {
    W3cContext = "https://www.w3.org/ns/credentials/v2";
    ReceiptContext = "https://agentreceipts.ai/context/v2";
    CredentialType = "VerifiableCredential";
    ReceiptType = "AgentReceipt";
    SpecVersion = "0.5.0";
    Platform = "linux";
}

/// Defines a UUID that is written after a prefix.
macro_rules! prefixed_uuid {
    ($($name:ident = $prefix:literal;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(pub Uuid);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                write!(formatter, "{}{}", $prefix, self.0)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let uuid = <&str>::deserialize(deserializer)?.strip_prefix($prefix).and_then(|rest| rest.parse().ok());
                uuid.map(Self).ok_or_else(|| de::Error::custom(concat!("expected `", $prefix, "` and a UUID")))
            }
        }
    )*};
}

prefixed_uuid! {
    ReceiptId = "urn:receipt:";
    ActionId = "act_";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    pub action: Action,
    pub chain: Position,
    #[serde(rename = "keyRotation", skip_serializing_if = "Option::is_none")]
    pub key_rotation: Option<Box<KeyRotation>>,
    pub outcome: Outcome,
    pub principal: Principal,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emitter_metadata: Option<Dropped>,
    pub id: ActionId,
    pub parameters_hash: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_credential: Option<Peer>,
    #[serde(rename = "risk_level")]
    pub risk: Risk,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    pub timestamp: Time,
    #[serde(rename = "type")]
    pub name: Label,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dropped {
    pub drop_count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exe_path: Option<Label>,
    pub gid: u32,
    pub pid: u32,
    pub(super) platform: Platform,
    pub uid: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub resource: Label,
    pub system: System,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum System {
    Claim,
    Filesystem,
    Network,
    Process,
    Witness,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Position {
    pub chain_id: Label,
    /// Null in the first receipt: the one null that is allowed.
    pub previous_receipt_hash: Option<Digest>,
    pub sequence: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<ChainStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminal: Option<bool>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChainStatus {
    Complete,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outcome {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Label>,
    pub status: Status,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Principal {
    pub id: Label,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    pub id: Label,
    pub runtime: Runtime,
}

/// The only extension point that other verifiers keep.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Runtime {
    pub witness: Statement,
}

/// What `parameters_hash` is the hash of. It is not stored: a verifier builds it from the stored bytes.
#[derive(Serialize)]
pub(super) struct Parameters {
    body: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    sealed: Option<Digest>,
}

impl Parameters {
    pub(super) fn hash(body: &[u8], sealed: Option<Digest>) -> Digest {
        let parameters = Self { body: Digest::of(body), sealed };
        Digest::of(&serde_json::to_vec(&parameters).expect("parameters have only string keys"))
    }
}
