//! The rules that a recorder goes by: the built-in ones, those that guard this recorder, and the operator's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::Settings;
use crate::rules::{DEFAULT_FILE, Rules};

pub struct Rulebook {
    file: Option<PathBuf>,
    own: Rules,
}

impl Rulebook {
    pub fn of(settings: &Settings) -> Result<Self> {
        let evidence = patterns([&*settings.ledger, &*settings.keys]);
        let (program, file) = (std::env::current_exe()?, settings.rules.as_deref().unwrap_or(Path::new(DEFAULT_FILE)));
        let (reader, daemon) = (program.with_file_name("witness"), program.with_file_name("witnessd"));
        let (own, reader) = (patterns([file, &program, &reader, &daemon]), patterns([&*reader]));
        let layer = format!(
            r#"[findings.witness-tampering]
when = [
    {{ on = ["read", "change"], path = {evidence} }},
    {{ on = "change", path = {own} }},
    {{ on = ["signal", "trace"], target_pid = {} }},
]

[[silence]]
finding = "witness-tampering"
reason = "`witness` reads the ledger for whoever may."
when = {{ on = ["read", "attribute"], program = {reader} }}

[[silence]]
finding = "witness-tampering"
reason = "Public keys and heads are for anyone to read."
when = {{ on = "read", path = ["*.pub", "heads/*/*.json"] }}
"#,
            std::process::id()
        );
        Ok(Self { file: settings.rules.clone(), own: Rules::built_in().with(&layer)? })
    }

    pub fn read(&self) -> Result<Arc<Rules>> {
        self.own.clone().with_file(self.file.as_deref()).map(Arc::new)
    }
}

/// A TOML list that matches each path as it was typed, and as it resolves or will once it is made.
fn patterns<'a>(paths: impl IntoIterator<Item = &'a Path>) -> toml::Value {
    let resolved = |path: &Path| {
        let existing = path.ancestors().find(|ancestor| ancestor.exists())?;
        Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
    };
    let pattern = |path: PathBuf| {
        let tidy = crate::event::Text::from(path.components().collect::<PathBuf>().as_path());
        let is_awkward = |character| "?[]{}\\\u{fffd}".contains(character) || char::is_whitespace(character);
        String::from_utf8_lossy(&tidy.without_climbs()).replace(is_awkward, "*")
    };
    let both = paths.into_iter().flat_map(|path| [Some(path.to_owned()), resolved(path)]).flatten();
    Vec::from_iter(both.map(pattern).filter(|it| !it.trim_matches('/').is_empty()).collect::<BTreeSet<_>>()).into()
}
