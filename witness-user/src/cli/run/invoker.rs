//! Under `sudo witness run`, the user who typed it. The command runs as them, and not as root.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist, getppid, setgid, setgroups, setuid};

use crate::plumbing::{sudo_group, sudo_user};

pub struct Invoker {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    environment: BTreeMap<OsString, OsString>,
}

impl Invoker {
    pub fn behind_sudo() -> Result<Option<Self>> {
        let Some(uid) = sudo_user().filter(|_| geteuid().is_root()).map(Uid::from_raw) else { return Ok(None) };
        let user = User::from_uid(uid)?;
        let gid = sudo_group()
            .map(Gid::from_raw)
            .or(user.as_ref().map(|user| user.gid))
            .with_context(|| format!("uid {uid} ran sudo, and has no known group: run `witness run` without sudo"))?;
        let groups = match &user {
            Some(user) => getgrouplist(&CString::new(user.name.clone())?, gid)?,
            None => vec![gid],
        };
        let environment = environment_before_sudo().unwrap_or_else(|| environment_for(user.as_ref()));
        Ok(Some(Self { uid, gid, groups, environment }))
    }

    /// The sudo that started us may have left a ticket with which the command could become root.
    pub fn forget_sudo_ticket(&self) -> Result<()> {
        let mut sudo = Command::new("sudo");
        self.become_user(sudo.arg("-k").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()));
        match sudo.status() {
            Err(error) if error.kind() != ErrorKind::NotFound => bail!("cannot run `sudo -k`: {error}"),
            // It fails for a user whom sudo does not know, and who therefore has no ticket.
            _ => Ok(()),
        }
    }

    pub fn impersonate(&self, command: &mut Command) {
        self.become_user(command.env_clear().envs(&self.environment));
    }

    fn become_user(&self, command: &mut Command) {
        let (uid, gid, groups) = (self.uid, self.gid, self.groups.clone());
        let drop_root = move || Ok(setgroups(&groups).and_then(|()| setgid(gid)).and_then(|()| setuid(uid))?);
        // SAFETY: the closure makes only system calls, which are safe between fork and exec.
        unsafe { command.pre_exec(drop_root) };
    }
}

/// sudo resets the environment that it passes on, and still holds the one that it was given.
fn environment_before_sudo() -> Option<BTreeMap<OsString, OsString>> {
    let parent = std::path::Path::new("/proc").join(getppid().to_string());
    let is_sudo = parent.join("exe").read_link().ok()?.file_name()?.as_bytes().starts_with(b"sudo");
    let variables = std::fs::read(parent.join("environ")).ok().filter(|_| is_sudo)?;
    let pair = |variable: &[u8]| {
        let (name, value) = variable.split_at(memchr::memchr(b'=', variable)?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    };
    Some(variables.split(|byte| *byte == 0).filter_map(pair).collect())
}

/// Ours, less what makes it root's. This is for a root shell that sudo started.
fn environment_for(user: Option<&User>) -> BTreeMap<OsString, OsString> {
    let mut environment: BTreeMap<_, _> = std::env::vars_os().collect();
    environment.retain(|name, _| !name.as_bytes().starts_with(b"SUDO_"));
    if let Some(user) = user {
        let name = OsStr::new(&user.name);
        let own =
            [("HOME", user.dir.as_os_str()), ("SHELL", user.shell.as_os_str()), ("USER", name), ("LOGNAME", name)];
        environment.extend(own.map(|(variable, value)| (variable.into(), value.to_owned())));
    }
    environment
}
