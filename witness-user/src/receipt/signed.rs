//! A receipt's line: its signed bytes with the proof as one more member at the end.
//!
//! The signature does not cover the proof, so we allow only one proof for a receipt and compare it byte for byte.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ed25519_dalek::Signature;

use super::{Digest, End, Identity, Lineage, Receipt, SegmentNumber, Signer};
use crate::event::Time;

/// Cannot occur inside a JSON string, where quotes are escaped.
const PROOF_START: &[u8] = br#","proof":"#;
const PROOF_END: &str = r#""}}"#;
const MAX_LINE_BYTES: usize = 4 << 20;
const SIGNATURE_CHARACTERS: usize = 86;

/// Why a line is not a receipt by the key that it was held against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Malformed(String),
    /// The receipt names another issuer.
    OtherKey,
    BadSignature,
    /// The signature holds, but something beside it in the proof was changed.
    AlteredProof,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Malformed(why) => write!(formatter, "it is not a receipt as Witness writes them ({why})"),
            Self::OtherKey => formatter.write_str("it was issued under another key"),
            Self::BadSignature => formatter.write_str("its signature does not match its contents"),
            Self::AlteredProof => formatter.write_str("its proof was edited"),
        }
    }
}

/// Turns a receipt's canonical bytes into its line.
pub(super) fn sign(line: &mut Vec<u8>, issued: Time, signer: &Signer) {
    let signature = signer.sign(line);
    line.pop();
    line.extend(proof(issued, signer.identity(), &signature).as_bytes());
}

/// From the comma before the proof to the end of the line.
fn proof(issued: Time, identity: &Identity, signature: &Signature) -> String {
    format!(
        concat!(
            r#","proof":{{"type":"Ed25519Signature2020","created":"{}","verificationMethod":"{}","#,
            r#""proofPurpose":"assertionMethod","proofValue":"u{}{}"#
        ),
        issued,
        identity.verification_method(),
        BASE64_URL_SAFE_NO_PAD.encode(signature.to_bytes()),
        PROOF_END
    )
}

/// A line that has the shape of a receipt. Nothing in it can be trusted yet.
pub struct Unverified<'a> {
    receipt: Receipt,
    signed: Vec<u8>,
    proof: &'a [u8],
}

impl<'a> Unverified<'a> {
    pub fn parse(line: &'a [u8]) -> Result<Self, Fault> {
        if line.len() > MAX_LINE_BYTES {
            return Err(Fault::Malformed(format!("it is longer than {MAX_LINE_BYTES} bytes")));
        }
        let at = memchr::memmem::rfind(line, PROOF_START).ok_or_else(|| Fault::Malformed("no proof".into()))?;
        let signed = [&line[..at], b"}"].concat();
        let receipt: Receipt = serde_json::from_slice(&signed).map_err(|error| Fault::Malformed(error.to_string()))?;
        receipt.statement().check_lengths().map_err(Fault::Malformed)?;
        Ok(Self { receipt, signed, proof: &line[at..] })
    }

    /// What the line claims.
    pub fn claimed(self) -> Receipt {
        self.receipt
    }

    /// What the next receipt would link to.
    pub fn hash(&self) -> Digest {
        Digest::of(&self.signed)
    }

    /// Under whichever of the keys it names.
    pub fn verify_in(self, lineage: &Lineage) -> Result<Verified, Fault> {
        let identity = lineage.key_for(&self.receipt.issuer.id);
        self.verify(identity)
    }

    pub fn verify(self, identity: &Identity) -> Result<Verified, Fault> {
        if self.receipt.issuer.id != *identity.did() {
            return Err(Fault::OtherKey);
        }
        let signature = self.signature().ok_or(Fault::BadSignature)?;
        if !identity.has_signed(&self.signed, &signature) {
            return Err(Fault::BadSignature);
        }
        if self.proof != proof(self.receipt.issuance_date, identity, &signature).as_bytes() {
            return Err(Fault::AlteredProof);
        }
        // Otherwise the key's holder could write a receipt that two verifiers read differently.
        if self.receipt.canonical() != self.signed {
            return Err(Fault::Malformed("not in canonical form".into()));
        }
        Ok(Verified { hash: self.hash(), receipt: self.receipt })
    }

    fn signature(&self) -> Option<Signature> {
        let (_, encoded) = self.proof.strip_suffix(PROOF_END.as_bytes())?.split_last_chunk::<SIGNATURE_CHARACTERS>()?;
        super::identity::decode_signature(encoded)
    }
}

/// A receipt whose signature has been checked.
#[derive(Clone, Debug)]
pub struct Verified {
    receipt: Receipt,
    hash: Digest,
}

impl Verified {
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    pub fn hash(&self) -> Digest {
        self.hash
    }

    /// This receipt as the end of `segment`.
    pub fn end(&self, segment: SegmentNumber) -> End {
        End { hash: self.hash, segment, sequence: self.receipt.sequence() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop_assert, prop_assert_eq, proptest};

    use super::{Fault, Unverified};
    use crate::event::Text;
    use crate::receipt::{Identity, canonical, seal};
    use crate::testing::{actor, any_observations, identity, read, seeded, signed_chain};

    #[test]
    fn no_bit_of_a_line_can_change_unnoticed() {
        let mut line = signed_chain(vec![read(&actor(1), "/a", 1)]).swap_remove(1).receipt;
        let verifies = |line: &[u8]| Unverified::parse(line).and_then(|parsed| parsed.verify(&identity())).is_ok();
        assert!(verifies(&line));
        for bit in 0..line.len() * 8 {
            line[bit / 8] ^= 1 << (bit % 8);
            assert!(!verifies(&line), "bit {bit}: {}", line.escape_ascii());
            line[bit / 8] ^= 1 << (bit % 8);
        }
    }

    #[test]
    fn another_key_is_not_called_a_bad_signature() {
        let other = Identity::new(ed25519_dalek::SigningKey::from_bytes(&[9; 32]).verifying_key());
        let line = signed_chain(Vec::new()).swap_remove(0).receipt;
        assert_eq!(Unverified::parse(&line).unwrap().verify(&other).unwrap_err(), Fault::OtherKey);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn signed_bytes_are_rfc_8785_and_commit_to_the_stored_parts(observations in any_observations()) {
            for entry in signed_chain(observations) {
                let mut value: serde_json::Value = serde_json::from_slice(&entry.receipt).unwrap();
                value.as_object_mut().unwrap().remove("proof");
                let parsed = Unverified::parse(&entry.receipt).unwrap();
                prop_assert_eq!(Text::from(&parsed.signed[..]), Text::from(canonical(&value)));
                let verified = parsed.verify(&identity()).unwrap();
                prop_assert!(verified.receipt().commits_to(&entry.body, seal::hash(&entry.sealed)));
                prop_assert!(!verified.receipt().commits_to(&entry.body, seal::hash(&[&entry.sealed[..], b"x"].concat())));
            }
        }
    }
}
