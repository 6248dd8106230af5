//! Building the probe object. Every tool is pinned and every path remapped, so that each machine builds the same bytes.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::setup;

const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const LLVM: &str = "/usr/lib/llvm-22";
const OBJECT: &str = "witness-ebpf/probes.o";
const TARGET: &str = "bpfel-unknown-none";
const TARGET_DIR: &str = "target/probes-build";

pub struct Toolchain<'a> {
    shell: &'a Shell,
    /// What comes before `cargo` to get the pinned compiler.
    launcher: &'static [&'static str],
    /// The source of `core`, which is built for the BPF target.
    library: PathBuf,
    linker: PathBuf,
}

impl<'a> Toolchain<'a> {
    pub fn install(shell: &'a Shell) -> Result<Self> {
        setup::packages(shell, &["build-essential", "llvm-22-dev"])?;
        let launcher: &[&str] = if cmd!(shell, "rustc --version").read()?.split(' ').nth(1) == Some(RUST) {
            &["env"]
        } else {
            cmd!(shell, "rustup toolchain install {RUST} --profile minimal --component clippy,rust-src").run()?;
            &["rustup", "run", RUST]
        };
        let sysroot = shell.cmd(launcher[0]).args(&launcher[1..]).args(["rustc", "--print", "sysroot"]).read()?;
        let library = library_source(shell, Path::new(&sysroot))?;
        Ok(Self { shell, launcher, library, linker: linker(shell)? })
    }

    pub fn update_object(&self) -> Result<()> {
        Ok(self.shell.write_file(OBJECT, self.build()?)?)
    }

    pub fn check_object(&self) -> Result<()> {
        let matches = self.build()? == self.shell.read_binary_file(OBJECT)?;
        ensure!(matches, "{OBJECT} does not match its source: run `cargo xtask probes` and commit the result");
        Ok(())
    }

    pub fn clippy(&self) -> Result<()> {
        Ok(self.cargo("clippy")?.args(["--", "-D", "warnings"]).run()?)
    }

    fn build(&self) -> Result<Vec<u8>> {
        self.cargo("build")?.run()?;
        let built = format!("{TARGET_DIR}/{TARGET}/probes/probes");
        // The kernel reads BTF, not DWARF.
        cmd!(self.shell, "{LLVM}/bin/llvm-objcopy --strip-debug {built} {built}.o").run()?;
        Ok(self.shell.read_binary_file(format!("{built}.o"))?)
    }

    fn cargo(&self, subcommand: &str) -> Result<Cmd<'a>> {
        let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
        let registries = cargo_home.context("there is no home directory: set CARGO_HOME")?.join("registry/src");
        let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
        let mut flags = vec![
            // aya-ebpf wants an architecture. The probes use nothing that depends on it.
            "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
            format!("-Clinker={}", self.linker.display()),
            "-Clink-arg=--btf".to_owned(),
            remap(setup::workspace(), "/witness"),
            remap(&self.library, "/library"),
        ];
        flags.extend(self.shell.read_dir(registries)?.iter().map(|registry| remap(registry, "/crates")));
        Ok((self.shell.cmd(self.launcher[0]).args(&self.launcher[1..]))
            .args(["cargo", subcommand, "--locked", "--package", "witness-ebpf", "--features", "probes"])
            .args(["--profile", "probes", "--target", TARGET, "--target-dir", TARGET_DIR, "-Zbuild-std=core"])
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
    }
}

/// From rustup, or from conda-forge where rustup cannot download.
fn library_source(shell: &Shell, sysroot: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    if sysroot.join(LIBRARY).exists() {
        return Ok(sysroot.join(LIBRARY));
    }
    let directory = setup::cached(shell, &format!("rust-src-{RUST}"), |directory| {
        let prefix = directory.join("prefix");
        if cmd!(shell, "rustup component add rust-src").run().is_ok() {
            return Ok(std::os::unix::fs::symlink(sysroot, prefix)?);
        }
        cmd!(shell, "micromamba create --yes --quiet --no-deps --prefix {prefix} --channel conda-forge rust-src={RUST}")
            .run()
            .context("neither rustup nor micromamba could install rust-src")
    })?;
    Ok(directory.join("prefix").join(LIBRARY))
}

fn linker(shell: &Shell) -> Result<PathBuf> {
    let directory = setup::cached(shell, &format!("bpf-linker-{LINKER}"), |root| {
        let features = ["--no-default-features", "--features", "llvm-22"];
        Ok(cmd!(shell, "cargo install bpf-linker --version {LINKER} --locked {features...} --root {root}")
            .env("LLVM_SYS_221_PREFIX", LLVM)
            .env("PATH", format!("{LLVM}/bin:{}", shell.var("PATH")?))
            .run()?)
    })?;
    Ok(directory.join("bin/bpf-linker"))
}
