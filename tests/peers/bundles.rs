//! A bundle of a recording that libfaketime stretches over hours.

use std::fs;

use witness_tests::{Rig, Run};

#[test]
fn a_bundle_ends_once_no_repeat_of_its_period_can_still_be_held() {
    let rig = Rig::default();
    let run_ahead = |minutes: u32| {
        fs::write(rig.path("next"), format!("+{minutes}m")).unwrap();
        fs::rename(rig.path("next"), rig.path("ahead")).unwrap();
    };
    run_ahead(0);
    let mut witnessd = rig.witnessd_here(&[]);
    witnessd
        .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
        .env("FAKETIME_TIMESTAMP_FILE", rig.path("ahead"));
    let recorder = rig.start(witnessd.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1"));
    rig.mark("inside");
    let until = jiff::Timestamp::now().to_string();
    for (minutes, name) in [(9, "soon"), (12, "later"), (120, "latest")] {
        run_ahead(minutes);
        rig.mark(name);
    }
    recorder.stop();

    rig.witness(&["bundle", "--until", &until]).succeed();
    rig.witness(&["verify", "witness.bundle"]).succeed();
    let text =
        String::from_utf8(zstd::decode_all(&fs::read(rig.work("witness.bundle")).unwrap()[..]).unwrap()).unwrap();
    let log = rig.witness(&["log", "--json", "witness.bundle"]).succeed();
    assert_eq!(["/inside", "/soon", "/latest"].map(|name| text.contains(name)), [true, true, false]);
    assert_eq!(["/inside", "/soon"].map(|name| log.contains(name)), [true, false]);
}
