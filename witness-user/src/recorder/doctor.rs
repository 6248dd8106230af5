//! What this kernel and host allow, and how to mend what they do not.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use nix::unistd::{Group, User};
use serde::Serialize;

use super::control;
use super::room::Pressure;
use crate::event::{Label, words};
use crate::ledger::keys::Keys;
use crate::ledger::{Ledger, Space, access};
use crate::rules::Charter;
use crate::sensor::census::Running;
use crate::sensor::cgroup::Cgroup;
use crate::sensor::{HookSet, Host, Request, Scope, Sensor};

/// A member of any of these can become root.
const POWERFUL_GROUPS: [&str; 5] = ["docker", "lxd", "incus-admin", "libvirt", "disk"];
const OWN_ACCOUNT: &str = "give the agent an account of its own: `sudo useradd --create-home agent`, \
    `sudo loginctl enable-linger agent`, install it from `sudo machinectl shell agent@`, and watch it with \
    `sudo witnessd --user agent`";

words! {
    Health {
        Ok = "ok",
        Warning = "warning",
        /// Nothing can be recorded until it is mended.
        Fault = "fault",
    }
}

#[derive(Serialize)]
pub struct Diagnosis {
    pub check: &'static str,
    pub health: Health,
    /// What was found and, unless all is well, what to do.
    pub text: Label,
}

#[derive(Default)]
struct Report(Vec<Diagnosis>);

impl Report {
    fn add(&mut self, check: &'static str, health: Health, text: impl std::fmt::Display) {
        self.0.push(Diagnosis { check, health, text: Label::new(text) });
    }

    fn need(&mut self, check: &'static str, result: Result<String>) {
        match result {
            Ok(text) => self.add(check, Health::Ok, text),
            Err(error) => self.add(check, Health::Fault, format_args!("{error:#}")),
        }
    }
}

/// With no `requests`, the agents are those of the ledger's running recorders. The hooks see only the canary.
pub fn examine(requests: Vec<Request>, ledger: &Ledger, keys: &Keys) -> Vec<Diagnosis> {
    let mut report = Report::default();
    report.need("root", Host::check_root().map(|()| "running as root".into()));
    report.need("btf", Host::check_btf().map(|()| "the kernel describes itself".into()));
    report.need("cgroups", Cgroup::root().map(|root| format!("v2 is mounted at {}", root.path().display())));
    let Ok(host) = Host::inspect() else { return report.0 };
    examine_hooks(&mut report, &host);
    examine_storage(&mut report, ledger, keys);

    let requests = if requests.is_empty() { watched(ledger) } else { requests };
    match Scope::resolve(&requests, &host.cgroups) {
        Ok(scopes) if scopes.is_empty() => {
            report.add(
                "agent",
                Health::Warning,
                "none is being watched: name one with --unit, --cgroup or --user to check it",
            );
        }
        Ok(scopes) => {
            let running = Running::all(&host.cgroups);
            scopes.iter().for_each(|scope| examine_agent(&mut report, scope, &running));
            let thaws = scopes.iter().filter_map(|scope| thaw_warning(scope, &running));
            thaws.for_each(|warning| report.add("pause", Health::Warning, warning));
        }
        Err(error) => report.need("agent", Err(error)),
    }
    report.0
}

fn watched(ledger: &Ledger) -> Vec<Request> {
    let labels = control::ask(ledger).into_iter().flatten().flatten().flat_map(|status| status.scopes);
    labels.filter_map(|label| Request::of_label(label.as_str())).collect()
}

fn thaw_warning(scope: &Scope, running: &[Running]) -> Option<String> {
    let (label, why) = (scope.label(), scope.way_to_thaw(running)?);
    Some(format!("{label} could thaw itself from a charter's pause, since {why}: run it as a system unit with `User=`"))
}

/// For the scopes that a charter names, and those that it binds among the ones which are being watched.
pub fn thaw_warnings(charter: &Charter, ledger: &Ledger) -> Vec<String> {
    let Ok(root) = Cgroup::root() else { return Vec::new() };
    let named =
        charter.scopes().into_iter().flatten().map(|it| Request::of_label(it).unwrap_or(Request::Unit(it.clone())));
    let scopes = named.chain(watched(ledger)).filter_map(|request| Scope::resolve(&[request], &root).ok()).flatten();
    let (bound, running) = (scopes.filter(|scope| charter.binds(scope.label())), Running::all(&root));
    Vec::from_iter(BTreeSet::from_iter(bound.filter_map(|scope| thaw_warning(&scope, &running))))
}

