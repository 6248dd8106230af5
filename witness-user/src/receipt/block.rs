//! A block: the events of one receipt, in postcard. Its bytes are the receipt's body.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::group::{FULL_BATCH_BYTES, LEAST_EVENT_BYTES, actor_bytes};
use crate::event::{Actor, CommandId, Detail, Event, Repeats, Time};

/// An event and its place in the segment, from 0. Blocks split events by class; ordinals restore the ring's order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Numbered {
    pub ordinal: u64,
    pub event: Event,
}

#[derive(Serialize)]
struct Block<'a> {
    actors: Vec<Arc<Actor>>,
    events: Vec<StoredEvent<'a>>,
}

/// The ordinal and the time are steps from the event before, or from zero. So is how long its repeats went on.
#[derive(Serialize, Deserialize)]
struct StoredEvent<'a> {
    ordinal_step: u64,
    time_step: i64,
    /// An index into the block's actors.
    actor: Option<usize>,
    /// Their count, and the step.
    repeats: Option<(u64, i64)>,
    detail: Cow<'a, Detail>,
}

pub fn encode(events: &[Numbered]) -> Vec<u8> {
    let mut actors = Vec::new();
    let mut indices = HashMap::default();
    let (mut last_ordinal, mut last_time, mut last_span) = (0, 0, 0);
    let events = (events.iter())
        .map(|Numbered { ordinal, event }| StoredEvent {
            ordinal_step: ordinal.wrapping_sub(std::mem::replace(&mut last_ordinal, *ordinal)),
            time_step: event.time.0.wrapping_sub(std::mem::replace(&mut last_time, event.time.0)),
            actor: event.actor.as_ref().map(|actor| {
                *indices.entry(Arc::as_ptr(actor)).or_insert_with(|| {
                    actors.push(actor.clone());
                    actors.len() - 1
                })
            }),
            repeats: event.repeats.map(|Repeats { count, last }| {
                let span = last.0.wrapping_sub(event.time.0);
                (count, span.wrapping_sub(std::mem::replace(&mut last_span, span)))
            }),
            detail: Cow::Borrowed(&event.detail),
        })
        .collect();
    postcard::to_vec(&Block { actors, events }).expect("every sequence in a block has a known length")
}

/// False only if none of the block's events is the command's.
pub fn may_name(block: &[u8], command: CommandId) -> bool {
    postcard::to_slice(&command, &mut [0; 16]).is_ok_and(|stored| memchr::memmem::find(block, stored).is_some())
}

/// How much more a batch's events may weigh. A few bytes can stand for an event, and each for the same long actor.
pub struct Allowance(usize);

impl Default for Allowance {
    /// Twice what a writer puts in a batch.
    fn default() -> Self {
        Self(2 * FULL_BATCH_BYTES)
    }
}

/// Hands over the events one by one, so that those which are not kept cost little. `None` unless the bytes are exactly
/// one block, within the allowance.
pub fn decode(bytes: &[u8], allowance: &mut Allowance, mut take: impl FnMut(Numbered)) -> Option<()> {
    postcard::from_bytes::<usize>(bytes).ok().filter(|actors| *actors <= allowance.0 / LEAST_EVENT_BYTES)?;
    let ((actors, length), rest) = postcard::take_from_bytes::<(Vec<Arc<Actor>>, usize)>(bytes).ok()?;
    let (mut ordinal, mut time, mut span, mut rest) = (0u64, 0i64, 0i64, postcard::Deserializer::from_bytes(rest));
    for _ in 0..length {
        let stored = StoredEvent::deserialize(&mut rest).ok()?;
        ordinal = ordinal.wrapping_add(stored.ordinal_step);
        time = time.wrapping_add(stored.time_step);
        let actor = match stored.actor {
            Some(index) => Some(actors.get(index)?.clone()),
            None => None,
        };
        allowance.0 = allowance.0.checked_sub(LEAST_EVENT_BYTES + actor.as_deref().map_or(0, actor_bytes))?;
        let repeats = stored.repeats.map(|(count, step)| {
            span = span.wrapping_add(step);
            Repeats { count, last: Time(time.wrapping_add(span)) }
        });
        take(Numbered {
            ordinal,
            event: Event { time: Time(time), actor, repeats, detail: stored.detail.into_owned() },
        });
    }
    rest.finalize().ok()?.is_empty().then_some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{any, prop_assert_eq, proptest};

    use super::{Numbered, encode};
    use crate::testing::{any_observations, seeded};

    fn decode(bytes: &[u8]) -> Option<Vec<Numbered>> {
        let mut events = Vec::new();
        super::decode(bytes, &mut Default::default(), |event| events.push(event)).map(|()| events)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn events_come_back_as_they_went_in(observations in any_observations(), first in any::<u32>()) {
            let events: Vec<_> = (u64::from(first)..).zip(observations)
                .map(|(ordinal, observation)| Numbered { ordinal, event: observation.event })
                .collect();
            let mut bytes = encode(&events);
            prop_assert_eq!(decode(&bytes), Some(events));
            bytes.push(0);
            prop_assert_eq!(decode(&bytes), None);
            prop_assert_eq!(decode(&bytes[..bytes.len() - 2]), None);
        }
    }
}
