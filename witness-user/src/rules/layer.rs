//! One TOML text of rules, and what it does to those before it.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::charter::{Charter, Found};
use super::condition::Condition;
use super::pattern::Patterns;
use super::{Action, Class, Risk, Rule, Rules, Silence, Topic};
use crate::event::{Label, cut};
use crate::plumbing;

pub const MAX_RULES_BYTES: usize = 256 << 10;
pub const MAX_RULES: usize = 500;
/// A silence has its own for each rule that it names.
const MAX_CONDITIONS: usize = 10_000;
const MAX_NAME_BYTES: usize = 64;

/// What is wrong with a rules text.
#[derive(Debug)]
pub struct Mistake {
    pub line: usize,
    pub what: Label,
}

impl fmt::Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "line {}: {}", self.line, self.what)
    }
}

impl std::error::Error for Mistake {}

/// One value, or a list with at least one.
#[derive(Clone)]
pub struct Several<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Several<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let several = Self::or_none(deserializer)?;
        if several.0.is_empty() { Err(de::Error::custom("an empty list matches nothing")) } else { Ok(several) }
    }
}

impl<'de, T: Deserialize<'de>> Several<T> {
    /// An untagged enum would lose the line and the cause of a mistake inside it.
    pub fn or_none<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = Vec<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string or a table, or a list of them")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(text.into_deserializer())?])
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(MapAccessDeserializer::new(table))?])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }
        }
        deserializer.deserialize_any(Visitor(PhantomData)).map(Self)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layer {
    #[serde(default)]
    actions: BTreeMap<Class, Spanned<ActionEntry>>,
    #[serde(default)]
    findings: BTreeMap<Spanned<String>, RuleEntry>,
    #[serde(default)]
    silence: Vec<SilenceEntry>,
    downloads: Option<DownloadsEntry>,
    charter: Option<Spanned<Charter>>,
    /// In a layer of its own, which Witness writes.
    found: Option<Found>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ActionEntry {
    #[serde(rename = "type")]
    name: Option<Label>,
    risk: Risk,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleEntry {
    why: Option<String>,
    risk: Option<Spanned<Risk>>,
    topic: Option<Topic>,
    after: Option<Spanned<Topic>>,
    count: Option<Spanned<std::num::NonZeroU64>>,
    when: Option<Spanned<Several<Condition>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SilenceEntry {
    finding: Spanned<Several<Label>>,
    reason: Spanned<String>,
    when: Option<Spanned<Several<Condition>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DownloadsEntry {
    trusted: Option<Several<Condition>>,
    carriers: Option<Patterns>,
}

type Refusal = (Range<usize>, String);

fn refuse<T>(at: &Spanned<T>, what: impl Into<String>) -> Result<(), Refusal> {
    Err((at.span(), what.into()))
}

fn check(when: &Spanned<Several<Condition>>) -> Result<(), Refusal> {
    when.get_ref().0.iter().find_map(Condition::flaw).map_or(Ok(()), |flaw| refuse(when, flaw))
}

/// On one line, however it was wrapped.
fn sentence(text: &str) -> Option<Label> {
    Some(text.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty()).map(Label::new)
}

pub fn apply(text: &str, rules: &mut Rules) -> Result<(), Mistake> {
    let parse = || {
        if text.len() > MAX_RULES_BYTES {
            return Err((0..0, format!("the rules are longer than {MAX_RULES_BYTES} bytes")));
        }
        let refusal = |error: toml::de::Error| (error.span().unwrap_or_default(), error.message().to_owned());
        let table = toml::de::Deserializer::parse(text).map_err(refusal).map_err(|(span, what)| {
            // Escaped, since the cause is often a character that looks like another.
            let line = text.lines().nth(line_of(text, &span) - 1).unwrap_or_default();
            (span, format!("{what}, in `{}`", cut(line.chars().map(visible).collect(), 80)))
        })?;
        Layer::deserialize(table).map_err(refusal)
    };
    parse()
        .and_then(|layer| layer.apply(rules))
        .map_err(|(span, what)| Mistake { line: line_of(text, &span), what: Label::new(what) })
}

fn line_of(text: &str, span: &Range<usize>) -> usize {
    plumbing::line_at(text.as_bytes(), span.start)
}

fn visible(character: char) -> String {
    if character.is_ascii() { character.into() } else { format!("<U+{:04X}>", u32::from(character)) }
}

impl Layer {
    fn apply(self, rules: &mut Rules) -> Result<(), Refusal> {
        let judges = !(self.actions.is_empty() && self.findings.is_empty() && self.silence.is_empty())
            || self.downloads.is_some();
        if self.found.is_none() {
            rules.is_only_a_charter = self.charter.is_some() && !judges;
        }
        self.actions.iter().try_for_each(|(class, entry)| set_action(*class, entry, rules))?;
        if let Some(class) = Class::ALL.iter().find(|class| !rules.actions.contains_key(class)) {
            return Err((0..0, format!("the rules give no action for `{class}`")));
        }
        self.findings.into_iter().try_for_each(|(name, entry)| entry.apply(&name, rules))?;
        self.silence.into_iter().try_for_each(|entry| entry.apply(rules))?;
        if let Some(DownloadsEntry { trusted, carriers }) = self.downloads {
            rules.trusted.extend(trusted.into_iter().flat_map(|trusted| trusted.0));
            rules.carriers.extend(carriers);
        }
        if let Some(charter) = self.charter {
            if let Some((limit, why)) = charter.get_ref().flaw() {
                refuse(&charter, format!("the charter's `{limit}`: {why}"))?;
            }
            rules.charter = Some(charter.into_inner());
        }
        if let Some((programs, found)) = rules.charter.as_mut().and_then(|it| it.programs.as_mut()).zip(self.found) {
            programs.found = found;
        }
        Ok(())
    }
}

fn set_action(class: Class, entry: &Spanned<ActionEntry>, rules: &mut Rules) -> Result<(), Refusal> {
    let ActionEntry { name, risk } = entry.get_ref();
    match (rules.actions.get_mut(&class), name) {
        (Some(action), Some(name)) if *name != action.name => {
            refuse(entry, format!("`{class}` is always {}", action.name))?
        }
        (Some(action), _) if *risk < action.risk => {
            refuse(entry, format!("`{class}` has the risk {}, which can be raised and not lowered", action.risk))?
        }
        (Some(action), _) => action.risk = *risk,
        (None, Some(name)) => drop(rules.actions.insert(class, Action { name: name.clone(), risk: *risk })),
        (None, None) => refuse(entry, format!("`{class}` needs a `type`"))?,
    }
    Ok(())
}

impl RuleEntry {
    fn apply(self, key: &Spanned<String>, rules: &mut Rules) -> Result<(), Refusal> {
        let (name, why) = (Label::new(key.get_ref()), self.why.as_deref().and_then(sentence));
        if let Some(when) = self.when.as_ref().filter(|when| when.get_ref().0.iter().any(Condition::always_holds)) {
            refuse(when, "this would make a finding of every event: give it a key such as `on` or `path`")?;
        }
        self.when.iter().try_for_each(check)?;
        count_conditions(key, self.when.as_ref().map_or(0, |when| when.get_ref().0.len()), rules)?;
        let Some(rule) = rules.rules.get_mut(&name) else { return self.add(key, why, rules) };
        const ONLY_WIDER: &str = "a rule can be raised or widened; to quieten it, add a [[silence]] with a reason";
        if let Some(risk) = self.risk.as_ref().filter(|risk| *risk.get_ref() < rule.risk) {
            refuse(risk, format!("`{name}` has the risk {}: {ONLY_WIDER}", rule.risk))?;
        }
        if let Some(count) = self.count.as_ref().filter(|count| count.get_ref().get() > rule.count) {
            refuse(count, format!("`{name}` has the count {}: {ONLY_WIDER}", rule.count))?;
        }
        if let Some(after) = self.after.as_ref().filter(|after| Some(*after.get_ref()) != rule.after) {
            refuse(after, ONLY_WIDER)?;
        }
        if self.topic.zip(rule.topic).is_some_and(|(new, old)| new != old) {
            refuse(key, format!("`{name}` has another topic already"))?;
        }
        rule.risk = self.risk.map_or(rule.risk, Spanned::into_inner);
        rule.count = self.count.map_or(rule.count, |count| count.get_ref().get());
        (rule.why, rule.topic) = (why.unwrap_or(rule.why.clone()), rule.topic.or(self.topic));
        rule.when.extend(self.when.into_iter().flat_map(|when| when.into_inner().0));
        Ok(())
    }

    fn add(self, key: &Spanned<String>, why: Option<Label>, rules: &mut Rules) -> Result<(), Refusal> {
        let name = Label::new(key.get_ref());
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&key.get_ref().len()) || !key.get_ref().bytes().all(is_plain) {
            return refuse(key, format!("a rule's name is up to {MAX_NAME_BYTES} letters, digits, `-` and `_`"));
        }
        if rules.rules.len() >= MAX_RULES {
            return refuse(key, format!("there are more than {MAX_RULES} rules"));
        }
        let lacking = if why.is_none() { "why" } else { "when" };
        let (Some(why), Some(when)) = (why, self.when) else {
            return refuse(key, format!("`{name}` is a new rule, and has no `{lacking}`{}", nearest(&name, rules)));
        };
        let rule = Rule {
            name: name.clone(),
            why,
            risk: self.risk.map_or(Risk::High, Spanned::into_inner),
            topic: self.topic,
            after: self.after.map(Spanned::into_inner),
            count: self.count.map_or(1, |count| count.get_ref().get()),
            silences: Vec::new(),
            when: when.into_inner().0,
        };
        rules.rules.insert(name, rule);
        Ok(())
    }
}

impl SilenceEntry {
    fn apply(self, rules: &mut Rules) -> Result<(), Refusal> {
        let Some(reason) = sentence(self.reason.get_ref()) else { return refuse(&self.reason, "give a reason") };
        self.when.iter().try_for_each(check)?;
        let when = self.when.map_or_else(|| vec![Condition::default()], |when| when.into_inner().0);
        count_conditions(&self.finding, when.len() * self.finding.get_ref().0.len(), rules)?;
        for name in &self.finding.get_ref().0 {
            match rules.rules.get_mut(name) {
                Some(rule) => rule.silences.push(Silence { reason: reason.clone(), when: when.clone() }),
                None => refuse(&self.finding, format!("there is no rule `{name}`{}", nearest(name, rules)))?,
            }
        }
        Ok(())
    }
}

fn count_conditions<T>(at: &Spanned<T>, more: usize, rules: &mut Rules) -> Result<(), Refusal> {
    rules.conditions += more;
    if rules.conditions > MAX_CONDITIONS {
        refuse(at, format!("the rules and silences have more than {MAX_CONDITIONS} conditions in all"))?;
    }
    Ok(())
}

fn nearest(typed: &Label, rules: &Rules) -> String {
    plumbing::nearest(typed.as_str(), rules.rules.keys().map(Label::as_str)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use crate::event::Label;
    use crate::rules::{Class, Risk, Rules};

    #[test]
    fn a_mistake_has_its_line_and_its_cause() {
        for (text, line, cause) in [
            ("[findings.a]\nwhy\u{a0}= 'x'", 2, "in `why<U+00A0>= 'x'`"),
            ("[findings.a]\nwhy = 'x'\nwhen.address = '10.0.0.0/8'", 3, "no range"),
            ("[findings.a]\nwhy = 'x'\nwhen = { on = 'connect', path = '/a' }", 3, "no `path`"),
            ("\n[finding.a]", 2, "unknown field `finding`"),
            ("[findings.a]\nwhy = 'x'\nwhen = [\n{ on = 'read' },\n{ on = 'raed' }]", 5, "unknown variant `raed`"),
            ("[findings.a]\nwhy = 'x'\nwhen = { paht = 'x' }", 3, "unknown field `paht`"),
            ("[findings.a]\nwhy = 'x'\nwhen.path = '/a/[b'", 3, "`/a/[b` is no pattern"),
            ("[findings.a]\nwhy = 'x'\nwhen.path = '$HOME/.ssh'", 3, "write `~/`"),
            ("[findings.a]\nwhy = 'x'\nwhen.path = []", 3, "an empty list"),
            ("[findings.a]\nwhy = 'x'\nwhen = {}", 3, "every event"),
            ("\n[findings.ssh-credentials]\nrisk = 'critical'", 2, "the nearest is `ssh-credential`"),
            ("[findings.ssh-credential]\nrisk = 'low'", 2, "add a [[silence]]"),
            ("[findings.mass-deletion]\ncount = 5000", 2, "add a [[silence]]"),
            ("[actions]\n\ndelete = { risk = 'low' }", 3, "raised and not lowered"),
            ("[charter]\ndeleted = { max = 1, window = 'a while' }", 2, "write a window such as"),
            ("[charter]\ndeleted = { max = 1, response = 'block' }", 1, "only programs can be blocked"),
            ("[charter]\nwrites.allow = '~/work'", 1, "must start with `/`"),
            ("[charter]\naddresses.allow = '10.0.0.0/8'", 1, "no range"),
            ("[charter]\nprograms.forbid = ['rm -rf']", 2, "no arguments"),
            ("[charter]\nprograms.response = 'block'", 1, "give it `allow` or `forbid`"),
            ("[charter]\n\nport.allow = [1]", 3, "unknown field `port`"),
            ("[[silence]]\nfinding = 'mass-deletion'", 1, "missing field `reason`"),
            ("[[silence]]\nfinding = 'mass-deletion'\nreason = ' '", 3, "give a reason"),
            ("[[silence]]\nfinding = 'mass-delete'\nreason = 'x'", 2, "the nearest is `mass-deletion`"),
        ] {
            let mistake = Rules::built_in().with(text).err().expect(text);
            assert!(mistake.line == line && mistake.what.as_str().contains(cause), "{text}: {mistake}");
        }
    }

    #[test]
    fn layers_raise_and_come_back_from_their_stored_text() {
        let raised = "[actions]\nconnect.risk = 'high'\n[findings.mass-deletion]\nrisk = 'critical'";
        let rules = Rules::stored(Rules::built_in().with(raised).unwrap().text()).unwrap();
        assert_eq!(rules.risk(Class::Connect, &[]), Risk::High);
        assert_eq!(rules.risk(Class::Delete, &[Label::new("mass-deletion")]), Risk::Critical);
    }

    #[test]
    fn rules_that_leave_a_class_out_are_refused() {
        let mistake = Rules::stored(&Rules::built_in().text().replace("\nfork =", "\n# fork =")).err().unwrap();
        assert_eq!(mistake.what.as_str(), "the rules give no action for `fork`");
    }
}
