//! The sensor's parsers, for the fuzzer.

use super::decode::hosts::Hosts;
use super::decode::{Decoded, Decoder, Origin, invocation};
use super::handoff::bus::Stream;
use super::handoff::intent::{self, Intent};
use super::unit::Owner;
use crate::event::{Arguments, Label};
use crate::receipt::block::{self, Numbered};

/// Between two records, or two reads.
const SEPARATOR: &[u8] = b"\n--\n";

fn pieces(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(bytes, SEPARATOR).chain([bytes.len()]);
    ends.map(move |end| &bytes[std::mem::replace(&mut start, end + SEPARATOR.len())..end])
}

pub fn ring(bytes: &[u8]) {
    // No process has this pid, so no mount table is read.
    let (mut decoder, mut output) = (Decoder::new(u32::MAX), Vec::new());
    let origin = Origin { scope: Label::new("scope"), handed_off: None };
    for record in pieces(bytes) {
        let before = output.len();
        assert!(decoder.decode(record, &origin, &mut output).is_some() || output.len() == before);
    }
    decoder.expire(true, &mut output);
    assert!(!decoder.awaits_results());
    let events = output.into_iter().filter_map(|decoded| match decoded {
        Decoded::Observation(observation) | Decoded::Exec(observation, _) => Some(observation.event),
        Decoded::Received(_) => None,
    });
    let (events, mut stored) = (Vec::from_iter(events.map(|event| Numbered { ordinal: 0, event })), Vec::new());
    block::decode(&block::encode(&events), &mut Default::default(), |event| stored.push(event));
    assert_eq!(stored, events);
}

/// However the bytes are split, the same calls are read.
pub fn bus(bytes: &[u8]) {
    let read = |pieces: &[&[u8]]| {
        let (mut stream, mut calls) = (Stream::default(), Vec::new());
        pieces.iter().try_for_each(|piece| stream.read(piece, 0, &mut calls)).map(|()| calls)
    };
    let pieces = Vec::from_iter(pieces(bytes));
    let (Ok(split), Ok(whole)) = (read(&pieces), read(&[&pieces.concat()])) else { return };
    assert_eq!(split, whole);
    for (call, is_direct) in whole.iter().flat_map(|call| [(call, false), (call, true)]) {
        let intent = intent::of_method(call, Owner::User(1000), is_direct);
        assert!(!matches!(intent, Intent::Start(units) if units.is_empty()));
    }
}

pub fn dns(bytes: &[u8]) {
    let mut hosts = Hosts::default();
    [false, true].into_iter().for_each(|is_stream| hosts.learn(0, bytes, is_stream));
}

pub fn invocation(arguments: &Arguments) {
    let program = [b"/usr/bin/", arguments.iter().next().unwrap_or_default()].concat();
    [false, true].into_iter().for_each(|is_interpreted| _ = invocation::of(&program, arguments, is_interpreted));
}
