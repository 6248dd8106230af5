//! An issuer's keys over time. Each rotation is a note that the old and the new keys all sign, so whoever trusts one
//! generation can trust the others.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ed25519_dalek::VerifyingKey;
use serde::{Deserialize, Serialize};

use super::note::Signed;
use super::{Digest, Identity, Note, PostQuantumKey, Receipt, Signers};
use crate::event::Label;

const TITLE: &str = "witness-key-rotation";

/// The keys that were in use together.
#[derive(Clone, PartialEq)]
pub struct Generation {
    pub identity: Identity,
    /// `None` if none is trusted.
    pub post_quantum: Option<PostQuantumKey>,
}

/// All four keys have signed it, which proves nothing until one of them is trusted.
pub struct Rotation {
    pub old: Generation,
    pub new: Generation,
}

impl Rotation {
    pub fn sign(old: &Signers, new: &Signers) -> String {
        let lines = |signers: &Signers| {
            let keys = [signers.classical.identity().key().as_bytes(), signers.post_quantum.key().bytes()];
            keys.map(|key| BASE64_STANDARD.encode(key)).join("\n")
        };
        Note::sign(&format!("{TITLE}\n{}\n{}\n", lines(old), lines(new)), &[old, new])
    }

    pub fn open(bytes: &[u8]) -> Option<Self> {
        Self::of(&Note::parse(bytes).ok()?)
    }

    fn of(note: &Note) -> Option<Self> {
        let signer = |classical: &str, post_quantum: &str| {
            let identity = Identity::new(VerifyingKey::try_from(&BASE64_STANDARD.decode(classical).ok()?[..]).ok()?);
            let key = PostQuantumKey::parse(&BASE64_STANDARD.decode(post_quantum).ok()?)?;
            let have_signed = [note.signed_by(&identity), note.signed_by(&key)] == [Signed::Validly; 2];
            have_signed.then_some(Generation { identity, post_quantum: Some(key) })
        };
        let [TITLE, old, old_post_quantum, new, new_post_quantum] = note.lines()[..] else { return None };
        Some(Self { old: signer(old, old_post_quantum)?, new: signer(new, new_post_quantum)? })
    }
}

/// Generations, oldest first. There is at least one.
#[derive(Clone)]
pub struct Lineage(Vec<Generation>);

impl From<Generation> for Lineage {
    fn from(trusted: Generation) -> Self {
        Self(vec![trusted])
    }
}

impl From<Identity> for Lineage {
    fn from(identity: Identity) -> Self {
        Generation { identity, post_quantum: None }.into()
    }
}

impl Lineage {
    /// With all that the rotations lead to, backwards and forwards.
    pub fn through(mut self, rotations: &[Rotation]) -> Self {
        while let Some(earlier) = rotations.iter().find_map(|it| self.step(self.first(), &it.new, &it.old)) {
            self.0.insert(0, earlier);
        }
        while let Some(later) = rotations.iter().find_map(|it| self.step(self.last(), &it.old, &it.new)) {
            self.0.push(later);
        }
        self
    }

    /// The same from unchecked notes. One between two keys that are here already adds nothing, so it is not checked.
    pub fn through_notes(self, notes: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let known = BTreeSet::from_iter(self.0.iter().map(|it| BASE64_STANDARD.encode(it.identity.key())));
        let is_news = |note: &Note| !matches!(note.lines()[..], [_, old, _, new, _] if known.contains(old) && known.contains(new));
        let notes = notes.into_iter().filter_map(|bytes| Note::parse(bytes.as_ref()).ok());
        self.through(&Vec::from_iter(notes.filter(is_news).filter_map(|note| Rotation::of(&note))))
    }

    /// An Ed25519 signature cannot vouch for a post-quantum key, nor overrule one.
    fn step(&self, trusted: &Generation, near: &Generation, far: &Generation) -> Option<Generation> {
        let is_ours = trusted.identity == near.identity && (trusted.post_quantum.is_none() || trusted == near);
        (is_ours && self.find(far.identity.did()).is_none()).then(|| Generation {
            identity: far.identity.clone(),
            post_quantum: trusted.post_quantum.as_ref().and(far.post_quantum.clone()),
        })
    }

