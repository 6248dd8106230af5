//! Drafting a charter that would have allowed what an agent did.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use foldhash::HashSet;

use super::window::Counter;
use super::{MAX_COUNT, Window, measure};
use crate::event::{Detail, Endpoint, Event, Evidence, Flag, Label, Limit, Operation, Text, is_unsafe_to_print};
use crate::rules::pattern::Pattern;

/// More places than this in one directory are given as that directory, and more ports on one host as any.
const MOST_SIBLINGS: usize = 6;
/// A limit is this many times the most that was seen, and at least so many.
const HEADROOM: u64 = 4;
const LEAST_MAX: u64 = 100;

#[derive(Default)]
pub struct Suggestion {
    programs: BTreeSet<Text>,
    places: BTreeSet<Vec<u8>>,
    /// Their names may be different next time.
    made: HashSet<Vec<u8>>,
    ports: BTreeMap<Text, BTreeSet<Text>>,
    counters: BTreeMap<(Label, Limit), Counter>,
    peaks: BTreeMap<Limit, u64>,
}

impl Suggestion {
    pub fn is_empty(&self) -> bool {
        self.programs.is_empty()
    }

    /// Takes events in order.
    pub fn add(&mut self, event: &Event) {
        let Some(actor) = event.actor.as_ref().filter(|_| !event.detail.flags().has(Flag::Blocked)) else { return };
        if let Some((limit, object)) = measure::counted(event) {
            let evidence = Evidence { time: event.time, pid: 0, object: object.clone() };
            let counter = self.counters.entry((actor.scope.clone(), limit)).or_default();
            let count = counter.add(evidence, Window::default().microseconds(), limit == Limit::Contacted);
            self.peaks.entry(limit).and_modify(|peak| *peak = count.max(*peak)).or_insert(count);
        }
        match &event.detail {
            Detail::Exec(exec) if !exec.flags.has(Flag::Fileless) => drop(self.programs.insert(actor.program.clone())),
            Detail::Call(call) if let Some(endpoint) = measure::contacted(call) => self.add_address(endpoint),
            Detail::Call(call) if call.error.is_none() => {
                let is_made = matches!(call.operation, Operation::Mkdir { .. });
                for path in measure::written(call).filter(|path| path.starts_with(b"/")) {
                    self.places.insert(self.place(&path, is_made || call.flags.has(Flag::Directory)).to_vec());
                    self.made.extend(is_made.then(|| path.to_vec()));
                }
            }
            _ => {}
        }
    }

    fn add_address(&mut self, endpoint: &Endpoint) {
        let (ip, port) = endpoint.ip_and_port();
        let host = endpoint.host.clone().unwrap_or_else(|| ip.into());
        self.ports.entry(host).or_default().insert(port.into());
    }

    /// A hidden directory is a program's own. Any other place is the nearest directory that the agent did not make.
    fn place<'a>(&self, path: &'a [u8], is_directory: bool) -> &'a [u8] {
        let ends = || memchr::memchr_iter(b'/', path).skip(1).chain([path.len()]).map(|end| &path[..end]);
        let is_hidden =
            |part: &&[u8]| memchr::memrchr(b'/', part).is_some_and(|slash| part.get(slash + 1) == Some(&b'.'));
        let old = ends().take_while(|part| !self.made.contains(*part) && part.len() < path.len()).last();
        // A hidden file is often a temporary one, with a name of its own each time.
        let hidden = ends().find(is_hidden).filter(|hidden| hidden.len() < path.len() || is_directory);
        let hidden = hidden
            .filter(|hidden| ends().take_while(|part| part.len() < hidden.len()).all(|part| !self.made.contains(part)));
        hidden.or(old).unwrap_or(path)
    }

    fn places(&self) -> BTreeSet<&[u8]> {
        let parent = |place: &'_ [u8]| memchr::memrchr(b'/', place).filter(|slash| *slash > 0);
        let mut siblings = BTreeMap::<_, usize>::new();
        self.places.iter().for_each(|place| *siblings.entry(parent(place).map(|end| &place[..end])).or_default() += 1);
        let crowded = siblings.into_iter().filter(|(_, count)| *count > MOST_SIBLINGS).filter_map(|(parent, _)| parent);
        let all: BTreeSet<&[u8]> = self.places.iter().map(Vec::as_slice).chain(crowded).collect();
        let is_below = |place: &[u8]| memchr::memchr_iter(b'/', place).any(|end| all.contains(&place[..end]));
        all.iter().copied().filter(|place| !is_below(place)).collect()
    }
}

/// In TOML, with nothing in it that a terminal would obey.
fn quoted(text: &str) -> String {
    let escaped = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if is_unsafe_to_print(character) => format!("\\U{:08X}", u32::from(character)),
        _ => character.into(),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

/// One that matches just this, as nearly as a pattern can.
fn pattern(bytes: &[u8]) -> String {
    let text = globset::escape(&String::from_utf8_lossy(bytes)).replace('\\', "[\\]").replace('\u{fffd}', "*");
    match text.strip_prefix("/proc/").map(|rest| rest.trim_start_matches(|it: char| it.is_ascii_digit())) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("/proc/*{rest}"),
        _ if text.ends_with(char::is_whitespace) => format!("{}*", text.trim_end()),
        _ => text,
    }
}

fn write_list(output: &mut impl Write, name: &str, items: BTreeSet<String>) -> fmt::Result {
    writeln!(output, "\n[charter.{name}]\nallow = [")?;
    items.iter().try_for_each(|item| writeln!(output, "    {},", quoted(item)))?;
    writeln!(output, "]")
}

impl fmt::Display for Suggestion {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        writeln!(output, "# This allows all that the agent did, good or bad. Take out what it should not do again.")?;
        writeln!(
            output,
            "# A breach is only recorded, unless its limit has response = \"pause\", or \"block\" for programs."
        )?;
        writeln!(output, "\n[charter]")?;
        for limit in [Limit::Deleted, Limit::Started, Limit::Contacted] {
            let peak = self.peaks.get(&limit).copied().unwrap_or(0);
            let max = (HEADROOM * peak).next_multiple_of(LEAST_MAX).clamp(LEAST_MAX, MAX_COUNT);
            writeln!(output, "{limit} = {{ max = {max}, window = \"60s\" }}  # the most was {peak}")?;
        }
        let names = self
            .programs
            .iter()
            .filter_map(|it| super::Name::try_from(str::from_utf8(it.bytes()).ok()?.to_owned()).ok());
        write_list(output, "programs", names.map(|name| name.0).filter(|name| name.starts_with('/')).collect())?;
        write_list(
            output,
            "writes",
            self.places().into_iter().map(pattern).filter(|it| Pattern::is_valid(it)).collect(),
        )?;
        let addresses = self.ports.iter().flat_map(|(host, ports)| {
            let is_any = ports.len() > MOST_SIBLINGS;
            ports.iter().map(move |port| pattern(&[host.bytes(), if is_any { b"" } else { port.bytes() }].concat()))
        });
        write_list(output, "addresses", addresses.filter(|it| Pattern::is_valid(it)).collect())
    }
}
