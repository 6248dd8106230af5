//! Replacing the signing keys. The note is the commit: a crash before it changes nothing, and after it the next writer
//! finishes the job.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::writer::{POST_QUANTUM_SECRET, SIGNING_SECRET, new_signers};
use super::{Keys, KeysLock, POST_QUANTUM_PUBLIC, SIGNING_PUBLIC, identity_pem, post_quantum_pem};
use crate::ledger::access::{self, Mode};
use crate::ledger::rotations::MAX_ROTATIONS;
use crate::receipt::{Entropy, Identity, Rotation, Signers};

impl Keys {
    fn next(&self, secret: &str) -> PathBuf {
        self.directory.join(format!("{secret}.next"))
    }

    /// Returns the new key. It comes into use with [`Self::finish_rotation`].
    pub fn commit_rotation(&self, _: &KeysLock, old: &Signers, entropy: &mut impl Entropy) -> Result<Identity> {
        ensure!(self.rotations().files()?.len() < MAX_ROTATIONS, "the keys have been rotated {MAX_ROTATIONS} times");
        let (new, secrets) = new_signers(entropy)?;
        for (name, secret) in [SIGNING_SECRET, POST_QUANTUM_SECRET].into_iter().zip(secrets) {
            access::replace(&self.next(name), secret.as_bytes(), Mode::Secret)?;
        }

        let note = self.rotations().file_for(old.classical.identity());
        access::make_public_directory(note.parent().unwrap_or(&self.directory))?;
        access::create(&note, Rotation::sign(old, &new).as_bytes(), Mode::Public)?;
        Ok(new.classical.identity().clone())
    }

    /// Does nothing unless a rotation has been committed and not finished. The old private keys are gone on return.
    pub fn finish_rotation(&self, _: &KeysLock) -> Result<()> {
        let Some(next) = super::writer::read_signer(&self.next(SIGNING_SECRET))? else { return Ok(()) };
        let mut rotations = self.rotations().read()?.into_iter();
        let Some(Rotation { new, .. }) = rotations.find(|it| it.new.identity == *next.identity()) else {
            return Ok(());
        };
        let public = new.post_quantum.as_ref().map(post_quantum_pem).unwrap_or_default();
        access::replace(&self.directory.join(POST_QUANTUM_PUBLIC), public.as_bytes(), Mode::Public)?;
        access::replace(&self.directory.join(SIGNING_PUBLIC), identity_pem(&new.identity).as_bytes(), Mode::Public)?;
        for secret in [POST_QUANTUM_SECRET, SIGNING_SECRET].into_iter().filter(|secret| self.next(secret).exists()) {
            let path = self.directory.join(secret);
            let replaced = access::sync_parent(&path)
                .and_then(|()| std::fs::rename(self.next(secret), &path))
                .and_then(|()| access::sync_parent(&path));
            replaced.with_context(|| format!("cannot replace {}", path.display()))?;
        }
        Ok(())
    }
}
