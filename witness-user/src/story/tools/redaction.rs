//! Holding a command in which the agent hid something against the one that ran. A mask may stand for a credential,
//! and never for another command.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::{Captures, Regex};

use crate::event::Arguments;
use crate::receipt::mask;

/// OpenClaw keeps both ends of a long secret, with the second of these between them.
const MASKS: [&str; 2] = ["***", "…"];
const MOST_MASKS: usize = 64;
/// With any of these, the hidden text could run something.
const OPERATORS: &[u8] = b";&|<>()`\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Exact,
    /// All that is hidden stands where a credential does.
    Masked,
    /// Something else is hidden too, so the claim does not say what was run.
    Vague,
}

pub fn is_masked(claimed: &str) -> bool {
    MASKS.iter().any(|mask| claimed.contains(mask))
}

/// For each byte of a command, whether it stands where a credential does.
pub fn secret_bytes(ran: &[u8]) -> Vec<bool> {
    // A variable's name is no secret, but the agent cannot tell, and it stands where one would.
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)\$(?:\w+|\{\w+\})").expect("it is tested"));
    let plain = VARIABLE.replace_all(ran, |found: &Captures| vec![b'x'; found[0].len()]);
    let arguments = Arguments::of_script(&plain);
    let mut is_secret = vec![false; arguments.bytes().len()];
    mask::secrets(arguments.bytes()).into_iter().for_each(|secret| is_secret[secret].fill(true));
    is_secret.split_off(arguments.bytes().len() - ran.len() - 1)
}

pub fn fit<'a>(claimed: &str, ran: &[u8], secret_bytes: impl Fn() -> &'a [bool]) -> Option<Fit> {
    let hidden = hidden(claimed, ran)?;
    let (is_secret, mut fit) = (secret_bytes(), Fit::Masked);
    let names_program = ran[..hidden[0].start].trim_ascii_start().contains(&b' ');
    for range in hidden {
        let is_quoted = memchr::memchr_iter(b'\'', &ran[..range.start]).count() % 2 == 1;
        for at in range {
            match (is_secret[at], OPERATORS.contains(&ran[at])) {
                (true, false) => {}
                (true, true) if is_quoted => fit = Fit::Vague,
                (false, false) if names_program => fit = Fit::Vague,
                _ => return None,
            }
        }
    }
    Some(fit)
}

/// The parts of `ran` for which the masks stand, each as short as it can be.
fn hidden(claimed: &str, ran: &[u8]) -> Option<Vec<Range<usize>>> {
    let pieces = Vec::from_iter(claimed.split(MASKS[0]).flat_map(|piece| piece.split(MASKS[1])).map(str::as_bytes));
    let [first, middle @ .., last] = &pieces[..] else { return None };
    let end = first.len() + ran.strip_prefix(*first)?.strip_suffix(*last)?.len();
    (middle.len() < MOST_MASKS).then_some(())?;
    let (mut from, mut hidden) = (first.len(), Vec::new());
    for piece in middle {
        let found = from + memmem::find(&ran[from..end], piece)?;
        hidden.push(from..found);
        from = found + piece.len();
    }
    hidden.push(from..end);
    Some(hidden)
}

#[cfg(test)]
mod tests {
    use super::Fit::{Masked, Vague};

    #[test]
    fn a_mask_stands_for_a_credential_and_never_for_a_command() {
        for (claimed, ran, expected) in [
            ("curl -H 'Authorization: Bearer ***' h", "curl -H 'Authorization: Bearer hunter22' h", Some(Masked)),
            ("curl \"h?api_key=***\"", "curl \"h?api_key=$KEY\"", Some(Masked)),
            ("psql postgres://a:***@h/d; ls", "psql postgres://a:hunter2@h/d; ls", Some(Masked)),
            ("TOKEN=abcdef…wxyz make", "TOKEN=abcdef0123456789wxyz make", Some(Masked)),
            ("TOKEN=*** make", "TOKEN=a; rm -r ~; make", None),
            ("TOKEN=*** make", "TOKEN=$(rm x) make", None),
            ("TOKEN=*** make", "TOKEN=a rm -r make", None),
            ("echo pg://a:***@h", "echo pg://a:x;rm${IFS}y;@h", None),
            ("echo 'pg://a:***@h'", "echo 'pg://a:x;y@h'", Some(Vague)),
            ("curl -H \"Authorization: ***\"", "curl -H \"Authorization: $(reboot)\"", None),
            ("rm ***", "rm /etc/passwd", Some(Vague)),
            ("rm ***", "rm $HOME", Some(Vague)),
            ("***", "reboot", None),
            ("ls ***", "ls\nreboot", None),
            ("ls ***", "rm x", None),
            ("ab***ba", "aba", None),
        ] {
            let secrets = super::secret_bytes(ran.as_bytes());
            assert_eq!(super::fit(claimed, ran.as_bytes(), || &secrets), expected, "{claimed} for {ran}");
        }
    }
}
