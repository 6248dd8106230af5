//! What a running recorder uses.

use std::fs;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use witness_tests::{Rig, Running, wait_until};

pub fn cpu_milliseconds(process: &Running) -> f64 {
    let clock = clock_getcpuclockid(Pid::from_raw(process.pid().cast_signed())).unwrap();
    Duration::from(clock_gettime(clock).unwrap()).as_secs_f64() * 1e3
}

/// The same, once it has worked off its backlog.
pub fn settled_cpu_milliseconds(process: &Running) -> f64 {
    let mut last = f64::MIN;
    wait_until("the observer is idle", || {
        std::thread::sleep(Duration::from_millis(100));
        let now = cpu_milliseconds(process);
        now - std::mem::replace(&mut last, now) < 0.5
    });
    last
}

fn figures(path: std::path::PathBuf, name: &str) -> u64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines().filter_map(|line| line.split_once(name)?.1.trim().parse::<u64>().ok()).sum()
}

fn in_each(process: &Running, directory: &str) -> impl Iterator<Item = std::path::PathBuf> {
    fs::read_dir(format!("/proc/{}/{directory}", process.pid())).unwrap().map(|entry| entry.unwrap().path())
}

pub fn wake_ups(process: &Running) -> u64 {
    in_each(process, "task").map(|thread| figures(thread.join("status"), "ctxt_switches:")).sum()
}

/// While it lives, the kernel times each run of each probe.
pub struct ProbeTimer(#[expect(dead_code, reason = "closing it stops the timing")] OwnedFd);

impl ProbeTimer {
    pub fn start() -> Self {
        const BPF_ENABLE_STATS: libc::c_long = 32;
        // SAFETY: the attributes are one word, and the result is a new descriptor.
        unsafe {
            let descriptor = libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &0u32, 4);
            assert!(descriptor >= 0);
            Self(OwnedFd::from_raw_fd(descriptor as i32))
        }
    }

    pub fn milliseconds(&self, recorder: &Running) -> f64 {
        in_each(recorder, "fdinfo").map(|file| figures(file, "run_time_ns:")).sum::<u64>() as f64 / 1e6
    }
}

/// All that is resident but the ring.
pub fn resident_megabytes(process: &Running) -> f64 {
    let (mut is_ring, mut kilobytes) = (false, 0);
    for line in fs::read_to_string(format!("/proc/{}/smaps", process.pid())).unwrap().lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Rss:", size, _] if !is_ring => kilobytes += size.parse::<u64>().unwrap(),
            [first, ..] if !first.ends_with(':') => is_ring = line.ends_with("bpf-map"),
            _ => {}
        }
    }
    kilobytes as f64 * 1024.0 / 1e6
}

pub fn ledger_bytes(rig: &Rig) -> f64 {
    let files = [rig.ledger(), rig.ledger().join("checkpoints")].into_iter().flat_map(fs::read_dir).flatten();
    files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() as f64
}

/// Checks that nothing was lost, and returns how many receipts and events there are.
pub fn whole(rig: &Rig) -> (f64, f64) {
    let verdict = rig.verify().exits(0).json();
    (verdict["receipts"].as_f64().unwrap(), verdict["events"].as_f64().unwrap())
}

/// So that the next recorder starts a ledger of its own.
pub fn forget(rig: &Rig) {
    [rig.ledger(), rig.keys()].iter().for_each(|directory| fs::remove_dir_all(directory).unwrap());
}
