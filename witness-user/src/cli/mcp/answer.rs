//! The recorder's side of `witness mcp`. It never loads the disclosure key, and tells of one scope alone.

use std::collections::VecDeque;

use anyhow::{Result, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::audit::{self, Ends, Quick};
use crate::cli::options::Places;
use crate::cli::render::arguments::Discloser;
use crate::cli::render::json::EventLine;
use crate::cli::{log, show, when};
use crate::event::{Detail, Kind, Period, Stage, Time};
use crate::recorder::inquiry::{Errand, Tool};
use crate::story::{Depth, Filter, PathPattern, Reading, Recorded, Subject, Visit, is_worth_telling};

const USUAL_EVENTS: usize = 40;
const MOST_EVENTS: usize = 200;
/// Of the events in one answer.
const MOST_BYTES: usize = 64 << 10;
/// How far back from its end a period is read, until there are enough events.
const REACHES_IN_SECONDS: [i64; 4] = [60, 3600, 86_400, i64::MAX];

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// From this time on: 10min, 8h, yesterday, or RFC 3339
    since: Option<String>,
    /// Up to this time. To go further back, give the `earlier` of an answer
    until: Option<String>,
    /// exec, exit, fork, open, delete, rename, mkdir, link, attribute, connect, listen, gap, claim, query and so on
    kind: Option<String>,
    /// An action type or its first parts, as in filesystem.file
    action: Option<String>,
    /// low, medium, high or critical: this risk and above
    risk: Option<String>,
    /// success or failure
    status: Option<String>,
    /// What this program did: its name, its path, or a glob
    program: Option<String>,
    /// Events on an absolute path or below it, on paths that match a glob, or on paths that contain a word
    path: Option<String>,
    /// Only events that a rule says a person should look at
    findings: Option<bool>,
    /// How many: 40 by default, and at most 200
    limit: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Show {
    /// A receipt's id from `query`, or its first eight digits
    id: String,
}

pub fn answer(Errand { ledger, keys, scope, inquiry }: Errand) -> Result<Value> {
    let places = Places { ledger, keys, config: None };
    let mut reading = Reading::of(places.ledger())?;
    reading.filter.scopes = vec![scope];
    match inquiry.tool {
        Tool::Query => query(reading, &serde_json::from_value(inquiry.arguments)?),
        Tool::Show => show(&reading, &serde_json::from_value(inquiry.arguments)?),
        Tool::Verify => verify(&reading, &places),
        Tool::Connect => Ok(Value::Null),
    }
}

impl Query {
    fn filter(&self, base: Filter) -> Result<Filter> {
        fn word<T: serde::de::DeserializeOwned>(typed: &Option<String>) -> Result<Option<T>> {
            Ok(typed.as_ref().map(|typed| serde_json::from_value(typed.to_ascii_lowercase().into())).transpose()?)
        }
        let time = |typed: &Option<String>| typed.as_deref().map(when::parse).transpose().map_err(|why| anyhow!(why));
        let patterns = |typed: &Option<String>| typed.iter().map(|it| PathPattern::unresolved(it.as_ref())).collect();
        Ok(Filter {
            period: Period {
                from: time(&self.since)?.unwrap_or(Time::MIN),
                until: time(&self.until)?.unwrap_or(Time::MAX),
            },
            kinds: word(&self.kind)?.into_iter().collect(),
            actions: self.action.iter().map(|typed| log::action_type(typed)).collect::<Result<_>>()?,
            risk: word(&self.risk)?,
            status: word(&self.status)?,
            programs: patterns(&self.program),
            paths: patterns(&self.path),
            subject: (self.findings == Some(true)).then_some(Subject::Findings),
            ..base
        })
    }
}

/// Libraries, forks and the like would push all else out of an answer that was not asked for them.
fn is_routine(recorded: &Recorded) -> bool {
    match (&recorded.event.detail, &recorded.event.actor) {
        _ if !recorded.findings().is_empty() => false,
        (Detail::Call(call), Some(actor)) => !is_worth_telling(call, actor.role),
        (Detail::Claim(claim), _) => claim.stage() == Stage::Entry,
        (detail, _) => detail.kind() == Kind::Fork,
    }
}

/// The latest events that fit in an answer.
struct Latest {
    events: VecDeque<(Time, usize, Value)>,
    bytes: usize,
    most: usize,
    is_cut: bool,
}

impl Latest {
    fn of(most: usize) -> Self {
        Self { events: VecDeque::new(), bytes: 0, most, is_cut: false }
    }

    fn add<'a>(&mut self, all: &[Recorded<'a>]) -> Result<()> {
        self.is_cut |= all.len() > self.most;
        for recorded in &all[all.len().saturating_sub(self.most)..] {
            let line = serde_json::to_value(EventLine::new(*recorded, None, &Discloser::new(false)))?;
            let bytes = line.to_string().len();
            self.bytes += bytes;
            self.events.push_back((recorded.event.time, bytes, line));
            while self.events.len() > self.most || self.bytes > MOST_BYTES && self.events.len() > 1 {
                self.bytes -= self.events.pop_front().map_or(0, |(_, bytes, _)| bytes);
                self.is_cut = true;
            }
        }
        Ok(())
    }

    fn into_lines(self) -> Vec<Value> {
        self.events.into_iter().map(|(.., line)| line).collect()
    }
}

