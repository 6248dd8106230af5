//! The agent's calls to its tools, and the programs that each of them caused.

mod heard;
mod join;
mod redaction;
mod shells;
mod typed;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub use heard::Heard;
pub use join::{Permission, Request, ToolCall};
pub(super) use redaction::Fit;
pub(super) use shells::{Shell, WIDEST_MICROSECONDS};

use super::{Commands, Program};
use crate::event::CommandId;

/// A program, by its command and its place there.
pub type Place = (CommandId, usize);

/// Nothing is paired by time alone.
#[derive(Default)]
pub(super) struct Pairing {
    /// From the earliest. The rest goes by places among them.
    pub calls: Vec<Arc<ToolCall>>,
    /// The shell that was given each call's command.
    pub shells: HashMap<usize, (Shell, Fit)>,
    /// For a call that turns to a running command, the call that started it.
    pub openers: HashMap<usize, usize>,
    /// What each such call's typing started.
    pub typed: HashMap<usize, Vec<(Place, Fit)>>,
    /// What a shell ran from its input, and nobody claims to have typed.
    pub strays: HashSet<Place>,
}

impl Pairing {
    /// Also gives each paired program its cause.
    pub fn of(heard: &[Heard], commands: &mut Commands) -> Self {
        let calls = join::calls(heard);
        let mut pairing = Self { shells: shells::pair(&calls, commands), calls, ..Self::default() };
        typed::pair(&mut pairing, commands);
        // Where both sources claim a program, the transcript has more to tell.
        let mut order = Vec::from_iter(0..pairing.calls.len());
        order.sort_by_key(|call| pairing.calls[*call].is_from_transcript);
        for call in order {
            for (id, index) in pairing.places(call) {
                let program = commands.get_mut(id).map(|command| &mut command.programs[index]);
                program.into_iter().for_each(|program| program.cause = Some(pairing.calls[call].clone()));
            }
        }
        pairing
    }

    pub fn places(&self, call: usize) -> impl Iterator<Item = Place> {
        let shell = self.shells.get(&call).map(|(shell, _)| shell.place);
        shell.into_iter().chain(self.typed.get(&call).into_iter().flatten().map(|(place, _)| *place))
    }
}

impl Commands {
    /// The place must be one of theirs.
    pub fn at(&self, (id, index): Place) -> &Program {
        &self.get(id).expect("places are made from these commands").programs[index]
    }
}
