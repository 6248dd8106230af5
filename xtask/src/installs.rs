//! Installing with cargo, as a user does: from a git URL, and from the packages that `cargo package` makes.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::setup;

const CRATES: [&str; 3] = ["witness-common", "witness-ebpf", "witness"];

/// Both take what is committed.
pub fn check(shell: &Shell) -> Result<()> {
    let (scratch, url) = (shell.create_temp_dir()?, format!("file://{}", setup::workspace().display()));
    let commit = cmd!(shell, "git rev-parse HEAD").read()?;
    let registry = local_registry(shell, scratch.path())?;
    // Away from the checkout, whose .cargo/config.toml a user does not have.
    let _outside = shell.push_dir(scratch.path());
    let from_git = ["--git", &url, "--rev", &commit];
    let from_packages = ["--config", "source.crates-io.replace-with='packed'", "--config", &registry];
    for (name, source) in [("from-git", from_git), ("from-packages", from_packages)] {
        let (root, target) = (scratch.path().join(name), setup::target().join(name));
        cmd!(shell, "cargo install --locked witness {source...} --root {root} --target-dir {target}").run()?;
        records_and_verifies(shell, &root)?;
    }
    Ok(())
}

/// A directory that stands in for crates.io once our packages are on it. Returns the setting that names it.
fn local_registry(shell: &Shell, scratch: &Path) -> Result<String> {
    let (checkout, registry, version) = (scratch.join("checkout"), scratch.join("registry"), env!("CARGO_PKG_VERSION"));
    cmd!(shell, "git clone --quiet . {checkout}").run()?;
    let _inside = shell.push_dir(&checkout);
    let selection = CRATES.map(|name| format!("--package={name}"));
    cmd!(shell, "cargo package --locked --no-verify --target-dir target {selection...}").run()?;
    cmd!(shell, "cargo vendor --locked --quiet --respect-source-config {registry}").ignore_stdout().run()?;
    for name in CRATES {
        let package = format!("target/package/{name}-{version}.crate");
        cmd!(shell, "tar --extract --file {package} --directory {registry}").run()?;
        let checksum = format!(r#"{{"files":{{}},"package":"{}"}}"#, &cmd!(shell, "sha256sum {package}").read()?[..64]);
        shell.write_file(registry.join(format!("{name}-{version}/.cargo-checksum.json")), checksum)?;
    }
    Ok(format!("source.packed.directory='{}'", registry.display()))
}

fn records_and_verifies(shell: &Shell, root: &Path) -> Result<()> {
    let (ledger, keys) = (root.join("ledger"), root.join("keys"));
    let witness =
        || setup::as_root(shell, root.join("bin/witness")).arg("--ledger").arg(&ledger).arg("--keys").arg(&keys);
    let check = || {
        shell.cmd(root.join("bin/witnessd")).arg("--version").run()?;
        witness().args(["run", "--", "cat", "/etc/os-release"]).ignore_stdout().run()?;
        let events = witness().args(["log", "--json", "--program", "cat"]).read()?;
        ensure!(events.contains("os-release"), "what {} recorded lacks the command", root.display());
        Ok(witness().arg("verify").run()?)
    };
    check().and(setup::as_root(shell, "rm").arg("-rf").args([&ledger, &keys]).run().map_err(Into::into))
}
