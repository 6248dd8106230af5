//! The configuration file. Its keys are the options of `witnessd`, and its values become their defaults, so each is
//! parsed and described in one place, and a flag or a variable wins over it.

use std::error::Error;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::error::{ContextKind, ContextValue};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser, ValueHint};
use toml_edit::{Document, Item, Value};

use super::options::{Daemon, Places};
use crate::event::Label;
use crate::plumbing::{line_at, nearest, read_typed};
use crate::recorder::Settings;

/// It need not exist.
pub const DEFAULT_FILE: &str = "/etc/witness/witness.toml";
const MAX_BYTES: u64 = 64 << 10;
pub const SCOPE_KEYS: [&str; 3] = ["unit", "cgroup", "user"];
const PLACE_KEYS: [&str; 2] = ["ledger", "keys"];
/// The commands whose options mean what the recorder's do. The empty name is `witnessd`.
const TAKERS: [&str; 5] = ["", "run", "anchor", "prune", "rules list"];

/// All that the file can say.
#[derive(Parser)]
pub struct Everything {
    #[command(flatten)]
    pub daemon: Daemon,
    #[command(flatten)]
    pub places: Places,
}

/// The options of [`Everything`], deaf to the environment.
fn schema() -> Command {
    Everything::command().mut_args(|option| option.env(None))
}

/// Each with its key.
pub fn options() -> Vec<(String, Arg)> {
    let keyed = |option: &Arg| Some((option.get_long().filter(|key| *key != "config")?.to_owned(), option.clone()));
    schema().get_arguments().filter_map(keyed).collect()
}

/// For each key, the values that would follow its flag.
#[derive(Default)]
pub struct Config(Vec<(String, Vec<OsString>)>);

impl Config {
    /// The default file is passed over if it is missing, or not ours to read.
    fn read(named: Option<&Path>) -> Result<Self> {
        let path = named.unwrap_or(Path::new(DEFAULT_FILE));
        text_of(path, named.is_none())?.map_or(Ok(Self::default()), |text| Self::parse(&text, path))
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let place = |span: Option<std::ops::Range<usize>>| {
            format!("{}, line {}", path.display(), line_at(text.as_bytes(), span.map_or(0, |span| span.start)))
        };
        // The parser's own text would show the line, which may hold a secret.
        let document = Document::parse(text).map_err(|error| {
            let advice =
                if error.message().contains("escape") { "; between 'single quotes' nothing is escaped" } else { "" };
            anyhow!("{}: {}{advice}", place(error.span()), error.message())
        })?;
        let (options, directory) = (options(), std::path::absolute(path)?.with_file_name(""));
        let mut config = Self::default();
        for (typed, item) in document.iter() {
            let added = config.add(typed, item, &options, &directory);
            added.with_context(|| place(document.key(typed).and_then(toml_edit::Key::span)))?;
        }
        Ok(config)
    }

    fn add(&mut self, typed: &str, item: &Item, options: &[(String, Arg)], directory: &Path) -> Result<()> {
        let (shown, wanted) = (Label::new(typed), typed.replace('_', "-"));
        ensure!(!item.is_table_like() && !item.is_array_of_tables(), "`{shown}` is a section, and this file has none");
        let Some((key, option)) = options.iter().find(|(key, _)| *key == wanted) else {
            let keys = || options.iter().map(|(key, _)| key.as_str());
            let list = || format!("; the keys are {}", Vec::from_iter(keys()).join(", "));
            bail!("there is no key `{shown}`{}", nearest(&wanted.to_lowercase(), keys()).unwrap_or_else(list));
        };
        ensure!(self.0.iter().all(|(earlier, _)| earlier != key), "`{key}` is set twice");
        let values = match item.as_array() {
            Some(list) if matches!(option.get_action(), ArgAction::Append) => Vec::from_iter(list),
            _ => Vec::from_iter(item.as_value()),
        };
        let checked = values.into_iter().map(|value| argument(key, option, value, directory));
        self.0.push((key.clone(), checked.collect::<Result<_>>().with_context(|| format!("`{key}`"))?));
        Ok(())
    }

    fn give_to(&self, command: Command, takes: impl Fn(&str) -> bool) -> Command {
        command.mut_args(|option| match self.0.iter().find(|(key, _)| option.get_long() == Some(key) && takes(key)) {
            Some((_, values)) => option.default_values(values.iter().cloned()),
            None => option,
        })
    }

    /// What `witnessd` makes of it, with no flags and no variables.
    pub fn alone(&self) -> Result<Everything> {
        self.as_defaults_of(schema())
    }

    /// The same, with the variables that this process has.
    pub fn with_variables(&self) -> Result<Everything> {
        self.as_defaults_of(Everything::command())
    }

    fn as_defaults_of(&self, command: Command) -> Result<Everything> {
        Ok(Everything::from_arg_matches(&self.give_to(command, |_| true).try_get_matches_from([""])?)?)
    }
}

/// `None` if it `may_be_absent`, and is.
pub fn text_of(path: &Path, may_be_absent: bool) -> Result<Option<String>> {
    let is_absent = |kind| may_be_absent && matches!(kind, ErrorKind::NotFound | ErrorKind::PermissionDenied);
    read_typed(path, "the configuration", MAX_BYTES, is_absent)
}

