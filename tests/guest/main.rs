//! Tests that need a real systemd and sudo, or that change the whole machine. They run only in the guest.

mod account;
mod clock;
mod doctor;
mod hand_offs;
mod install;
mod pause;
mod power;
mod service;
mod setup;
mod sudo;
mod units;

/// Stops a test before it touches a machine that is not a throwaway one.
fn rig() -> witness_tests::Rig {
    let is_guest = std::path::Path::new("/etc/systemd/system/payload.service").exists();
    assert!(is_guest, "this test changes the machine: run it with `cargo xtask guest`");
    witness_tests::Rig::default()
}
