//! `witness run`

mod environment;
mod invoker;
mod launch;
mod supervise;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Args;

pub use launch::{RECORDER_COMMAND, Recorder};

use super::options::{Places, Recording};
use super::render::counted;
use super::terminal::{self, say};
use super::view::{Length, View};
use crate::event::Text;
use crate::recorder::attend::{Finished, News, Ready};
use crate::recorder::wire::{self, Answer};
use crate::story::Filter;
use invoker::Invoker;
use supervise::Supervisor;

/// As `env` and `timeout` exit, so that no status of the command's own is mistaken for one of these.
pub const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Record one command and all that descends from it
#[derive(Args)]
#[command(after_help = "The command runs as you, with your terminal and environment, and its exit status is passed on.
It does not get the variables of the webhook and the anchors, nor the archive's credentials.
Only the recorder gets root, through sudo. If nothing could be recorded, the command is not run and the status is 125.

Example:
  witness run -- sh -c 'ls | wc -l'")]
pub struct Run {
    /// Do not print what the command did
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    recording: Recording,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let recorder = launch::recorder()?;
        let settings = self.recording.settings(places)?;
        wire::send(&recorder, &settings)?;
        let ready: Ready = answered(wire::receive(&recorder).ok())?;

        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env_remove("WITNESS_CLAIMS_SOCKET");
        command.envs(settings.claims_socket.as_ref().map(|path| ("AGENTRECEIPTS_SOCKET", path)));
        if let Some(invoker) = Invoker::behind_sudo()? {
            invoker.forget_sudo_ticket()?;
            invoker.impersonate(&mut command);
        }
        environment::withhold(&mut command, &settings)?;
        let supervisor = Supervisor::new()?;
        let child = supervisor.spawn(command, &recorder);
        let (ended, finished) = std::thread::scope(|threads| {
            let listener = threads.spawn(|| listen(&recorder));
            let ended = child.map(|child| supervisor.wait(&child));
            recorder.shutdown(Shutdown::Write).ok();
            (ended, listener.join().expect("listening does not panic"))
        });
        drop(supervisor);

        let ended = match ended {
            Ok(ended) => ended?,
            Err(error) => {
                finished?;
                say("witness", format_args!("cannot run {}: {error}", Text::from(self.command[0].as_encoded_bytes())));
                return Ok(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }.into());
            }
        };
        // From here on the command has run, so its status stands whatever else goes wrong.
        if !self.quiet
            && let Err(error) = terminal::unless_closed(report(places, &ready))
        {
            say("witness", format_args!("{error:#}"));
        }
        match finished {
            Ok(Finished { running: 0, behind }) => behind.iter().for_each(|line| say("witness", line)),
            Ok(Finished { running, .. }) => {
                let left = counted(running as u64, "process");
                say("witness", format_args!("{left} still running; recorder {} goes on until none is", ready.recorder));
            }
            Err(error) => say("witness", format_args!("the record is incomplete: {error:#}")),
        }
        Ok(ended.pass_on())
    }
}

fn answered<T>(answer: Option<Answer<T>>) -> Result<T> {
    answer.context("the recorder ended without a word")?.map_err(anyhow::Error::msg)
}

fn listen(recorder: &UnixStream) -> Result<Finished> {
    let mut news = serde_json::Deserializer::from_reader(recorder).into_iter();
    loop {
        match answered(news.next().and_then(Result::ok))? {
            News::Paused => say("witness", "the charter has paused the command until `sudo witness resume`"),
            News::Finished(finished) => return Ok(finished),
        }
    }
}

fn report(places: &Places, ready: &Ready) -> Result<()> {
    let mut reading = places.reading(false)?;
    reading.segments.retain(|segment| *segment >= ready.first_segment);
    reading.filter = Filter { scopes: vec![ready.scope.clone()], ..Filter::default() };
    let (mut output, view) = (terminal::stderr(), View::read(&reading, Length::Fitting, false)?);
    view.write(&mut output)?;
    output.flush()?;
    view.teller.discloser.explain(places);
    view.story.damage.map_or(Ok(()), Err)
}
