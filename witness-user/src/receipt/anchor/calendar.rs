//! OpenTimestamps proofs. We read whose promise one holds, and leave following it into Bitcoin to the `ots` tool.

use crate::event::{Label, Text};
use crate::receipt::Digest;

/// The magic, version 1, and that the file was hashed with SHA-256.
const HEADER: &[u8] = b"\x00OpenTimestamps\x00\x00Proof\x00\xbf\x89\xe2\xe8\x84\xe8\x92\x94\x01\x08";
const PENDING: &[u8] = b"\x83\xdf\xe3\x0d\x2e\xf9\x0c\x8e";
const BITCOIN: &[u8] = b"\x05\x88\x96\x0d\x73\xd7\x19\x01";

const ATTESTATION: u8 = 0x00;
const FORK: u8 = 0xff;
const APPEND: u8 = 0xf0;
const PREPEND: u8 = 0xf1;
/// SHA-1, RIPEMD-160, SHA-256, Keccak-256, reverse and hexlify.
const UNARY: [u8; 6] = [0x02, 0x03, 0x08, 0x67, 0xf2, 0xf3];

pub struct Proof {
    pub digest: Digest,
    /// Each calendar that promises to put it into Bitcoin, or the block that an upgraded proof names.
    pub submitted_to: Vec<Label>,
}

/// An `.ots` file, from a calendar's answer.
pub fn file(digest: Digest, answer: &[u8]) -> Vec<u8> {
    [HEADER, digest.bytes(), answer].concat()
}

impl Proof {
    /// `None` unless the bytes are exactly one proof. Every path of its tree starts from the digest.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (digest, rest) = bytes.strip_prefix(HEADER)?.split_first_chunk::<32>()?;
        let (mut rest, mut submitted_to, mut open_paths) = (Reader(rest), Vec::new(), 1usize);
        while open_paths > 0 {
            match rest.take(1)?[0] {
                FORK if rest.0.first() != Some(&FORK) => open_paths += 1,
                APPEND | PREPEND => drop(rest.sized()?),
                ATTESTATION => {
                    let (kind, mut payload) = (rest.take(8)?, Reader(rest.sized()?));
                    match kind {
                        PENDING => submitted_to.push(Label::new(Text::from(payload.sized()?))),
                        BITCOIN => submitted_to.push(Label::new(format_args!("Bitcoin block {}", payload.number()?))),
                        _ => {}
                    }
                    open_paths -= 1;
                }
                operation if UNARY.contains(&operation) => {}
                _ => return None,
            }
        }
        (rest.0.is_empty() && !submitted_to.is_empty()).then(|| Self { digest: (*digest).into(), submitted_to })
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    /// LEB128.
    fn number(&mut self) -> Option<usize> {
        let number;
        (number, self.0) = postcard::take_from_bytes(self.0).ok()?;
        Some(number)
    }

    fn sized(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.take(length)
    }
}

#[cfg(test)]
mod tests {
    use super::{PENDING, Proof, file};
    use crate::receipt::Digest;

    #[test]
    fn a_proof_is_read_whole_or_not_at_all() {
        let promise = |name: u8| [&[0], PENDING, &[2, 1, name]].concat();
        let proof = file(Digest::of(b""), &[&b"\xf0\x02ab\xff\x08"[..], &promise(b'a'), &promise(0x1b)].concat());
        let submitted_to = Proof::parse(&proof).unwrap().submitted_to;
        assert_eq!(submitted_to.iter().map(ToString::to_string).collect::<Vec<_>>(), ["a", r"\x1b"]);
        assert!((0..proof.len()).all(|length| Proof::parse(&proof[..length]).is_none()));
        assert!(Proof::parse(&[&proof[..], b"\0"].concat()).is_none());
        assert!(Proof::parse(&file(Digest::of(b""), b"\xf0\xff\xff\xff\xff\xff\xff\xff\x7f")).is_none());
    }
}
