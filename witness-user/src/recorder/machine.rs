//! Asking systemd's own tools about the machine and its units.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::event::Label;

/// The id of the boot before this one, while no ordinary service, timer or login can have started yet. `None` after
/// that, or if the journal does not know. In a boot that came between, the agent could have run unwatched.
pub fn boot_before() -> Option<Label> {
    machine_is("initializing")?;
    let options = ["--boot=-1", "--lines=1", "--output=json", "--output-fields=_BOOT_ID"];
    let entry: serde_json::Value = serde_json::from_str(&run("journalctl", &options).ok()?).ok()?;
    entry["_BOOT_ID"].as_str()?.parse::<uuid::Uuid>().ok().map(Label::new)
}

/// The machine is on its way down, and has stopped every ordinary service.
pub fn is_going_down() -> bool {
    machine_is("stopping").is_some() && property("basic.target", "ActiveState").is_ok_and(|state| state == "inactive")
}

fn machine_is(state: &str) -> Option<()> {
    std::env::var_os("NOTIFY_SOCKET")?;
    (run("systemctl", &["show", "--value", "--property=SystemState"]).ok()? == state).then_some(())
}

pub fn property(unit: &str, name: &str) -> Result<String> {
    run("systemctl", &["show", "--value", "--property", name, unit])
}

/// Returns its output. If it fails, the error has its first line of complaint.
pub fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let ended = Command::new(program).args(arguments).env_remove("NOTIFY_SOCKET").stdin(Stdio::null()).output();
    let ended = ended.with_context(|| format!("cannot run {program}"))?;
    let (output, complaint) = (String::from_utf8_lossy(&ended.stdout), String::from_utf8_lossy(&ended.stderr));
    ensure!(
        ended.status.success(),
        "`{program} {}` failed: {}",
        arguments.join(" "),
        complaint.lines().next().unwrap_or_default()
    );
    Ok(output.trim().to_owned())
}
