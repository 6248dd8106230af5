//! Units are found in cgroupfs, so these need no systemd. The guest's tests use a real one.

use std::path::PathBuf;

use witness_tests::{Cgroup, Rig, Run, STRANGER, assert_has, the};

/// A slice at the top, and a unit name that only this test uses.
struct Slice {
    cgroup: Cgroup,
    unit: String,
}

impl Slice {
    fn new(rig: &Rig) -> Self {
        let unit = format!("{}.service", rig.cgroup.path().file_name().unwrap().display());
        Self { cgroup: Cgroup::create(rig.cgroup.path().with_extension("slice")), unit }
    }

    fn of_system(&self) -> PathBuf {
        self.cgroup.path().join(&self.unit)
    }

    fn of_user(&self, uid: u32) -> PathBuf {
        self.cgroup.path().join(format!("user@{uid}.service/app.slice")).join(&self.unit)
    }
}

fn live_once(path: PathBuf, word: &str) {
    Cgroup::create(path).command("/bin/true").arg(word).succeed();
}

#[test]
fn a_unit_is_followed_through_restarts_and_pinned_to_its_owner() {
    let rig = Rig::default();
    let slice = Slice::new(&rig);
    let running = Cgroup::create(slice.of_user(STRANGER));
    let recorder = rig.start(&mut rig.witnessd(&["--unit", slice.unit.trim_end_matches(".service")]));
    drop(running);
    live_once(slice.of_user(STRANGER), "restarted");
    live_once(slice.of_user(STRANGER + 1), "another user's");
    live_once(slice.of_system(), "the system's");
    recorder.stop();
    let exec = the(rig.events().kind("exec"));
    assert_eq!([&exec["argv"][1], &exec["scope"]], ["restarted", &format!("{STRANGER}/{}", slice.unit)]);
}

#[test]
fn two_matches_are_an_error_that_shows_how_to_choose() {
    let rig = Rig::default();
    let slice = Slice::new(&rig);
    let (system, user) = (Cgroup::create(slice.of_system()), Cgroup::create(slice.of_user(STRANGER)));
    let choice = format!("system/{}", slice.unit);
    let choices = format!("choose with --unit {choice} or --unit {STRANGER}/{}", slice.unit);
    rig.witnessd(&["--unit", &slice.unit]).finish().refuses(2, &choices);
    let recorder = rig.start(&mut rig.witnessd(&["--unit", &choice]));
    system.command("/bin/true").succeed();
    user.command("/bin/false").finish();
    recorder.stop();
    the(rig.events().kind("exec").on("/bin/true"));
    assert!(rig.events().on("/bin/false").is_empty());
}

#[test]
fn a_name_that_matches_nothing_lists_the_near_ones() {
    let rig = Rig::default();
    let slice = Slice::new(&rig);
    let _running = Cgroup::create(slice.of_system());
    let misspelt = slice.unit.replace("witness", "witnes");
    rig.witnessd(&["--unit", &misspelt]).finish().refuses(2, &format!("near it: system/{}", slice.unit));

    let recorder = rig.start(&mut rig.witnessd(&["--unit", &format!("system/{misspelt}")]));
    assert_has(&recorder.said(), "neither running nor installed");
    live_once(slice.cgroup.path().join(&misspelt), "at last");
    recorder.stop();
    assert_eq!(the(rig.events().kind("exec"))["argv"][1], "at last");
}
