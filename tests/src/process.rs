//! Running commands to their end, and keeping others running no longer than the test.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{assert_has, wait_until};

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// It failed with one line that holds `advice`.
    #[track_caller]
    pub fn refuses(self, code: i32, advice: &str) {
        let stderr = self.exits(code).stderr;
        assert_has(&stderr, advice);
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub trait Run {
    fn finish(&mut self) -> Finished;

    /// Its standard output, if it exits 0.
    #[track_caller]
    fn succeed(&mut self) -> String {
        self.finish().exits(0).stdout
    }

    fn start(&mut self) -> Running;
}

impl Run for Command {
    fn finish(&mut self) -> Finished {
        let output = self.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.get_program()));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Finished { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    fn start(&mut self) -> Running {
        Running(self.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.get_program())))
    }
}

/// Killed when dropped.
pub struct Running(pub Child);

impl Running {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process ends", || !self.is_running());
        self.0.wait().unwrap()
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// A line of `/proc/PID/status`, after its name.
    pub fn status(&self, name: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap().trim().to_owned()
    }

    /// Returns once every thread has stopped.
    pub fn suspend(&self) {
        self.signal(Signal::SIGSTOP);
        wait_until("the process stops", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
            let mut states = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
            states.all(|stat| stat.contains(") T "))
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ended_already = self.0.kill();
        let _status = self.0.wait();
    }
}

/// A `witnessd` that has said that it is watching.
pub struct Recorder {
    pub process: Running,
    log: PathBuf,
}

impl Recorder {
    #[track_caller]
    pub(crate) fn start(command: &mut Command, log: PathBuf) -> Self {
        let process = command.stdin(Stdio::null()).stderr(File::create(&log).unwrap()).start();
        let mut recorder = Self { process, log };
        wait_until("witnessd is watching", || {
            assert!(recorder.process.is_running(), "{}", recorder.said());
            recorder.said().lines().any(|line| line.starts_with("witnessd: watching"))
        });
        recorder
    }

    pub fn said(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.process.signal(Signal::SIGTERM);
        assert_eq!(self.process.wait().code(), Some(0), "{}", self.said());
    }
}
