//! From events to signed, chained Agent Receipts, and back. Pure: time and randomness come in as arguments.

pub mod anchor;
pub mod block;
mod chain;
mod checkpoint;
mod credential;
mod digest;
mod draft;
pub mod foreign;
mod group;
mod head;
mod identity;
mod lineage;
pub mod mask;
pub mod merkle;
mod note;
mod post_quantum;
mod preview;
pub mod repeats;
pub mod seal;
mod signed;
mod statement;

pub use chain::{Chain, Entry, Privacy};
pub use checkpoint::{Checkpoint, Refusal};
pub use credential::{Receipt, ReceiptId, ShortId};
pub use digest::Digest;
pub use draft::{Act, Draft, Upkeep};
pub use group::{Grouper, MAX_BATCH_BYTES};
pub use head::Head;
pub use identity::{Identity, Signer};
pub use lineage::{Generation, KeyRotation, Lineage, Rotation};
pub use note::{Note, Signers};
pub use post_quantum::{PostQuantumKey, PostQuantumSigner};
pub use preview::Preview;
pub use signed::{Fault, Unverified, Verified};
pub use statement::{
    End, FORMAT, Idle, Link, Pruned, SegmentNumber, Start, Statement, Stop, TRANSIENT_SCOPE_PREFIX, Unwatched,
};

/// A source of secret random bytes.
pub trait Entropy {
    fn fill(&mut self, bytes: &mut [u8]);

    fn array<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill(&mut bytes);
        bytes
    }

    fn uuid(&mut self) -> uuid::Uuid {
        uuid::Builder::from_random_bytes(self.array()).into_uuid()
    }
}

/// RFC 8785, for any value. Receipts take a faster way, which tests hold against this one.
pub fn canonical(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json_canonicalizer::to_vec(value).expect("our values have string keys and finite numbers")
}
