//! Which events share a receipt. An exec, a gap, a decision or anything with a sealed part has its own; the rest are grouped by class and status, so
//! that a `grep -r` costs a few signatures. Those with findings are kept apart, for each command.

use foldhash::HashMap;

use super::Draft;
use super::block::Numbered;
use crate::event::{Actor, Claim, Detail, Gap, Observation, Text};
use crate::rules::Class;

/// A batch takes no more events once they may need this much room.
pub(super) const FULL_BATCH_BYTES: usize = 4 << 20;
/// No event is given less, beside its actor.
pub(super) const LEAST_EVENT_BYTES: usize = 128;
/// No stored part of a batch is larger: a full batch, and the largest exec on top.
pub const MAX_BATCH_BYTES: usize = 16 << 20;

/// Numbers a segment's events and groups them.
#[derive(Default)]
pub struct Grouper {
    next_ordinal: u64,
}

impl Grouper {
    pub fn batches(&mut self, observations: Vec<Observation>) -> Vec<Vec<Draft>> {
        let mut observations = observations.into_iter();
        std::iter::repeat_with(|| self.batch(&mut observations)).take_while(|drafts| !drafts.is_empty()).collect()
    }

    /// The drafts of the next batch, or none if `observations` is exhausted. A batch's ordinals have no holes.
    pub fn batch(&mut self, observations: &mut impl Iterator<Item = Observation>) -> Vec<Draft> {
        let mut room = 0;
        let taken = std::iter::from_fn(|| {
            let observation = (room < FULL_BATCH_BYTES).then(|| observations.next())??;
            room += room_for(&observation);
            Some(observation)
        });
        let mut drafts: Vec<Draft> = Vec::new();
        let mut shared = HashMap::default();
        for Observation { event, arguments, findings, .. } in taken {
            let class = Class::of(&event.detail);
            let index = match event.detail {
                Detail::Exec(_) | Detail::Gap(_) | Detail::Breach(_) | Detail::Hold(_) => drafts.len(),
                _ if arguments.is_some() => drafts.len(),
                _ => {
                    let command = event.actor.as_ref().map(|actor| actor.command);
                    let apart = (!findings.is_empty()).then(|| (findings.clone(), command));
                    *shared.entry((class, event.detail.status(), apart)).or_insert(drafts.len())
                }
            };
            let numbered = Numbered { ordinal: self.next_ordinal, event };
            self.next_ordinal += 1;
            match drafts.get_mut(index) {
                Some(Draft::Events { events, .. }) => events.push(numbered),
                _ => drafts.push(Draft::Events { class, findings, events: vec![numbered], arguments }),
            }
        }
        drafts
    }
}

pub(super) fn actor_bytes(Actor { scope, program, alias, script, handed_off, .. }: &Actor) -> usize {
    let labels = handed_off.iter().chain([scope]).map(|label| label.as_str().len());
    labels.chain(script.iter().chain([program, alias]).map(|text| text.bytes().len())).sum()
}

/// An upper bound on the bytes that an event adds to any part of a batch.
fn room_for(observation: &Observation) -> usize {
    /// A receipt, with the longest preview.
    const RECEIPT: usize = 2048 + 2 * super::preview::MAX_PREVIEW_BYTES;
    /// Escaping for a terminal and then for JSON turns one byte into five at most.
    const ESCAPED: usize = 5;
    let len = |text: &Text| text.bytes().len();
    let event = &observation.event;
    let scope = event.scope().map_or(0, |scope| scope.as_str().len());
    let actor = event.actor.as_deref().map_or(0, actor_bytes);
    let (texts, findings) =
        (scope + actor, observation.findings.iter().map(|name| name.as_str().len() + 3).sum::<usize>());
    let arguments = observation.arguments.as_ref().map_or(0, |arguments| arguments.bytes().len());
    let own = match &event.detail {
        Detail::Exec(exec) => {
            let places = [&exec.input, &exec.output].into_iter().flatten().chain([&exec.cwd]).map(len).sum::<usize>();
            RECEIPT + 2 * ESCAPED * (texts + len(&exec.path)) + places + arguments
        }
        Detail::Gap(_) => RECEIPT + ESCAPED * (texts + Gap::MAX_RECEIVER_BYTES),
        Detail::Claim(claim) => {
            let path = claim.transcript().map_or(0, |file| len(&file.path));
            RECEIPT + ESCAPED * (texts + path + 5 * Claim::MAX_NAME_BYTES) + arguments
        }
        Detail::Breach(breach) => RECEIPT + ESCAPED * (texts + breach.arithmetic.as_str().len()) + breach.weight(),
        Detail::Hold(_) => 2 * RECEIPT + ESCAPED * texts,
        Detail::Query(_) => RECEIPT + ESCAPED * texts + arguments,
        // A host, a unit or a listener has a name of at most 255 bytes.
        Detail::Call(call) => 512 + texts + call.operation.texts().map(len).sum::<usize>(),
        _ => LEAST_EVENT_BYTES + texts,
    };
    // With findings, any call may be the first of a receipt.
    findings + if findings > 0 && event.detail.call().is_some() { RECEIPT + ESCAPED * own } else { own }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop_assert, prop_assert_eq, proptest};

    use super::Grouper;
    use crate::event::Kind;
    use crate::receipt::Draft;
    use crate::receipt::block::Numbered;
    use crate::testing::{any_observations, seeded};

    fn blocks(drafts: Vec<Draft>) -> Vec<Vec<Numbered>> {
        let events = |draft| if let Draft::Events { events, .. } = draft { events } else { unreachable!() };
        drafts.into_iter().map(events).collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_event_is_in_exactly_one_receipt(observations in any_observations()) {
            let total = observations.len() as u64;
            let blocks = blocks(Grouper::default().batch(&mut observations.into_iter()));
            for block in &blocks {
                let alone = |numbered: &Numbered| matches!(numbered.event.detail.kind(), Kind::Exec | Kind::Gap);
                prop_assert!(block.len() == 1 || !block.iter().any(alone));
            }
            let mut events = blocks.concat();
            events.sort_by_key(|numbered| numbered.ordinal);
            prop_assert!(events.iter().map(|numbered| numbered.ordinal).eq(0..events.len() as u64));
            prop_assert_eq!(events.iter().map(|numbered| numbered.event.count()).sum::<u64>(), total);
        }
    }
}
