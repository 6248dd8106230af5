//! What the tests share: a rig with its own cgroup, ledger and keys, and the record as `witness log --json` gives it.

mod cgroup;
pub mod charter;
mod events;
pub mod forgery;
mod namespace;
mod process;
mod puppet;
mod rig;
mod server;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use cgroup::Cgroup;
pub use events::{Events, assert_fields, bytes, the};
pub use namespace::{Mount, own_network};
pub use process::{Finished, Recorder, Run, Running};
pub use puppet::{Puppet, frame, now};
pub use rig::{Rig, STRANGER, as_user};
pub use server::{BUCKET_REGION, Server, bucket_variables};

/// Long enough for an emulated machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

/// Waits for a condition, and fails the test if it never holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A binary of this workspace. Tests run from somewhere below its directory.
pub fn binary(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let found = test.ancestors().map(|directory| directory.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built: run `cargo xtask test`"))
}

/// A path that `cargo xtask test` passes in the environment.
pub fn provided(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: run `cargo xtask test`")).into()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
