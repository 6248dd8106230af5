//! Building the probe object. Every tool is pinned and every path remapped, so that each machine builds the same bytes.

use std::env;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::setup;

const RUST: &str = "1.100.1";
const LINKER: &str = "0.13.0";
/// The source of `core`, which is built for the BPF target.
const LIBRARY: &str = "lib/rustlib/src/rust/library";
const OBJECT: &str = "witness-ebpf/probes.o";
const TARGET: &str = "bpfel-unknown-none";
const TARGET_DIR: &str = "target/probes-build";

pub struct Toolchain<'a> {
    shell: &'a Shell,
    /// What comes before `cargo` to get the pinned compiler.
    launcher: &'static [&'static str],
    pub sysroot: PathBuf,
    objcopy: PathBuf,
    linker: PathBuf,
}

impl<'a> Toolchain<'a> {
    pub fn install(shell: &'a Shell) -> Result<Self> {
        setup::packages(shell, &["build-essential"])?;
        let launcher: &[&str] = if cmd!(shell, "rustc --version").read()?.split(' ').nth(1) == Some(RUST) {
            &["env"]
        } else {
            cmd!(shell, "rustup toolchain install {RUST} --profile minimal --component clippy,rustfmt,rust-src")
                .run()?;
            &["rustup", "run", RUST]
        };
        let print = |what| shell.cmd(launcher[0]).args(&launcher[1..]).args(["rustc", "--print", what]).read();
        let sysroot = PathBuf::from(print("sysroot")?);
        if !sysroot.join(LIBRARY).exists() {
            cmd!(shell, "rustup component add rust-src").run()?;
        }
        let objcopy = Path::new(&print("target-libdir")?).with_file_name("bin/rust-objcopy");
        let linker = linker(shell, &sysroot)?;
        Ok(Self { shell, launcher, sysroot, objcopy, linker })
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
        let objcopy = &self.objcopy;
        cmd!(self.shell, "{objcopy} --strip-debug {built} {built}.o").run()?;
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
            remap(&self.sysroot.join(LIBRARY), "/library"),
        ];
        flags.extend(self.shell.read_dir(registries)?.iter().map(|registry| remap(registry, "/crates")));
        Ok((self.shell.cmd(self.launcher[0]).args(&self.launcher[1..]))
            .args(["cargo", subcommand, "--locked", "--package", "witness-ebpf", "--features", "probes"])
            .args(["--profile", "probes", "--target", TARGET, "--target-dir", TARGET_DIR, "-Zbuild-std=core"])
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
    }
}

/// Linked with the compiler's own LLVM, since no older one reads what the compiler writes.
fn linker(shell: &Shell, sysroot: &Path) -> Result<PathBuf> {
    let directory = setup::cached(shell, &format!("bpf-linker-{LINKER}-rust-{RUST}"), |root| {
        let llvm = (shell.read_dir(sysroot.join("lib"))?.into_iter())
            .find(|file| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libLLVM.so.")))
            .context("this Rust has no shared LLVM library: install it with rustup")?;
        // It is asked for by the first name when linking, and by its own when running.
        let lib = shell.create_dir(root.join("lib"))?;
        symlink(&llvm, lib.join("libLLVM.so"))?;
        cmd!(shell, "ln --symbolic {llvm} {lib}").run()?;
        let install = cmd!(shell, "cargo install bpf-linker --version {LINKER} --locked --root {root}");
        Ok(install.env("LLVM_PREFIX", root).run()?)
    })?;
    Ok(directory.join("bin/bpf-linker"))
}
