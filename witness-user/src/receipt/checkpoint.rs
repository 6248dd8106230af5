//! A checkpoint: the root of a segment's tree, as a C2SP note that both keys sign.

use base64::prelude::{BASE64_STANDARD, Engine};
use uuid::Uuid;

use super::merkle::{MAX_LEAVES, Root};
use super::note::Signed;
use super::{Lineage, Note, SegmentNumber, Signers};

const CLOSED: &str = "closed";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub ledger: Uuid,
    pub segment: SegmentNumber,
    pub root: Root,
    /// The segment will never be longer.
    pub closed: bool,
}

/// Why a note is not a checkpoint by the keys that it was held against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Malformed,
    OtherKey,
    BadSignature,
    OtherPostQuantumKey,
    BadPostQuantumSignature,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Malformed => "is not a checkpoint as Witness writes them",
            Self::OtherKey => "was signed with another key",
            Self::BadSignature => "has a signature that does not match its text",
            Self::OtherPostQuantumKey => "has no signature by the trusted ML-DSA key",
            Self::BadPostQuantumSignature => "has an ML-DSA signature that does not match its text",
        })
    }
}

impl Checkpoint {
    fn text(&self) -> String {
        let (origin, hash) = (self.segment.chain_id(self.ledger), BASE64_STANDARD.encode(self.root.hash.bytes()));
        format!("{origin}\n{}\n{hash}\n", self.root.size)
            + &if self.closed { format!("{CLOSED}\n") } else { String::new() }
    }

    pub fn sign(&self, signers: &Signers) -> String {
        Note::sign(&self.text(), &[signers])
    }

    /// What a note says, unchecked.
    pub fn claimed(note: &Note) -> Option<Self> {
        let lines = note.lines();
        let [origin, size, hash, rest @ ..] = &lines[..] else { return None };
        let (ledger, segment) = origin.strip_prefix("witness-")?.rsplit_once('-')?;
        let hash: [u8; 32] = BASE64_STANDARD.decode(hash).ok()?.try_into().ok()?;
        let claimed = Self {
            ledger: ledger.parse().ok()?,
            segment: SegmentNumber(segment.parse().ok()?),
            root: Root { size: size.parse().ok().filter(|size| (1..=MAX_LEAVES).contains(size))?, hash: hash.into() },
            closed: !rest.is_empty(),
        };
        claimed.text().lines().eq(lines).then_some(claimed)
    }

    pub fn open_file(bytes: &[u8], lineage: &Lineage) -> Result<Self, Refusal> {
        Self::open(&Note::parse(bytes).map_err(|_| Refusal::Malformed)?, lineage)
    }

    /// Both signatures must be of one generation. The second is checked only if that has a trusted key for it.
    pub fn open(note: &Note, lineage: &Lineage) -> Result<Self, Refusal> {
        let claimed = Self::claimed(note).ok_or(Refusal::Malformed)?;
        let mut generations = lineage.generations().iter().rev().map(|it| (note.signed_by(&it.identity), it));
        let (signed, generation) = generations.find(|(signed, _)| *signed != Signed::Not).ok_or(Refusal::OtherKey)?;
        match generation.post_quantum.as_ref().map(|key| note.signed_by(key)) {
            _ if signed == Signed::Badly => Err(Refusal::BadSignature),
            Some(Signed::Not) => Err(Refusal::OtherPostQuantumKey),
            Some(Signed::Badly) => Err(Refusal::BadPostQuantumSignature),
            Some(Signed::Validly) | None => Ok(claimed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Checkpoint, Refusal};
    use crate::receipt::merkle::Root;
    use crate::receipt::{Digest, SegmentNumber, Signers};
    use crate::testing::{generation, signers};

    fn checkpoint() -> Checkpoint {
        let root = Root { size: 7, hash: Digest::of(b"") };
        Checkpoint { ledger: uuid::Uuid::from_u128(5), segment: SegmentNumber(2), root, closed: true }
    }

    fn open(note: &[u8]) -> Result<Checkpoint, Refusal> {
        Checkpoint::open_file(note, &generation(1).into())
    }

    #[test]
    fn no_byte_of_a_checkpoint_can_change_unnoticed() {
        let mut note = checkpoint().sign(&signers(1)).into_bytes();
        assert_eq!(open(&note), Ok(checkpoint()));
        for at in (0..note.len()).filter(|at| *at < 400 || at % 37 == 0) {
            note[at] ^= 0x10;
            assert!(open(&note).is_err(), "byte {at}");
            note[at] ^= 0x10;
        }
    }

    #[test]
    fn another_key_is_not_called_a_bad_signature() {
        let half = Signers { post_quantum: signers(2).post_quantum, ..signers(1) };
        assert_eq!(open(checkpoint().sign(&signers(2)).as_bytes()), Err(Refusal::OtherKey));
        assert_eq!(open(checkpoint().sign(&half).as_bytes()), Err(Refusal::OtherPostQuantumKey));
        assert_eq!(
            open(checkpoint().sign(&signers(1)).replace("\n7\n", "\n8\n").as_bytes()),
            Err(Refusal::BadSignature)
        );
    }

    #[test]
    fn a_checkpoint_that_was_saved_on_windows_is_the_same() {
        let note = checkpoint().sign(&signers(1));
        assert_eq!(open(format!("\u{feff}{}", note.replace('\n', " \r\n").trim_end()).as_bytes()), Ok(checkpoint()));
    }
}
