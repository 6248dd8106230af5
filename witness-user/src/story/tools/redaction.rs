//! Holding a command in which the agent hid something against the one that ran. A mask may stand for a credential,
//! and never for another command.

use std::ops::Range;

use memchr::memmem;

use crate::event::Arguments;
use crate::receipt::mask;

/// OpenClaw keeps both ends of a long secret, with the second of these between them.
const MASKS: [&str; 2] = ["***", "…"];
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

pub fn fit(claimed: &str, ran: &[u8]) -> Option<Fit> {
    let hidden = hidden(claimed, ran)?;
    // A variable's name is no secret, but the agent cannot tell, and it stands where one would.
    let mut plain = ran.to_vec();
    hidden.iter().filter(|range| is_variable(&ran[(*range).clone()])).for_each(|range| plain[range.clone()].fill(b'x'));
    let arguments = Arguments::of_script(&plain);
    let (mut is_secret, before) = (vec![false; arguments.bytes().len()], arguments.bytes().len() - plain.len() - 1);
    mask::secrets(arguments.bytes()).into_iter().for_each(|secret| is_secret[secret].fill(true));
    let mut others = hidden.into_iter().flatten().filter(|at| !is_secret[before + at]).map(|at| ran[at]).peekable();
    match others.peek() {
        None => Some(Fit::Masked),
        Some(_) => others.all(|byte| !OPERATORS.contains(&byte)).then_some(Fit::Vague),
    }
}

/// The parts of `ran` for which the masks stand, each as short as it can be.
fn hidden(claimed: &str, ran: &[u8]) -> Option<Vec<Range<usize>>> {
    let pieces = Vec::from_iter(claimed.split(MASKS[0]).flat_map(|piece| piece.split(MASKS[1])).map(str::as_bytes));
    let [first, middle @ .., last] = &pieces[..] else { return None };
    let end = first.len() + ran.strip_prefix(*first)?.strip_suffix(*last)?.len();
    let (mut from, mut hidden) = (first.len(), Vec::new());
    for piece in middle {
        let found = from + memmem::find(&ran[from..end], piece)?;
        hidden.push(from..found);
        from = found + piece.len();
    }
    hidden.push(from..end);
    Some(hidden)
}

fn is_variable(text: &[u8]) -> bool {
    let is_named = |name: &[u8]| name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_{}".contains(byte));
    text.strip_prefix(b"$").is_some_and(is_named)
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
            ("TOKEN=*** make", "TOKEN=a rm -r make", Some(Vague)),
            ("rm ***", "rm /etc/passwd", Some(Vague)),
            ("rm ***", "rm $HOME", Some(Vague)),
            ("***", "reboot", Some(Vague)),
            ("ls ***", "ls\nreboot", None),
            ("ls ***", "rm x", None),
            ("ab***ba", "aba", None),
        ] {
            assert_eq!(super::fit(claimed, ran.as_bytes()), expected, "{claimed} for {ran}");
        }
    }
}
