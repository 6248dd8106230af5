//! Telling someone of findings and gaps, as they are stored. No alert has an argument in it.

mod outbox;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use hashlink::LruCache;
use serde_json::{Value, json};

use crate::event::{CommandId, Detail, Event, Label, Text, Time};
use crate::offsite::{Address, Undelivered, Webhook};
use crate::receipt::{Draft, Entry, ReceiptId};
use crate::rules::{Risk, Rule, Rules};
use outbox::Outbox;

/// The same thing is told no more often.
const AGAIN: Duration = Duration::from_secs(60);
const REMEMBERED: usize = 1024;
/// How long a recorder that is stopping waits for its last alerts to go.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Alert {
    /// The rule's name, or the gap's cause. Each has a queue of its own.
    subject: Label,
    risk: Risk,
    /// Nothing in it is the agent's, since chat services give some characters a meaning.
    text: String,
    fields: BTreeMap<&'static str, Value>,
}

impl Alert {
    fn about(mut self, event: &Event, receipt: Option<ReceiptId>) -> Self {
        self.fields.extend(event.scope().map(|scope| ("scope", scope.to_string().into())));
        self.fields.extend(receipt.map(|receipt| ("receipt", json!(receipt))));
        self
    }
}

pub struct Alerts {
    host: Label,
    log: Outbox,
    webhook: Option<(Outbox, Address)>,
    told: LruCache<(Label, Option<CommandId>, Text), Instant>,
}

impl Alerts {
    /// They wait until [`Self::start`].
    pub fn new(webhook: Option<Address>) -> Self {
        Self {
            host: Label::new(rustix::system::uname().nodename().to_string_lossy()),
            log: Outbox::default(),
            webhook: webhook.map(|address| (Outbox::default(), address)),
            told: LruCache::new(REMEMBERED),
        }
    }

    pub fn start(&self) -> Result<()> {
        self.log.serve("log", write_to_log)?;
        self.webhook.iter().try_for_each(|(outbox, address)| {
            let mut webhook = Webhook::at(address.clone());
            outbox.serve("webhook", move |alert| {
                let mut body = json!(alert.fields);
                body["text"] = alert.text.clone().into();
                webhook.post(body.to_string().into())
            })
        })
    }

    pub fn stored(&mut self, drafts: &[Vec<Draft>], entries: &[Vec<Entry>], rules: &Rules) {
        for (draft, entry) in drafts.iter().flatten().zip(entries.iter().flatten()) {
            let Draft::Events { findings, events, .. } = draft else { continue };
            for rule in findings.iter().filter_map(|name| rules.rule(name)) {
                // A thousand deletions are one piece of news.
                let news = events.iter().take(if rule.count > 1 { 1 } else { usize::MAX });
                news.for_each(|numbered| self.finding(rule, &numbered.event, entry.id));
            }
            self.gap(&events[0].event, Some(entry.id));
        }
    }

    fn finding(&mut self, rule: &Rule, event: &Event, receipt: ReceiptId) {
        let call = event.detail.call().map(|call| &call.operation);
        let (path, endpoint) = (event.detail.path(), call.and_then(|operation| operation.endpoint()));
        let object = path.or(endpoint.map(|endpoint| &endpoint.address)).filter(|_| rule.count == 1);
        let decision = match &event.detail {
            Detail::Breach(breach) => Some((breach.limit, breach.to_string())),
            Detail::Hold(hold) => Some((hold.limit, format!("{hold}, at {}", event.time))),
            _ => None,
        };
        let object = object.cloned().or_else(|| Some(decision.as_ref()?.1.as_str().into()));
        if !self.is_news(&rule.name, event, object.unwrap_or_default()) {
            return;
        }
        let (Rule { name, risk, why, .. }, id) = (rule, receipt.short());
        let text = format!("{risk} finding on {}: {name}. {why} See `witness show {id}`.", self.host);
        let mut alert = self.alert("finding", name.clone(), *risk, text, event.time).about(event, Some(receipt));
        alert.fields.extend([("rule", json!(name)), ("why", json!(why)), ("event", json!(event.detail.kind()))]);
        alert.fields.extend(event.actor.iter().flat_map(|it| [("pid", json!(it.process.pid)), ("uid", json!(it.uid))]));
        alert.fields.extend(event.detail.error().map(|error| ("error", json!(error))));
        alert.fields.extend(
            decision.into_iter().flat_map(|(limit, text)| [("limit", json!(limit)), ("decision", json!(text))]),
        );
        let texts = [
            ("program", event.actor.as_ref().map(|actor| &actor.program)),
            ("path", path),
            ("to", call.and_then(|operation| operation.to())),
            ("address", endpoint.map(|endpoint| &endpoint.address)),
            ("host", endpoint.and_then(|endpoint| endpoint.host.as_ref())),
        ];
        alert.fields.extend(texts.into_iter().filter_map(|(name, text)| Some((name, text?.to_string().into()))));
        self.send(alert);
    }

