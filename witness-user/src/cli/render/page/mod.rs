//! The HTML report. What the agent chose enters the page only as JSON, and leaves that only as text nodes.

mod data;

use std::io::Write;

use anstream::adapter::strip_str;
use anyhow::Result;
use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::verdict::Headline;
use super::{Teller, summary};
use crate::audit::{Outcome, Verdict};
use crate::cli::options::Places;
use crate::event::Time;
use crate::story::{Filter, Story};
use data::{Outline, Trees};

const SCRIPT: &str = include_str!("report.js");
const STYLE: &str = include_str!("report.css");

#[derive(Template)]
#[template(path = "report.html")]
pub struct Page {
    headline: Headline,
    /// Why the verdict is not the best, and the gaps.
    caveats: Vec<String>,
    extent: String,
    totals: String,
    key: String,
    made: String,
    /// Why arguments are missing.
    pub remarks: Vec<String>,
    outline: Outline,
    trees: Trees,
}

impl Page {
    pub fn of(story: &Story, verdict: &Verdict, filter: &Filter, teller: &Teller, places: &Places) -> Self {
        let (overview, plain) = (&story.overview, |line: String| strip_str(&line).to_string());
        let (outline, trees) = data::of(story, teller);
        let reasons = verdict
            .reasons
            .iter()
            .filter(|it| it.outcome != Outcome::Proven && it.check != crate::audit::Check::Completeness);
        let caveats = summary::caveats(overview, filter, usize::MAX, &teller.clock).into_iter().map(plain);
        Self {
            headline: Headline::of(verdict),
            caveats: reasons.map(ToString::to_string).chain(caveats).collect(),
            extent: plain(summary::extent(overview, &teller.clock)),
            totals: summary::totals(overview, filter),
            key: verdict.trusted.as_ref().map_or("none".into(), ToString::to_string),
            made: teller.clock.full(Time::now()).to_string(),
            remarks: teller.discloser.explanations(places),
            outline,
            trees,
        }
    }

    pub fn write(&self, output: &mut impl Write) -> Result<()> {
        Ok(Template::write_into(self, output)?)
    }

    fn standing(&self) -> &'static str {
        match self.headline.outcome {
            Outcome::Proven => "proven",
            Outcome::Unproven => "unproven",
            Outcome::Altered => "altered",
        }
    }

    /// Allows the page's own script and style, and nothing else.
    fn policy() -> String {
        let hash = |text| BASE64_STANDARD.encode(Sha256::digest(text));
        let (script, style) = (hash(SCRIPT), hash(STYLE));
        format!(
            "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; base-uri 'none'; form-action 'none'"
        )
    }
}
