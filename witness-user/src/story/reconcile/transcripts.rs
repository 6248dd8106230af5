//! Holding each transcript, as it is now, against the hashes that were signed as it was written.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use super::Blind;
use crate::claims::transcript;
use crate::event::{Claim, Label, Parameters, Period, Says, Text, Time, Transcript, words};
use crate::receipt::ReceiptId;
use crate::story::Overview;
use crate::story::tools::Heard;

/// A live recorder signs an entry well within this.
const SIGNING_MICROSECONDS: i64 = 10_000_000;

words! {
    Change {
        Edited = "edited",
        Removed = "removed",
        Added = "added",
    }
}

/// One entry, by the first thing that it says.
pub struct Edit {
    pub change: Change,
    pub time: Time,
    /// As it was signed, unless it never was.
    pub receipt: Option<ReceiptId>,
    pub claim: Claim,
    pub parameters: Option<Parameters>,
}

/// Leaves in `claims` the story as the agent tells it now. Where a session has gone, what was signed stands for it.
pub fn compare(
    claims: &mut Vec<Heard>,
    named: &[Transcript],
    overview: &Overview,
    blind: &Blind,
    asked: Period,
    doubts: &mut Vec<Label>,
) -> Result<Vec<Edit>> {
    let Some(recorded) = overview.recorded else { return Ok(Vec::new()) };
    // A recorder also signs what was written shortly before it began.
    claims.retain(|heard| heard.claim.entry().is_none() || heard.when() >= recorded.from);
    let followed: BTreeMap<_, _> = claims
        .iter()
        .filter_map(|it| Some((&it.claim.transcript()?.path, (it.claim.transcript()?, &it.claim.scope))))
        .collect();
    let was_followed = !followed.is_empty();
    let scope = followed.values().map(|(_, scope)| *scope).chain(&overview.scopes).next();
    let files = Vec::from_iter(named.iter().filter_map(|file| Some((file, scope?))));
    let (mut now, mut read) = (Vec::new(), BTreeSet::new());
    for (file, scope) in if named.is_empty() { followed.into_values().collect() } else { files } {
        let doubt = match transcript::read(file, scope, recorded.from) {
            Ok(Some(entries)) => {
                read.insert(file.path.clone());
                now.extend(entries.into_iter().map(|(claim, sealed)| {
                    let (time, parameters) =
                        (claim.dated.unwrap_or(recorded.until), sealed.as_ref().and_then(Parameters::of));
                    Heard { time, receipt: None, sender: None, claim, parameters }
                }));
                continue;
            }
            Err(error) if !named.is_empty() => return Err(error).context(format!("cannot read {}", file.path)),
            Ok(None) => "it is no longer there".into(),
            Err(error) => format!("{error:#}"),
        };
        doubts.push(Label::new(format_args!("{} could not be checked for edits: {doubt}", file.path)));
    }
    if !named.is_empty() && !was_followed {
        doubts.push(Label::new("no recorder signed that transcript, so an edit of it would not show"));
    }

    let (signed, present) = (Index::of(claims), Index::of(&now));
    let (mut edits, mut gone, mut told) = (Vec::new(), BTreeSet::new(), HashSet::default());
    let mut tell = |change, heard: &Heard| {
        if asked.overlaps(Period::at(heard.when())) && told.insert(heard.claim.entry().map(|entry| entry.place)) {
            let (claim, parameters) = (heard.claim.clone(), heard.parameters.clone());
            edits.push(Edit { change, time: heard.when(), receipt: heard.receipt, claim, parameters });
        }
    };
    let was_read =
        |heard: &Heard| !named.is_empty() || heard.claim.transcript().is_some_and(|it| read.contains(&it.path));
    let remaining: HashSet<_> =
        (claims.iter().filter(|it| present.has(it)).chain(&now)).map(|it| it.claim.session.clone()).collect();
    claims.retain(|heard| {
        let Some(entry) = heard.claim.entry().filter(|_| !present.has_in_place(heard)) else { return true };
        let change =
            if present.places.contains(&entry.place) && !present.has(heard) { Change::Edited } else { Change::Removed };
        let is_told = change == Change::Edited || was_read(heard) && remaining.contains(&heard.claim.session);
        if is_told {
            tell(change, heard);
        } else if was_read(heard) && asked.overlaps(Period::at(heard.when())) {
            gone.insert(heard.claim.session.clone());
        }
        !is_told
    });
    let latest = if overview.live { Time::now().plus(-SIGNING_MICROSECONDS) } else { recorded.until };
    let has_missed =
        claims.iter().any(|it| matches!(it.claim.says, Says::Missed { .. }) && it.claim.transcript().is_some());
    let mut opened = HashMap::default();
    for heard in now {
        if signed.has(&heard) {
            opened.insert((heard.claim.entry(), heard.claim.says), heard.parameters);
            continue;
        }
        let place = heard.claim.entry().map(|entry| entry.place);
        let was_due = heard.time <= latest && !blind.covers(&heard.claim.scope, Period::at(heard.time));
        if place.is_some_and(|place| signed.places.contains(&place)) && (was_due || !overview.live) {
            tell(Change::Edited, &heard);
        } else if place.is_some() && was_followed && was_due && !has_missed {
            tell(Change::Added, &heard);
        }
        claims.push(heard);
    }
    // Whoever can read the transcript has no need of the disclosure key for what it says.
    for heard in claims.iter_mut().filter(|heard| heard.parameters.is_none() && heard.claim.entry().is_some()) {
        heard.parameters = opened.remove(&(heard.claim.entry(), heard.claim.says.clone())).flatten();
    }
    let line = |session| {
        Label::new(format_args!(
            "session {session} is no longer in its transcript, which OpenClaw also does to old ones"
        ))
    };
    doubts.extend(gone.into_iter().map(line));
    edits.sort_by_key(|edit| edit.time);
    Ok(edits)
}

struct Index {
    hashes: HashSet<[u8; 32]>,
    places: HashSet<[u8; 16]>,
    sessions: HashMap<Text, HashSet<[u8; 32]>>,
}

impl Index {
    fn of(claims: &[Heard]) -> Self {
        let (hashes, places) = claims.iter().filter_map(|it| it.claim.entry()).map(|it| (it.sha256, it.place)).unzip();
        let mut sessions = HashMap::<_, HashSet<_>>::default();
        for Heard { claim, .. } in claims {
            sessions.entry(claim.session.clone()).or_default().extend(claim.entry().map(|entry| entry.sha256));
        }
        Self { hashes, places, sessions }
    }

    /// In its own session, unless that has another name now, as a copy of its file has.
    fn has_in_place(&self, heard: &Heard) -> bool {
        let hashes = self.sessions.get(&heard.claim.session).unwrap_or(&self.hashes);
        heard.claim.entry().is_some_and(|entry| hashes.contains(&entry.sha256))
    }

    fn has(&self, heard: &Heard) -> bool {
        heard.claim.entry().is_some_and(|entry| self.hashes.contains(&entry.sha256))
    }
}
