//! What the agent says. Each line marks it as a claim, before any word of the agent's.

use serde_json::{Map, Value};

use super::arguments::Discloser;
use super::brief::TITLE_BYTES;
use super::{Teller, counted};
use crate::cli::terminal::{BOLD, DIM};
use crate::event::{Claim, Mention, Parameters, Says, Text, Time, cut};
use crate::receipt::ReceiptId;
use crate::story::{Program, Request, ToolCall};

const NAME_BYTES: usize = 40;

/// With no room for a prompt, or for a word that could pass for one of ours.
fn word(name: &Text) -> String {
    let plain =
        |byte: &u8| if byte.is_ascii_alphanumeric() || b"_-./".contains(byte) { char::from(*byte) } else { '?' };
    cut(name.bytes().iter().map(plain).collect(), NAME_BYTES)
}

fn named(mention: &Mention) -> String {
    format!("{}{}", word(&mention.name()), mention.id.iter().map(|id| format!("#{}", word(id))).collect::<String>())
}

/// Its tool, and its id if it has one.
pub fn label(call: &ToolCall) -> String {
    named(&call.first)
}

/// A claim as it stands in clear.
pub fn words(claim: &Claim) -> String {
    let file = claim.transcript().map_or_else(String::new, |file| format!(" {}", file.path));
    match &claim.says {
        Says::Nothing if claim.entry().is_none() => format!("claims are read from{file}"),
        Says::Nothing => format!("claim: an entry in{file}"),
        Says::Request => "claim: a request".into(),
        Says::Tool(mention) => {
            let code = mention.result.and_then(|it| it.code).map_or_else(String::new, |code| format!(", exit {code}"));
            format!("claim: {} of call {}{code}", claim.stage(), named(mention))
        }
        Says::Missed { why, count } => {
            format!("missed {}: {why}", count.map_or_else(|| "claims".into(), |count| counted(count, "claim")))
        }
    }
}

pub fn margin(time: Time, receipt: Option<ReceiptId>, teller: &Teller) -> String {
    let id = receipt.map_or_else(|| "unsigned".into(), |receipt| receipt.short().to_string());
    format!("{}  {DIM}{id}{DIM:#}  ", teller.time(time))
}

pub fn call_words(call: &ToolCall) -> String {
    format!("claimed call: {}", label(call))
}

pub fn call_line(call: &ToolCall, teller: &Teller) -> String {
    format!("{}{DIM}{}{DIM:#}", margin(call.time, call.receipt, teller), call_words(call))
}

fn request_words(request: &Request, discloser: &Discloser) -> String {
    let parameters = request.parameters.clone().unwrap_or_default();
    let shown = |text: String, limit| cut(discloser.text(&text).as_written(), limit);
    let asker = parameters.asker.map_or_else(String::new, |asker| format!(" from {}", shown(asker, NAME_BYTES)));
    let text = parameters.request.map_or_else(String::new, |text| format!(": {}", shown(text, TITLE_BYTES)));
    format!("claimed request{asker}{text}")
}

pub fn request_line(request: &Request, teller: &Teller) -> String {
    format!("{}{}", margin(request.time, request.receipt, teller), request_words(request, &teller.discloser))
}

/// The request, if one is known, and the call.
pub fn cause(call: &ToolCall, teller: &Teller) -> impl Iterator<Item = String> + use<> {
    call.request.as_ref().map(|it| request_words(it, &teller.discloser)).into_iter().chain([call_words(call)])
}

/// What the kernel saw run.
pub fn program_line(program: &Program, teller: &Teller) -> String {
    let margin = margin(program.time, program.started.as_ref().map(|started| started.receipt), teller);
    format!("{margin}{DIM}${DIM:#} {BOLD}{}{BOLD:#}", teller.program_title(program, TITLE_BYTES))
}

/// The command, what was typed, the path or the request.
pub fn subject(parameters: &Parameters, discloser: &Discloser) -> Option<Text> {
    let text = parameters.command().or_else(|| parameters.typed()).or_else(|| parameters.path());
    Some(discloser.text(text.or_else(|| parameters.request.clone())?.trim_end()))
}

pub fn parameters_as_json(parameters: &Parameters, discloser: &Discloser) -> Value {
    let Parameters { input, output, error, process, request, asker } = parameters;
    let input = Map::from_iter(input.iter().map(|(name, value)| (name.clone(), discloser.member(name, value))));
    let texts = [("output", output), ("error", error), ("process", process), ("request", request), ("asker", asker)];
    let texts = texts.into_iter().filter_map(|(name, text)| {
        Some((name.to_owned(), String::from_utf8_lossy(discloser.text(text.as_ref()?).bytes()).into()))
    });
    Value::Object(texts.chain((!input.is_empty()).then(|| ("input".into(), input.into()))).collect())
}
