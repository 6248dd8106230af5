//! Events, keys and chains for unit tests.

use std::sync::Arc;

use ed25519_dalek::SigningKey;
use hpke::Deserializable;
use proptest::collection::vec;
use proptest::prelude::{Just, ProptestConfig, Strategy, any, prop_oneof};
use proptest::test_runner::RngSeed;

use crate::event::{
    Access, Actor, Arguments, Call, CommandId, Detail, Event, Exec, Exit, Flags, Form, Gap, GapCause, Label,
    Observation, Operation, ProcessId, Role, Text, Time,
};
use crate::receipt::seal::{DataKey, DisclosureSecret, public_half};
use crate::receipt::{
    Chain, Digest, Draft, End, Entropy, Entry, FORMAT, Generation, Grouper, Identity, Idle, Link, PostQuantumSigner,
    Preview, Privacy, SegmentNumber, Signer, Signers, Start, Stop, Unwatched,
};
use crate::rules::Rules;

pub fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Bytes that never repeat and are the same in every run.
#[derive(Default)]
pub struct Counting(u64);

impl Entropy for Counting {
    fn fill(&mut self, bytes: &mut [u8]) {
        self.0 += 1;
        bytes[..8].copy_from_slice(&self.0.to_le_bytes());
    }
}

pub fn signers(seed: u8) -> Signers {
    let key = SigningKey::from_bytes(&[seed; 32]);
    Signers {
        classical: Signer::new(key.clone(), key.verifying_key()),
        post_quantum: PostQuantumSigner::from_seed([seed; 32]),
    }
}

pub fn generation(seed: u8) -> Generation {
    signers(seed).generation()
}

fn signer() -> Signer {
    signers(7).classical
}

pub fn identity() -> Identity {
    signer().identity().clone()
}

pub fn arguments(words: &[&str]) -> Arguments {
    Arguments::new(words.iter().flat_map(|word| word.bytes().chain([0])).collect())
}

pub fn actor(pid: u32) -> Arc<Actor> {
    Arc::new(Actor {
        scope: Label::new("scope"),
        process: ProcessId { pid, start: 1 },
        parent: ProcessId { pid: 1, start: 0 },
        command: CommandId { began: Time(0), pid },
        role: Role::Command,
        uid: 1000,
        gid: 1000,
        program: "/usr/bin/dash".into(),
        alias: "sh".into(),
        script: None,
        handed_off: None,
    })
}

pub fn read(actor: &Arc<Actor>, path: &str, time: i64) -> Observation {
    let operation = Operation::Open { path: path.into(), access: Access::Read };
    let open = Call { operation, flags: Flags::default(), error: None };
    Event::new(Time(time), Some(actor.clone()), Detail::Call(open)).into()
}

/// Hides its arguments, as the type itself cannot be printed.
impl std::fmt::Debug for Observation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.event.fmt(formatter)
    }
}

pub fn any_observations() -> impl Strategy<Value = Vec<Observation>> {
    let text = || {
        prop_oneof![Just(b"/same".to_vec()), vec(any::<u8>(), 0..12), ".{0,8}".prop_map(String::into_bytes)]
            .prop_map(Text::from)
    };
    let open = (text(), any::<bool>()).prop_map(|(path, failed)| {
        let error = failed.then(|| Label::new("ENOENT"));
        Detail::Call(Call {
            operation: Operation::Open { path, access: Access::Write },
            flags: Flags::default(),
            error,
        })
    });
    let exec = (text(), proptest::option::of(text()), text()).prop_map(|(path, script, cwd)| {
        let form = Form::Command;
        Detail::Exec(Box::new(Exec {
            path,
            script,
            cwd,
            input: None,
            output: Some("pipe:[1]".into()),
            form,
            flags: Flags::default(),
            argument_bytes: 3,
            sha256: Some([1; 32]),
        }))
    });
    let gap = proptest::option::of(0..9u64)
        .prop_map(|lost| Detail::Gap(Box::new(Gap::new(GapCause::Overflow, Some(Label::new("scope")), Time(0), lost))));
    let exit = any::<u8>().prop_map(|code| Detail::Exit(Exit::Code(code)));
    let detail = prop_oneof![4 => open, 1 => exec, 1 => gap, 1 => exit, 1 => Just(Detail::Fork)];
    let actors = [actor(2), actor(3)];
    vec((detail, 0..2usize, 0..1i64 << 52, vec(any::<u8>(), 0..12)), 0..24).prop_map(move |parts| {
        let observe = |(detail, actor, time, bytes): (Detail, usize, i64, Vec<u8>)| {
            let arguments = matches!(detail, Detail::Exec(_)).then(|| Arguments::new(bytes));
            let actor = (!matches!(detail, Detail::Gap(_))).then(|| actors[actor].clone());
            let findings = Vec::from_iter((time % 5 == 0).then(|| Label::new("ssh-credential")));
            Observation { arguments, findings, ..Event::new(Time(time), actor, detail).into() }
        };
        parts.into_iter().map(observe).collect()
    })
}

/// A whole chain, whose first and last receipts have every optional member.
pub fn signed_chain(observations: Vec<Observation>) -> Vec<Entry> {
    let (entropy, label, hash, segment) =
        (&mut Counting::default(), Label::new("x"), Digest::of(b""), SegmentNumber(1));
    let recipient = public_half(&DisclosureSecret::from_bytes(&[1; 32]).unwrap());
    let (data_key, _) = DataKey::generate(&recipient, &label, entropy).unwrap();
    let start = Box::new(Start {
        blind_spots: vec![label.clone()],
        boot: label.clone(),
        closed: vec![End { hash, segment, sequence: 1 }],
        continues: Some(segment),
        data_key: hash,
        discard_arguments: false,
        format: FORMAT,
        hooks: label.clone(),
        kernel: label.clone(),
        ledger: entropy.uuid(),
        missing: Vec::new(),
        previous: Some(Link { hash, segment }),
        recorder: segment,
        scopes: vec![label.clone()],
        segment,
        unstored_from: Some(Time(0)),
        unwatched: vec![Unwatched { from: Time(0), scope: label.clone(), until: Time(1) }],
        version: label.clone(),
    });
    let idle = vec![Idle { cgroup: label.clone(), cpu_microseconds: label.clone(), scope: label.clone() }];
    let mut drafts = vec![Draft::Start { time: Time(0), start }];
    drafts.extend(Grouper::default().batch(&mut observations.into_iter()));
    drafts.push(Draft::Stop { time: Time(9), stop: Stop { idle, ..Stop::default() }, upkeep: None });
    let mut chain =
        Chain::new(label, signer(), data_key, Privacy { preview: Preview::Always, discard_arguments: false });
    let rules = Rules::built_in();
    chain.append(&[drafts], &rules, Time(10), entropy).remove(0)
}
