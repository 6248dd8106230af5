//! Standard output for data, standard error for talk.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Result;

use crate::event::Label;
use crate::rules::Risk;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

pub fn risk_style(risk: Risk) -> Style {
    match risk {
        Risk::Low => Style::new(),
        Risk::Medium => WARNING,
        Risk::High | Risk::Critical => BAD,
    }
}

/// A buffered stream that keeps or strips colour, following the terminal and `NO_COLOR`.
pub type Output = BufWriter<AutoStream<Box<dyn Write>>>;

fn output(stream: Box<dyn Write>, colour: ColorChoice) -> Output {
    BufWriter::with_capacity(64 << 10, AutoStream::new(stream, colour))
}

pub fn stdout() -> Output {
    output(Box::new(io::stdout().lock()), AutoStream::choice(&io::stdout()))
}

/// For JSON, which has no colour to strip.
pub fn raw_stdout() -> Output {
    output(Box::new(io::stdout().lock()), ColorChoice::AlwaysAnsi)
}

pub fn stdout_for(is_json: bool) -> Output {
    if is_json { raw_stdout() } else { stdout() }
}

#[cfg(feature = "record")]
pub fn stderr() -> Output {
    output(Box::new(io::stderr()), AutoStream::choice(&io::stderr()))
}

/// One line on standard error, whatever the message holds. A closed stream is no reason to stop.
pub fn say(program: &str, message: impl Display) {
    let _closed = io::stderr().write_all(format!("{program}: {}\n", Label::new(message)).as_bytes());
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Forgives a closed pipe, for a command whose exit code still matters.
pub fn unless_closed(result: Result<()>) -> Result<()> {
    result.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
}

/// After a reading that showed all it could.
pub fn after_damage(damage: Option<anyhow::Error>) -> ExitCode {
    damage.map_or(ExitCode::SUCCESS, |damage| {
        say("witness", format_args!("{damage:#}"));
        ExitCode::FAILURE
    })
}

pub fn conclude(program: &str, result: Result<ExitCode>, failure: u8) -> ExitCode {
    result.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        say(program, format_args!("{error:#}"));
        failure.into()
    })
}
