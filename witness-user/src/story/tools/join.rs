//! Joining the intent, the decision and the result of each call.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Heard;
use crate::event::{Actor, Decision, Label, Mention, Parameters, Period, Says, Text, Time, ToolResult, words};
use crate::receipt::ReceiptId;

/// Clocks, and an emitter that does not wait for its frame to be sent.
const SLACK_MICROSECONDS: i64 = 1_000_000;
/// How soon a call with no result is expected to have begun its work.
const PROMPT_MICROSECONDS: i64 = 10_000_000;

/// What someone asked of the agent.
pub struct Request {
    pub time: Time,
    pub receipt: Option<ReceiptId>,
    pub parameters: Option<Parameters>,
}

words! {
    Permission {
        Undecided = "none",
        Allowed = "allowed",
        /// It was first mentioned with the result.
        Late = "late",
        Denied = "denied",
    }
}

pub struct ToolCall {
    pub scope: Label,
    pub is_from_transcript: bool,
    pub session: Text,
    /// Its first claim.
    pub first: Mention,
    pub time: Time,
    pub receipt: Option<ReceiptId>,
    pub sender: Option<Arc<Actor>>,
    /// The latest before it in its session.
    pub request: Option<Arc<Request>>,
    /// `None` if they are sealed.
    pub parameters: Option<Parameters>,
    pub permission: Permission,
    pub result: Option<(Time, ToolResult)>,
}

impl ToolCall {
    /// When its work would have begun.
    pub fn period(&self) -> Period {
        let before = if self.is_after_the_fact() { super::WIDEST_MICROSECONDS } else { SLACK_MICROSECONDS };
        let until = match self.result {
            Some((time, result)) if !result.running => time.max(self.time).plus(SLACK_MICROSECONDS),
            result => result.map_or(self.time, |(time, _)| time.max(self.time)).plus(PROMPT_MICROSECONDS),
        };
        Period { from: self.time.plus(-before), until }
    }

    pub fn is_over(&self) -> bool {
        self.result.is_some_and(|(_, result)| !result.running)
    }

    pub fn is_after_the_fact(&self) -> bool {
        self.first.result.is_some()
    }

    pub fn command(&self) -> Option<String> {
        self.parameters.as_ref()?.command()
    }

    pub fn typed(&self) -> Option<String> {
        self.parameters.as_ref()?.typed()
    }

    pub fn code(&self) -> Option<i32> {
        self.result?.1.code
    }

    /// The agent says that it was denied, or failed with no status, so nothing need have run.
    pub fn may_not_have_run(&self) -> bool {
        self.permission == Permission::Denied || self.result.is_some_and(|(_, it)| it.failed && it.code.is_none())
    }

    /// Whether the claim can be this call's next step.
    fn awaits(&self, next: &Mention) -> bool {
        let is_undecided = self.permission == Permission::Undecided;
        self.result.is_none()
            && self.permission != Permission::Denied
            && (next.result.is_some() || next.decision.is_some() && is_undecided)
    }

    fn take(&mut self, mention: &Mention, heard: &Heard) {
        self.permission = match (mention.decision, self.permission) {
            (Some(Decision::Denied), _) => Permission::Denied,
            (Some(_), Permission::Undecided) if mention.result.is_some() => Permission::Late,
            (Some(_), _) => Permission::Allowed,
            (None, earlier) => earlier,
        };
        self.result = mention.result.map(|result| (heard.when(), result));
        if let (Some(own), Some(more)) = (&mut self.parameters, &heard.parameters) {
            (own.process, own.error) = (more.process.clone(), more.error.clone());
        }
    }
}

/// From the earliest.
pub fn calls(heard: &[Heard]) -> Vec<Arc<ToolCall>> {
    let mut heard = Vec::from_iter(heard);
    heard.sort_by_key(|heard| if heard.claim.transcript().is_some() { heard.when() } else { heard.time });
    let (mut calls, mut requests, mut seen) = (Vec::<ToolCall>::new(), HashMap::default(), HashSet::default());
    let mut open = HashMap::<_, Vec<usize>>::default();
    for heard in heard {
        let (claim, is_from_transcript) = (&heard.claim, heard.claim.transcript().is_some());
        // Two recorders may sign one entry, and a branch of a session starts with copies of them.
        let input = || heard.parameters.as_ref().map(Parameters::input_as_json);
        if claim.entry().is_some_and(|it| !seen.insert((&claim.scope, it.place, claim.dated, &claim.says, input()))) {
            continue;
        }
        let session = (&claim.scope, is_from_transcript, &claim.session);
        if claim.says == Says::Request {
            let request = Request { time: heard.when(), receipt: heard.receipt, parameters: heard.parameters.clone() };
            requests.insert(session, Arc::new(request));
        }
        let Some(mention) = claim.mention() else { continue };
        let input = mention.id.is_none().then(input);
        let tool = mention.id.is_none().then_some((&mention.server, &mention.tool));
        let alike = open.entry((session, &mention.id, tool, input)).or_default();
        // The latest, since an earlier one that is still open may never be answered.
        let index = alike.last().copied().filter(|index| calls[*index].awaits(mention)).unwrap_or_else(|| {
            alike.push(calls.len());
            calls.push(ToolCall {
                scope: claim.scope.clone(),
                is_from_transcript,
                session: claim.session.clone(),
                first: mention.clone(),
                time: heard.when(),
                receipt: heard.receipt,
                sender: heard.sender.clone(),
                request: requests.get(&session).cloned(),
                parameters: heard.parameters.clone(),
                permission: Permission::Undecided,
                result: None,
            });
            calls.len() - 1
        });
        calls[index].take(mention, heard);
        alike.pop_if(|_| calls[index].result.is_some() || calls[index].permission == Permission::Denied);
    }
    calls.sort_by_key(|call| call.time);
    calls.into_iter().map(Arc::new).collect()
}
