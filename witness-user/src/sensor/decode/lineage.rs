//! Which command a process works for.
//!
//! What enters a scope from outside is an agent, unless it is a shell or a common tool. What an agent runs is a
//! command, and all that descends from a command belongs to it. So no command can split itself, or pose as the agent.

use crate::event::{Form, Role, Text};

/// They start agents, and are none.
const MANAGERS: &[&str] = &["systemd", "sshd", "sshd-session", "cron", "crond", "tmux", "screen"];
/// Tools that are scripts, or that people install for themselves.
const TOOLS: &[&str] = &[
    "bundle",
    "cargo",
    "cmake",
    "gem",
    "git",
    "go",
    "gradle",
    "make",
    "mvn",
    "ninja",
    "npm",
    "npm-cli.js",
    "npx",
    "npx-cli.js",
    "pip",
    "pip3",
    "pnpm",
    "poetry",
    "pytest",
    "rustup",
    "uv",
    "yarn",
];
const SYSTEM_PLACES: &[&str] = &["/usr/bin/", "/usr/sbin/", "/usr/lib/", "/usr/libexec/", "/bin/", "/sbin/"];
/// A script below one of these came with its package.
const INSTALLED: &[&str] = &["/node_modules/", "/site-packages/", "/dist/"];

/// What a process's children become when they exec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Each enters as if from outside.
    Manager,
    /// Each is a command, but for its helpers.
    Agent,
    /// It may be an agent behind a shell or a tool, and then the shells that it runs are its commands.
    Nested,
    /// A shell script that entered from outside. It starts an agent, or else is treated as the last.
    Script,
    /// A shell or a tool that no agent ran.
    Outer,
    Command,
}

/// A program, as far as it bears on lineage.
pub struct Program<'a> {
    pub file: &'a Text,
    pub script: Option<&'a Text>,
    pub form: Form,
    /// Its arguments may have been written over, or may not be known.
    pub found_running: bool,
}

/// What a process was before its exec.
pub struct Before<'a> {
    pub standing: Standing,
    pub file: &'a Text,
    /// It is the first process of its command.
    pub leads: bool,
}

pub struct Placed {
    pub standing: Standing,
    pub begins_command: bool,
}

impl Standing {
    pub fn role(self) -> Role {
        if matches!(self, Self::Agent | Self::Nested) { Role::Agent } else { Role::Command }
    }
}

impl Program<'_> {
    fn is_among(&self, names: &[&str]) -> bool {
        let own = self.script.unwrap_or(self.file).file_name();
        names.iter().any(|name| name.as_bytes() == own)
    }

    fn could_be_agent(&self) -> bool {
        let is_system = || SYSTEM_PLACES.iter().any(|place| self.file.bytes().starts_with(place.as_bytes()));
        !self.is_among(TOOLS)
            && match self.form {
                Form::Command | Form::ShellScript => false,
                Form::Inline => self.found_running,
                Form::Script => true,
                Form::Program => self.script.is_some() || !is_system(),
            }
    }

    fn is_helper_of(&self, agent: &Text) -> bool {
        let is_installed = |script: &Text| {
            INSTALLED.iter().any(|place| memchr::memmem::find(&script.without_climbs(), place.as_bytes()).is_some())
        };
        self.file == agent && self.script.map_or(self.found_running, is_installed)
    }

    fn entering(&self) -> Standing {
        match self.form {
            _ if self.is_among(MANAGERS) => Standing::Manager,
            _ if self.could_be_agent() => Standing::Agent,
            Form::ShellScript => Standing::Script,
            _ => Standing::Outer,
        }
    }

    /// `before` is `None` for a process that enters from outside.
    pub fn place(&self, before: Option<Before>, is_handed_off: bool) -> Placed {
        let (begins, stays) = (
            |standing| Placed { standing, begins_command: true },
            |standing| Placed { standing, begins_command: false },
        );
        match before {
            Some(Before { standing: Standing::Command, .. }) => stays(Standing::Command),
            _ if is_handed_off => begins(Standing::Command),
            Some(Before { leads: true, .. }) => stays(self.entering()),
            None | Some(Before { standing: Standing::Manager, .. }) => begins(self.entering()),
            Some(Before { standing: Standing::Agent, file, .. }) if self.is_helper_of(file) => stays(Standing::Agent),
            Some(Before { standing: Standing::Agent, .. }) => begins(Standing::Command),
            Some(Before { standing: Standing::Nested | Standing::Script, .. }) if self.form == Form::Command => {
                begins(Standing::Command)
            }
            Some(Before { standing: Standing::Script, .. }) if self.could_be_agent() => stays(Standing::Agent),
            Some(_) => stays(if self.could_be_agent() { Standing::Nested } else { Standing::Outer }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Before, Program, Standing};
    use crate::event::{Form, Role, Text};

    const NODE: &str = "/usr/bin/node";
    const GATEWAY: (&str, &str, Form) = (NODE, "/opt/agent/dist/index.js", Form::Script);
    const SHELL: (&str, &str, Form) = ("/usr/bin/dash", "", Form::Command);
    const CAT: (&str, &str, Form) = ("/usr/bin/cat", "", Form::Program);

    /// Each program is run by a child of the one before. Gives where commands begin, and the last one's role.
    fn descend(line: &[(&str, &str, Form)]) -> (Vec<usize>, Role) {
        let (mut beginnings, mut parent) = (Vec::new(), None::<(Standing, Text)>);
        for (index, (file, script, form)) in line.iter().enumerate() {
            let (file, script) = (Text::from(*file), Some(Text::from(*script)).filter(|script| !script.is_empty()));
            let before = parent.as_ref().map(|(standing, file)| Before { standing: *standing, file, leads: false });
            let program = Program { file: &file, script: script.as_ref(), form: *form, found_running: false };
            let placed = program.place(before, false);
            beginnings.extend(placed.begins_command.then_some(index));
            parent = Some((placed.standing, file));
        }
        (beginnings, parent.unwrap().0.role())
    }

    #[test]
    fn an_agent_runs_commands_through_its_helpers_however_it_was_started() {
        assert_eq!(descend(&[GATEWAY, GATEWAY]), (vec![0], Role::Agent));
        assert_eq!(descend(&[GATEWAY, GATEWAY, SHELL, CAT]), (vec![0, 2], Role::Command));
        assert_eq!(descend(&[GATEWAY, (NODE, "/home/a/mine.js", Form::Script)]), (vec![0, 1], Role::Command));
        assert_eq!(descend(&[("/usr/bin/dash", "/start.sh", Form::ShellScript), GATEWAY, CAT]).0, [0, 2]);
        assert_eq!(descend(&[SHELL, GATEWAY, SHELL]), (vec![0, 2], Role::Command));
        assert_eq!(descend(&[("/usr/lib/systemd/systemd", "", Form::Program), GATEWAY]), (vec![0, 1], Role::Agent));
    }

    #[test]
    fn a_command_can_neither_split_nor_become_the_agent() {
        assert_eq!(descend(&[GATEWAY, SHELL, GATEWAY, SHELL]), (vec![0, 1], Role::Command));
        assert_eq!(descend(&[GATEWAY, SHELL, GATEWAY]).1, Role::Command);
    }

    #[test]
    fn a_shell_or_a_build_from_outside_is_one_command() {
        assert_eq!(descend(&[SHELL, ("/usr/bin/xargs", "", Form::Program), SHELL, CAT]).0, [0]);
        assert_eq!(descend(&[("/home/a/.cargo/bin/cargo", "", Form::Program), SHELL]).0, [0]);
    }
}
