//! A user with a password, a home, sudo rights and a systemd manager.

use std::path::PathBuf;
use std::process::Command;

use nix::unistd::User;
use witness_tests::{Rig, Run, wait_until};

pub const PASSWORD: &str = "sesame";

pub struct Account<'a> {
    rig: &'a Rig,
    name: &'static str,
    pub uid: u32,
}

impl<'a> Account<'a> {
    pub fn create(rig: &'a Rig, name: &'static str) -> Self {
        let script = r#"useradd -m -G sudo,systemd-journal -s /bin/sh "$0" && echo "$0:$1" | chpasswd -c MD5"#;
        rig.command("sh").args(["-c", script, name, PASSWORD]).succeed();
        Self { rig, name, uid: User::from_name(name).unwrap().unwrap().uid.as_raw() }
    }

    pub fn with_manager(self) -> Self {
        self.rig.command("loginctl").args(["enable-linger", self.name]).succeed();
        wait_until("the user's manager runs", || {
            self.shell("systemctl --user is-system-running").finish().status.success()
        });
        self
    }

    pub fn home(&self) -> PathBuf {
        PathBuf::from("/home").join(self.name)
    }

    /// Runs a script to its end in the user's unit `agent.service`.
    pub fn as_agent(&self, script: &str) {
        let unit = "[Service]\nType=oneshot\nWorkingDirectory=%h\nExecStart=/bin/sh -e %h/script\n";
        if !self.home().join("script").exists() {
            self.install_unit("agent.service", unit);
        }
        std::fs::write(self.home().join("script"), script).unwrap();
        let start = "systemctl --user start agent || { journalctl --user -n 20 >&2; exit 1; }";
        self.shell(start).succeed();
    }

    /// With the binaries under test on its path.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.rig.command("setpriv");
        command.args(["--reuid", self.name, "--regid", self.name, "--init-groups", "sh", "-ec", script]);
        command.env("HOME", self.home()).env("XDG_RUNTIME_DIR", format!("/run/user/{}", self.uid));
        command.env("PATH", "/mnt:/usr/bin:/usr/sbin");
        command
    }

    pub fn install_unit(&self, name: &str, text: &str) {
        let script = r#"mkdir -p ~/.config/systemd/user; printf %s "$1" > ~/.config/systemd/user/"$0""#;
        self.shell(script).args([name, text]).succeed();
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        let script = r#"loginctl disable-linger "$0"; systemctl stop "user@$1.service""#;
        self.rig.command("sh").args(["-c", script, self.name, &self.uid.to_string()]).finish();
    }
}
