//! The parsers of claims, for the fuzzer.

use super::frame::Frame;
use super::transcript::entry;
use crate::event::{Label, Parameters, Source, Time};

/// As a frame, and as an entry of a transcript. Whatever is sealed can be read back.
pub fn claim(bytes: &[u8]) {
    let entries = entry::parse(bytes, [0; 32], "session", Time::MIN);
    assert!(!entries.is_empty());
    for said in entries.into_iter().map(|(_, said)| said).chain(Frame::parse(bytes).map(|frame| frame.said)) {
        let source = Source::Socket { channel: "channel".into() };
        let (_, parameters) = said.into_claim(Label::new("scope"), source);
        assert!(parameters.is_none_or(|sealed| Parameters::of(&sealed).is_some()));
    }
}
