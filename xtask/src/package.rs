//! `cargo xtask package`: a .deb and a tarball.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::architecture::Architecture;
use crate::binaries::Binaries;
use crate::setup;

const PROGRAMS: [&str; 2] = ["witness", "witnessd"];
const UNITS: [&str; 2] = ["witnessd.service", "witness-anchor.service"];
const DOCUMENTS: [&str; 7] =
    ["README.md", "ARCHITECTURE.md", "CHANGELOG.md", "LICENSE-MIT", "LICENSE-APACHE", "docs", "examples"];
const DESCRIPTION: &str = "Record what an AI agent's processes do, as signed receipts
 Witness watches an agent's cgroup from the Linux kernel with eBPF, classifies
 what its processes do, and signs and chains the result. Everything is on the
 record, or the record says what was missed.";

#[derive(Args)]
pub struct Package {
    /// By default this machine's
    #[arg(long, value_enum, default_value_t = Architecture::OWN)]
    arch: Architecture,
}

impl Package {
    pub fn run(&self, shell: &Shell) -> Result<()> {
        let binaries = Binaries::for_release(shell, self.arch)?;
        let packed = pack(shell, &binaries, self.arch, &setup::target().join("dist"))?;
        println!("{}\n{}", packed.deb.display(), packed.tarball.display());
        Ok(())
    }
}

struct Packed {
    deb: PathBuf,
    tarball: PathBuf,
}

fn pack(shell: &Shell, binaries: &Binaries, architecture: Architecture, output: &Path) -> Result<Packed> {
    let (version, debian) = (env!("CARGO_PKG_VERSION"), architecture.debian());
    let (scratch, output) = (shell.create_temp_dir()?, shell.create_dir(output)?);
    let (root, name) = (scratch.path().join("root"), format!("witness-{version}-linux-{debian}"));
    let prefix = shell.create_dir(root.join("usr"))?;
    fill(shell, binaries, architecture, &prefix)?;

    let packed = Packed {
        deb: output.join(format!("witness_{version}_{debian}.deb")),
        tarball: output.join(format!("{name}.tar.gz")),
    };
    // `witness service install` writes the units for wherever the tarball's programs end up.
    let (Packed { deb, tarball }, rename) = (&packed, format!("--transform=s,^usr,{name},"));
    cmd!(shell, "chmod -R u=rwX,go=rX {root}").run()?;
    cmd!(shell, "tar --create --gzip --sort=name --owner=0 --group=0 {rename} -f {tarball} -C {root} usr").run()?;

    let units = shell.create_dir(root.join("lib/systemd/system"))?;
    UNITS.iter().try_for_each(|unit| shell.copy_file(Path::new("witness-user/service").join(unit), &units))?;
    let kilobytes = cmd!(shell, "du --summarize --apparent-size {root}").read()?;
    let control = format!(
        "Package: witness\nVersion: {version}\nArchitecture: {debian}\nMaintainer: The Witness project\n\
         Section: admin\nPriority: optional\nInstalled-Size: {}\nDepends: libc6 (>= {}), libgcc-s1, passwd\n\
         Recommends: ca-certificates\nDescription: {DESCRIPTION}\n",
        kilobytes.split_whitespace().next().unwrap_or_default(),
        least_glibc(shell, architecture, &prefix.join("bin"))?,
    );
    shell.write_file(root.join("DEBIAN/control"), control)?;
    shell.read_dir("xtask/debian")?.iter().try_for_each(|script| shell.copy_file(script, root.join("DEBIAN")))?;
    cmd!(shell, "chmod -R u=rwX,go=rX {root}").run()?;
    cmd!(shell, "dpkg-deb --root-owner-group -Zzstd -z9 --build {root} {deb}").run()?;
    Ok(packed)
}

/// What goes under /usr or /usr/local.
fn fill(shell: &Shell, binaries: &Binaries, architecture: Architecture, prefix: &Path) -> Result<()> {
    let (bin, share) = (shell.create_dir(prefix.join("bin"))?, prefix.join("share"));
    for name in PROGRAMS {
        let (strip, built, stripped) = (architecture.tool("strip"), binaries.program(name)?, bin.join(name));
        cmd!(shell, "{strip} -o {stripped} {built}").run()?;
    }
    let native = (architecture != Architecture::OWN).then(|| Binaries::programs_only(shell)).transpose()?;
    let (witness, manual) = (native.as_ref().unwrap_or(binaries).program("witness")?, share.join("man"));
    cmd!(shell, "{witness} describe {share}").run()?;
    cmd!(shell, "gzip --best --no-name --recursive {manual}").run()?;

    let documents = shell.create_dir(share.join("doc/witness"))?;
    cmd!(shell, "cp --recursive {DOCUMENTS...} witness-ebpf/LICENSE-GPL witness-user/service {documents}").run()?;
    shell.remove_path(documents.join("examples/__pycache__"))?;
    Ok(shell.write_file(documents.join("copyright"), copyright(shell, architecture)?)?)
}

