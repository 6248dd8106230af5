//! From events to action types, risks, findings and breaches. Pure, and reads only what is recorded in clear.

mod charter;
mod class;
mod condition;
mod deed;
mod downloads;
mod file;
mod installed;
mod judge;
mod layer;
mod pattern;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use charter::{Charter, Meter, Suggestion};
pub use class::Class;
pub use file::DEFAULT_FILE;
pub use installed::MAX_HASHED_BYTES;
pub use judge::Judge;
pub use layer::{MAX_RULES, Mistake};

use crate::event::{Label, Response, words};
use condition::Condition;
use pattern::Patterns;

const BUILT_IN: &str = include_str!("default.toml");
/// Stands between the layers of a rules text. TOML cannot hold it.
const SEPARATOR: char = '\0';

words! {
    /// The Agent Receipts levels, lowest first.
    Risk {
        Low = "low",
        Medium = "medium",
        High = "high",
        Critical = "critical",
    }
}

words! {
    /// The question that a finding answers.
    Topic {
        Secrets = "secrets",
        Persistence = "persistence",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    pub name: Label,
    pub risk: Risk,
}

/// When a person should look.
#[derive(Clone)]
pub struct Rule {
    pub name: Label,
    pub why: Label,
    pub risk: Risk,
    pub topic: Option<Topic>,
    /// It holds only once the same command has had a finding of this topic.
    pub after: Option<Topic>,
    /// It holds only from this many events of one command on.
    pub count: u64,
    pub silences: Vec<Silence>,
    /// Any one is enough.
    when: Vec<Condition>,
}

impl Rule {
    /// Whether it depends on earlier events.
    pub fn remembers(&self) -> bool {
        self.after.is_some() || self.count > 1 || self.conditions().any(Condition::remembers)
    }

    /// Its own, and its silences'.
    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.when.iter().chain(self.silences.iter().flat_map(|silence| &silence.when))
    }

    /// Than the same rule before a layer, which can only add to it.
    pub fn is_stricter_than(&self, before: &Self) -> bool {
        self.risk > before.risk || self.count < before.count || self.when.len() > before.when.len()
    }
}

#[derive(Clone)]
pub struct Silence {
    pub reason: Label,
    when: Vec<Condition>,
}

impl Silence {
    pub fn is_total(&self) -> bool {
        self.when.iter().any(Condition::always_holds)
    }
}

/// Layers of TOML, of which the first gives every class an action and each other adds, raises or silences.
#[derive(Clone, Default)]
pub struct Rules {
    text: String,
    actions: BTreeMap<Class, Action>,
    rules: BTreeMap<Label, Rule>,
    /// Of the rules and their silences.
    conditions: usize,
    /// Whose connections bring no download.
    trusted: Vec<Condition>,
    /// Programs whose output is a download if their input is.
    carriers: Vec<Patterns>,
    charter: Option<Charter>,
    /// The last layer that anyone typed has nothing else.
    is_only_a_charter: bool,
}

impl Rules {
    pub fn built_in() -> Self {
        static PARSED: LazyLock<Rules> = LazyLock::new(|| Rules::default().with(BUILT_IN).expect("they are tested"));
        PARSED.clone()
    }

    /// From what [`Self::text`] gave.
    pub fn stored(text: &str) -> Result<Self, Mistake> {
        /// Ours, the recorder's, the operator's, and what its programs were.
        const MAX_LAYERS: usize = 4;
        if text.split(SEPARATOR).nth(MAX_LAYERS).is_some() {
            return Err(Mistake { line: 1, what: Label::new(format_args!("there are more than {MAX_LAYERS} layers")) });
        }
        let mut layers = text.split(SEPARATOR).peekable();
        let first = layers.next_if_eq(&BUILT_IN).map_or_else(Self::default, |_| Self::built_in());
        layers.try_fold(first, Self::with)
    }

    /// The same, with only the built-in layer and the recorder's own.
    pub fn stored_without_operators(text: &str) -> Result<Self, Mistake> {
        Self::stored(&text[..text.match_indices(SEPARATOR).nth(1).map_or(text.len(), |(at, _)| at)])
    }

    pub fn with(mut self, layer: &str) -> Result<Self, Mistake> {
        layer::apply(layer, &mut self)?;
        self.text.extend((!self.text.is_empty()).then_some(SEPARATOR));
        self.text.push_str(layer);
        Ok(self)
    }

    /// As each segment stores it.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn charter(&self) -> Option<&Charter> {
        self.charter.as_ref()
    }

    pub fn responds_with(&self, response: Response) -> bool {
        self.charter().is_some_and(|charter| charter.has(response))
    }

    pub fn is_only_a_charter(&self) -> bool {
        self.is_only_a_charter
    }

    pub fn action(&self, class: Class) -> &Action {
        &self.actions[&class]
    }

    pub fn rule(&self, name: &Label) -> Option<&Rule> {
        self.rules.get(name)
    }

    /// By name.
    pub fn all(&self) -> impl Iterator<Item = &Rule> {
        self.rules.values()
    }

    /// A finding raises the risk of its class, and never lowers it.
    pub fn risk(&self, class: Class, findings: &[Label]) -> Risk {
        findings.iter().filter_map(|name| Some(self.rule(name)?.risk)).fold(self.action(class).risk, Risk::max)
    }
}
