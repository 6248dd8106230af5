//! What the report's script is given: an outline that it shows at once, and trees that it reads when they are needed.

use std::collections::BTreeSet;

use foldhash::HashMap;
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};
use serde::Serialize;

use super::super::touches::{Fullness, Touches};
use super::super::{Teller, account, claims, contacts, findings, joined, tree};
use crate::event::{CommandId, Kind, Label, Role};
use crate::rules::Risk;
use crate::story::{Command, Contact, Story, Use};

const DETAIL: Fullness = Fullness { routine: false, lines: 2000, argument_bytes: 4000 };
const EVIDENCE_LINES: usize = 5;

#[derive(Serialize)]
pub struct Outline {
    rules: Vec<RuleData>,
    commands: Vec<CommandData>,
    hosts: Vec<HostData>,
}

#[derive(Serialize)]
struct RuleData {
    name: String,
    risk: Risk,
    why: String,
    findings: Vec<FindingData>,
}

#[derive(Serialize)]
struct FindingData {
    time: String,
    receipt: String,
    /// A place among the commands.
    command: Option<usize>,
    agent: bool,
    evidence: Vec<String>,
}

#[derive(Serialize)]
struct CommandData {
    milliseconds: i64,
    time: String,
    id: Option<String>,
    title: String,
    /// The request and the call.
    cause: Vec<String>,
    outcome: (String, String),
    account: String,
    findings: Vec<String>,
    traits: Vec<&'static str>,
}

#[derive(Serialize)]
struct HostData {
    title: String,
    listened: bool,
    count: u64,
    errors: String,
    commands: BTreeSet<usize>,
}

/// Each text is given once, since every compiler in a build reads the same files. The rest are places among them.
#[derive(Default, Serialize)]
pub struct Trees {
    texts: Vec<String>,
    commands: Vec<Vec<Node<usize>>>,
}

/// Its depth, its time, id, line, circumstances, findings and call, how many routine paths it touched, and the rest.
type Node<T> = (usize, [T; 6], u64, Vec<Touch<T>>);
/// Its verb, object, error and findings, how many it stands for, and 0 for a read, 1 for a change or 2 for no file.
type Touch<T> = ([T; 4], usize, u8);

pub fn of(story: &Story, teller: &Teller) -> (Outline, Trees) {
    let commands = story.listed();
    let places: HashMap<CommandId, usize> = commands.iter().enumerate().map(|(place, it)| (it.id, place)).collect();
    let mut outlines: Vec<_> = commands.par_iter().map(|command| outline(command, teller)).collect();
    let causes = story.overview.findings.causes();
    let mut rules = Vec::new();
    for alike in story.overview.findings.ranked() {
        let findings = alike.iter().map(|finding| {
            let command = finding.command().and_then(|id| places.get(&id).copied());
            command.into_iter().for_each(|place| outlines[place].findings.push(finding.rule.to_string()));
            FindingData {
                time: teller.time(finding.time()),
                receipt: finding.evidence[0].1.short().to_string(),
                command,
                agent: finding.by.is_some_and(|(role, _)| role == Role::Agent),
                evidence: findings::evidence(finding, &causes, EVIDENCE_LINES),
            }
        });
        let (name, why) = (alike[0].rule.to_string(), alike[0].why.to_string());
        rules.push(RuleData { name, risk: alike[0].risk, why, findings: findings.collect() });
    }
    let host = |contact: &Contact| HostData {
        title: contacts::title(contact),
        listened: contact.kind == Kind::Listen,
        count: contact.count(),
        errors: joined(
            contact.visits.iter().filter_map(|(_, _, call, _)| call.error.as_ref()).collect::<BTreeSet<_>>(),
        ),
        commands: contact.visits.iter().map(|(command, ..)| places[&command.id]).collect(),
    };
    let hosts = Contact::all_of(&commands).iter().map(host).collect();
    (Outline { rules, commands: outlines, hosts }, trees(&commands, teller))
}

fn outline(command: &Command, teller: &Teller) -> CommandData {
    let (title, account) = (teller.title(command, DETAIL.argument_bytes), command.account());
    let traits = [
        ("agent", command.is_agent()),
        ("housekeeping", command.is_housekeeping() || command.is_launcher()),
        ("failed", command.has_failed()),
        ("changes", account.files.range(Use::Changed..).next().is_some()),
        ("network", [&account.contacted, &account.tried, &account.listened].iter().any(|all| !all.is_empty())),
    ];
    CommandData {
        milliseconds: command.time.0 / 1000,
        time: teller.time(command.time),
        id: Teller::id(command),
        outcome: teller.outcome(command),
        account: account::phrases(command, &account, &title, 3, teller).join("; "),
        title,
        cause: command.cause().into_iter().flat_map(|call| claims::cause(call, teller)).collect(),
        findings: Vec::new(),
        traits: traits.into_iter().filter_map(|(name, has)| has.then_some(name)).collect(),
    }
}

fn trees(commands: &[&Command], teller: &Teller) -> Trees {
    let (mut trees, mut places) = (Trees::default(), HashMap::<String, usize>::default());
    let mut place = |text: String| {
        *places.entry(text).or_insert_with_key(|text| {
            trees.texts.push(text.clone());
            trees.texts.len() - 1
        })
    };
    for commands in commands.chunks(64) {
        for nodes in commands.par_iter().map(|command| nodes(command, teller)).collect::<Vec<_>>() {
            let nodes = nodes.into_iter().map(|(depth, texts, routine, touches)| {
                let touches =
                    touches.into_iter().map(|(texts, many, kind)| (texts.map(&mut place), many, kind)).collect();
                (depth, texts.map(&mut place), routine, touches)
            });
            trees.commands.push(nodes.collect());
        }
    }
    trees
}

fn nodes(command: &Command, teller: &Teller) -> Vec<Node<String>> {
    let node = |node: &tree::Node| {
        let program = &command.programs[node.index];
        let Touches { lines, routine } = Touches::of(std::slice::from_ref(program), DETAIL);
        let touches = lines.into_iter().map(|line| {
            let error = line.error.map_or_else(String::new, Label::to_string);
            let kind = if line.class.only_reads() {
                0
            } else if line.class.changes_files() {
                1
            } else {
                2
            };
            ([line.verb.into(), line.object, error, joined(line.findings)], line.stands_for, kind)
        });
        let texts = [
            teller.time(program.time),
            program.started.as_ref().map_or_else(String::new, |started| started.receipt.short().to_string()),
            tree::line(command, program, DETAIL, teller),
            tree::circumstances(command, program),
            joined(program.started.iter().flat_map(|started| &started.findings)),
            program.cause.as_ref().filter(|_| node.index > 0).map_or_else(String::new, |call| claims::call_words(call)),
        ];
        (node.depth, texts, routine, touches.collect())
    };
    tree::nodes(command, |index| command.programs[index].wanted).par_iter().map(node).collect()
}
