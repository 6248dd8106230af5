//! Whether the record can be believed, in one line that claims no more than was checked.

use std::fmt;

use anyhow::Result;

use super::counted;
use crate::audit::{self, Ends, Outcome, Question, Quick, Reason, Verdict};
use crate::cli::terminal::{BAD, GOOD, WARNING};
use crate::event::Label;

pub struct Headline {
    pub outcome: Outcome,
    pub title: &'static str,
    /// It goes on from the title, and starts with its own punctuation.
    pub rest: String,
}

impl fmt::Display for Headline {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let style = match self.outcome {
            Outcome::Proven => GOOD,
            Outcome::Unproven => WARNING,
            Outcome::Altered => BAD,
        };
        write!(formatter, "{style}{}{style:#}{}", self.title, self.rest)
    }
}

impl Headline {
    pub fn of(verdict: &Verdict) -> Self {
        let (receipts, events) = (counted(verdict.receipts, "receipt"), counted(verdict.events, "event"));
        let size = match verdict.is_foreign {
            true => format!("{receipts} in {}", counted(verdict.segments, "chain")),
            false => format!("{receipts} and {events} in {}", counted(verdict.segments, "segment")),
        };
        let (title, rest) = match verdict.outcome() {
            Outcome::Proven if verdict.is_complete() => ("Intact and complete", format!(": {size}.")),
            Outcome::Proven => ("Intact, but only a selection", format!(": {size}.")),
            Outcome::Unproven if verdict.is_intact() => ("Intact, but not proven complete", format!(": {size}.")),
            Outcome::Unproven => ("Unproven", format!(": nothing was found altered in {size}.")),
            Outcome::Altered => {
                ("NOT INTACT", format!(". Still good: {} before the first fault.", counted(verdict.good, "receipt")))
            }
        };
        Self { outcome: verdict.outcome(), title, rest }
    }

    /// Verifies all of a small ledger, and only the ends of a large one. A reading goes on whatever this finds.
    pub fn quick(question: Result<Question>) -> Self {
        let unverified = |why: String| Self { outcome: Outcome::Unproven, title: "Not verified", rest: why };
        let altered = |reason: &Reason| Self {
            outcome: Outcome::Altered,
            title: "NOT INTACT",
            rest: format!(", so what follows may be false: {reason}. Run `witness verify`."),
        };
        let large =
            |checked| unverified(format!(": the ledger is large, so {checked}. `witness verify` checks it all."));
        match question.and_then(|question| audit::check_quickly(&question)) {
            Ok(Quick::Ends(Ends::Signed)) => large("only its ends were checked, and match their signed heads"),
            Ok(Quick::Ends(Ends::Unchecked)) => large("it was not checked"),
            Ok(Quick::Ends(Ends::Altered(reason))) => altered(&reason),
            Ok(Quick::All(verdict)) => {
                let alteration = verdict.reasons.iter().find(|reason| reason.outcome == Outcome::Altered);
                let mut headline = alteration.map_or_else(|| Self::of(&verdict), altered);
                if headline.outcome == Outcome::Unproven {
                    headline.rest.push_str(" `witness verify` says why.");
                }
                headline
            }
            Err(error) => unverified(format!(": {}.", Label::new(format_args!("{error:#}")))),
        }
    }
}
