//! The keys directory. Every key is a PEM file that OpenSSL reads.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ed25519_dalek::VerifyingKey;
use ed25519_dalek::pkcs8::{DecodePublicKey, EncodePublicKey};
use hpke::Deserializable;

use super::{Heads, Rotations, read_small};
use crate::receipt::seal::DisclosureSecret;
use crate::receipt::{Generation, Identity, Lineage, PostQuantumKey};

pub const SIGNING_PUBLIC: &str = "witness.pub";
pub const POST_QUANTUM_PUBLIC: &str = "witness-pq.pub";
pub const DISCLOSURE_SECRET: &str = "disclosure.key";
const PUBLIC_TAG: &str = "PUBLIC KEY";
const SECRET_TAG: &str = "PRIVATE KEY";
const OTHER_KIND: &str = "it holds another kind of key, or a damaged one";
/// RFC 8410: what comes before the 32 bytes of an X25519 key in PKCS #8.
const X25519_SECRET_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x6e\x04\x22\x04\x20";

#[cfg(feature = "record")]
mod entropy;
#[cfg(feature = "record")]
mod rotation;
#[cfg(feature = "record")]
mod scopes;
#[cfg(feature = "record")]
mod writer;
#[cfg(feature = "record")]
pub use entropy::SystemEntropy;
#[cfg(feature = "record")]
pub use writer::{KeysLock, WriterKeys};

#[derive(Clone)]
pub struct Keys {
    directory: PathBuf,
}

impl Keys {
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn heads(&self) -> Heads {
        Heads::in_keys(&self.directory)
    }

    /// `None` if the directory has no public key.
    pub fn identity(&self) -> Result<Option<Identity>> {
        read_identity(&self.directory.join(SIGNING_PUBLIC))
    }

    pub fn rotations(&self) -> Rotations {
        Rotations::below(&self.directory)
    }

    fn post_quantum(&self) -> Result<Option<PostQuantumKey>> {
        read_key(
            &self.directory.join(POST_QUANTUM_PUBLIC),
            PUBLIC_TAG,
            "an ML-DSA-65 public key",
            PostQuantumKey::parse,
        )
    }

    /// The public keys, with those that they replaced. `None` if there are none.
    pub fn lineage(&self) -> Result<Option<Lineage>> {
        let (post_quantum, Some(identity)) = (self.post_quantum()?, self.identity()?) else { return Ok(None) };
        let rotations = self.rotations().read()?;
        // In the middle of a rotation the two files are of different generations.
        let noted = rotations.iter().flat_map(|it| [&it.old, &it.new]).find(|it| it.identity == identity).cloned();
        let current = noted.filter(|_| post_quantum.is_some()).unwrap_or(Generation { identity, post_quantum });
        Ok(Some(Lineage::from(current).through(&rotations)))
    }

    /// `None` if it is not there, or not ours to read.
    pub fn disclosure_secret(&self) -> Result<Option<DisclosureSecret>> {
        let path = self.directory.join(DISCLOSURE_SECRET);
        if super::open_for_reading(&path).is_err() {
            return Ok(None);
        }
        read_key(&path, SECRET_TAG, "an X25519 private key", |der| {
            DisclosureSecret::from_bytes(der.strip_prefix(X25519_SECRET_PREFIX)?).ok()
        })
    }
}

/// An Ed25519 public key in SPKI PEM. `None` if there is no such file.
fn read_identity(path: &Path) -> Result<Option<Identity>> {
    read_key(path, PUBLIC_TAG, "an Ed25519 public key", |der| {
        VerifyingKey::from_public_key_der(der).ok().map(Identity::new)
    })
}

/// One that an auditor names. `what` says in the error what it holds.
pub fn read_pem_file(path: &Path, what: &str) -> Result<Vec<u8>> {
    const MAX_BYTES: u64 = 4 << 20;
    Ok(crate::plumbing::read_named(path, what, MAX_BYTES, |_| false)?.unwrap_or_default())
}

/// The keys in files that an auditor names. An ML-DSA key goes with the Ed25519 key before it.
pub fn read_trusted(paths: &[PathBuf]) -> Result<Vec<Generation>> {
    let (mut trusted, mut early) = (Vec::<Generation>::new(), None);
    for path in paths {
        ensure!(path.exists(), "there is no key at {}", path.display());
        let text = read_pem_file(path, "the keys")?;
        let refuse = |why| anyhow!("{} is not an Ed25519 or ML-DSA-65 public key: {why}", path.display());
        for der in blocks(&text, PUBLIC_TAG).map_err(refuse)? {
            if let Ok(key) = VerifyingKey::from_public_key_der(&der) {
                trusted.push(Generation { identity: Identity::new(key), post_quantum: early.take() });
            } else {
                let key = PostQuantumKey::parse(&der).ok_or_else(|| refuse(anyhow!(OTHER_KIND)))?;
                *trusted.last_mut().map_or(&mut early, |last| &mut last.post_quantum) = Some(key);
            }
        }
    }
    ensure!(early.is_none(), "an ML-DSA key is not enough: give witness.pub with another --key");
    Ok(trusted)
}

pub fn post_quantum_pem(key: &PostQuantumKey) -> String {
    encode(PUBLIC_TAG, key.spki())
}

pub fn identity_pem(identity: &Identity) -> String {
    encode(PUBLIC_TAG, identity.key().to_public_key_der().expect("an Ed25519 key has a fixed form").as_bytes())
}

fn encode(tag: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(tag, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

fn read_key<K>(path: &Path, tag: &str, what: &str, decode: impl Fn(&[u8]) -> Option<K>) -> Result<Option<K>> {
    let Some(text) = read_small(path)? else { return Ok(None) };
    let key = blocks(&text, tag).and_then(|blocks| decode(&blocks[0]).context(OTHER_KIND));
    key.map(Some).map_err(|why| anyhow!("{} is not {what}: {why}; restore it from a good copy", path.display()))
}

/// At least one.
fn blocks(text: &[u8], tag: &str) -> Result<Vec<Vec<u8>>> {
    let blocks = pem::parse_many(text).unwrap_or_default();
    ensure!(!blocks.is_empty(), "it is not plain text from `-----BEGIN {tag}-----` to `-----END {tag}-----`");
    if let Some(other) = blocks.iter().find(|block| block.tag() != tag) {
        bail!("it holds a {}", other.tag());
    }
    Ok(blocks.into_iter().map(pem::Pem::into_contents).collect())
}
