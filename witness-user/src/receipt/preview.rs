//! Which command lines are also signed in clear, masked.

use serde::{Deserialize, Serialize};

use super::mask;
use crate::event::{Arguments, Label};
use crate::rules::{Action, Risk};

pub(super) const MAX_PREVIEW_BYTES: usize = 2048;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Preview {
    #[default]
    Never,
    Always,
    /// High risk and above.
    HighRisk,
    Types(Vec<Label>),
}

impl Preview {
    pub(super) fn of(&self, action: &Action, arguments: &Arguments) -> Option<Label> {
        let wanted = match self {
            Self::Never => false,
            Self::Always => true,
            Self::HighRisk => action.risk >= Risk::High,
            Self::Types(types) => types.contains(&action.name),
        };
        // Masked first: a secret that was cut short might not be recognised.
        let line = wanted.then(|| mask::masked(arguments).line(MAX_PREVIEW_BYTES))?;
        (!line.is_empty()).then(|| Label::new(line))
    }
}
