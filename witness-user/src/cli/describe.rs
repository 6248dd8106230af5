//! `witness describe`: the manual pages and the shell completions, for whoever packages Witness.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_complete::Shell;

/// Where each shell looks for them, and what goes before and after a command's name there.
const COMPLETIONS: [(Shell, &str, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "", ""),
    (Shell::Zsh, "zsh/vendor-completions", "_", ""),
    (Shell::Fish, "fish/vendor_completions.d", "", ".fish"),
];

#[derive(Args)]
pub struct Describe {
    /// Such as /usr/local/share
    share: PathBuf,
}

impl Describe {
    pub fn run(self, commands: [Command; 2]) -> Result<ExitCode> {
        let written = commands.into_iter().try_for_each(|command| self.write(command));
        written.map(|()| ExitCode::SUCCESS).with_context(|| format!("cannot write to {}", self.share.display()))
    }

    fn write(&self, mut command: Command) -> std::io::Result<()> {
        let make = |directory| fs::create_dir_all(self.share.join(directory)).map(|()| self.share.join(directory));
        clap_mangen::generate_to(command.clone(), make("man/man1")?)?;
        let name = command.get_name().to_owned();
        COMPLETIONS.iter().try_for_each(|(shell, directory, before, after)| {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut command, &name, &mut script);
            fs::write(make(directory)?.join(format!("{before}{name}{after}")), script)
        })
    }
}
