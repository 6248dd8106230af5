//! The one place where sealed arguments are opened for a reader.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use serde_json::Value;
use serde_json::value::RawValue;

use crate::cli::options::Places;
use crate::cli::terminal::say;
use crate::event::{Arguments, CommandLine, Parameters, Text, cut};
use crate::receipt::mask;
use crate::story::{Sealed, Started, Withheld};

pub struct Discloser {
    reveal: bool,
    /// With whether each has been explained.
    withheld: Mutex<BTreeMap<Withheld, bool>>,
}

impl Discloser {
    pub fn new(reveal: bool) -> Self {
        Self { reveal, withheld: Mutex::default() }
    }

    fn open(&self, sealed: &Sealed) -> Option<Arguments> {
        sealed.open().map_err(|why| self.note(why)).ok()
    }

    fn shown(&self, arguments: &Arguments) -> CommandLine {
        if self.reveal { arguments.revealed() } else { mask::masked(arguments) }
    }

    pub fn command_line(&self, sealed: &Sealed) -> Option<CommandLine> {
        Some(self.shown(&self.open(sealed)?))
    }

    /// Every argument, or else the line that was signed in clear.
    pub fn exact(&self, started: &Started, limit: usize) -> Option<String> {
        let sealed = started.arguments.as_ref()?;
        self.command_line(sealed)
            .map(|line| line.line(limit))
            .or_else(|| Some(cut(sealed.preview.as_ref()?.to_string(), limit)))
    }

    /// The script alone, if that is all that a shell was given.
    pub fn script(&self, started: &Started, limit: usize) -> Option<String> {
        let script = started.as_written(&self.open(started.arguments.as_ref()?)?)?;
        Some(cut(self.shown(&script).0.last()?.as_written(), limit))
    }

    /// Whole and unescaped, for JSON: the script, or else every argument.
    pub fn command(&self, started: &Started) -> Option<Text> {
        let arguments = self.open(started.arguments.as_ref()?)?;
        match started.as_written(&arguments) {
            Some(script) => self.shown(&script).0.pop(),
            None => Some(self.shown(&arguments).line(usize::MAX).as_str().into()),
        }
    }

    pub fn parameters(&self, sealed: &Sealed) -> Option<Parameters> {
        Parameters::of(&self.open(sealed)?)
    }

    /// A text from a claim's parameters.
    pub fn text(&self, text: &str) -> Text {
        self.shown(&Arguments::of_script(text.replace('\0', "\\0").as_bytes())).0.pop().unwrap_or_default()
    }

    /// A member of a tool's input. One that is nested too deeply to parse is left out.
    pub fn member(&self, name: &str, value: &RawValue) -> Value {
        self.masked(name, crate::event::json::parse(value.get().as_bytes()).unwrap_or_default())
    }

    /// The name may say that the value is a secret, as that of a variable or of a header.
    fn masked(&self, name: &str, value: Value) -> Value {
        let shown = |text: &str| String::from_utf8_lossy(self.text(text).bytes()).into_owned();
        match value {
            _ if self.reveal => value,
            _ if !name.is_empty() && shown(&format!("{name}=a=value {name}: a=value")).contains("***") => "***".into(),
            Value::String(text) => shown(&text).into(),
            Value::Object(members) => {
                members.into_iter().map(|(name, it)| (shown(&name), self.masked(&name, it))).collect()
            }
            Value::Array(items) if items.iter().all(|it| it.as_str().is_some_and(|word| !word.contains('\0'))) => {
                let words = items.iter().filter_map(Value::as_str).flat_map(|word| [word, "\0"]).collect::<String>();
                let words = mask::masked(&Arguments::new(words.into())).0;
                words.iter().map(|word| String::from_utf8_lossy(word.bytes())).collect()
            }
            Value::Array(items) => items.into_iter().map(|item| self.masked("", item)).collect(),
            plain => plain,
        }
    }

    /// For a view that opens nothing itself.
    pub fn note(&self, why: Withheld) {
        self.withheld.lock().unwrap_or_else(PoisonError::into_inner).entry(why).or_default();
    }

    /// One line for each reason why arguments were not shown, and never the same twice.
    pub fn explanations(&self, places: &Places) -> Vec<String> {
        let keys = places.keys.display();
        let explain = |why: &Withheld| match why {
            Withheld::NoSecret => format!("arguments are sealed: sudo shows them, with disclosure.key in {keys}"),
            Withheld::Unopenable => format!("some arguments do not open with the disclosure.key in {keys}"),
            Withheld::NoDataKey => "some arguments are gone with their data key".into(),
            Withheld::NotBundled => "some arguments are not in the bundle".into(),
            Withheld::Discarded => "some arguments were not kept: they were recorded with --discard-arguments".into(),
        };
        let mut withheld = self.withheld.lock().unwrap_or_else(PoisonError::into_inner);
        withheld.iter_mut().filter_map(|(why, told)| (!std::mem::replace(told, true)).then(|| explain(why))).collect()
    }

    pub fn explain(&self, places: &Places) {
        self.explanations(places).into_iter().for_each(|line| say("witness", line));
    }
}
