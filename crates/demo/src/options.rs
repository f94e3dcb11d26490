//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;

use crate::ops::OpName;
use crate::processor::Processor;

/// Runs a language model over a loop of prompts and serves what it measures on /metrics.
///
/// Ctrl-C prints a report. Set OTEL_EXPORTER_OTLP_ENDPOINT to push the metrics too.
#[derive(Parser)]
#[command(version)]
pub struct Options {
    /// Where to serve /metrics; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9464")]
    pub listen: String,

    /// Send to `inferometer serve` at INFEROMETER_ENDPOINT, and open no port
    #[arg(long, conflicts_with = "listen")]
    pub send: bool,

    /// A folder with config.json, tokenizer.json and model.safetensors
    /// [default: download SmolLM2-135M-Instruct]
    #[arg(long, value_name = "FOLDER")]
    pub model: Option<PathBuf>,

    /// Do the same work on random weights, with no download; with --model, only its config.json is read
    #[arg(long)]
    pub random_weights: bool,

    /// Run on the CPU, not on GPU 0
    #[cfg(feature = "cuda")]
    #[arg(long)]
    pub cpu: bool,

    /// Also emit spans and steps as NVTX ranges, for Nsight Systems or `inferometer run`
    #[arg(long)]
    pub nvtx: bool,

    /// Stop generating after this many requests, and keep serving /metrics
    #[arg(long, value_name = "N")]
    pub requests: Option<usize>,

    /// The most tokens in one reply
    #[arg(long, value_name = "N", default_value = "64")]
    pub max_tokens: NonZeroUsize,

    /// Append every event to this file, or with `-` to stderr
    #[arg(long, value_name = "FILE")]
    pub event_log: Option<PathBuf>,

    /// Write every event to this file, as a trace for Perfetto and `inferometer report`
    #[arg(long, value_name = "FILE", conflicts_with = "event_log")]
    pub trace: Option<PathBuf>,

    /// Print the report as one line of JSON
    #[arg(long)]
    pub json: bool,

    /// The op that SIGUSR1 slows down, and the next SIGUSR1 restores
    #[arg(long, value_name = "OP")]
    pub slow_op: Option<OpName>,

    /// How many times the slowed op does its work
    #[arg(long, value_name = "N", default_value = "4", requires = "slow_op")]
    pub slow_factor: NonZeroUsize,

    /// Trace steps that are far slower than usual; /slow-steps lists them
    #[arg(long)]
    pub slow_steps: bool,

    /// Sample the CPU this many times a second, and list hotspots in the report
    #[cfg(target_os = "linux")]
    #[arg(long, value_name = "HZ", num_args = 0..=1, default_missing_value = "99")]
    pub hotspots: Option<u32>,

    /// Stall lm_head for a second in every Nth step, to try --slow-steps
    #[arg(long, value_name = "N")]
    pub stall_every: Option<NonZeroUsize>,
}

impl Options {
    pub fn processor(&self) -> anyhow::Result<Processor> {
        #[cfg(feature = "cuda")]
        if !self.cpu {
            return Processor::gpu(0);
        }
        Ok(Processor::cpu())
    }
}
