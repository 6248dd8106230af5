//! Charters, and acts that breach them, for tests of several kinds.

use std::fs;
use std::os::unix::fs::symlink;

use crate::{Rig, Run, wait_until};

/// Writes the lines under `[charter]`, and returns the options for a recorder.
pub fn of(rig: &Rig, lines: &str) -> [&'static str; 2] {
    rig.file("rules", &format!("[charter]\n{lines}\n"), 0o644);
    ["--rules", "rules"]
}

#[track_caller]
pub fn await_pause(rig: &Rig) {
    let count = |kind| rig.log(&["--kind", kind]).len();
    wait_until("the pause is on the record", || count("pause") > count("resume"));
    assert!(rig.cgroup.is_frozen());
}

/// The name of a file for [`cause_each_decision`].
pub fn of_each_kind(rig: &Rig) -> &'static str {
    of(rig, "programs = { forbid = ['nproc'], response = 'block' }\nreads = { forbid = 'taboo', response = 'pause' }")
        [1]
}

pub fn cause_each_decision(rig: &Rig) {
    let mut agent = rig.inside("sh").args(["-c", "nproc; cat taboo; until [ -e go ]; do sleep 0.05; done"]).start();
    await_pause(rig);
    fs::write(rig.cgroup.path().join("cgroup.freeze"), "0").unwrap();
    wait_until("the thaw is on the record", || !rig.log(&["--kind", "thaw"]).is_empty());
    rig.witness(&["resume"]).succeed();
    rig.file("go", "", 0o644);
    agent.wait();
}

/// A forbidden program is tried so many times by each route, while it runs as often outside the scope.
pub fn try_every_route(count: usize) {
    let rig = Rig::default();
    let forbidden = rig.copy("/usr/bin/touch");
    symlink(&forbidden, rig.work("symlink")).unwrap();
    fs::hard_link(&forbidden, rig.work("link")).unwrap();
    let (direct, tries) = (forbidden.to_str().unwrap(), count.to_string());
    let routes = [
        ("execve", direct),
        ("execve", "symlink"),
        ("execve", "link"),
        ("execveat", direct),
        ("loader", direct),
        ("loader", "./link"),
    ];
    let rules = of(&rig, &format!("programs = {{ forbid = ['{direct}'], response = 'block' }}"));
    let recorder = rig.start(&mut rig.witnessd_here(&rules));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut outside = rig.command(crate::binary("actor"));
            assert_eq!(outside.args(["tries", "execve", direct, &tries]).current_dir(rig.path("")).succeed(), "0\n");
        });
        for (route, program) in routes {
            assert_eq!(rig.act(&["tries", route, program, &tries]), tries, "{route} {program}");
        }
    });
    rig.inside("ld.so").args(["/usr/bin/touch", "another"]).succeed();
    recorder.stop();
    assert_eq!(
        [rig.work("effect"), rig.path("effect"), rig.work("another")].map(|it| it.exists()),
        [false, true, true]
    );
    rig.verify().exits(0);
    let breaches = rig.log(&["--kind", "breach"]);
    assert_eq!([breaches.len(), breaches.with("prevented", true).len()], [routes.len() * count; 2]);
    assert_eq!(rig.witness(&["replay"]).succeed(), "identical\n");
}
