//! A head: a writer's signed word on how far its segment has got.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{End, Lineage, Signer, canonical};

/// No receipt starts with this, so neither signature can stand for the other.
const DOMAIN: &[u8] = b"witness head\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Head {
    /// The receipt is the segment's terminal one.
    pub closed: bool,
    pub end: End,
    /// Signed, unlike the one in the segment's header.
    pub format: u32,
    pub ledger: Uuid,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SignedHead {
    head: Head,
    signature: String,
}

impl Head {
    fn signed_bytes(&self) -> Vec<u8> {
        [DOMAIN, &canonical(self)].concat()
    }

    /// The text of the head's file.
    pub fn sign(self, signer: &Signer) -> Vec<u8> {
        let signature = BASE64_URL_SAFE_NO_PAD.encode(signer.sign(&self.signed_bytes()).to_bytes());
        [&canonical(&SignedHead { head: self, signature })[..], b"\n"].concat()
    }

    /// `None` unless the text is a head that one of the keys signed.
    pub fn verify(text: &[u8], lineage: &Lineage) -> Option<Self> {
        let SignedHead { head, signature } = serde_json::from_slice(text).ok()?;
        let signature = super::identity::decode_signature(signature)?;
        lineage
            .generations()
            .iter()
            .rev()
            .any(|it| it.identity.has_signed(&head.signed_bytes(), &signature))
            .then_some(head)
    }
}
