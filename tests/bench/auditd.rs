//! auditd at its best: RAW format, a large backlog, and one rule for one real user.

use std::fs;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use witness_tests::{Rig, Run, Running, wait_until};

use crate::workloads::USER;

/// The calls that Witness records.
const CALLS: &str = "execve,execveat,open,openat,openat2,creat,unlink,unlinkat,rmdir,mkdir,mkdirat,rename,renameat,\
    renameat2,link,linkat,symlink,symlinkat,truncate,ftruncate,chmod,fchmod,fchmodat,chown,fchown,lchown,fchownat,\
    connect,listen";

/// Puts the kernel's audit settings back when dropped.
pub struct Auditd {
    pub process: Running,
    backlog_limit: String,
    lost: String,
}

fn control(arguments: &str) -> String {
    Command::new("auditctl").args(arguments.split(' ')).succeed()
}

fn status(name: &str) -> String {
    control("-s").lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap().to_owned()
}

fn rule() -> String {
    format!("always,exit -F arch=b64 -S {CALLS} -F uid={USER}")
}

impl Auditd {
    pub fn start(rig: &Rig) -> Self {
        let is_free = status("pid") == "0" && status("enabled") == "0" && control("-l").trim() == "No rules";
        assert!(is_free, "this machine uses its audit system: run the benchmark on another");
        let (directory, backlog_limit, lost) = (rig.path("audit"), status("backlog_limit"), status("lost"));
        let _absent = fs::remove_dir_all(&directory);
        fs::create_dir(&directory).unwrap();
        let settings = format!(
            "log_file = {0}/log\nplugin_dir = {0}/none\nlog_format = RAW\nflush = INCREMENTAL_ASYNC\nfreq = 50\n\
             max_log_file_action = IGNORE\nspace_left = 75\nadmin_space_left = 50\n",
            directory.display()
        );
        fs::write(directory.join("auditd.conf"), settings).unwrap();
        let process = rig.command("auditd").args(["-n", "-c"]).arg(&directory).stderr(Stdio::null()).start();
        let auditd = Self { process, backlog_limit, lost };
        wait_until("auditd is listening", || status("pid") != "0");
        control("-b 8192");
        control(&format!("-a {}", rule()));
        auditd
    }

    /// Checks that nothing was lost, and that at least this many calls were logged.
    pub fn finish(self, rig: &Rig, least: usize) {
        assert_eq!(status("lost"), self.lost);
        drop(self);
        let logged = rig.command("grep").args(["-c", "^type=SYSCALL"]).arg(rig.path("audit/log")).succeed();
        assert!(logged.trim().parse::<usize>().unwrap() >= least);
    }
}

impl Drop for Auditd {
    fn drop(&mut self) {
        Command::new("auditctl").arg("-d").args(rule().split(' ')).finish();
        self.process.signal(Signal::SIGTERM);
        self.process.wait();
        control("-e 0");
        control(&format!("-b {}", self.backlog_limit));
    }
}
