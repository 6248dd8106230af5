//! What one entry of a transcript says.

use serde_json::value::RawValue;

use crate::claims::object::Object;
use crate::claims::said::{self, MAX_PROSE_BYTES, Said};
use crate::event::{Claim, Entry, Mention, Parameters, Says, Time, cut};
use crate::receipt::Digest;

/// In one message. Any more are declared missed.
const MAX_CALLS: usize = 256;

/// Nothing if it is dated before `since`, and otherwise at least one claim.
pub fn parse(text: &[u8], sha256: [u8; 32], session: &str, since: Time) -> Vec<(Option<Entry>, Said)> {
    let entry: Object = serde_json::from_slice(text).unwrap_or_default();
    let dated = entry.text("timestamp").and_then(|time| time.parse::<jiff::Timestamp>().ok()).map(Time::from);
    if dated.is_some_and(|dated| dated < since) {
        return Vec::new();
    }
    let named = entry.text("id").map_or(sha256, |id| *Digest::of(id.as_bytes()).bytes());
    let place = *named.first_chunk().expect("a hash is longer");
    let mut all = entry.raw("message").map(message).unwrap_or_default();
    all.extend(all.is_empty().then_some((Says::Nothing, None)));
    let said = |(says, parameters)| (Some(Entry { place, sha256 }), Said::new(session, dated, says, parameters));
    all.into_iter().map(said).collect()
}

fn message(raw: &RawValue) -> Vec<(Says, Option<Parameters>)> {
    let message = Object::of(raw).unwrap_or_default();
    let blocks = || message.get::<Vec<&RawValue>>("content").unwrap_or_default().into_iter().filter_map(Object::of);
    let mention = |object: &Object, id, name, result| {
        let (id, tool) = (object.text(id).map(|id| id.as_str().into()), object.text(name).unwrap_or_default());
        Says::Tool(Mention { id, server: None, tool: tool.as_str().into(), decision: None, result })
    };
    match message.text("role").as_deref() {
        Some("user") => {
            let request = message.text("content").or_else(|| blocks().find_map(|block| block.text("text")));
            let about = message.object("__openclaw");
            let owner = (about.get("senderIsOwner") == Some(true)).then(|| "the owner".into());
            let asker = ["senderName", "senderUsername", "senderId"].iter().find_map(|name| about.text(name)).or(owner);
            let parameters = Parameters {
                request: request.map(|request| cut(request, MAX_PROSE_BYTES)),
                asker: asker.map(|asker| cut(asker, Claim::MAX_NAME_BYTES)),
                ..Parameters::default()
            };
            vec![(Says::Request, Some(parameters))]
        }
        Some("assistant") => {
            let mut calls = blocks().filter(|block| block.text("type").as_deref() == Some("toolCall"));
            let intent = |call: Object| {
                let parameters = Parameters { input: said::input(call.raw("arguments")), ..Parameters::default() };
                (mention(&call, "id", "name", None), Some(parameters))
            };
            let mut intents: Vec<_> = calls.by_ref().take(MAX_CALLS).map(intent).collect();
            let (why, more) = (crate::event::Label::new("an entry had too many calls"), calls.count() as u64);
            intents.extend((more > 0).then_some((Says::Missed { why, count: Some(more) }, None)));
            intents
        }
        Some("toolResult") => {
            let (result, parameters) = said::result(Some(raw), None);
            vec![(mention(&message, "toolCallId", "toolName", Some(result)), Some(parameters))]
        }
        _ => Vec::new(),
    }
}
