//! Too slow for CI, and each needs the machine to itself.

use std::time::Duration;

use witness_tests::{Recorder, Rig, Run, binary};

#[test]
fn sixty_four_threads_make_five_million_opens_and_none_is_lost() {
    let rig = Rig::default();
    rig.plant_tree(100_000);
    let recorder = rig.watch();
    rig.act(&["flood", "64", "100000", "5000000"]);
    recorder.stop();
    rig.verify().exits(0);
    assert_eq!(rig.total(&["--path", "./tree"]), 5_000_000);
}

#[test]
fn no_run_of_the_largest_execs_crowds_one_out() {
    let rig = Rig::default();
    let recorder = rig.watch();
    (0..100).for_each(|_| drop(rig.act(&["huge-exec", "6000000"])));
    recorder.stop();
    rig.verify().exits(0);
    assert_eq!(rig.log(&["--receipts", "--action", "system.application.launch"]).len(), 200);
}

#[test]
fn after_each_of_a_hundred_kills_the_ledger_is_intact_and_every_hole_is_declared() {
    let rig = Rig::default();
    let mut recorder = rig.watch();
    let script = "i=0; while :; do i=$((i+1)); cat turn-$i 2>&-; done";
    let mut agent = rig.inside("sh").args(["-c", script]).start();
    for kill in 0..100u64 {
        // Moments that are spread without a pattern, and the same in each run. Every other is within a start.
        let moment = Duration::from_micros(kill.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 46);
        std::thread::sleep(moment / 2);
        drop(recorder);
        if kill % 2 == 0 {
            let _starting = rig.witnessd_here(&[]).stderr(std::process::Stdio::null()).start();
            std::thread::sleep(3 * moment);
        }
        assert_eq!(rig.verify().exits(3).json()["intact"], true, "kill {kill}");
        recorder = rig.watch();
    }
    rig.mark("last");
    assert!(agent.is_running());
    drop(agent);
    recorder.stop();

    let (opens, gaps) = (rig.log(&["--path", "turn-"]), rig.log(&["--kind", "gap"]));
    assert!(gaps.with("cause", "crash").len() >= 100);
    let turn =
        |open: &serde_json::Value| open["path"].as_str().unwrap().rsplit('-').next().unwrap().parse::<u64>().unwrap();
    let holes: Vec<_> = opens.windows(2).filter(|pair| turn(&pair[1]) != turn(&pair[0]) + 1).collect();
    assert!(!holes.is_empty());
    for hole in holes {
        let is_declared = |gap: &serde_json::Value| {
            gap["from"].as_str() <= hole[1]["time"].as_str() && gap["time"].as_str() >= hole[0]["time"].as_str()
        };
        assert!(gaps.iter().any(is_declared), "{hole:#?}");
    }
}

/// Kilobytes that are the recorder's own, and not the ring's or a file's.
fn heap(recorder: &Recorder) -> u64 {
    recorder.process.status("RssAnon").trim_end_matches(" kB").parse().unwrap()
}

#[test]
fn memory_is_flat_over_a_million_short_processes() {
    let rig = Rig::default();
    let recorder = rig.watch();
    let after_each_tenth = Vec::from_iter((0..10).map(|_| {
        let halves = [(); 2].map(|()| rig.inside(binary("actor")).args(["short-lives", "50000"]).start());
        halves.into_iter().for_each(|mut half| assert!(half.0.wait().unwrap().success()));
        heap(&recorder)
    }));
    recorder.stop();
    println!("kilobytes: {after_each_tenth:?}");
    assert!(after_each_tenth[9] < after_each_tenth[1] + 4000, "{after_each_tenth:?}");
    rig.verify().exits(0);
    assert_eq!(rig.total(&["--kind", "fork"]), 1_000_000);
}

#[test]
fn in_ten_thousand_tries_by_each_route_a_forbidden_program_has_no_effect() {
    witness_tests::charter::try_every_route(10_000);
}