/// The path that a value names, if a relative one would depend on the current directory.
pub fn path_in<'a>(key: &str, option: &Arg, typed: &'a str) -> Option<&'a str> {
    match key {
        "archive" => Some(typed.strip_prefix("file://").unwrap_or(typed)).filter(|path| !path.contains("://")),
        _ => (option.get_value_hint() == ValueHint::AnyPath && key != "cgroup").then_some(typed),
    }
}

/// A recorder that shares the service's ledger, and was given no ceiling, has the service's.
pub fn with_shared_ceiling(settings: Settings) -> Settings {
    let of_service = || {
        let Everything { daemon, places } = Config::read(None).ok()?.alone().ok()?;
        let (service, ours) = (daemon.settings(&places).ok()?, settings.ledger.canonicalize().ok()?);
        service.max_disk.filter(|_| service.ledger.canonicalize().is_ok_and(|its| its == ours))
    };
    Settings { max_disk: settings.max_disk.or_else(of_service), ..settings }
}

/// The value as its flag would be given it. No error shows it.
fn argument(key: &str, option: &Arg, value: &Value, directory: &Path) -> Result<OsString> {
    let typed = match value {
        Value::Boolean(switch) if !option.get_action().takes_values() => return Ok(switch.value().to_string().into()),
        _ if !option.get_action().takes_values() => bail!("write true or false, with no quotes"),
        Value::String(text) => text.value().clone(),
        Value::Integer(number) => number.value().to_string(),
        Value::Boolean(switch) if key == "preview" => switch.value().to_string(),
        _ => bail!("write one value, between quotes"),
    };
    ensure!(!typed.trim().is_empty(), "it is empty: give a value, or leave the key out");
    let path = path_in(key, option, &typed);
    ensure!(!path.is_some_and(|path| path.starts_with('~')), "`~` means nothing to a service: write the whole path");
    let argument = path.map_or_else(|| typed.as_str().into(), |path| directory.join(path).into_os_string());
    let flag = OsString::from_iter(["--".as_ref(), key.as_ref(), "=".as_ref(), argument.as_os_str()]);
    let matches = schema().try_get_matches_from([OsString::new(), flag]).map_err(|error| {
        match (error.source(), error.get(ContextKind::ValidValue)) {
            (_, Some(ContextValue::Strings(words))) => anyhow!("give one of {}", words.join(", ")),
            (cause, _) => anyhow!("{}", cause.map_or_else(|| error.kind().to_string(), ToString::to_string)),
        }
    })?;
    let Everything { daemon, places } = Everything::from_arg_matches(&matches)?;
    daemon.settings(&places).map(|_| argument)
}

/// The command line, with the file behind it.
pub fn parse<Options: Parser>() -> Result<(Options, ArgMatches)> {
    let typed = Options::command().get_matches();
    let (names, last) = subcommands(&typed);
    let named = typed.get_one::<PathBuf>("config");
    // The default file describes the service. A command with a scope or a ledger of its own is about something else.
    let is_apart = names == ["run"] || SCOPE_KEYS.iter().chain(&["ledger"]).any(|key| is_given(last, key));
    let takes_all = TAKERS.contains(&names.join(" ").as_str()) && (named.is_some() || !is_apart);
    let needs_none = named.is_none() && !takes_all && PLACE_KEYS.iter().all(|key| is_given(last, key));
    // `witness service` reads the file for itself, and must be able to uninstall whatever is in it. The others have no
    // use for it.
    let reads_none = needs_none || matches!(names[..], ["service" | "describe" | super::run::RECORDER_COMMAND, ..]);
    let config = if reads_none { Config::default() } else { Config::read(named.map(PathBuf::as_path))? };
    if config.0.is_empty() {
        return Ok((Options::from_arg_matches(&typed)?, typed));
    }
    let command = config.give_to(Options::command(), |key| PLACE_KEYS.contains(&key));
    // Only one recorder can listen on a socket, and that is the service.
    let takes = |key: &str| takes_all && (key != "claims-socket" || names.is_empty());
    let matches = at(command, &names, &|last| config.give_to(last, takes)).get_matches();
    Ok((Options::from_arg_matches(&matches)?, matches))
}

/// Their names from the outermost, and the matches of the innermost.
pub fn subcommands(mut matches: &ArgMatches) -> (Vec<&str>, &ArgMatches) {
    let mut names = Vec::new();
    while let Some((name, below)) = matches.subcommand() {
        names.push(name);
        matches = below;
    }
    (names, matches)
}

fn at(command: Command, names: &[&str], change: &dyn Fn(Command) -> Command) -> Command {
    match names {
        [] => change(command),
        [name, below @ ..] => command.mut_subcommand(name, |subcommand| at(subcommand, below, change)),
    }
}

/// By a flag or a variable.
pub fn is_given(matches: &ArgMatches, id: &str) -> bool {
    matches.try_contains_id(id).is_ok() && matches.value_source(id).is_some_and(|it| it != ValueSource::DefaultValue)
}
