//! The command line: one file a subcommand, and all rendering.

#[cfg(feature = "record")]
mod anchor;
mod bundle;
mod checkpoint;
#[cfg(feature = "record")]
mod config;
#[cfg(feature = "record")]
mod describe;
#[cfg(feature = "record")]
mod doctor;
mod errand;
mod export;
#[cfg(feature = "record")]
mod forget;
#[cfg(any(all(test, feature = "record"), feature = "fuzz"))]
pub mod fuzz;
mod keys;
mod log;
#[cfg(feature = "record")]
mod mcp;
mod options;
mod progress;
#[cfg(feature = "record")]
mod prune;
mod reconcile;
mod render;
mod replay;
mod report;
#[cfg(feature = "record")]
mod resume;
mod rules;
#[cfg(feature = "record")]
mod run;
mod save;
#[cfg(feature = "record")]
mod service;
mod show;
#[cfg(feature = "record")]
mod status;
mod terminal;
mod verify;
mod view;
mod when;
#[cfg(feature = "record")]
mod witnessd;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[cfg(feature = "record")]
pub use witnessd::main as witnessd;

/// Events are made on one thread and freed on another, which took glibc a quarter of all our time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The command could not run: bad usage, no ledger, an unreadable file.
const COULD_NOT_RUN: u8 = 2;

/// Shows and checks what an AI agent's processes did, as the Linux kernel saw it
#[derive(Parser)]
#[command(name = "witness", version)]
#[command(after_help = "Examples:
  witness run -- sh -c 'ls | wc -l'
  sudo witness service install --unit openclaw-gateway.service
  witness log --since yesterday
  witness verify")]
struct Witness {
    #[command(flatten)]
    places: options::Places,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(feature = "record")]
    Run(run::Run),
    #[cfg(feature = "record")]
    #[command(subcommand)]
    Service(service::ServiceCommand),
    Log(log::Log),
    Show(show::Show),
    Report(report::Report),
    Reconcile(reconcile::Reconcile),
    #[cfg(feature = "record")]
    Mcp(mcp::Mcp),
    #[command(subcommand)]
    Rules(rules::RulesCommand),
    #[cfg(feature = "record")]
    Resume(resume::Resume),
    Verify(verify::Verify),
    Replay(replay::Replay),
    Checkpoint(checkpoint::CheckpointCommand),
    #[cfg(feature = "record")]
    Anchor(anchor::Anchor),
    Bundle(bundle::Bundle),
    Export(export::Export),
    #[command(subcommand)]
    Keys(keys::KeysCommand),
    #[cfg(feature = "record")]
    Forget(forget::Forget),
    #[cfg(feature = "record")]
    Prune(prune::Prune),
    #[cfg(feature = "record")]
    Status(status::StatusCommand),
    #[cfg(feature = "record")]
    Doctor(doctor::Doctor),
    #[cfg(feature = "record")]
    #[command(hide = true, name = run::RECORDER_COMMAND)]
    Recorder(run::Recorder),
    #[cfg(feature = "record")]
    #[command(hide = true)]
    Describe(describe::Describe),
}

pub fn witness() -> ExitCode {
    if let Some(ended) = errand::run_if_asked() {
        return ended;
    }
    #[cfg(not(feature = "record"))]
    let Witness { places, command } = Witness::parse();
    #[cfg(feature = "record")]
    let (Witness { places, command }, matches) = match config::parse() {
        Ok(parsed) => parsed,
        Err(error) => return terminal::conclude("witness", Err(error), COULD_NOT_RUN),
    };
    let result = match command {
        #[cfg(feature = "record")]
        Command::Run(run) => return terminal::conclude("witness", run.run(&places), run::OWN_FAILURE),
        #[cfg(feature = "record")]
        Command::Service(service) => service.run(&places, &matches),
        Command::Log(log) => log.run(&places),
        Command::Show(show) => show.run(&places),
        Command::Report(report) => report.run(&places),
        Command::Reconcile(reconcile) => reconcile.run(&places),
        #[cfg(feature = "record")]
        Command::Mcp(mcp) => mcp.run(&places),
        Command::Rules(rules) => rules.run(&places),
        #[cfg(feature = "record")]
        Command::Resume(resume) => resume.run(&places),
        Command::Verify(verify) => verify.run(&places),
        Command::Replay(replay) => replay.run(&places),
        Command::Checkpoint(checkpoint) => checkpoint.run(&places),
        #[cfg(feature = "record")]
        Command::Anchor(anchor) => anchor.run(&places),
        Command::Bundle(bundle) => bundle.run(&places),
        Command::Export(export) => export.run(&places),
        Command::Keys(keys) => keys.run(&places),
        #[cfg(feature = "record")]
        Command::Forget(forget) => forget.run(&places),
        #[cfg(feature = "record")]
        Command::Prune(prune) => prune.run(&places),
        #[cfg(feature = "record")]
        Command::Status(status) => status.run(&places),
        #[cfg(feature = "record")]
        Command::Doctor(doctor) => doctor.run(&places),
        #[cfg(feature = "record")]
        Command::Recorder(recorder) => recorder.run(),
        #[cfg(feature = "record")]
        Command::Describe(describe) => {
            use clap::CommandFactory;
            describe.run([Witness::command(), witnessd::Witnessd::command()])
        }
    };
    terminal::conclude("witness", result, COULD_NOT_RUN)
}
