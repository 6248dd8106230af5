//! The parsers that we wrote, as `cargo xtask fuzz` drives them. None may panic, hang or take much memory.

use std::sync::Arc;

use crate::event::{Arguments, json};
use crate::receipt::anchor::{calendar, time_stamp};
use crate::receipt::foreign::Foreign;
use crate::receipt::merkle::Root;
use crate::receipt::{Checkpoint, Digest, Note, Rotation, Unverified, block, mask};
use crate::rules::{Judge, Rules};
use crate::story::{Cursor, PathPattern};
use crate::{claims, cli, sensor};

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 14] = [
    ("ring", sensor::fuzz::ring),
    ("bus", sensor::fuzz::bus),
    ("dns", sensor::fuzz::dns),
    ("claim", claims::fuzz::claim),
    ("config", cli::fuzz::config),
    ("block", block),
    ("receipt", receipt),
    ("note", note),
    ("time-stamp", |bytes| drop(time_stamp::Token::open(bytes))),
    ("calendar", calendar),
    ("merkle", merkle),
    ("command-line", command_line),
    ("rules", rules),
    ("typed", typed),
];

fn decode(bytes: &[u8]) -> Option<Vec<block::Numbered>> {
    let mut events = Vec::new();
    block::decode(bytes, &mut Default::default(), |event| events.push(event)).map(|()| events)
}

fn block(bytes: &[u8]) {
    let Some(events) = decode(bytes) else { return };
    let mut judge = Judge::new(Arc::new(Rules::built_in())).expect("they are tested");
    events.iter().for_each(|numbered| drop((numbered.event.period(), judge.findings(&numbered.event))));
    assert_eq!(decode(&block::encode(&events)), Some(events));
}

fn receipt(bytes: &[u8]) {
    let ours = Unverified::parse(bytes).map(Unverified::claimed);
    let _either_way = (ours, Foreign::parse(bytes).map(|receipt| receipt.hash), json::parse(bytes));
}

fn note(bytes: &[u8]) {
    for note in Note::parse_all(bytes).unwrap_or_default() {
        let _either_way = Checkpoint::claimed(&note);
    }
    let _either_way = Rotation::open(bytes);
}

fn calendar(bytes: &[u8]) {
    if calendar::Proof::parse(bytes).is_some() {
        assert!(calendar::Proof::parse(&bytes[..bytes.len() - 1]).is_none(), "a cut proof was read");
    }
}

fn merkle(bytes: &[u8]) {
    let Some((&size, rest)) = bytes.split_first_chunk() else { return };
    let Some((&other, proof)) = rest.split_first_chunk() else { return };
    let root = |size, name: &[u8]| Root { size: u64::from_le_bytes(size), hash: Digest::of(name) };
    assert!(!root(size, b"a root").includes(b"a leaf", u64::from_le_bytes(other), proof));
    let (later, earlier) = (root(size, b"a root"), root(other, b"another"));
    assert!(!later.extends(earlier, proof) || earlier.size == 0);
}

fn command_line(bytes: &[u8]) {
    assert!(mask::secrets(bytes).iter().all(|secret| bytes.get(secret.clone()).is_some()));
    let arguments = Arguments::new(bytes.to_vec());
    drop(mask::masked(&arguments));
    sensor::fuzz::invocation(&arguments);
}

fn rules(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    match Rules::built_in().with(text) {
        Ok(rules) => {
            assert_eq!(Rules::stored(rules.text()).expect("what was taken is taken again").text(), rules.text());
            let lowered = |rule: &&crate::rules::Rule| rules.rule(&rule.name).is_none_or(|now| now.risk < rule.risk);
            assert!(Rules::built_in().all().find(lowered).is_none());
            drop(Judge::new(Arc::new(rules)));
        }
        Err(mistake) => assert!(mistake.line <= 1 + bytes.iter().filter(|byte| **byte == b'\n').count()),
    }
}

fn typed(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    drop(PathPattern::unresolved(text.as_ref()));
    cli::fuzz::time(text);
    if let Ok(cursor) = text.parse::<Cursor>() {
        assert_eq!(cursor.to_string().parse(), Ok(cursor));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    /// Each target's seeds, among which are the inputs that once broke it.
    #[test]
    fn no_kept_input_breaks_its_target() {
        let kept = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fuzz/inputs");
        for (name, target) in super::TARGETS {
            let inputs = Vec::from_iter(fs::read_dir(kept.join(name)).unwrap().map(|entry| entry.unwrap().path()));
            assert!(!inputs.is_empty(), "{name}");
            inputs.iter().for_each(|input| target(&fs::read(input).unwrap()));
        }
    }
}
