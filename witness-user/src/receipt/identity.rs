//! An issuer: an Ed25519 public key and its `did:key`.

use ed25519_dalek::VerifyingKey;

use crate::event::Label;

/// The multicodec prefix for an Ed25519 public key.
const ED25519: [u8; 2] = [0xed, 0x01];
const DID_PREFIX: &str = "did:key:z";
const DID_LEN: usize = 56;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    key: VerifyingKey,
    did: Label,
}

impl Identity {
    pub fn new(key: VerifyingKey) -> Self {
        let encoded = bs58::encode([&ED25519[..], key.as_bytes()].concat()).into_string();
        Self { key, did: Label::new(format_args!("{DID_PREFIX}{encoded}")) }
    }

    /// The key that a `did:key` spells out. That is only a claim: anyone can write one.
    pub fn from_did(did: &str) -> Option<Self> {
        // Base58 takes quadratic time.
        let encoded = did.strip_prefix(DID_PREFIX).filter(|_| did.len() == DID_LEN)?;
        let bytes = bs58::decode(encoded).into_vec().ok()?;
        VerifyingKey::try_from(bytes.strip_prefix(&ED25519)?).ok().map(Self::new)
    }

    pub fn key(&self) -> &VerifyingKey {
        &self.key
    }

    pub fn did(&self) -> &Label {
        &self.did
    }

    /// The DID URL of the key itself.
    pub fn verification_method(&self) -> String {
        let did = self.did.as_str();
        format!("{did}#{}", &did["did:key:".len()..])
    }
}
