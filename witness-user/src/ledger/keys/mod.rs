//! The keys directory. Every key is a PEM file that OpenSSL reads.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use ed25519_dalek::VerifyingKey;
use ed25519_dalek::pkcs8::{DecodePublicKey, EncodePublicKey};
use hpke::Deserializable;

use super::{Heads, read_small};
use crate::receipt::Identity;
use crate::receipt::seal::DisclosureSecret;

pub const SIGNING_PUBLIC: &str = "witness.pub";
const DISCLOSURE_SECRET: &str = "disclosure.key";
const PUBLIC_TAG: &str = "PUBLIC KEY";
const SECRET_TAG: &str = "PRIVATE KEY";
/// RFC 8410: what comes before the 32 bytes of an X25519 key in PKCS #8.
const X25519_SECRET_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x6e\x04\x22\x04\x20";

#[cfg(feature = "record")]
mod writer;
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
pub fn read_identity(path: &Path) -> Result<Option<Identity>> {
    read_key(path, PUBLIC_TAG, "an Ed25519 public key", |der| {
        VerifyingKey::from_public_key_der(der).ok().map(Identity::new)
    })
}

pub fn identity_pem(identity: &Identity) -> String {
    encode(PUBLIC_TAG, identity.key().to_public_key_der().expect("an Ed25519 key has a fixed form").as_bytes())
}

fn encode(tag: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(tag, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

fn read_key<K>(path: &Path, tag: &str, what: &str, decode: impl Fn(&[u8]) -> Option<K>) -> Result<Option<K>> {
    let Some(text) = read_small(path)? else { return Ok(None) };
    let key = match pem::parse(text) {
        Ok(pem) if pem.tag() == tag => decode(pem.contents()).context("it holds another kind of key, or a damaged one"),
        Ok(pem) => Err(anyhow!("it holds a {}", pem.tag())),
        Err(_) => Err(anyhow!("it is not plain text from `-----BEGIN {tag}-----` to `-----END {tag}-----`")),
    };
    key.map(Some).map_err(|why| anyhow!("{} is not {what}: {why}; restore it from a good copy", path.display()))
}