    pub fn generations(&self) -> &[Generation] {
        &self.0
    }

    pub fn first(&self) -> &Generation {
        &self.0[0]
    }

    pub fn last(&self) -> &Generation {
        &self.0[self.0.len() - 1]
    }

    /// The place of the generation that has this DID.
    pub fn find(&self, did: &Label) -> Option<usize> {
        self.0.iter().position(|generation| generation.identity.did() == did)
    }

    /// The place of the earliest generation that may sign what follows this receipt.
    pub fn first_in_force_after(&self, receipt: &Receipt) -> usize {
        self.find(&receipt.issuer.id).unwrap_or(0) + usize::from(receipt.subject.key_rotation.is_some())
    }

    /// The key to hold a receipt against: the one that it names, if that is ours.
    pub fn key_for(&self, did: &Label) -> &Identity {
        &self.0[self.find(did).unwrap_or(0)].identity
    }

    /// What an archive calls the host, for as long as it lives.
    pub fn host(&self) -> String {
        self.first().identity.short_fingerprint()
    }
}

/// `credentialSubject.keyRotation`, by which Agent Receipts hands a chain to a new key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRotation {
    event_type: Label,
    new_algorithm: Label,
    new_key_fingerprint: Digest,
    new_public_key: Label,
    old_algorithm: Label,
    old_key_fingerprint: Digest,
    signed_with: Label,
}

impl KeyRotation {
    pub fn between(old: &Identity, new: &Identity) -> Self {
        Self {
            event_type: Label::new("key_rotated"),
            new_algorithm: Label::new("ed25519"),
            new_key_fingerprint: new.fingerprint(),
            new_public_key: Label::new(format_args!("u{}", BASE64_URL_SAFE_NO_PAD.encode(new.key()))),
            old_algorithm: Label::new("ed25519"),
            old_key_fingerprint: old.fingerprint(),
            signed_with: Label::new("old"),
        }
    }

    pub fn new_fingerprint(&self) -> Digest {
        self.new_key_fingerprint
    }

    /// The new key, if this is a well-formed rotation away from `old`.
    pub fn successor_of(&self, old: &Identity) -> Option<Identity> {
        let key = BASE64_URL_SAFE_NO_PAD.decode(self.new_public_key.as_str().strip_prefix('u')?).ok()?;
        Some(Identity::new(VerifyingKey::try_from(&key[..]).ok()?)).filter(|new| *self == Self::between(old, new))
    }
}

#[cfg(test)]
mod tests {
    use super::{Generation, Lineage, Rotation};
    use crate::receipt::Signers;
    use crate::testing::{generation, signers};

    fn rotation(old: &Signers, new: u8) -> Rotation {
        Rotation::open(Rotation::sign(old, &signers(new)).as_bytes()).unwrap()
    }

    #[test]
    fn any_generation_leads_to_all_the_others_and_a_circle_ends() {
        let rotations = [(2, 3), (1, 2), (8, 9)].map(|(old, new)| rotation(&signers(old), new));
        for trusted in 1..=3 {
            assert!(Lineage::from(generation(trusted)).through(&rotations).0 == [1, 2, 3].map(generation));
        }
        let circle = [(1, 2), (2, 1)].map(|(old, new)| rotation(&signers(old), new));
        assert_eq!(Lineage::from(generation(1)).through(&circle).0.len(), 2);
    }

    #[test]
    fn the_classical_key_alone_brings_in_no_post_quantum_key() {
        let forged = [rotation(&Signers { post_quantum: signers(9).post_quantum, ..signers(1) }, 2)];
        assert_eq!(Lineage::from(generation(1)).through(&forged).0.len(), 1);
        let classical = Lineage::from(generation(1).identity).through(&forged);
        assert!(*classical.last() == Generation { post_quantum: None, ..generation(2) });
    }

    #[test]
    fn a_rotation_needs_all_four_signatures() {
        let note = Rotation::sign(&signers(1), &signers(2));
        for line in note.lines().filter(|line| line.starts_with('—')) {
            assert!(Rotation::open(note.replace(line, "").as_bytes()).is_none());
        }
    }
}
