//! Answers prompts with a real language model, instrumented as an inference server would be.

mod chat;
mod checkpoint;
mod download;
mod engine;
mod llama;
mod ops;
mod options;
mod processor;

use std::fmt;
use std::io::{self, Write, stdout};
use std::path::Path;
use std::process::{self, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use inferometer_recorder::{self as recorder, EventLog, Identity};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;

use crate::checkpoint::Checkpoint;
use crate::engine::Engine;
use crate::ops::{Ops, Slowdown};
use crate::options::Options;

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let checkpoint = Checkpoint::choose(options.model.as_deref(), options.random_weights);
    recorder::identify(
        Identity::default()
            .with_service(env!("CARGO_PKG_NAME"))
            .with_version(env!("CARGO_PKG_VERSION"))
            .with_model(&checkpoint.name()),
    );
    if options.slow_steps {
        recorder::trace_slow_steps(recorder::SlowSteps::default());
    }
    let signals = Signals::new([SIGUSR1])?;
    let exporter = if options.send {
        recorder::start();
        None
    } else {
        Some(inferometer::embed(&options.listen)?)
    };
    let event_log = open_log(options).transpose()?;
    if let Some(exporter) = &exporter {
        let address = exporter.local_addr();
        writeln!(stdout(), "metrics: http://{address}/metrics")?;
    }

    let slowdown = options.slow_op.map(|op| {
        eprintln!("`kill -USR1 {}` slows {op} down, and back", process::id());
        Slowdown::new(op, options.slow_factor)
    });
    if options.nvtx && !recorder::emit_nvtx() {
        eprintln!("--nvtx has no effect outside a profiler such as `nsys profile`");
    }
    let processor = options.processor()?;
    let ops = Ops::new(processor.clone(), slowdown.clone());
    let engine = checkpoint.load(ops.stalling_every(options.stall_every))?;

    // SIGINT is caught only from here on, so that Ctrl-C ends a download at once.
    signals.add_signal(SIGINT)?;
    signals.add_signal(SIGTERM)?;
    let mut controls = Controls {
        signals,
        slowdown,
        stopping: false,
    };

    #[cfg(target_os = "linux")]
    options.hotspots.map_or(Ok(()), recorder::start_sampling)?;
    let totals = answer_prompts(&engine, options, &mut controls)?;
    processor.finish();
    #[cfg(target_os = "linux")]
    recorder::stop_sampling();
    writeln!(stdout(), "\ntotals: {totals}")?;
    controls.wait_for_stop();

    let logged = event_log.map_or(Ok(()), EventLog::close);
    let report = recorder::report();
    if options.json {
        writeln!(stdout(), "\nreport: {}", serde_json::to_string(&report)?)?;
    } else {
        writeln!(stdout(), "\n{report}")?;
    }
    if let Some(exporter) = exporter {
        exporter.shutdown();
    }
    logged.context("the event log is incomplete")
}

fn open_log(options: &Options) -> Option<io::Result<EventLog>> {
    match &options.event_log {
        Some(path) if path == Path::new("-") => Some(EventLog::to_stderr()),
        Some(path) => Some(EventLog::to_file(path)),
        None => options.trace.as_ref().map(EventLog::to_trace_file),
    }
}

fn answer_prompts(engine: &Engine, options: &Options, controls: &mut Controls) -> Result<Totals> {
    let mut totals = Totals::default();
    let mut out = stdout();
    let prompts = chat::prompts().cycle();
    for prompt in prompts.take(options.requests.unwrap_or(usize::MAX)) {
        if controls.should_stop() {
            break;
        }
        writeln!(out, "\n> {prompt}")?;
        let mut reply = engine.reply(prompt, options.max_tokens)?;
        totals.requests += 1;
        totals.input_tokens += reply.input_tokens();
        while let Some(text) = reply.next_token()? {
            totals.output_tokens += 1;
            write!(out, "{text}")?;
            out.flush()?;
            if controls.should_stop() {
                break;
            }
        }
        writeln!(out)?;
    }
    Ok(totals)
}

/// What was generated, counted apart from the recorder so that the two can be compared.
#[derive(Default)]
struct Totals {
    requests: usize,
    input_tokens: usize,
    output_tokens: usize,
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::json!({
            "requests": self.requests,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
        });
        write!(f, "{json}")
    }
}

/// Signals, acted on between tokens.
struct Controls {
    signals: Signals,
    slowdown: Option<Slowdown>,
    stopping: bool,
}

impl Controls {
    fn should_stop(&mut self) -> bool {
        self.signals.pending().for_each(|signal| self.obey(signal));
        self.stopping
    }

    fn wait_for_stop(&mut self) {
        if !self.stopping {
            eprintln!("the metrics stay up; Ctrl-C prints the report");
        }
        while !self.stopping {
            self.signals.wait().for_each(|signal| self.obey(signal));
        }
    }

    fn obey(&mut self, signal: i32) {
        match (signal, &self.slowdown) {
            (SIGUSR1, Some(slowdown)) => {
                slowdown.toggle();
                eprintln!("\nslowdown: {slowdown}");
            }
            (SIGUSR1, None) => eprintln!("\nSIGUSR1 has no op to slow; name one with --slow-op"),
            _ => self.stopping = true,
        }
    }
}
