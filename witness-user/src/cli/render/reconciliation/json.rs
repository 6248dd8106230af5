//! `witness reconcile --json`. The field names are a contract with other programs.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use crate::audit::Outcome;
use crate::cli::render::{Teller, claims, json};
use crate::event::Parameters;
use crate::story::{Checked, Place, Reconciliation, ToolCall};

pub fn write_json(output: &mut impl Write, all: &Reconciliation, outcome: Outcome, teller: &Teller) -> Result<()> {
    let subject = |parameters: Option<&Parameters>| claims::subject(parameters?, &teller.discloser);
    let call = |call: &ToolCall| {
        let request = call.request.as_ref().and_then(|request| request.parameters.as_ref());
        json!({
            "time": call.time, "receipt": call.receipt, "scope": call.scope, "session": call.session,
            "source": if call.is_from_transcript { "transcript" } else { "socket" },
            "call_id": call.first.id, "tool": call.first.tool, "server": call.first.server,
            "claimed": subject(call.parameters.as_ref()), "code": call.code(), "permission": call.permission,
            "request": subject(request), "asker": request.and_then(|it| Some(teller.discloser.text(it.asker.as_ref()?))),
        })
    };
    let program = |place: &Place| {
        let program = all.story.commands.at(*place);
        let started = program.started.as_ref();
        json!({
            "time": program.time, "receipt": started.map(|it| it.receipt), "scope": program.actor.scope,
            "pid": program.actor.process.pid, "program": program.actor.program,
            "command": started.and_then(|started| teller.discloser.command(started)),
        })
    };
    let checked = |checked: &Checked| {
        let file = checked.file.iter().map(|(path, receipt)| json!({"path": path, "receipt": receipt}));
        let seen = Vec::from_iter(checked.programs.iter().map(program).chain(file).map(|seen| with(seen, json!({}))));
        let undecided = checked.lacks_permission().then_some(true);
        let own = json!({"verdict": checked.standing, "why": checked.why, "seen": seen, "undecided": undecided});
        with(call(&checked.call), own)
    };
    let outlived = all.outlived.iter().map(|outlived| {
        let events = outlived.events.iter().map(|(event, receipt)| {
            let (operation, actor) = (event.detail.call().map(|call| &call.operation), event.actor.as_ref());
            let own = json!({"time": event.time, "receipt": receipt, "kind": event.detail.kind(), "path": event.detail.path()});
            let address = operation.and_then(|it| it.endpoint()).map(|endpoint| &endpoint.address);
            with(own, json!({"to": operation.and_then(|it| it.to()), "address": address, "program": actor.map(|it| &it.program)}))
        });
        let own = json!({"ended": outlived.ended, "count": outlived.count, "events": Vec::from_iter(events)});
        with(call(&outlived.call), own)
    });
    let edits = all.edits.iter().map(|edit| {
        let (claim, mention) = (&edit.claim, edit.claim.mention());
        let own = json!({
            "change": edit.change, "time": edit.time, "receipt": edit.receipt, "stage": claim.stage(),
            "session": claim.session, "transcript": claim.transcript().map(|file| &file.path),
        });
        let claimed = subject(edit.parameters.as_ref());
        with(own, json!({"call_id": mention.map(|it| &it.id), "tool": mention.map(|it| &it.tool), "claimed": claimed}))
    });
    let unclaimed = all.unclaimed.iter().map(|it| with(program(&it.place), json!({"doubt": it.doubt})));
    json::write(
        output,
        &json!({
            "verdict": all.agreement(),
            "altered": outcome == Outcome::Altered,
            "calls": Vec::from_iter(all.calls.iter().map(checked)),
            "unclaimed": Vec::from_iter(unclaimed),
            "outlived": Vec::from_iter(outlived),
            "edits": Vec::from_iter(edits),
            "doubts": all.doubts,
            "senders": Vec::from_iter(all.senders.iter().map(|place| with(program(place), json!({})))),
            "housekeeping": all.housekeeping,
        }),
    )
}

/// The members of both objects, but for those with no value.
fn with(one: Value, other: Value) -> Value {
    let members = [one, other].into_iter().filter_map(|it| if let Value::Object(it) = it { Some(it) } else { None });
    Value::Object(members.flatten().filter(|(_, value)| !value.is_null()).collect())
}
