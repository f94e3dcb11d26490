//! The `inferometer` command. Each subcommand has a file of its own.

mod completions;
mod connect;
#[cfg(target_os = "linux")]
mod cpu_events;
#[cfg(target_os = "linux")]
mod detached;
mod doctor;
mod endpoint;
mod explain;
mod gpus;
mod heap;
mod incidents;
mod inherited;
mod output;
#[cfg(target_os = "linux")]
mod own_exporter;
#[cfg(test)]
mod reference;
mod replay;
mod report;
mod run;
mod running;
mod serve;
#[cfg(target_os = "linux")]
mod silence;
mod trace_files;
mod variables;
mod vllm;

use std::{io, process::ExitCode};

use clap::Parser;

pub use report::fuzzing;

/// Tells when a language model server got slower, and why. Start with `inferometer run -- vllm serve MODEL`.
#[derive(Parser)]
#[command(name = "inferometer", version, after_long_help = variables::help())]
enum Command {
    Serve(serve::Serve),
    Run(run::Run),
    Incidents(incidents::IncidentsCommand),
    Report(report::ReportCommand),
    Explain(explain::ExplainCommand),
    Replay(replay::Replay),
    Doctor(doctor::Doctor),
    Completions(completions::Completions),
}

/// Runs the command that the process's arguments give.
pub fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(false)
        // Its report of a closed stderr goes to stderr, and panics.
        .log_internal_errors(false)
        .init();

    let result = match command {
        #[cfg(target_os = "linux")]
        Command::Serve(serve) if own_exporter::is_this_process() => own_exporter::serve(&serve),
        Command::Serve(serve) => serve.run(),
        Command::Run(run) => run.run(),
        Command::Incidents(incidents) => incidents.run(),
        Command::Report(report) => report.run(),
        Command::Explain(explain) => explain.run(),
        Command::Replay(replay) => replay.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Completions(completions) => completions.run(),
    };
    result.unwrap_or_else(|error| {
        output::remark("error", &error.to_string());
        ExitCode::FAILURE
    })
}
