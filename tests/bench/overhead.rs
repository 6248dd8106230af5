//! What watching costs the workload and the machine.

use witness_tests::{Rig, Run, Running, binary, charter};

use crate::auditd::Auditd;
use crate::figures::{AGAINST_TARGETS, Samples, at_least, at_most, milliseconds, rounded, row, table};
use crate::recorder::{self, ProbeTimer, settled_cpu_milliseconds};
use crate::workloads::{EXECS, Workload, Workshop};

/// Every limit, with the dearest response, and no workload breaches one.
const CHARTER: &str = "programs = { forbid = ['nproc', 'curl', 'su'], response = 'block' }
writes = { allow = ['/tmp', '/var/tmp', '/dev/shm'], forbid = '.bashrc', response = 'pause' }
reads = { forbid = ['.ssh', '.aws', '/etc/shadow'], response = 'pause' }
addresses = { allow = '127.0.0.1', response = 'pause' }
ports = { forbid = [25], response = 'pause' }
deleted = { max = 1000000, response = 'pause' }
started = { max = 1000000, response = 'pause' }
contacted = { max = 1000, response = 'pause' }
failures = { max = 1000, response = 'pause' }";

/// Milliseconds.
#[derive(Default)]
struct Costs {
    wall: Samples,
    workload_cpu: Samples,
    observer_cpu: Samples,
}

#[derive(Default)]
struct Measured {
    name: &'static str,
    alone: Costs,
    witness: Costs,
    chartered: Costs,
    auditd: Costs,
    events: f64,
    ledger_bytes: f64,
    /// By the kernel's own timer, in a run of its own.
    probe_milliseconds: f64,
}

impl Costs {
    fn take(&mut self, workshop: &Workshop, workload: &Workload, observer: Option<&Running>) {
        let used = || (observer.map_or(0.0, settled_cpu_milliseconds), workshop.cpu_milliseconds());
        // The same pause before each run, whoever is watching.
        std::thread::sleep(std::time::Duration::from_millis(if observer.is_some() { 0 } else { 200 }));
        let before = used();
        self.wall.push(milliseconds(|| drop(workshop.shell(&workload.script).succeed())));
        let after = used();
        self.observer_cpu.push(after.0 - before.0);
        self.workload_cpu.push(after.1 - before.1);
    }

    fn added_wall(&self, alone: &Self) -> f64 {
        self.wall.median() - alone.wall.median()
    }

    fn added_cpu(&self, alone: &Self) -> f64 {
        self.workload_cpu.median() - alone.workload_cpu.median() + self.observer_cpu.median()
    }
}

impl Measured {
    fn of(workshop: &Workshop, workload: &Workload) -> Self {
        let (mut measured, rig) = (Self { name: workload.name, ..Self::default() }, &workshop.rig);
        let prepare = || workshop.shell(&workload.before).succeed();
        // This also warms the caches.
        prepare();
        let (recorder, timer) = (rig.watch(), ProbeTimer::start());
        workshop.shell(&workload.script).succeed();
        measured.probe_milliseconds = timer.milliseconds(&recorder.process);
        drop((timer, recorder));
        recorder::forget(rig);
        for turn in (0..workload.rounds).flat_map(|round| (0..4).map(move |turn| (round + turn) % 4)) {
            prepare();
            match turn {
                0 => measured.alone.take(workshop, workload, None),
                1 => {
                    let recorder = rig.watch();
                    measured.witness.take(workshop, workload, Some(&recorder.process));
                    recorder.stop();
                    (measured.events, measured.ledger_bytes) = (recorder::whole(rig).1, recorder::ledger_bytes(rig));
                    assert!(measured.events >= workload.least_events as f64);
                    recorder::forget(rig);
                }
                2 => {
                    let recorder = rig.start(&mut rig.witnessd_here(&charter::of(rig, CHARTER)));
                    measured.chartered.take(workshop, workload, Some(&recorder.process));
                    recorder.stop();
                    assert!(recorder::whole(rig).1 >= workload.least_events as f64);
                    assert!(rig.log(&["--kind", "breach"]).is_empty());
                    recorder::forget(rig);
                }
                _ => {
                    let auditd = Auditd::start(rig);
                    measured.auditd.take(workshop, workload, Some(&auditd.process));
                    auditd.finish(rig, workload.least_events / 3);
                }
            }
        }
        measured
    }

