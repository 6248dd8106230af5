//! What a command did, in a few phrases.

use std::collections::BTreeSet;

use super::{Teller, calls, joined, number, some};
use crate::event::{Endpoint, Text, cut};
use crate::story::{Account, Command, Folded, Paths, fold};

/// So that one long name leaves room for the rest.
const NAME_BYTES: usize = 100;

/// Each starts with a word of ours. `most` is how many things one of them names.
pub fn phrases(command: &Command, account: &Account, title: &str, most: usize, teller: &Teller) -> Vec<String> {
    let here = command.opening.as_ref().map(|opening| &opening.exec.cwd).filter(|cwd| cwd.bytes().len() > 1);
    let unnamed = command.names().into_iter().map(|name| name.to_string()).filter(|name| !title.contains(name));
    let is_plain = command.programs.iter().all(|program| program.actor.script.is_none());
    let unnamed: Vec<_> = unnamed.filter(|name| !(is_plain && ["sh", "bash"].contains(&&name[..]))).collect();

    let files = account.files.iter().map(|(usage, paths)| format!("{usage} {}", files(paths, here, most)));
    let endpoints = [("contacted", &account.contacted), ("tried", &account.tried), ("listened on", &account.listened)];
    let endpoints = endpoints.into_iter().filter(|(_, all)| !all.is_empty()).map(|(verb, all)| {
        format!("{verb} {}", some(all.iter().copied().map(place).collect::<BTreeSet<_>>().into_iter(), most + 1))
    });
    let others =
        account.others.values().map(|call| format!("{} {}", calls::verb(call), cut(calls::object(call), NAME_BYTES)));
    let ran = (!unnamed.is_empty() && !command.is_agent()).then(|| format!("ran {}", some(unnamed.iter(), most + 1)));
    let left = match command.end {
        Some(_) if teller.is_running(command) => Some("left work that is still running".into()),
        Some((ended, _)) if let Some(last) = command.last_exit_well_after(ended) => {
            Some(format!("left work running until {}", teller.time(last)))
        }
        _ => None,
    };
    let unread = (!command.is_whole).then(|| "not all of it was read: `witness show` has the rest".into());
    files.chain(endpoints).chain(others).chain(ran).chain(left).chain(unread).collect()
}

fn place(Endpoint { address, host, .. }: &Endpoint) -> String {
    let port = address.bytes().rsplit(|byte| *byte == b':').next().unwrap_or_default();
    cut(host.as_ref().map_or_else(|| address.to_string(), |host| format!("{host}:{}", Text::from(port))), NAME_BYTES)
}

/// Those with findings come first, with their whole paths, and those in the command's own directory last.
fn files(Paths { flagged, others }: &Paths, here: Option<&Text>, most: usize) -> String {
    let below = |path: &Text| match path.bytes().strip_prefix(here?.bytes())? {
        [] | [b'/'] => Some(Text::from("./")),
        rest => rest.strip_prefix(b"/").map(Text::from),
    };
    let name = |place: Text, paths| {
        let many = if paths > 1 { format!("{} in ", number(paths as u64)) } else { String::new() };
        format!("{many}{}", cut(place.to_string(), NAME_BYTES))
    };
    let (near, far): (Vec<_>, Vec<_>) = others.iter().copied().partition(|path| below(path).is_some());
    let mut all = fold(flagged.iter().copied().collect(), most);
    for Folded { place, paths } in fold(far, most).into_iter().chain(fold(near, most)) {
        match all.iter_mut().find(|earlier| earlier.place == place) {
            Some(earlier) => earlier.paths += paths,
            None => all.push(Folded { place: below(&place).unwrap_or(place), paths }),
        }
    }
    joined(all.into_iter().map(|Folded { place, paths }| name(place, paths)))
}
