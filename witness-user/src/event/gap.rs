//! What may be missing, and why.

use serde::{Deserialize, Serialize};

use super::{Label, Time, words};

/// Something may be missing between `from` and the event's time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gap {
    pub cause: GapCause,
    /// `None` if any scope of the segment may be affected.
    pub scope: Option<Label>,
    pub from: Time,
    /// `None` if the number of events lost is unknown.
    pub lost: Option<u64>,
    /// Who was handed the work.
    pub receiver: Option<Label>,
}

words! {
    GapCause {
        Overflow = "overflow",
        Skipped = "skipped",
        Arguments = "arguments",
        Crash = "crash",
        Unwatched = "unwatched",
        HandOff = "hand-off",
        Storage = "storage",
    }
}

impl Gap {
    /// The agent chooses part of the name.
    pub const MAX_RECEIVER_BYTES: usize = 320;

    pub fn new(cause: GapCause, scope: Option<Label>, from: Time, lost: Option<u64>) -> Self {
        Self { cause, scope, from, lost, receiver: None }
    }

    pub fn explanation(&self) -> String {
        let cause = match self.cause {
            GapCause::Overflow => "the kernel had no room for events",
            GapCause::Skipped => "the kernel skipped a busy probe",
            GapCause::Arguments => "part of an exec's arguments could not be recorded",
            GapCause::Crash => "a recorder ended without closing its segment",
            GapCause::Unwatched => "no recorder was watching, and the scope may have been active",
            GapCause::HandOff => "work may have been handed to something that cannot be followed",
            GapCause::Storage => "the ledger was short of room, or its disk was failing",
        };
        let lost = self.lost.map(|lost| format!(": {lost} lost"));
        let receiver = self.receiver.as_ref().map(|receiver| format!(": {receiver}"));
        [cause.to_owned()].into_iter().chain(lost).chain(receiver).collect()
    }
}
