//! The lines of `witness log --json`.

use std::ops::Deref;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

#[derive(Clone, PartialEq)]
pub struct Events(Vec<Value>);

/// One a line.
impl std::fmt::Debug for Events {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.iter().try_for_each(|event| write!(formatter, "\n{event}"))
    }
}

impl Events {
    pub fn parse(lines: &str) -> Self {
        Self(lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    pub fn such(&self, passes: impl Fn(&Value) -> bool) -> Self {
        Self(self.0.iter().filter(|event| passes(event)).cloned().collect())
    }

    pub fn with(&self, field: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.such(|event| event[field] == value)
    }

    pub fn kind(&self, kind: &str) -> Self {
        self.with("kind", kind)
    }

    pub fn on(&self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().as_os_str().as_encoded_bytes();
        self.such(|event| !event["path"].is_null() && bytes(&event["path"]) == path)
    }

    pub fn flagged(&self, flag: &str) -> Self {
        self.such(|event| event["flags"].as_array().is_some_and(|flags| flags.iter().any(|found| found == flag)))
    }

    /// Those of which a rule made a finding.
    pub fn found(&self, rule: &str) -> Self {
        self.such(|event| event["findings"].as_array().unwrap().iter().any(|found| found == rule))
    }

    pub fn with_findings(&self) -> Self {
        self.such(|event| !event["findings"].as_array().unwrap().is_empty())
    }

    /// The execs that succeeded.
    pub fn execs(&self) -> Self {
        self.kind("exec").with("status", "success")
    }

    /// How many events these gaps declare lost.
    pub fn lost(&self) -> u64 {
        self.0.iter().map(|gap| gap["lost"].as_u64().unwrap()).sum()
    }

    /// How many times they happened, repeats included.
    pub fn total(&self) -> u64 {
        self.0.iter().map(|event| event["count"].as_u64().unwrap_or(1)).sum()
    }

    pub fn field(&self, name: &str) -> Vec<Value> {
        self.0.iter().map(|event| event[name].clone()).collect()
    }
}

impl Deref for Events {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.0
    }
}

/// The only one, which happened once.
#[track_caller]
pub fn the(events: Events) -> Value {
    assert_eq!(events.total(), 1, "expected one event: {events:?}");
    events.0.into_iter().next().unwrap()
}

/// The event has each of the object's members. A null stands for one that is absent.
#[track_caller]
pub fn assert_fields(event: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&event[field], value, "{field} of {event}");
    }
}

/// Of a string, or of its stand-in for bytes that are not UTF-8.
pub fn bytes(text: &Value) -> Vec<u8> {
    match text.as_str() {
        Some(text) => text.into(),
        None => BASE64_STANDARD.decode(text["base64"].as_str().unwrap()).unwrap(),
    }
}