fn query(mut reading: Reading, query: &Query) -> Result<Value> {
    let (filter, most) = (query.filter(reading.filter)?, query.limit.unwrap_or(USUAL_EVENTS).clamp(1, MOST_EVENTS));
    let folds = filter.kinds.is_empty() && filter.actions.is_empty() && filter.paths.is_empty();
    let mut latest = Latest::of(most);
    reading.filter = filter.clone();
    for seconds in REACHES_IN_SECONDS {
        let reach = filter.period.until.min(Time::now()).plus(seconds.saturating_mul(-1_000_000));
        (reading.filter.period.from, latest) = (reach.max(filter.period.from), Latest::of(most));
        let damage = reading.visit(|visit| match visit {
            Visit::Page(page) => {
                latest.add(&page.events_such(|it| reading.filter.passes(*it) && !(folds && is_routine(it))))
            }
            _ => Ok(()),
        })?;
        ensure!(damage.is_none(), "the ledger is damaged: an operator should run `witness verify`");
        if latest.is_cut || reach <= filter.period.from {
            break;
        }
    }
    let earlier = latest.events.front().filter(|_| latest.is_cut).map(|(time, ..)| time.plus(-1));
    Ok(json!({"scope": filter.scopes[0], "earlier": earlier, "events": latest.into_lines()}))
}

fn show(reading: &Reading, Show { id }: &Show) -> Result<Value> {
    let digits = show::id_prefix(id).map_err(|_| anyhow!("give the `receipt` of an event from `query`"))?;
    let mut own = Vec::new();
    for found in reading.locate(&digits)?.0.into_iter().take(MOST_EVENTS) {
        own.extend(reading.with_receipt(found, |page, covered| {
            let events = Vec::from_iter(page.events_of(covered).filter(|it| reading.filter.is_about(it.event)));
            let mut latest = Latest::of(MOST_EVENTS);
            latest.add(&events)?;
            // Its summary would tell of the other scopes that share it.
            let is_own = events.len() == covered.events.len();
            let receipt = is_own.then(|| crate::event::json::parse(&covered.line)).transpose()?;
            let (has_more, lines) = (latest.is_cut, latest.into_lines());
            Ok((!events.is_empty()).then(|| json!({"receipt": receipt, "events": lines, "has_more": has_more})))
        })?);
    }
    match <[Value; 1]>::try_from(own) {
        Ok([only]) => Ok(only),
        Err(none) if none.is_empty() => bail!("this scope has no receipt with that id"),
        Err(_) => bail!("several ids start so: give more of one"),
    }
}

fn verify(reading: &Reading, places: &Places) -> Result<Value> {
    let question = places.question(Period::ALWAYS)?;
    let (checked, intact, anchored_through) = match audit::check_quickly(&question)? {
        Quick::All(verdict) => ("all", Some(verdict.is_intact()), verdict.anchored_through),
        Quick::Ends(Ends::Unchecked) => ("nothing", None, None),
        Quick::Ends(ends) => ("ends", Some(matches!(ends, Ends::Signed)), None),
    };
    let gaps = reading.tell(Depth::Findings)?.overview.gap_count(&reading.filter);
    let complete = intact.map(|intact| intact && gaps == 0);
    Ok(json!({
        "scope": reading.filter.scopes[0], "checked": checked, "intact": intact, "complete": complete,
        "gaps": gaps, "anchored_through": anchored_through,
    }))
}
