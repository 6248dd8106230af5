//! What `witness rules` says of a charter, and `witness rules suggest`.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use crate::cli::options::{Extent, Places};
use crate::cli::progress::Progress;
use crate::cli::render::joined;
use crate::cli::terminal::{self, WARNING};
use crate::event::{Label, Response};
use crate::rules::{Charter, Suggestion};
use crate::story::{Reading, Visit};

#[derive(Args)]
#[command(after_help = "Example:
  witness rules suggest --since 7d > draft.toml
  witness replay --rules draft.toml")]
pub struct Suggest {
    #[command(flatten)]
    extent: Extent,
}

impl Suggest {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let (mut reading, mut suggestion) = (Reading::of(places.ledger())?, Suggestion::default());
        reading.filter = self.extent.filter(&reading)?;
        let progress = Progress::of(&reading.ledger);
        let damage = reading.visit(|visit| {
            if let Visit::Page(page) = visit {
                page.events_such(|it| reading.filter.passes(*it)).iter().for_each(|it| suggestion.add(it.event));
            }
            Ok(())
        })?;
        drop(progress);
        ensure!(!suggestion.is_empty(), "no program ran in that period, so there is nothing to draft a charter from");
        let mut output = terminal::raw_stdout();
        write!(output, "{suggestion}").and_then(|()| output.flush())?;
        Ok(terminal::after_damage(damage))
    }
}

/// So that a charter which does less than its author meant is seen to.
pub fn describe(output: &mut impl Write, charter: &Charter, places: &Places) -> Result<()> {
    let scopes = charter.scopes().map_or_else(|| "every scope".into(), |names| joined(names.iter().map(Label::new)));
    let limits =
        Vec::from_iter(charter.responses().into_iter().map(|(limit, response)| format!("{limit} ({response})")));
    writeln!(
        output,
        "Its charter binds {scopes}, and limits {}.",
        if limits.is_empty() { "nothing".into() } else { joined(limits) }
    )?;
    let mut warnings = program_warnings(charter);
    warnings.extend(charter.plain_paths().filter_map(symlink_warning));
    if charter.has(Response::Pause) {
        writeln!(
            output,
            "An agent that owns its cgroup or runs as root could thaw itself. That is a finding, and is undone."
        )?;
        warnings.extend(thaw_warnings(charter, places));
    }
    Ok(warnings
        .iter()
        .try_for_each(|warning| writeln!(output, "{WARNING}Warning{WARNING:#}: {}.", Label::new(warning)))?)
}

fn symlink_warning(path: &str) -> Option<String> {
    let (start, target) = Path::new(path).ancestors().find_map(|it| Some((it, it.canonicalize().ok()?)))?;
    let (start, target) = (start != target).then(|| (start.display(), target.display()))?;
    Some(format!("{start} leads to {target}, and paths are recorded as they resolve, so write that"))
}

fn program_warnings(charter: &Charter) -> Vec<String> {
    let Some(programs) = &charter.programs else { return Vec::new() };
    let names = programs.names.allow.iter().chain(&programs.names.forbid).flatten();
    let absent = names.filter(|name| name.files().is_empty()).map(|name| format!("{} is not installed here", name.0));
    let is_open = |path: &Path| path.metadata().is_ok_and(|it| it.uid() != 0 || it.mode() & 0o002 != 0);
    let open = programs.found.allowed.iter().filter(|path| Path::new(path).ancestors().take(2).any(is_open));
    let open = open.map(|path| format!("{path} is allowed, and not only root can put any program there"));
    let other_names = programs
        .found
        .forbidden
        .iter()
        .filter(|it| !it.path.ends_with(&format!("/{}", it.name.rsplit('/').next().unwrap_or_default())));
    let other_names =
        other_names.map(|it| format!("{} leads to {}, which is forbidden by every name", it.name, it.path));
    absent.chain(open).chain(other_names).collect()
}

#[cfg(feature = "record")]
fn thaw_warnings(charter: &Charter, places: &Places) -> Vec<String> {
    crate::recorder::doctor::thaw_warnings(charter, &places.ledger())
}

#[cfg(not(feature = "record"))]
fn thaw_warnings(_: &Charter, _: &Places) -> Vec<String> {
    Vec::new()
}