fn examine_hooks(report: &mut Report, host: &Host) {
    let syscalls = Sensor::attach(host, Vec::new(), Some(HookSet::Syscalls));
    let is_blind = syscalls.as_ref().is_ok_and(|sensor| sensor.hooks().blind_spots().contains(&"io-uring"));
    report.need("syscalls", syscalls.map(|_| format!("these hooks saw the canary on Linux {}", host.kernel)));
    let instead = "so --hooks auto takes the syscalls hooks, which cost every process a little and can be raced";
    let uses_functions = match Sensor::prove(host, Vec::new(), HookSet::Functions) {
        Ok(_) if host.preemptible => {
            let text = format!("the kernel may preempt and then skip them, {instead}: boot with preempt=voluntary");
            (report.add("functions", Health::Warning, text), false).1
        }
        Ok(_) => {
            (report.add("functions", Health::Ok, "these hooks saw the canary, and --hooks auto takes them"), true).1
        }
        Err(error) => {
            let text = format!(
                "they do not work here ({error:#}), {instead}: a stock kernel from 6.1 (6.4 on arm64) has them"
            );
            (report.add("functions", Health::Warning, text), false).1
        }
    };
    if is_blind && !uses_functions {
        report.add(
            "io_uring",
            Health::Warning,
            "it cannot be seen before Linux 6.0: add `SystemCallFilter=~io_uring_setup` to the agent's unit",
        );
    }
}

fn examine_storage(report: &mut Report, ledger: &Ledger, keys: &Keys) {
    let checked = keys.heads().id_at(ledger).and_then(|id| access::refuse_foreign(ledger, id.is_some()));
    let shown = ledger.directory().display();
    let nearest = std::path::absolute(ledger.directory())
        .ok()
        .and_then(|path| Some(Ledger::at(path.ancestors().find(|it| it.exists())?)));
    // A recorder knows its own ceiling.
    let statuses = control::ask(ledger).into_iter().flatten().flatten();
    let shortage = statuses.filter_map(|status| status.storage_fault.or(status.storage_warning)).next();
    let shortage =
        shortage.or_else(|| Pressure::explain(Space::of(nearest.as_ref()?, Some(u64::MAX)).usage(Duration::ZERO)));
    match (checked, nearest.map(|nearest| access::check_writable(nearest.directory())), shortage) {
        (Err(error), ..) => report.need("ledger", Err(error)),
        (_, Some(Err(error)), _) => report.add(
            "ledger",
            Health::Fault,
            format_args!("cannot write to {shown} ({error}): choose another with --ledger"),
        ),
        (.., Some(shortage)) => report.add("ledger", Health::Warning, shortage),
        _ => report.add("ledger", Health::Ok, format_args!("{shown} can be written")),
    }
    let found = keys.disclosure_secret().and_then(|_| keys.identity());
    report.need(
        "keys",
        found.map(|identity| {
            identity.map_or("they will be made on the first start".into(), |it| format!("signing as {}", it.did()))
        }),
    );
}

fn examine_agent(report: &mut Report, scope: &Scope, running: &[Running]) {
    let cgroups = scope.cgroups();
    let is_inside = |process: &&Running| {
        scope.user() == Some(process.uid) || cgroups.iter().any(|cgroup| cgroup.holds(&process.cgroup))
    };
    let mut users: BTreeMap<u32, BTreeSet<u32>> = scope.owner().map(|uid| (uid, BTreeSet::new())).into_iter().collect();
    running.iter().filter(is_inside).for_each(|process| users.entry(process.uid).or_default().extend(&process.groups));
    if users.is_empty() {
        return report.add(
            "agent",
            Health::Warning,
            format_args!("nothing runs in {}: ask again when it does", scope.label()),
        );
    }
    for (uid, mut groups) in users {
        groups.extend(access::groups_of(uid));
        let name = User::from_uid(uid.into()).ok().flatten().map_or_else(|| format!("uid {uid}"), |user| user.name);
        let ways = ways_to_root(uid, &name, &groups);
        if ways.is_empty() {
            report.add(
                "agent",
                Health::Ok,
                format_args!("{} runs as {name}, who has no known way to root", scope.label()),
            );
        } else {
            let (scope, ways) = (scope.label(), ways.join(" and "));
            report.add(
                "agent",
                Health::Warning,
                format_args!("{scope} runs as {name}, who {ways}, so it could rewrite its own record: {OWN_ACCOUNT}"),
            );
        }
    }
}

fn ways_to_root(uid: u32, name: &str, groups: &BTreeSet<u32>) -> Vec<String> {
    if uid == 0 {
        return vec!["is root".into()];
    }
    let mut sudo = Command::new("sudo");
    let rights = sudo.args(["-n", "-l", "-U", name]).stdin(Stdio::null()).stderr(Stdio::null()).output();
    let rights = rights.map(|rights| String::from_utf8_lossy(&rights.stdout).into_owned()).unwrap_or_default();
    let has_sudo = rights.contains("NOPASSWD") || rights.contains("!authenticate");
    let is_member =
        |name: &&&str| Group::from_name(name).ok().flatten().is_some_and(|group| groups.contains(&group.gid.as_raw()));
    let memberships = POWERFUL_GROUPS.iter().filter(is_member).map(|name| format!("is in the group {name}"));
    has_sudo.then(|| "can use sudo without a password".to_owned()).into_iter().chain(memberships).collect()
}
