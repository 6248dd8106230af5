//! One test's own world: a cgroup, a working directory, a ledger and keys.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};
use tempfile::TempDir;

use crate::{Cgroup, Events, Finished, Recorder, Run, binary, wait_until};

/// A uid and gid that no account has.
pub const STRANGER: u32 = 61_234;

pub struct Rig {
    pub cgroup: Cgroup,
    directory: TempDir,
    recorders: AtomicU32,
}

impl Default for Rig {
    fn default() -> Self {
        let directory = TempDir::with_prefix("witness-test-").unwrap();
        let work = directory.path().join("work");
        fs::create_dir(&work).unwrap();
        fs::set_permissions(work, Permissions::from_mode(0o777)).unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
        let cgroup = Cgroup::create(Cgroup::mount().join(directory.path().file_name().unwrap()));
        Self { cgroup, directory, recorders: AtomicU32::new(0) }
    }
}

impl Rig {
    /// Beside the ledger and the keys.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn ledger(&self) -> PathBuf {
        self.path("ledger")
    }

    pub fn keys(&self) -> PathBuf {
        self.path("keys")
    }

    pub fn segment(&self, number: u32) -> PathBuf {
        self.ledger().join(format!("{number:08}.sqlite"))
    }

    /// In the agent's working directory, which anyone can write.
    pub fn work(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path("work").join(name).components().collect()
    }

    pub fn file(&self, name: &str, contents: &str, mode: u32) -> PathBuf {
        let path = self.work(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Written by a process of its own: a file that any thread's fork has open for writing cannot be run.
        Command::new("sh").args(["-c", r#"printf %s "$1" > "$0""#]).arg(&path).arg(contents).succeed();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        path
    }

    /// A copy of a program, which other users can reach wherever the workspace is.
    pub fn copy(&self, program: impl AsRef<Path>) -> PathBuf {
        let copy = self.path("bin").join(program.as_ref().file_name().unwrap());
        if !copy.exists() {
            Command::new("install").arg("-D").arg(program.as_ref()).arg(&copy).succeed();
        }
        copy
    }

    /// A command with this rig's ledger and keys as its defaults.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.prepared(Command::new(program))
    }

    /// The same, in the rig's cgroup.
    pub fn inside(&self, program: impl AsRef<OsStr>) -> Command {
        self.prepared(self.cgroup.command(program))
    }

    fn prepared(&self, mut command: Command) -> Command {
        command.current_dir(self.work("")).env_clear().env("PATH", "/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin");
        command.env("WITNESS_LEDGER", self.ledger()).env("WITNESS_KEYS", self.keys()).env("TZ", "UTC");
        command.envs(std::env::var("WITNESS_HOOKS").map(|hooks| ("WITNESS_HOOKS", hooks)));
        command
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.inside("/bin/sh").args(["-c", script]).succeed()
    }

    /// A stand-in for an agent. It opens each `<FILE` and `>FILE` itself, and gives any other task to a shell.
    #[track_caller]
    pub fn agent(&self, tasks: &[&str]) {
        let (node, script) = (self.path("node"), self.path("agent.js"));
        if !node.exists() {
            Command::new("install").arg("/usr/bin/perl").arg(&node).succeed();
            fs::write(&script, "/^[<>]/ ? open(F, $_) || die : system('/bin/sh', '-c', $_) for @ARGV").unwrap();
        }
        self.inside(node).arg(script).args(tasks).succeed();
    }

    /// Runs the `actor` program in the cgroup, and returns what it printed.
    #[track_caller]
    pub fn act(&self, arguments: &[&str]) -> String {
        self.inside(binary("actor")).args(arguments).succeed().trim().to_owned()
    }

    /// The same, as a user with no rights.
    #[track_caller]
    pub fn act_as(&self, uid: u32, arguments: &[&str]) -> String {
        as_user(self.inside(self.copy(binary("actor"))).args(arguments), uid).succeed().trim().to_owned()
    }

    /// Makes the files `tree/0`, `tree/1` and so on, for a flood to open.
    pub fn plant_tree(&self, files: usize) {
        fs::create_dir(self.work("tree")).unwrap();
        (0..files).for_each(|file| fs::write(self.work(format!("tree/{file}")), "").unwrap());
    }

    pub fn witness(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(binary("witness"));
        command.args(arguments);
        command
    }

    pub fn witness_as(&self, uid: u32, arguments: &[&str]) -> Command {
        let mut command = self.command(self.copy(binary("witness")));
        as_user(command.args(arguments), uid);
        command
    }

    pub fn witnessd(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(binary("witnessd"));
        command.args(arguments);
        command
    }

    /// A `witnessd` for the rig's cgroup.
    pub fn witnessd_here(&self, arguments: &[&str]) -> Command {
        let mut command = self.witnessd(&["--cgroup"]);
        command.arg(self.cgroup.path()).args(arguments);
        command
    }

    #[track_caller]
    pub fn start(&self, witnessd: &mut Command) -> Recorder {
        let number = self.recorders.fetch_add(1, Ordering::Relaxed);
        Recorder::start(witnessd, self.path(&format!("witnessd-{number}.log")))
    }

    #[track_caller]
    pub fn watch(&self) -> Recorder {
        self.start(&mut self.witnessd_here(&[]))
    }

    /// The events of a recording that is intact and complete.
    #[track_caller]
    pub fn record(&self, work: impl FnOnce()) -> Events {
        self.record_with(&[], work)
    }

    #[track_caller]
    pub fn record_with(&self, options: &[&str], work: impl FnOnce()) -> Events {
        let recorder = self.start(&mut self.witnessd_here(options));
        work();
        wait_until("the scope is empty", || self.cgroup.is_empty());
        recorder.stop();
        self.verify().exits(0);
        self.events()
    }

    #[track_caller]
    pub fn events(&self) -> Events {
        self.log(&["--reveal"])
    }

    #[track_caller]
    pub fn log(&self, options: &[&str]) -> Events {
        Events::parse(&self.witness(&["log", "--json"]).args(options).succeed())
    }

    /// The sum of the events' counts, read as a stream, for a record that is too large to hold.
    #[track_caller]
    pub fn total(&self, options: &[&str]) -> u64 {
        #[derive(serde::Deserialize)]
        struct Counted {
            count: Option<u64>,
        }
        let mut log = self.witness(&["log", "--json"]).args(options).stdout(Stdio::piped()).start();
        let count = |line: std::io::Result<String>| serde_json::from_str::<Counted>(&line.unwrap()).unwrap().count;
        let total = BufReader::new(log.0.stdout.take().unwrap()).lines().map(|line| count(line).unwrap_or(1)).sum();
        assert!(log.wait().success());
        total
    }

    /// Does something in the cgroup, and returns once it is committed.
    #[track_caller]
    pub fn mark(&self, name: &str) {
        self.shell(&format!(": > {name}"));
        self.await_path(name);
    }

    #[track_caller]
    pub fn await_path(&self, name: &str) {
        let path = self.work(name);
        wait_until("the event is on the record", || !self.log(&["--path", path.to_str().unwrap()]).is_empty());
    }

    /// Whether the first receipt names a blind spot. The `functions` hooks may have none that a test can reach.
    #[track_caller]
    pub fn is_blind_to(&self, name: &str) -> bool {
        let receipts = self.log(&["--receipts", "--action", "local.witness.segment.start"]);
        let start = &receipts[0]["issuer"]["runtime"]["witness"]["start"];
        let is_named = start["blind_spots"].as_array().unwrap().iter().any(|named| named == name);
        assert!(!is_named || start["hooks"] == "syscalls");
        is_named
    }

    /// That of the ledger's one running recorder.
    pub fn control_socket(&self) -> PathBuf {
        let ours = format!("-{}-", self.ledger().metadata().unwrap().ino());
        let mut sockets = fs::read_dir("/run/witness").unwrap().map(|entry| entry.unwrap().path());
        sockets.find(|path| path.to_str().unwrap().contains(&ours)).unwrap()
    }

    pub fn verify(&self) -> Finished {
        self.witness(&["verify", "--json"]).finish()
    }
}

/// Unlike `Command::uid`, this comes after the command has entered its cgroup.
pub fn as_user(command: &mut Command, id: u32) -> &mut Command {
    let drop_root =
        move || Ok(setgroups(&[]).and_then(|()| setgid(Gid::from_raw(id))).and_then(|()| setuid(Uid::from_raw(id)))?);
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(drop_root) }
}
