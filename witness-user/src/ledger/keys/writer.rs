//! The keys that a recorder needs, made on first start.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::signature::Ed25519KeyPair;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes};
use ed25519_dalek::{Signature, SignatureError, SigningKey};
use hpke::{Deserializable, Serializable};

use super::{
    DISCLOSURE_SECRET, Keys, POST_QUANTUM_PUBLIC, PUBLIC_TAG, SECRET_TAG, SIGNING_PUBLIC, X25519_SECRET_PREFIX, encode,
    identity_pem, post_quantum_pem, read_key,
};
use crate::ledger::access::{self, Mode};
use crate::receipt::seal::{DisclosurePublic, DisclosureSecret, public_half};
use crate::receipt::{Entropy, Lineage, PostQuantumSigner, Signer, Signers};

pub(super) const SIGNING_SECRET: &str = "witness.key";
pub(super) const POST_QUANTUM_SECRET: &str = "witness-pq.key";
const DISCLOSURE_PUBLIC: &str = "disclosure.pub";
/// RFC 8410: what comes before the 32 bytes of an X25519 key in SPKI.
const X25519_PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x6e\x03\x21\x00";

pub struct WriterKeys {
    pub signers: Signers,
    /// It ends with the signers' keys.
    pub lineage: Lineage,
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

    /// Reads the keys, and makes those that are missing once the others have proved sound. Each private half is
    /// written before its public one, so a crash between them loses nothing.
    pub fn for_writing(&self, lock: &KeysLock, entropy: &mut impl Entropy) -> Result<WriterKeys> {
        self.finish_rotation(lock)?;
        let path = |name| self.directory.join(name);
        for secret in [SIGNING_SECRET, POST_QUANTUM_SECRET, DISCLOSURE_SECRET].map(path) {
            let exposed = secret.metadata().is_ok_and(|file| file.mode() & 0o007 != 0 || file.mode() & 0o020 != 0);
            ensure!(!exposed, "{} is open to other users: run `chmod 600` on it", secret.display());
        }
        let classical = read_signer(&path(SIGNING_SECRET))?;
        let post_quantum = read_key(
            &path(POST_QUANTUM_SECRET),
            SECRET_TAG,
            "an ML-DSA-65 private key",
            PostQuantumSigner::from_pkcs8,
        )?;
        let disclosure = read_key(&path(DISCLOSURE_PUBLIC), PUBLIC_TAG, "an X25519 public key", |der| {
            DisclosurePublic::from_bytes(der.strip_prefix(X25519_PUBLIC_PREFIX)?).ok()
        })?;
        let (identity, disclosure_secret) = (self.identity()?, self.disclosure_secret()?);
        let mismatch = |secret, public| {
            format!("{} is not the private half of {public}: restore it from a good copy", path(secret).display())
        };
        let halves = [
            (
                SIGNING_SECRET,
                SIGNING_PUBLIC,
                classical.as_ref().map(|it| identity_pem(it.identity())),
                identity.as_ref().map(identity_pem),
            ),
            (
                POST_QUANTUM_SECRET,
                POST_QUANTUM_PUBLIC,
                post_quantum.as_ref().map(|it| post_quantum_pem(it.key())),
                self.post_quantum()?.as_ref().map(post_quantum_pem),
            ),
        ];
        for (secret, public, derived, stored) in halves {
            match (derived, stored) {
                (None, Some(_)) => bail!("{} is missing: restore it from a good copy", path(secret).display()),
                (Some(derived), Some(stored)) if derived != stored => bail!(mismatch(secret, public)),
                _ => {}
            }
        }
        if let (Some(secret), Some(public)) = (&disclosure_secret, &disclosure) {
            ensure!(public_half(secret) == *public, mismatch(DISCLOSURE_SECRET, DISCLOSURE_PUBLIC));
        }

        let (signers, secrets) = match (classical, post_quantum) {
            (Some(classical), Some(post_quantum)) => (Signers { classical, post_quantum }, Vec::new()),
            (classical, post_quantum) => {
                let (new, secrets) = new_signers(entropy)?;
                let signers = Signers {
                    classical: classical.unwrap_or(new.classical),
                    post_quantum: post_quantum.unwrap_or(new.post_quantum),
                };
                (signers, secrets.into())
            }
        };
        let secrets = [SIGNING_SECRET, POST_QUANTUM_SECRET].into_iter().zip(secrets);
        let files = secrets.map(|(name, pem)| (name, pem, Mode::Secret)).chain([
            (POST_QUANTUM_PUBLIC, post_quantum_pem(signers.post_quantum.key()), Mode::Public),
            (SIGNING_PUBLIC, identity_pem(signers.classical.identity()), Mode::Public),
        ]);
        for (name, pem, mode) in files.filter(|(name, ..)| !path(name).exists()) {
            access::create(&path(name), pem.as_bytes(), mode)?;
        }
        let disclosure = disclosure.map_or_else(|| self.make_disclosure_key(disclosure_secret, entropy), Ok)?;
        let lineage = Lineage::from(signers.generation()).through(&self.rotations().read()?);
        ensure!(
            *lineage.last() == signers.generation(),
            "{} was retired by a rotation: restore the latest keys",
            path(SIGNING_SECRET).display()
        );
        Ok(WriterKeys { signers, lineage, disclosure })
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

fn signer(key: &SigningKey) -> Option<Signer> {
    let public = key.verifying_key();
    let pair = Ed25519KeyPair::from_seed_and_public_key(key.as_bytes(), public.as_bytes()).ok()?;
    Some(Signer::new(AwsLcKey(pair), public))
}

pub(super) fn read_signer(path: &Path) -> Result<Option<Signer>> {
    read_key(path, SECRET_TAG, "an Ed25519 private key", |der| signer(&SigningKey::from_pkcs8_der(der).ok()?))
}

/// With the text of the two private keys' files.
pub(super) fn new_signers(entropy: &mut impl Entropy) -> Result<(Signers, [String; 2])> {
    let (key, post_quantum) = (SigningKey::from_bytes(&entropy.array()), PostQuantumSigner::from_seed(entropy.array()));
    // OpenSSL does not read the form that includes the public half.
    let der = KeypairBytes { secret_key: key.to_bytes(), public_key: None }.to_pkcs8_der()?;
    let (classical, other_der) = signer(&key).zip(post_quantum.to_pkcs8()).context("cannot make a key")?;
    Ok((Signers { classical, post_quantum }, [der.as_bytes(), &other_der].map(|der| encode(SECRET_TAG, der))))
}