/// The latest version of glibc that the programs' symbols name.
fn least_glibc(shell: &Shell, architecture: Architecture, bin: &Path) -> Result<String> {
    let (objdump, programs) = (architecture.tool("objdump"), shell.read_dir(bin)?);
    let headers = cmd!(shell, "{objdump} --private-headers {programs...}").read()?;
    let minors = headers.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_2.")?.parse::<u32>().ok());
    Ok(format!("2.{}", minors.max().context("the programs name no version of glibc")?))
}

/// The notices of the libraries that are built in. Each text stands once, under all who use it.
fn copyright(shell: &Shell, architecture: Architecture) -> Result<String> {
    let (target, format) = (architecture.rust(), "{p}");
    let tree =
        cmd!(shell, "cargo tree --locked -p witness -e normal --target {target} --prefix none -f {format}").read()?;
    let metadata: Value = serde_json::from_str(
        &cmd!(shell, "cargo metadata --locked --format-version 1 --filter-platform {target}").read()?,
    )?;
    let mut users = BTreeMap::<String, Vec<String>>::new();
    for package in metadata["packages"].as_array().into_iter().flatten().filter(|it| !it["source"].is_null()) {
        let text = |field: &str| package[field].as_str().unwrap_or_default();
        let name = format!("{} v{}", text("name"), text("version"));
        if !tree.lines().any(|line| line.trim_end_matches(" (*)") == name) {
            continue;
        }
        let is_notice = |path: &PathBuf| {
            let file = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            ["LICEN", "COPYING", "NOTICE"].iter().any(|start| file.starts_with(start))
        };
        let files = shell.read_dir(Path::new(text("manifest_path")).with_file_name(""))?;
        let mut notices = Vec::from_iter(files.into_iter().filter(is_notice).flat_map(|file| shell.read_file(file)));
        notices.extend(notices.is_empty().then(|| format!("The licence is {}.\n", text("license"))));
        notices.into_iter().for_each(|notice| users.entry(notice).or_default().push(name.clone()));
    }
    let ours = "Witness is under LICENSE-MIT or LICENSE-APACHE, at your option, and its probes also under LICENSE-GPL.\n\
                These libraries are built into it.\n";
    let theirs = users.iter().map(|(notice, names)| format!("\n==== {} ====\n\n{notice}", names.join(", ")));
    Ok([ours.to_owned()].into_iter().chain(theirs).collect())
}

/// `witness.tar.gz`, `witness.deb`, and two later versions of that: `same-probes.deb` and `other-probes.deb`.
pub fn pack_for_guest(shell: &Shell, binaries: &Binaries, output: &Path) -> Result<()> {
    let scratch = shell.create_temp_dir()?;
    let Packed { deb, tarball } = pack(shell, binaries, Architecture::OWN, scratch.path())?;
    let root = scratch.path().join("root");
    shell.copy_file(tarball, output.join("witness.tar.gz"))?;
    shell.copy_file(&deb, output.join("witness.deb"))?;
    cmd!(shell, "dpkg-deb --raw-extract {deb} {root}").run()?;
    let repack = |name: &str| {
        let (control, deb) = (root.join("DEBIAN/control"), output.join(name));
        shell.write_file(&control, shell.read_file(&control)?.replace("\nArchitecture:", "+1\nArchitecture:"))?;
        anyhow::Ok(cmd!(shell, "dpkg-deb --root-owner-group -Zzstd -z1 --build {root} {deb}").run()?)
    };
    repack("same-probes.deb")?;
    // A byte of the ELF header's padding makes them other probes, as far as a recorder can tell.
    let probes = shell.read_binary_file("witness-ebpf/probes.o")?;
    for program in PROGRAMS.map(|name| root.join("usr/bin").join(name)) {
        let mut bytes = shell.read_binary_file(&program)?;
        let at = bytes.windows(probes.len()).position(|part| part == probes).context("the probes are not built in")?;
        bytes[at + 15] = 1;
        shell.write_file(&program, bytes)?;
    }
    repack("other-probes.deb")
}
