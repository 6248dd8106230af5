//! Programs that Debian 12 lacks, as conda-forge builds them.

use std::env::consts::ARCH;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::setup;

const CHANNEL: &str = "https://conda.anaconda.org/conda-forge";

/// None needs any other of conda's packages.
pub struct Package {
    platform: &'static str,
    name: &'static str,
    sha256: &'static str,
}

/// The S3 server that the tests write to.
pub const SEAWEEDFS: Package = Package {
    platform: "linux-64",
    name: "seaweedfs-4.18-hfc2019e_0",
    sha256: "9267bfd6eaa3b3c0fd8278f28cca98b8f63c8593b1ab02b309aad26043445288",
};
pub const CARGO_DENY: Package = Package {
    platform: "linux-64",
    name: "cargo-deny-0.19.0-hb17b654_0",
    sha256: "2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8",
};
pub const OPENSEARCH: Package = Package {
    platform: "noarch",
    name: "opensearch-3.5.0-hd8ed1ab_0",
    sha256: "e53a821b1dde61e93effdc9db32baa3e9d567d8523c31ef9ec74740aef85f740",
};
pub const JAVA: Package = Package {
    platform: "linux-64",
    name: "openjdk-25.0.2-ha668962_0",
    sha256: "3825a4c84676a8a5cc23b397a2911e4efa4a805daf2af764153bd904e142ec41",
};

impl Package {
    /// The directory that it is unpacked in.
    pub fn install(&self, shell: &Shell) -> Result<PathBuf> {
        let Self { platform, name, sha256 } = self;
        ensure!(ARCH == "x86_64", "{name} is pinned only for x86_64: add a build for {ARCH} to {}", file!());
        setup::cached(shell, name, |directory| {
            setup::packages(shell, &["ca-certificates", "curl", "unzip", "zstd"])?;
            let (scratch, url) = (shell.create_temp_dir()?, format!("{CHANNEL}/{platform}/{name}.conda"));
            let _inside = shell.push_dir(scratch.path());
            cmd!(shell, "curl --fail --silent --show-error --location --retry 3 --remote-name {url}").run()?;
            cmd!(shell, "sha256sum --check --quiet")
                .stdin(format!("{sha256}  {name}.conda\n"))
                .run()
                .with_context(|| format!("{url} is not the pinned package: try again"))?;
            cmd!(shell, "unzip -q {name}.conda").run()?;
            Ok(cmd!(shell, "tar --extract --file pkg-{name}.tar.zst --directory {directory}").run()?)
        })
    }
}
