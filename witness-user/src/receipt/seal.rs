//! Sealing arguments under a segment's data key, and wrapping that key to the disclosure key.

use aes_gcm::aead::Aead;
use aes_gcm::{Aes256Gcm, KeyInit};
use hpke::aead::AesGcm256;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};

use super::{Digest, Entropy};
use crate::event::{Arguments, Label};

const SALT_BYTES: usize = 16;
const ENCAPSULATED_BYTES: usize = 32;

pub type DisclosureSecret = <X25519HkdfSha256 as Kem>::PrivateKey;
pub type DisclosurePublic = <X25519HkdfSha256 as Kem>::PublicKey;

pub fn public_half(secret: &DisclosureSecret) -> DisclosurePublic {
    X25519HkdfSha256::sk_to_pk(secret)
}

/// What a receipt signs of its sealed value. Most have none.
pub fn hash(sealed: &[u8]) -> Option<Digest> {
    (!sealed.is_empty()).then(|| Digest::of(sealed))
}

/// One segment's AES-256-GCM key. A receipt's sequence number is the nonce, so none is used twice.
#[derive(Clone)]
pub struct DataKey(Aes256Gcm);

/// What was sealed for one exec.
pub enum Unsealed {
    Arguments(Arguments),
    /// The recorder kept only the salt.
    Discarded,
}

impl Unsealed {
    /// From the salt and the arguments. `None` if they are not those that the receipt commits to.
    pub fn of(plaintext: &[u8], commitment: Digest) -> Option<Self> {
        let arguments = plaintext.get(SALT_BYTES..)?;
        if Digest::of(plaintext) == commitment {
            Some(Self::Arguments(Arguments::new(arguments.to_vec())))
        } else {
            arguments.is_empty().then_some(Self::Discarded)
        }
    }
}

impl DataKey {
    /// A new key, and its wrapped form: HPKE's encapsulated key and ciphertext, with the chain's id as `info`.
    /// `None` if the recipient is a point that gives no secrecy.
    pub fn generate(
        recipient: &DisclosurePublic,
        chain: &Label,
        entropy: &mut impl Entropy,
    ) -> Option<(Self, Vec<u8>)> {
        let key: [u8; 32] = entropy.array();
        let (encapsulated, ciphertext) = hpke::single_shot_seal::<AesGcm256, HkdfSha256, X25519HkdfSha256>(
            &OpModeS::Base,
            recipient,
            chain.as_str().as_bytes(),
            &key,
            &[],
        )
        .ok()?;
        Some((Self(Aes256Gcm::new(&key.into())), [&encapsulated.to_bytes()[..], &ciphertext].concat()))
    }

    pub fn unwrap(wrapped: &[u8], secret: &DisclosureSecret, chain: &Label) -> Option<Self> {
        let (encapsulated, ciphertext) = wrapped.split_at_checked(ENCAPSULATED_BYTES)?;
        let key = hpke::single_shot_open::<AesGcm256, HkdfSha256, X25519HkdfSha256>(
            &OpModeR::Base,
            secret,
            &Deserializable::from_bytes(encapsulated).ok()?,
            chain.as_str().as_bytes(),
            ciphertext,
            &[],
        );
        Aes256Gcm::new_from_slice(&key.ok()?).ok().map(Self)
    }

    /// Returns the commitment, SHA-256(salt ‖ arguments), and the ciphertext of salt ‖ arguments or of the salt alone.
    pub(super) fn seal(
        &self,
        sequence: u64,
        arguments: &Arguments,
        discard: bool,
        entropy: &mut impl Entropy,
    ) -> (Digest, Vec<u8>) {
        let salt: [u8; SALT_BYTES] = entropy.array();
        let plaintext = [&salt[..], if discard { &[][..] } else { arguments.bytes() }].concat();
        let sealed = self.0.encrypt(&nonce(sequence).into(), &plaintext[..]).expect("arguments are far below 64 GiB");
        (Digest::of_parts(&[&salt, arguments.bytes()]), sealed)
    }

    /// `None` if the value was altered, or holds other arguments than the receipt commits to.
    pub fn unseal(&self, sequence: u64, sealed: &[u8], commitment: Digest) -> Option<Unsealed> {
        Unsealed::of(&self.decrypt(sequence, sealed)?, commitment)
    }

    /// The salt and the arguments.
    pub fn decrypt(&self, sequence: u64, sealed: &[u8]) -> Option<Vec<u8>> {
        self.0.decrypt(&nonce(sequence).into(), sealed).ok()
    }
}

fn nonce(sequence: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&sequence.to_be_bytes());
    nonce
}

#[cfg(test)]
mod tests {
    use hpke::Deserializable;

    use super::{DataKey, DisclosureSecret, Unsealed, public_half};
    use crate::event::{Arguments, Label};
    use crate::receipt::Digest;
    use crate::testing::Counting;

    #[test]
    fn a_sealed_value_opens_only_with_its_key_in_its_place() {
        let secret = |byte| DisclosureSecret::from_bytes(&[byte; 32]).unwrap();
        let (chain, entropy) = (Label::new("chain"), &mut Counting::default());
        let (key, wrapped) = DataKey::generate(&public_half(&secret(1)), &chain, entropy).unwrap();
        let arguments = Arguments::new(b"curl\0token\0".to_vec());
        let (commitment, sealed) = key.seal(7, &arguments, false, entropy);

        assert!(DataKey::unwrap(&wrapped, &secret(2), &chain).is_none());
        assert!(DataKey::unwrap(&wrapped, &secret(1), &Label::new("other")).is_none());
        let key = DataKey::unwrap(&wrapped, &secret(1), &chain).unwrap();
        assert!(matches!(key.unseal(7, &sealed, commitment), Some(Unsealed::Arguments(opened)) if opened == arguments));
        assert!(key.unseal(8, &sealed, commitment).is_none());
        assert!(key.unseal(7, &sealed, Digest::of(b"other")).is_none());

        let (again, salt_alone) = key.seal(9, &arguments, true, entropy);
        assert_ne!(again, commitment, "equal arguments must not be recognisable");
        assert!(matches!(key.unseal(9, &salt_alone, again), Some(Unsealed::Discarded)));
    }
}
