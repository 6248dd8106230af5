//! The keys that a recorder needs, made on first start and never replaced.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::signature::Ed25519KeyPair;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes};
use ed25519_dalek::{Signature, SignatureError, SigningKey};
use hpke::{Deserializable, Serializable};

use super::{
    DISCLOSURE_SECRET, Keys, PUBLIC_TAG, SECRET_TAG, SIGNING_PUBLIC, X25519_SECRET_PREFIX, encode, identity_pem,
    read_key,
};
use crate::event::Label;
use crate::ledger::access::{self, Mode};
use crate::receipt::seal::{DisclosurePublic, DisclosureSecret, public_half};
use crate::receipt::{Digest, Entropy, Signer};

const SIGNING_SECRET: &str = "witness.key";
const DISCLOSURE_PUBLIC: &str = "disclosure.pub";
/// RFC 8410: what comes before the 32 bytes of an X25519 key in SPKI.
const X25519_PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x6e\x03\x21\x00";

pub struct WriterKeys {
    pub signer: Signer,
    pub disclosure: DisclosurePublic,
}

/// AWS-LC signs in little more than half the time that dalek takes, and dalek verifies faster.
struct AwsLcKey(Ed25519KeyPair);

impl ed25519_dalek::Signer<Signature> for AwsLcKey {
    fn try_sign(&self, message: &[u8]) -> Result<Signature, SignatureError> {
        Signature::from_slice(self.0.sign(message).as_ref())
    }
}

/// Held while keys are made or a segment is started. Only root can open the file, so nobody else can hold it.
pub struct KeysLock {
    _file: File,
}

impl Keys {
    pub fn has_signing_key(&self) -> bool {
        self.directory.join(SIGNING_SECRET).exists()
    }

    pub fn lock(&self) -> Result<KeysLock> {
        access::claim_directory(&self.directory, "--keys")?;
        let path = self.directory.join("lock");
        let file = File::options().append(true).create(true).mode(Mode::Secret as u32).open(&path);
        let locked = file.and_then(|file| file.lock().map(|()| KeysLock { _file: file }));
        locked.with_context(|| format!("cannot lock {}", path.display()))
    }

    /// The units that were last being followed for a scope.
    pub fn followed(&self, scope: &Label) -> Result<Vec<String>> {
        let path = self.followed_file(scope);
        let text = if path.exists() { std::fs::read_to_string(&path) } else { Ok(String::new()) };
        Ok(text.with_context(|| format!("cannot read {}", path.display()))?.lines().map(str::to_owned).collect())
    }

    pub fn remember_followed(&self, scope: &Label, units: &[String]) -> Result<()> {
        let lines: String = units.iter().map(|unit| format!("{unit}\n")).collect();
        access::replace(&self.followed_file(scope), lines.as_bytes(), Mode::Secret)
    }

    fn followed_file(&self, scope: &Label) -> PathBuf {
        self.directory.join(format!("followed-{}", &Digest::of(scope.as_str().as_bytes()).hex()[..32]))
    }

    /// Reads the keys, and makes those that are missing once the others have proved sound. Each private half is
    /// written before its public one, so a crash between them loses nothing.
    pub fn for_writing(&self, _: &KeysLock, entropy: &mut impl Entropy) -> Result<WriterKeys> {
        let path = |name| self.directory.join(name);
        for secret in [SIGNING_SECRET, DISCLOSURE_SECRET].map(path) {
            let exposed = secret.metadata().is_ok_and(|file| file.mode() & 0o007 != 0 || file.mode() & 0o020 != 0);
            ensure!(!exposed, "{} is open to other users: run `chmod 600` on it", secret.display());
        }
        let signing = read_key(&path(SIGNING_SECRET), SECRET_TAG, "an Ed25519 private key", |der| {
            SigningKey::from_pkcs8_der(der).ok()
        })?;
        let disclosure = read_key(&path(DISCLOSURE_PUBLIC), PUBLIC_TAG, "an X25519 public key", |der| {
            DisclosurePublic::from_bytes(der.strip_prefix(X25519_PUBLIC_PREFIX)?).ok()
        })?;
        let (identity, disclosure_secret) = (self.identity()?, self.disclosure_secret()?);
        let mismatch = |secret, public| {
            format!("{} is not the private half of {public}: restore it from a good copy", path(secret).display())
        };
        match (&signing, &identity) {
            (None, Some(_)) => bail!("{} is missing: restore it from a good copy", path(SIGNING_SECRET).display()),
            (Some(secret), Some(public)) if secret.verifying_key() != *public.key() => {
                bail!(mismatch(SIGNING_SECRET, SIGNING_PUBLIC))
            }
            _ => {}
        }
        if let (Some(secret), Some(public)) = (&disclosure_secret, &disclosure) {
            ensure!(public_half(secret) == *public, mismatch(DISCLOSURE_SECRET, DISCLOSURE_PUBLIC));
        }

        let signing = signing.map_or_else(|| self.make_signing_key(entropy), Ok)?;
        let public = signing.verifying_key();
        let pair = Ed25519KeyPair::from_seed_and_public_key(signing.as_bytes(), public.as_bytes())?;
        let signer = Signer::new(AwsLcKey(pair), public);
        if identity.is_none() {
            access::create(&path(SIGNING_PUBLIC), identity_pem(signer.identity()).as_bytes(), Mode::Public)?;
        }
        let disclosure = disclosure.map_or_else(|| self.make_disclosure_key(disclosure_secret, entropy), Ok)?;
        Ok(WriterKeys { signer, disclosure })
    }

    fn make_signing_key(&self, entropy: &mut impl Entropy) -> Result<SigningKey> {
        let key = SigningKey::from_bytes(&entropy.array());
        // OpenSSL does not read the form that includes the public half.
        let der = KeypairBytes { secret_key: key.to_bytes(), public_key: None }.to_pkcs8_der()?;
        self.store(SIGNING_SECRET, SECRET_TAG, der.as_bytes(), Mode::Secret)?;
        Ok(key)
    }

    fn make_disclosure_key(
        &self,
        existing: Option<DisclosureSecret>,
        entropy: &mut impl Entropy,
    ) -> Result<DisclosurePublic> {
        let secret = match existing {
            Some(secret) => secret,
            None => {
                let bytes: [u8; 32] = entropy.array();
                self.store(DISCLOSURE_SECRET, SECRET_TAG, &[X25519_SECRET_PREFIX, &bytes].concat(), Mode::Secret)?;
                DisclosureSecret::from_bytes(&bytes).expect("any 32 bytes are an X25519 key")
            }
        };
        let public = public_half(&secret);
        self.store(DISCLOSURE_PUBLIC, PUBLIC_TAG, &[X25519_PUBLIC_PREFIX, &public.to_bytes()].concat(), Mode::Public)?;
        Ok(public)
    }

    fn store(&self, name: &str, tag: &str, der: &[u8], mode: Mode) -> Result<()> {
        access::create(&self.directory.join(name), encode(tag, der).as_bytes(), mode)
    }
}
