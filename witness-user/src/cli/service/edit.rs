//! Putting options into the configuration file, around whatever the operator has written there.

use anyhow::{Context, Result};
use clap::{ArgAction, ArgMatches};
use toml_edit::{Array, DocumentMut, Item, Value};

use crate::cli::config::{self, SCOPE_KEYS};
use crate::sensor::{Request, Scope};

const HEADING: &str = "\
# Each key is an option of `witnessd --help`. After a change, run `sudo witness service restart`.
";

pub struct Editor(DocumentMut);

impl Editor {
    pub fn of(text: Option<&str>) -> Result<Self> {
        let mut document: DocumentMut = text.unwrap_or_default().parse()?;
        if text.is_none() {
            document.decor_mut().set_prefix(HEADING);
        }
        Ok(Self(document))
    }

    pub fn add_scopes(&mut self, scopes: &[Scope]) {
        for request in scopes.iter().map(Scope::request) {
            let (key, name) = match request {
                Request::Unit(name) | Request::AwaitedUnit(name) => ("unit", name),
                Request::Cgroup(path) | Request::AwaitedCgroup(path) => ("cgroup", path.display().to_string()),
                Request::User(uid) => ("user", uid),
            };
            let item = self.item(key);
            let mut list = item.as_array().cloned().unwrap_or_else(|| Array::from_iter(item.as_value().cloned()));
            if list.iter().all(|listed| listed.as_str() != Some(&name)) {
                list.push(name);
                *item = list.into();
            }
        }
    }

    /// Each other option that was given replaces its key.
    pub fn set_options(&mut self, matches: &ArgMatches) -> Result<()> {
        for (key, option) in config::options().iter().filter(|(key, _)| !SCOPE_KEYS.contains(&key.as_str())) {
            let id = option.get_id().as_str();
            let Some(typed) = matches.get_raw(id).filter(|_| config::is_given(matches, id)) else { continue };
            let text = |typed: &std::ffi::OsStr| {
                let typed =
                    typed.to_str().with_context(|| format!("--{key} is not UTF-8, so no TOML file can hold it"))?;
                let path = config::path_in(key, option, typed).map(std::path::absolute).transpose()?;
                anyhow::Ok(path.map_or_else(|| typed.to_owned(), |path| path.display().to_string()))
            };
            let texts = typed.filter(|typed| !typed.is_empty()).map(text).collect::<Result<Vec<_>>>()?;
            *self.item(key) = match (option.get_action(), &texts[..]) {
                (_, []) => Item::None,
                (ArgAction::SetTrue, _) => true.into(),
                (ArgAction::Append, _) => Value::from_iter(texts).into(),
                (_, [text, ..]) => text.into(),
            };
        }
        Ok(())
    }

    /// However the operator spelt its key.
    fn item(&mut self, key: &str) -> &mut Item {
        let spelt = self.0.iter().map(|(typed, _)| typed).find(|typed| typed.replace('_', "-") == key);
        let spelt = spelt.unwrap_or(key).to_owned();
        &mut self.0[&spelt]
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }
}
