//! An agent's questions about its own record. Each is recorded, and then answered by a process of its own, so that
//! no question can take memory or time from the recorder.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::settings::os_path;
use super::wire::{Answer, send};
use super::{Settings, privileges};
use crate::claims::Inbox;
use crate::event::{Label, Parameters, words};

/// The only argument with which either binary answers an inquiry.
pub const ARGUMENT: &str = "--answer";
pub const PATIENCE_SECONDS: u32 = 30;

words! {
    Tool {
        /// The server has started. It is then no unclaimed command.
        Connect = "connect",
        Query = "query",
        Show = "show",
        Verify = "verify",
    }
}

#[derive(Serialize, Deserialize)]
pub struct Inquiry {
    pub tool: Tool,
    #[serde(deserialize_with = "crate::event::json::deserialize")]
    pub arguments: Value,
}

/// `None` for a caller that is in none of the recorder's scopes.
pub type Reply = Option<Answer<Value>>;

/// What the answering process is given. The scope is the recorder's word, and not the caller's.
#[derive(Serialize, Deserialize)]
pub struct Errand {
    #[serde(with = "os_path")]
    pub ledger: PathBuf,
    #[serde(with = "os_path")]
    pub keys: PathBuf,
    pub scope: Label,
    pub inquiry: Inquiry,
}

pub struct Inquiries {
    inbox: Inbox,
    ledger: PathBuf,
    keys: PathBuf,
    turn: Mutex<()>,
}

impl Inquiries {
    pub fn new(inbox: Inbox, settings: &Settings) -> Self {
        Self { inbox, ledger: settings.ledger.clone(), keys: settings.keys.clone(), turn: Mutex::default() }
    }

    pub fn is_from_a_scope(&self, client: &UnixStream) -> bool {
        self.inbox.identify(client).is_some()
    }

    pub fn reply(&self, client: &UnixStream, inquiry: Inquiry) -> Result<()> {
        crate::claims::give_way();
        let Some(actor) = self.inbox.identify(client) else { return send(client, &Reply::None) };
        let answer = || {
            let _its_turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
            let input = serde_json::from_str(&inquiry.arguments.to_string()).unwrap_or_default();
            let is_recorded =
                self.inbox.query(&actor, Label::new(inquiry.tool), &Parameters { input, ..Parameters::default() });
            ensure!(is_recorded, "this scope has asked too much, or the recorder is stopping: try again later");
            if inquiry.tool == Tool::Connect {
                return Ok(Value::Null);
            }
            let (ledger, keys) = (self.ledger.clone(), self.keys.clone());
            run(&Errand { ledger, keys, scope: actor.scope.clone(), inquiry })
        };
        send(client, &Reply::Some(answer().map_err(|error| format!("{error:#}"))))
    }
}

fn run(errand: &Errand) -> Result<Value> {
    let mut child = Command::new("/proc/self/exe");
    child.arg0("witness-answer").arg(ARGUMENT).env_clear().env("RAYON_NUM_THREADS", "1");
    let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let sent = child.stdin.take().expect("it is piped").write_all(&serde_json::to_vec(errand)?);
    let ended = child.wait_with_output()?;
    ensure!(ended.status.signal() != Some(libc::SIGALRM), "that took over {PATIENCE_SECONDS} s: ask about less");
    let answer = sent.ok().and_then(|()| serde_json::from_slice::<Answer<Value>>(&ended.stdout).ok());
    answer.context("the ledger could not be read")?.map_err(anyhow::Error::msg)
}

/// The answering process's own side.
pub fn serve(answer: fn(Errand) -> Result<Value>) -> Result<()> {
    // SAFETY: it takes no memory. Its signal ends the process.
    unsafe { libc::alarm(PATIENCE_SECONDS) };
    privileges::keep_only(CapabilitySet::DAC_READ_SEARCH)?;
    let mut errand = Vec::new();
    std::io::stdin().read_to_end(&mut errand)?;
    let answer: Answer<Value> = answer(serde_json::from_slice(&errand)?).map_err(|error| format!("{error:#}"));
    Ok(serde_json::to_writer(std::io::stdout(), &answer)?)
}
