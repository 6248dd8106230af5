//! What an agent does, on real source trees: the crates that this workspace depends on.

use std::process::{Command, Stdio};

use witness_tests::{Mount, Rig, Run, as_user, binary, provided};

pub const USER: u32 = 61_300;
pub const OPENS: usize = 100_000;
pub const EXECS: usize = 2000;

pub struct Workload {
    pub name: &'static str,
    /// Run first, and neither timed nor watched.
    pub before: String,
    pub script: String,
    pub rounds: usize,
    /// Fewer events than this would mean that some were missed.
    pub least_events: usize,
}

pub struct Workshop {
    _mounts: Vec<Mount>,
    pub rig: Rig,
    pub files: usize,
}

impl Workshop {
    pub fn new() -> Self {
        let rig = Rig::default();
        // auditd is far slower for a uid that has no account. This one exists only for this thread's children.
        let passwd = std::fs::read_to_string("/etc/passwd").unwrap() + &format!("bench:x:{USER}:{USER}::/:/bin/sh\n");
        let mounts = vec![
            Mount::new(&["--bind", rig.file("passwd", &passwd, 0o644).to_str().unwrap()], "/etc/passwd"),
            Mount::new(&["--bind", provided("WITNESS_SYSROOT").to_str().unwrap()], rig.path("rust")),
        ];
        rig.plant_tree(1);
        rig.copy(binary("actor"));
        rig.command("cp").arg("-r").arg(provided("WITNESS_SOURCES")).arg("sources").succeed();
        rig.command("chown").args(["-R", &format!("{USER}:{USER}"), "sources"]).succeed();
        rig.command("sync").succeed();
        let files = rig.command("find").args(["sources", "-type", "f"]).succeed().lines().count();
        Self { _mounts: mounts, rig, files }
    }

    /// As the user, in the scope.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = self.rig.inside("sh");
        let path = format!("{}:{}:/usr/bin:/bin", self.rig.path("bin").display(), self.rig.path("rust/bin").display());
        as_user(
            shell.args(["-ec", script]).env("PATH", path).env("HOME", self.rig.work("")).stdout(Stdio::null()),
            USER,
        );
        shell
    }

    pub fn workloads(&self) -> Vec<Workload> {
        const REPOSITORY: &str = "[ -d repository ] || (cp -r sources repository; cd repository; git init -qb empty
            git config user.name bench; git config user.email bench@example.invalid; git config gc.auto 0
            git config core.compression 1; git commit -q --allow-empty -m empty
            git checkout -qb full; git add -Af 2>&-; git commit -qm full; git repack -adq --window 0; sync)";
        const SET_UP: &str = r#"
            mkdir -p c crate/src crate/.cargo; touch crate/src/lib.rs
            printf '[package]\nname="b"\nedition="2024"\n[dependencies]\nregex="1"\nmemchr="2"\nlibc="0.2"\n' > crate/Cargo.toml
            printf '[source.crates-io]\nreplace-with="v"\n[source.v]\ndirectory="../sources"\n' > crate/.cargo/config.toml
            printf 'VPATH = $(wildcard ../sources/zstd-sys*/zstd/lib/*/)\nCFLAGS = -O0\n' > c/Makefile
            printf 'all: $(notdir $(patsubst %%.c,%%.o,$(wildcard $(VPATH:=*.c))))\n' >> c/Makefile"#;
        self.shell(SET_UP).succeed();
        let workload = |name, before: &str, script: &str, rounds, least_events| Workload {
            name,
            before: before.into(),
            script: script.into(),
            rounds,
            least_events,
        };
        vec![
            workload("open loop", ":", &format!("actor flood 1 1 {OPENS}"), 3, OPENS),
            workload("`grep -r`", ":", "grep -r 'no such words' sources || :", 9, self.files),
            workload("`cp -r`, `rm -rf`", "sync", "cp -r sources copy; rm -rf copy", 7, 3 * self.files),
            workload(
                "`git status`",
                &format!("{REPOSITORY}; git -C repository status"),
                "git -C repository status",
                9,
                500,
            ),
            workload(
                "`git checkout`",
                &format!("{REPOSITORY}; git -C repository checkout -qf empty; sync"),
                "git -C repository checkout -q full",
                3,
                self.files,
            ),
            workload("exec loop", ":", &format!("actor exec-loop /bin/true {EXECS}"), 9, 3 * EXECS),
            workload("C build", "rm -f c/*.o", "make -j2 -C c", 9, 2000),
            workload("cargo build", "rm -rf crate/target", "cd crate; cargo build -q --offline", 9, 1000),
        ]
    }

    /// All that the scope has used.
    pub fn cpu_milliseconds(&self) -> f64 {
        let usage = std::fs::read_to_string(self.rig.cgroup.path().join("cpu.stat")).unwrap();
        usage.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1e3
    }
}
