//! An issuer: an Ed25519 key and its `did:key`.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use curve25519_dalek::constants::EIGHT_TORSION;
use ed25519_dalek::{Signature, Verifier, VerifyingKey};

use super::Digest;
use crate::event::Label;

/// The multicodec prefix for an Ed25519 public key.
const ED25519: [u8; 2] = [0xed, 0x01];

pub(super) fn decode_signature(encoded: impl AsRef<[u8]>) -> Option<Signature> {
    Signature::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}
const DID_PREFIX: &str = "did:key:z";
const DID_LEN: usize = 56;

static OF_SMALL_ORDER: LazyLock<[[u8; 32]; 8]> = LazyLock::new(|| EIGHT_TORSION.map(|point| point.compress().0));

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    key: VerifyingKey,
    is_weak: bool,
    did: Label,
}

impl Identity {
    pub fn new(key: VerifyingKey) -> Self {
        let encoded = bs58::encode([&ED25519[..], key.as_bytes()].concat()).into_string();
        Self { key, is_weak: key.is_weak(), did: Label::new(format_args!("{DID_PREFIX}{encoded}")) }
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

    /// Accepts what `verify_strict` does, a sixth faster. That unpacks the signature's point to look at its order.
    /// `verify` passes only a point in its one canonical form, so comparing bytes tells as much.
    pub fn has_signed(&self, message: &[u8], signature: &Signature) -> bool {
        !self.is_weak && !OF_SMALL_ORDER.contains(signature.r_bytes()) && self.key.verify(message, signature).is_ok()
    }

    pub fn did(&self) -> &Label {
        &self.did
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.key.as_bytes())
    }

    /// For the names of files.
    pub fn short_fingerprint(&self) -> String {
        self.fingerprint().hex()[..32].to_owned()
    }

    /// The DID URL of the key itself.
    pub fn verification_method(&self) -> String {
        let did = self.did.as_str();
        format!("{did}#{}", &did["did:key:".len()..])
    }
}

/// The private half of an identity, in whichever library holds it.
#[derive(Clone)]
pub struct Signer {
    secret: Arc<dyn ed25519_dalek::Signer<Signature> + Send + Sync>,
    identity: Identity,
}

impl Signer {
    pub fn new(secret: impl ed25519_dalek::Signer<Signature> + Send + Sync + 'static, public: VerifyingKey) -> Self {
        Self { secret: Arc::new(secret), identity: Identity::new(public) }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(super) fn sign(&self, message: &[u8]) -> Signature {
        self.secret.sign(message)
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::{EdwardsPoint, Scalar};
    use ed25519_dalek::{Signature, Verifier, VerifyingKey};
    use sha2::{Digest, Sha512};

    use super::Identity;

    #[test]
    fn what_only_a_lax_verifier_accepts_is_refused() {
        for (secret, nonce, is_strictly_valid) in [(5u8, 9u8, true), (5, 0, false), (0, 9, false)] {
            let (secret, nonce) = (Scalar::from(secret), Scalar::from(nonce));
            let [key, point] = [secret, nonce].map(|scalar| EdwardsPoint::mul_base(&scalar).compress().0);
            let challenge =
                Scalar::from_bytes_mod_order_wide(&Sha512::digest([&point[..], &key, b"text"].concat()).into());
            let signature = Signature::from_components(point, (nonce + challenge * secret).to_bytes());
            let key = VerifyingKey::from_bytes(&key).unwrap();
            assert!(key.verify(b"text", &signature).is_ok());
            assert_eq!(key.verify_strict(b"text", &signature).is_ok(), is_strictly_valid);
            assert_eq!(Identity::new(key).has_signed(b"text", &signature), is_strictly_valid);
        }
    }
}
