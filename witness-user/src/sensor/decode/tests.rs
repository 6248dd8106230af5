use bytemuck::{Zeroable, bytes_of};
use proptest::collection::vec;
use proptest::prelude::{any, prop_assert, proptest};
use witness_common::record::{self, Header, Object, kind, phase};

use super::{Decoded, Decoder, Origin};
use crate::event::{Detail, Flag, Kind, Label, Observation};

const NO_OBJECT: [u8; size_of::<Object>()] = [0; _];

fn header(kind: u8) -> Header {
    Header { kind, pid: 7, start: 1, ..Header::zeroed() }
}

fn origin() -> Origin {
    Origin { scope: Label::new("scope"), handed_off: None }
}

fn decode_all(records: &[&[u8]]) -> Vec<Observation> {
    let (mut decoder, mut output) = (Decoder::new(1), Vec::new());
    records.iter().for_each(|record| decoder.decode(record, &origin(), &mut output).unwrap());
    let observation = |decoded| match decoded {
        Decoded::Observation(observation) | Decoded::Exec(observation, _) => observation,
        Decoded::Received(_) => unreachable!(),
    };
    output.into_iter().map(observation).collect()
}

fn exit() -> record::Exit {
    record::Exit { header: header(kind::EXIT), status: 0 }
}

#[test]
fn two_last_threads_make_one_exit() {
    let found = [bytes_of(&record::Found { header: header(kind::FOUND), ..Zeroable::zeroed() }), &NO_OBJECT].concat();
    assert_eq!(decode_all(&[&found, bytes_of(&exit()), &found, bytes_of(&exit())]).len(), 1);
}

#[test]
fn arguments_that_were_cut_have_a_flag_their_true_length_and_a_gap() {
    let first = record::Arguments { header: header(kind::ARGUMENTS), offset: 0 };
    let chunk = |bytes: &[u8]| [bytes_of(&first), bytes].concat();
    let exec = record::Exec { header: header(kind::EXEC), argument_bytes: 90, sent_bytes: 4, ..Zeroable::zeroed() };
    let exec = [bytes_of(&exec), &NO_OBJECT.repeat(3)].concat();
    let output = decode_all(&[&chunk(b"of an exec that was lost"), &chunk(b"ab\0c"), &exec]);
    assert_eq!(output[0].arguments.as_ref().unwrap().bytes(), b"ab\0c");
    assert!(output[0].event.detail.flags().has(Flag::Truncated));
    assert!(matches!(&output[0].event.detail, Detail::Exec(exec) if exec.argument_bytes == 90));
    assert_eq!(output[1].event.detail.kind(), Kind::Gap);
}

#[test]
fn an_attempt_is_recorded_once_with_or_without_its_result() {
    let call = |phase, errno| record::Call {
        header: Header { phase, errno, ..header(kind::DELETE) },
        key: 1,
        numbers: [0; 2],
    };
    let (attempt, result) = (call(phase::ATTEMPT, 0), call(phase::RESULT, libc::EPERM as u32));
    let (attempt, result) = (bytes_of(&attempt), bytes_of(&result));
    let output = decode_all(&[result, attempt, result, attempt, attempt, bytes_of(&exit())]);
    let outcome =
        |it: &Observation| (it.event.detail.flags().has(Flag::Unconfirmed), it.event.detail.error().is_some());
    assert_eq!(
        output.iter().map(outcome).collect::<Vec<_>>(),
        [(false, true), (true, false), (true, false), (false, false)]
    );
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_record_is_decoded_or_refused(kind in 0..30u8, objects in 0..4u8, tail in vec(0..3u8, 0..900), noise in any::<u8>()) {
        let (mut decoder, mut output) = (Decoder::new(1), Vec::new());
        let record = [bytes_of(&Header { objects, ..header(kind) }), &tail, &[noise]].concat();
        let refused = decoder.decode(&record, &origin(), &mut output).is_none();
        prop_assert!(!refused || output.is_empty());
    }
}
