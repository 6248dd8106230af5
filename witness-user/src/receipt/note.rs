//! C2SP signed notes: lines of text, an empty line, and a line for each signature.

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::Signature;

use super::{Digest, Generation, Identity, PostQuantumKey, PostQuantumSigner, Signer};

const SIGNATURE_START: &str = "— ";
const MAX_SIGNATURES: usize = 100;

/// Both keys that sign a note.
#[derive(Clone)]
pub struct Signers {
    pub classical: Signer,
    pub post_quantum: PostQuantumSigner,
}

impl Signers {
    pub fn generation(&self) -> Generation {
        Generation { identity: self.classical.identity().clone(), post_quantum: Some(self.post_quantum.key().clone()) }
    }
}

pub(super) trait NoteKey {
    /// The signature type, and then the key.
    fn material(&self) -> [&[u8]; 2];
    fn accepts(&self, text: &[u8], signature: &[u8]) -> bool;

    /// The start of SHA-256(name ‖ 0x0A ‖ type ‖ key).
    fn id(&self, name: &str) -> Vec<u8> {
        let [kind, key] = self.material();
        Digest::of_parts(&[name.as_bytes(), b"\n", kind, key]).bytes()[..4].to_vec()
    }
}

impl NoteKey for Identity {
    fn material(&self) -> [&[u8]; 2] {
        [b"\x01", self.key().as_bytes()]
    }

    fn accepts(&self, text: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature).is_ok_and(|signature| self.has_signed(text, &signature))
    }
}

impl NoteKey for PostQuantumKey {
    /// C2SP has no type for ML-DSA-65, and keeps 0xff for one that names itself.
    fn material(&self) -> [&[u8]; 2] {
        [b"\xffwitness-ml-dsa-65", self.bytes()]
    }

    fn accepts(&self, text: &[u8], signature: &[u8]) -> bool {
        self.has_signed(text, signature)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signed {
    /// No line names the key.
    Not,
    Badly,
    Validly,
}

/// Nothing in it has been checked. Our keys are named after the note's first line.
#[derive(Default)]
pub struct Note {
    text: String,
    /// Each name, with the key's id and the signature.
    signatures: Vec<(String, Vec<u8>)>,
}

impl Note {
    /// `text` is whole lines.
    pub(super) fn sign(text: &str, signers: &[&Signers]) -> String {
        let name = text.lines().next().unwrap_or_default();
        let line = |key: &dyn NoteKey, signature: &[u8]| {
            format!("{SIGNATURE_START}{name} {}\n", BASE64_STANDARD.encode([&key.id(name), signature].concat()))
        };
        let both = |Signers { classical, post_quantum }: &&Signers| {
            line(classical.identity(), &classical.sign(text.as_bytes()).to_bytes())
                + &line(post_quantum.key(), &post_quantum.sign(text.as_bytes()))
        };
        format!("{text}\n{}", signers.iter().map(both).collect::<String>())
    }

    /// One or more, as they come back from a mail or an editor: the space around a line does not count.
    pub fn parse_all(bytes: &[u8]) -> Result<Vec<Self>, String> {
        let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8: save it in that encoding")?;
        let mut notes: Vec<Self> = Vec::new();
        let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
        for (number, line) in (1..).zip(lines).filter(|(_, line)| !line.is_empty()) {
            match (line.strip_prefix(SIGNATURE_START), notes.last_mut()) {
                (Some(line), Some(note)) if note.signatures.len() < MAX_SIGNATURES => {
                    let signature = line
                        .split_once(' ')
                        .and_then(|(name, encoded)| Some((name.to_owned(), BASE64_STANDARD.decode(encoded).ok()?)));
                    note.signatures.push(signature.ok_or(format!("line {number} is not a whole signature"))?);
                }
                (Some(_), _) => return Err(format!("line {number} is a signature out of place")),
                (None, Some(note)) if note.signatures.is_empty() => note.text.extend([line, "\n"]),
                (None, _) => notes.push(Self { text: format!("{line}\n"), ..Self::default() }),
            }
        }
        match notes.last() {
            None => Err("it is empty".into()),
            Some(last) if last.signatures.is_empty() => {
                Err("it does not end in signature lines, each of which starts with a long dash".into())
            }
            Some(_) => Ok(notes),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let [note] = Self::parse_all(bytes)?.try_into().map_err(|_| "it holds several notes")?;
        Ok(note)
    }

    pub(super) fn lines(&self) -> Vec<&str> {
        self.text.lines().collect()
    }

    pub(super) fn signed_by(&self, key: &impl NoteKey) -> Signed {
        let name = self.text.lines().next().unwrap_or_default();
        let id = key.id(name);
        let mut named = self.signatures.iter().filter(|(signer, _)| signer == name);
        match named.find_map(|(_, bytes)| bytes.strip_prefix(&id[..])) {
            None => Signed::Not,
            Some(signature) if key.accepts(self.text.as_bytes(), signature) => Signed::Validly,
            Some(_) => Signed::Badly,
        }
    }
}
