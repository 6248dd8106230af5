//! The public test data and the OpenClaw rig, which are no part of the project.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::setup::{self, assignment};

pub const NO_RIG: &str = "the OpenClaw rig is part of the shared test data: set WITNESS_SHARED";
/// Where the rig installs OpenClaw. Its throwaway user must be able to reach it.
const OPENCLAW_WORK: &str = "/var/tmp/witness-openclaw";

pub fn data() -> Result<Option<PathBuf>> {
    let named = env::var_os("WITNESS_SHARED");
    let path = setup::workspace().join(named.as_deref().unwrap_or("../shared".as_ref()));
    let found = path.join("vectors").is_dir();
    ensure!(found || named.is_none(), "WITNESS_SHARED names {}, which has no test data", path.display());
    Ok(found.then(|| path.canonicalize()).transpose()?)
}

/// Returns the variables that lead to it.
pub fn install_openclaw(shell: &Shell, shared: &Path) -> Result<[OsString; 2]> {
    setup::packages(shell, &["curl", "git", "iproute2", "procps", "python3"])?;
    cmd!(shell, "{shared}/openclaw/rig/setup.sh {OPENCLAW_WORK}").run()?;
    Ok([assignment("WITNESS_SHARED", shared), assignment("WITNESS_OPENCLAW", OPENCLAW_WORK)])
}
