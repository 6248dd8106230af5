//! The one place where sealed arguments are opened for a reader.

use std::collections::BTreeSet;

use crate::cli::options::Places;
use crate::cli::terminal::say;
use crate::event::CommandLine;
use crate::receipt::mask;
use crate::story::{Sealed, Withheld};

pub struct Discloser {
    reveal: bool,
    withheld: BTreeSet<Withheld>,
}

impl Discloser {
    pub fn new(reveal: bool) -> Self {
        Self { reveal, withheld: BTreeSet::new() }
    }

    pub fn command_line(&mut self, sealed: &Sealed) -> Option<CommandLine> {
        let arguments = sealed.open().map_err(|why| self.withheld.insert(why)).ok()?;
        Some(if self.reveal { arguments.revealed() } else { mask::masked(&arguments) })
    }

    /// One line for each reason why arguments were not shown.
    pub fn explain(self, places: &Places) {
        let keys = places.keys.display();
        for why in self.withheld {
            let line = match why {
                Withheld::NoSecret => {
                    format!("arguments are sealed: `sudo witness log` shows them, with disclosure.key in {keys}")
                }
                Withheld::Unopenable => format!("some arguments do not open with the disclosure.key in {keys}"),
                Withheld::Discarded => {
                    "some arguments were not kept: they were recorded with --discard-arguments".into()
                }
            };
            say("witness", line);
        }
    }
}
