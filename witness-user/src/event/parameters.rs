//! The part of a claim or a query that is sealed.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Arguments;

/// They hold secrets, so the type cannot be printed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Parameters {
    /// Each value as the agent spelt it, so that no depth of nesting is ever followed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub input: BTreeMap<String, Box<RawValue>>,
    /// The hash of what the tool gave back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The agent's name for the command that a call left running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    /// What the agent was asked, and by whom.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asker: Option<String>,
}

impl Parameters {
    pub fn to_arguments(&self) -> Arguments {
        Arguments::new(serde_json::to_vec(self).expect("parameters have only string keys"))
    }

    pub fn of(arguments: &Arguments) -> Option<Self> {
        serde_json::from_slice(arguments.bytes()).ok()
    }

    /// The first of these members of the input that has the type.
    pub fn input<T: DeserializeOwned>(&self, names: &[&str]) -> Option<T> {
        names.iter().find_map(|name| serde_json::from_str(self.input.get(*name)?.get()).ok())
    }

    pub fn input_as_json(&self) -> String {
        serde_json::to_string(&self.input).expect("the input has only string keys")
    }

    /// A list of words is quoted as for a shell, unless it only gives one a script.
    pub fn command(&self) -> Option<String> {
        self.input(&["command"]).or_else(|| match &self.input::<Vec<String>>(&["command"])?[..] {
            [shell, option, script] if shell.ends_with("sh") && ["-c", "-lc"].contains(&option.as_str()) => {
                Some(script.clone())
            }
            words => shlex::try_join(words.iter().map(String::as_str)).ok(),
        })
    }

    pub fn path(&self) -> Option<String> {
        self.input(&["path", "file_path"])
    }

    /// The [`Self::process`] of an earlier call, to which this one turns.
    pub fn turns_to(&self) -> Option<String> {
        self.input(&["sessionId"])
    }

    /// What is sent to that command's input.
    pub fn typed(&self) -> Option<String> {
        self.turns_to().and(self.input(&["data", "text", "literal"]))
    }
}
