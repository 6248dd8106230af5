//! JSON that is read one level at a time, so that neither its depth nor the parts that we pass over cost anything.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

/// Of two members with one name the last counts, as it does for the agent.
#[derive(Default, Deserialize)]
pub struct Object<'a>(#[serde(borrow)] pub BTreeMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    pub fn of(value: &'a RawValue) -> Option<Self> {
        serde_json::from_str(value.get()).ok()
    }

    /// A null is as good as absent.
    pub fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.0.get(name).copied().filter(|value| value.get() != "null")
    }

    /// So is a value of another type.
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }

    /// So is an empty string.
    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).filter(|text: &String| !text.is_empty())
    }

    pub fn object(&self, name: &str) -> Self {
        self.get(name).unwrap_or_default()
    }
}
