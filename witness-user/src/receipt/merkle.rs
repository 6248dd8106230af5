//! The RFC 6962 tree over a segment's receipts. A leaf's data is the 32 bytes of a receipt's hash.

use ct_merkle::mem_backed_tree::MemoryBackedTree;
use ct_merkle::{ConsistencyProof, InclusionProof, RootHash};
use sha2::Sha256;

use super::Digest;

/// No segment is nearly this long, and past it the arithmetic of proofs would overflow.
pub(super) const MAX_LEAVES: u64 = 1 << 53;

/// A tree of some size, known by its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root {
    pub size: u64,
    pub hash: Digest,
}

impl Root {
    /// `index` counts from 0, and `proof` is the hashes of the audit path laid end to end.
    pub fn includes(self, leaf: &[u8], index: u64, proof: &[u8]) -> bool {
        let (root, proof) = (self.for_proofs(), InclusionProof::try_from_bytes(proof.to_vec()));
        root.zip(proof.ok()).is_some_and(|(root, proof)| root.verify_inclusion(&leaf, index, &proof).is_ok())
    }

    pub fn extends(self, earlier: Self, proof: &[u8]) -> bool {
        let (roots, proof) =
            (self.for_proofs().zip(earlier.for_proofs()), ConsistencyProof::try_from_bytes(proof.to_vec()));
        roots
            .zip(proof.ok())
            .is_some_and(|((later, earlier), proof)| later.verify_consistency(&earlier, &proof).is_ok())
    }

    fn for_proofs(self) -> Option<RootHash<Sha256>> {
        (self.size <= MAX_LEAVES).then(|| RootHash::new((*self.hash.bytes()).into(), self.size))
    }
}

/// The right edge of a growing tree: enough for its root, in memory that does not grow with it.
#[derive(Default)]
pub struct Frontier {
    size: u64,
    /// The hashes of its full subtrees, largest first.
    subtrees: Vec<Digest>,
}

impl Frontier {
    pub fn push(&mut self, receipt: Digest) {
        // Each 1 at the end of the size is a subtree that the new leaf completes.
        let kept = self.subtrees.len() - self.size.trailing_ones() as usize;
        let joined = self.subtrees.drain(kept..).rfold(Digest::of_parts(&[&[0], receipt.bytes()]), join);
        self.subtrees.push(joined);
        self.size += 1;
    }

    pub fn root(&self) -> Root {
        Root {
            size: self.size,
            hash: self.subtrees.iter().copied().rev().reduce(join).unwrap_or_else(|| Digest::of(b"")),
        }
    }
}

fn join(right: Digest, left: Digest) -> Digest {
    Digest::of_parts(&[&[1], left.bytes(), right.bytes()])
}

/// A whole tree, from which proofs can be taken.
#[derive(Default)]
pub struct Tree(MemoryBackedTree<Sha256, [u8; 32]>);

impl Tree {
    pub fn push(&mut self, receipt: Digest) {
        self.0.push(*receipt.bytes());
    }

    pub fn root(&self) -> Root {
        Root { size: self.0.len(), hash: <[u8; 32]>::from(*self.0.root().as_bytes()).into() }
    }

    /// For [`Root::includes`].
    pub fn prove_inclusion(&self, index: u64) -> Option<Vec<u8>> {
        (index < self.0.len()).then(|| self.0.prove_inclusion(index as usize).as_bytes().to_vec())
    }

    /// For [`Root::extends`].
    pub fn prove_extension(&self, earlier_size: u64) -> Option<Vec<u8>> {
        let added = self.0.len().checked_sub(earlier_size).filter(|_| earlier_size > 0)?;
        Some(self.0.prove_consistency(added as usize).as_bytes().to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::{Frontier, Tree};
    use crate::receipt::Digest;

    fn flipped(proof: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        (0..proof.len()).step_by(32).map(|at| [&proof[..at], &[proof[at] ^ 1], &proof[at + 1..]].concat())
    }

    #[test]
    fn a_growing_tree_proves_all_its_past_and_no_proof_survives_a_flipped_bit() {
        let (mut frontier, mut tree, mut past) = (Frontier::default(), Tree::default(), Vec::new());
        for number in 0..40u8 {
            let leaf = Digest::of(&[number]);
            frontier.push(leaf);
            tree.push(leaf);
            let root = frontier.root();
            assert_eq!(root, tree.root());
            past.push((leaf, root));
            for (index, (leaf, earlier)) in (0..).zip(&past) {
                let proof = tree.prove_inclusion(index).unwrap();
                assert!(root.includes(leaf.bytes(), index, &proof) && !root.includes(leaf.bytes(), index + 1, &proof));
                assert!(flipped(&proof).all(|proof| !root.includes(leaf.bytes(), index, &proof)));
                let proof = tree.prove_extension(earlier.size).unwrap();
                assert!(root.extends(*earlier, &proof));
                assert!(flipped(&proof).all(|proof| !root.extends(*earlier, &proof)));
            }
        }
    }
}
