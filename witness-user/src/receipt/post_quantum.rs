//! ML-DSA-65 (FIPS 204), pure and with an empty context.

use std::sync::Arc;

use aws_lc_rs::encoding::{AsDer, PublicKeyX509Der};
use aws_lc_rs::signature::{KeyPair, ML_DSA_65, ML_DSA_65_SIGNING, ParsedPublicKey, PqdsaKeyPair};

const KEY_BYTES: usize = 1952;

#[derive(Clone)]
pub struct PostQuantumKey {
    parsed: Arc<ParsedPublicKey>,
    spki: Arc<[u8]>,
}

impl PartialEq for PostQuantumKey {
    fn eq(&self, other: &Self) -> bool {
        self.spki == other.spki
    }
}

impl PostQuantumKey {
    /// From the key's own bytes, or from SPKI.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let parsed = ParsedPublicKey::new(&ML_DSA_65, bytes).ok()?;
        let spki: PublicKeyX509Der = parsed.as_der().ok()?;
        Some(Self { spki: spki.as_ref().into(), parsed: Arc::new(parsed) })
    }

    pub fn spki(&self) -> &[u8] {
        &self.spki
    }

    pub fn bytes(&self) -> &[u8] {
        &self.spki[self.spki.len() - KEY_BYTES..]
    }

    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        self.parsed.verify_sig(message, signature).is_ok()
    }
}

#[derive(Clone)]
pub struct PostQuantumSigner {
    pair: Arc<PqdsaKeyPair>,
    key: PostQuantumKey,
}

impl PostQuantumSigner {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        PqdsaKeyPair::from_seed(&ML_DSA_65_SIGNING, &seed).ok().and_then(Self::of).expect("any 32 bytes are a seed")
    }

    pub fn from_pkcs8(der: &[u8]) -> Option<Self> {
        Self::of(PqdsaKeyPair::from_pkcs8(&ML_DSA_65_SIGNING, der).ok()?)
    }

    fn of(pair: PqdsaKeyPair) -> Option<Self> {
        Some(Self { key: PostQuantumKey::parse(pair.public_key().as_ref())?, pair: Arc::new(pair) })
    }

    pub fn to_pkcs8(&self) -> Option<Vec<u8>> {
        Some(self.pair.to_pkcs8v1().ok()?.as_ref().to_vec())
    }

    pub fn key(&self) -> &PostQuantumKey {
        &self.key
    }

    pub(super) fn sign(&self, message: &[u8]) -> Vec<u8> {
        let mut signature = vec![0; ML_DSA_65_SIGNING.signature_len()];
        self.pair.sign(message, &mut signature).expect("the buffer is as long as a signature");
        signature
    }
}
