//! `witness rules`

mod charter;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::options::{Places, RulesFile};
use super::render::{counted, joined, json};
use super::terminal::{self, BOLD, DIM, risk_style, say};
use crate::rules::{Judge, Rule, Rules};

/// List the rules that make findings, check a file of your own, or draft a charter
#[derive(Subcommand)]
#[command(after_help = "Examples:
  witness rules list
  witness rules check /etc/witness/rules.toml")]
pub enum RulesCommand {
    /// The built-in rules, with your own on top
    #[command(after_help = "Example:
  witness rules list --toml")]
    List {
        #[command(flatten)]
        file: RulesFile,
        /// One JSON object a line
        #[arg(long)]
        json: bool,
        /// Their TOML, with every pattern
        #[arg(long, conflicts_with = "json")]
        toml: bool,
    },
    /// Exit 0 if a recorder would take the file, and 1 with the line and the cause if not
    #[command(after_help = "Example:
  witness rules check /etc/witness/rules.toml")]
    Check { file: PathBuf },
    /// Print a draft of a charter that allows what the agent has done
    Suggest(charter::Suggest),
}

impl RulesCommand {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let (built_in, mut output) = (Rules::built_in(), terminal::stdout());
        match self {
            Self::Suggest(suggest) => return suggest.run(places),
            Self::List { file, json, toml } => {
                let rules = built_in.with_file(file.path.as_deref())?;
                if toml {
                    let lines = rules.text().split(['\n', '\0']).map(|line| line.trim_end().replace('\t', "    "));
                    lines.map(crate::event::Label::new).try_for_each(|line| writeln!(output, "{line}"))?;
                } else if json {
                    rules.all().try_for_each(|rule| write_json(&mut output, rule))?;
                } else {
                    rules.all().try_for_each(|rule| write_text(&mut output, rule, &Rules::built_in()))?;
                }
            }
            Self::Check { file } => {
                let checked = built_in.with_file(Some(&file)).and_then(|rules| Judge::new(Arc::new(rules)));
                match checked {
                    Ok(judge) => {
                        writeln!(output, "The file is valid. {}", changes(judge.rules(), &Rules::built_in()))?;
                        judge.rules().charter().iter().try_for_each(|it| charter::describe(&mut output, it, places))?;
                    }
                    Err(error) => {
                        say("witness", format_args!("{error:#}"));
                        return Ok(ExitCode::FAILURE);
                    }
                }
            }
        }
        output.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}

/// So that a file which does less than its author meant is seen to.
fn changes(rules: &Rules, built_in: &Rules) -> String {
    let (added, known): (Vec<_>, Vec<_>) = rules.all().partition(|rule| built_in.rule(&rule.name).is_none());
    let changed =
        known.iter().filter(|rule| built_in.rule(&rule.name).is_some_and(|before| rule.is_stricter_than(before)));
    let silences = |rules: &Rules| rules.all().map(|rule| rule.silences.len() as u64).sum::<u64>();
    let listed = |names: Vec<_>| {
        let count = counted(names.len() as u64, "rule");
        if names.is_empty() { count } else { format!("{count} ({})", joined(names)) }
    };
    format!(
        "It adds {}, raises or widens {}, and has {}.",
        listed(added.iter().map(|rule| &rule.name).collect()),
        listed(changed.map(|rule| &rule.name).collect()),
        counted(silences(rules) - silences(built_in), "silence")
    )
}

fn write_text(output: &mut impl Write, rule: &Rule, built_in: &Rules) -> Result<()> {
    let (Rule { name, risk, why, topic, silences, .. }, before) = (rule, built_in.rule(&rule.name));
    let origin =
        before.map_or(Some("yours"), |before| rule.is_stricter_than(before).then_some("raised or widened by you"));
    let notes: String =
        topic.map(|topic| topic.word()).into_iter().chain(origin).map(|note| format!(", {note}")).collect();
    let style = risk_style(*risk);
    writeln!(output, "{BOLD}{name}{BOLD:#}  {style}{risk}{style:#}{notes}\n    {why}")?;
    for (place, silence) in silences.iter().enumerate() {
        let whose = if before.is_some_and(|before| place < before.silences.len()) { "" } else { " by you" };
        let reach = if silence.is_total() { "silenced" } else { "silenced in part" };
        writeln!(output, "    {DIM}{reach}{whose}: {}{DIM:#}", silence.reason)?;
    }
    Ok(())
}

fn write_json(
    output: &mut impl Write,
    Rule { name, why, risk, topic, after, count, silences, .. }: &Rule,
) -> Result<()> {
    let silences: Vec<_> = silences.iter().map(|it| json!({ "reason": it.reason, "total": it.is_total() })).collect();
    let rule = json!({ "name": name, "why": why, "risk": risk, "topic": topic, "after": after, "count": count, "silences": silences });
    json::write(output, &rule)
}