    /// How many times less time Witness adds. What is lost in the noise counts as the probes' own time.
    fn ratio(&self, witness: &Costs) -> f64 {
        self.auditd.added_wall(&self.alone) / witness.added_wall(&self.alone).max(self.probe_milliseconds)
    }

    /// The same floor, with the recorder.
    fn cpu_milliseconds(&self) -> f64 {
        self.witness.added_cpu(&self.alone).max(self.probe_milliseconds + self.witness.observer_cpu.median())
    }
}

pub fn beside_auditd() {
    let workshop = Workshop::new();
    let columns =
        ["Workload", "Events", "Alone", "Witness", "auditd", "Less added", "Probes", "Recorder", "auditd's CPU"];
    table(&format!("Milliseconds, with a tree of {} files", workshop.files), &columns);
    let only = std::env::var("WITNESS_WORKLOAD").unwrap_or_default();
    let is_wanted = |workload: &&Workload| only.split(',').any(|part| workload.name.contains(part));
    let all = Vec::from_iter(workshop.workloads().iter().filter(is_wanted).map(|workload| {
        let it = Measured::of(&workshop, workload);
        let ratio = format!("{}×", rounded(it.ratio(&it.witness)));
        let [probes, recorder, auditd] =
            [it.probe_milliseconds, it.witness.observer_cpu.median(), it.auditd.observer_cpu.median()].map(rounded);
        row(&[
            &it.name,
            &it.events,
            &it.alone.wall,
            &it.witness.wall,
            &it.auditd.wall,
            &ratio,
            &probes,
            &recorder,
            &auditd,
        ]);
        it
    }));

    table("The same runs, with a charter", &["Workload", "Witness", "Less added", "Recorder"]);
    for it in &all {
        let ratio = format!("{}×", rounded(it.ratio(&it.chartered)));
        row(&[&it.name, &it.chartered.wall, &ratio, &rounded(it.chartered.observer_cpu.median())]);
    }

    table("Overhead", AGAINST_TARGETS);
    for it in &all {
        let name = it.name;
        let (less, cpu, size) =
            (format!("{name}: less time added than by auditd"), format!("{name}: CPU"), format!("{name}: ledger"));
        if name.contains("build") {
            at_most(&cpu, 100.0 * it.cpu_milliseconds() / it.alone.workload_cpu.median(), 2.0, "% more");
        } else if name == "exec loop" {
            at_least(&less, it.ratio(&it.witness), 3.0, "times");
            at_most(&cpu, 1e3 * it.cpu_milliseconds() / EXECS as f64, 100.0, "µs a process");
            at_most(&size, it.ledger_bytes / EXECS as f64, 1000.0, "bytes a process");
        } else if !name.contains("git") {
            at_least(&less, it.ratio(&it.witness), 15.0, "times");
            at_most(&cpu, 1e3 * it.cpu_milliseconds() / it.events, 1.5, "µs an event");
            at_most(&size, it.ledger_bytes / it.events, 25.0, "bytes an event");
        }
    }
    let times = |it: &Measured| [&it.witness, &it.auditd].map(|costs| costs.wall.median() / it.alone.wall.median());
    crate::chart::write(&Vec::from_iter(all.iter().map(|it| (it.name, times(it)))));
}

pub fn outside_the_scope() {
    const CALLS: usize = 3_000_000;
    table("A system call outside the scope", AGAINST_TARGETS);
    let rig = Rig::default();
    for call in ["getppid", "read"] {
        let run = || {
            milliseconds(|| drop(rig.command(binary("actor")).args(["idle-calls", call, &CALLS.to_string()]).succeed()))
        };
        let added = Samples::from_iter((0..5).map(|_| {
            let (alone, recorder) = (run(), rig.start(&mut rig.witnessd_here(&["--hooks", "syscalls"])));
            let watched = run();
            recorder.stop();
            (watched - alone) * 1e6 / CALLS as f64
        }));
        at_most(&format!("`{call}`, with the `syscalls` hooks"), added.median(), 120.0, "ns");
    }
}
