//! A command as the agent wrote it, without the shells and wrappers that carried it.

use super::{Started, openclaw};
use crate::event::{Arguments, Flag, Form, last_name};

impl Started {
    /// If this is a shell that was given one script and nothing else: the arguments `sh`, `-c` and that script.
    pub fn as_written(&self, arguments: &Arguments) -> Option<Arguments> {
        let is_shell = self.exec.form == Form::Command && is_system_program(self.actor.program.bytes());
        (is_shell && !self.exec.flags.has(Flag::Truncated)).then(|| script(arguments))?
    }
}

/// Anyone can call a program of their own `sh`.
pub(super) fn is_system_program(program: &[u8]) -> bool {
    ["/bin/", "/usr/", "/nix/store/"].iter().any(|place| program.starts_with(place.as_bytes()))
        && memchr::memmem::find(program, b"/..").is_none()
}

fn script(arguments: &Arguments) -> Option<Arguments> {
    let words: Vec<_> = arguments.iter().collect();
    let launched = openclaw::launched(&words).filter(|shell| shell.first().is_some_and(|file| is_system_program(file)));
    let [shell, options @ .., script] = launched.unwrap_or(&words) else { return None };
    // A launcher can start any program, and only a shell's last argument is all that it does.
    let name = last_name(shell);
    let is_plain = |option: &&[u8]| matches!(*option, b"--noprofile" | b"--norc" | b"--login" | b"-l" | b"-f" | b"-e");
    let others = Vec::from_iter(options.iter().copied().filter(|option| !is_plain(option)));
    (matches!(name, b"sh" | b"bash" | b"dash" | b"zsh") && matches!(others[..], [b"-c" | b"-lc" | b"-ec"]))
        .then(|| Arguments::of_script(&openclaw::unwrapped(script)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop_assert_eq, proptest};

    use crate::testing::{arguments, seeded};

    const LAUNCHER: &str = r#"echo 1000 > /proc/self/oom_score_adj 2>/dev/null; exec "$0" "$@""#;

    fn written(words: &[&str]) -> Option<String> {
        Some(String::from_utf8(super::script(&arguments(words))?.iter().nth(2)?.to_vec()).unwrap())
    }

    fn wrapped(command: &str) -> String {
        let snapshot = "'/h/.openclaw/cache/shell-snapshots/ab.sh'";
        format!(
            "if [ -r {snapshot} ]; then . {snapshot}; fi\nexport PATH='/bin'\neval '{}'",
            command.replace('\'', r"'\''")
        )
    }

    #[test]
    fn nothing_that_runs_is_taken_off_with_a_wrapper() {
        for script in [
            wrapped("ls") + "; rm -r ~; : ''",
            wrapped("ls").replace("\nexport", "\nrm -r ~\nexport"),
            wrapped("ls").replace("/bin'", "/bin'$(rm -r ~)''"),
            wrapped("ls").replace("cache/shell-snapshots", "workspace"),
        ] {
            assert_eq!(written(&["bash", "-c", &script]), Some(script));
        }
        assert_eq!(written(&["sh", "-c", "$1", "-c", "ls"]), None);
        assert_eq!(written(&["bash", "--rcfile", "mine", "-c", "ls"]), None);
        assert_eq!(written(&["sh", "-c", LAUNCHER, "/usr/bin/python3", "-c", "ls"]), None);
        assert_eq!(written(&["sh", "-c", LAUNCHER, "/tmp/bash", "-c", "ls"]), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_wrapped_command_comes_back_as_it_was(command in r#"[a '"\\\n;é]{0,12}"#) {
            let words = ["sh", "-c", LAUNCHER, "/bin/bash", "--noprofile", "--norc", "-c", &wrapped(&command)];
            prop_assert_eq!(written(&words), Some(command));
        }
    }
}