    /// Without a receipt, the gap could not be stored yet.
    pub fn gap(&mut self, event: &Event, receipt: Option<ReceiptId>) {
        let Detail::Gap(gap) = &event.detail else { return };
        let subject = Label::new(format_args!("gap {}", gap.cause));
        if !self.is_news(&subject, event, format!("{:?}", (&gap.scope, &gap.receiver)).as_str().into()) {
            return;
        }
        let plain = crate::event::Gap { receiver: None, ..*gap.clone() };
        let text = format!("gap on {}: {}.", self.host, plain.explanation());
        let mut alert = self.alert("gap", subject, Risk::High, text, event.time).about(event, receipt);
        alert.fields.extend([("cause", json!(gap.cause)), ("from", json!(gap.from))]);
        alert.fields.extend(gap.lost.map(|lost| ("lost", json!(lost))));
        alert.fields.extend(gap.receiver.as_ref().map(|receiver| ("receiver", receiver.to_string().into())));
        self.send(alert);
    }

    pub fn disk_failed(&mut self) {
        let gap = crate::event::Gap::new(crate::event::GapCause::Storage, None, Time::now(), None);
        self.gap(&Event::gap(gap.from, gap), None);
    }

    /// `what` is the recorder's own text.
    pub fn short_of_room(&self, what: &Label) {
        let text = format!("disk on {}: {what}.", self.host);
        self.send(self.alert("disk", Label::new("disk"), Risk::High, text, Time::now()));
    }

    fn is_news(&mut self, subject: &Label, event: &Event, object: Text) -> bool {
        let key = (subject.clone(), event.actor.as_ref().map(|actor| actor.command), object);
        let is_news = self.told.get(&key).is_none_or(|told| told.elapsed() > AGAIN);
        if is_news {
            self.told.insert(key, Instant::now());
        }
        is_news
    }

    fn alert(&self, kind: &str, subject: Label, risk: Risk, text: String, time: Time) -> Alert {
        let fields =
            [("kind", json!(kind)), ("machine", json!(self.host)), ("risk", json!(risk)), ("time", json!(time))];
        Alert { subject, risk, text, fields: fields.into() }
    }

    fn send(&self, alert: Alert) {
        self.webhook.iter().for_each(|(outbox, _)| outbox.push(alert.clone()));
        self.log.push(alert);
    }
}

impl Drop for Alerts {
    fn drop(&mut self) {
        let deadline = Instant::now() + FAREWELL;
        self.log.close(deadline);
        if let Some(left @ 1..) = self.webhook.as_ref().map(|(outbox, _)| outbox.close(deadline)) {
            log::warn!("the webhook did not get the last alerts ({left}); `witness log` has them all");
        }
    }
}

fn write_to_log(alert: &Alert) -> Result<(), Undelivered> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let told = alert.fields.iter().filter(|(name, _)| !["why", "machine"].contains(name));
    let fields: Vec<_> = told.map(|(name, value)| (*name, plain(value))).collect();
    let level = if alert.risk == Risk::Critical { log::Level::Error } else { log::Level::Warn };
    let mut record = log::Record::builder();
    let (text, fields) = (format_args!("{}", alert.text), &fields[..]);
    log::logger().log(&record.level(level).target(module_path!()).args(text).key_values(&fields).build());
    Ok(())
}
