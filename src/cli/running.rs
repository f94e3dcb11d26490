//! What every command that runs an exporter shares: its flags, runtime, store, port, push and signals.

use std::{error::Error, sync::Arc, thread, time::Duration};

use tokio::signal::unix::{SignalKind, signal};

use crate::{exporter::Outputs, store::Store};

/// An inference node has a hundred cores or more, and tokio would start a thread for each.
const MAX_WORKERS: usize = 4;

pub(super) type Failure = Box<dyn Error>;

#[derive(clap::Args)]
pub(super) struct ExporterFlags {
    /// Where to serve /metrics; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9464")]
    listen: String,

    /// The most label sets to hold; past it, new ops are counted under one overflow op
    #[arg(long, value_name = "N", default_value = "5000", value_parser = series_limit)]
    max_series: usize,

    /// How long the series of a silent sender are kept, such as 90s or 2h, or "off" for ever
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = ttl)]
    series_ttl: Ttl,
}

#[derive(Clone, Debug, PartialEq)]
struct Ttl(Option<Duration>);

impl ExporterFlags {
    /// Runs an exporter until SIGTERM or Ctrl-C. `feed` starts whatever fills its store.
    pub(super) fn run(
        &self,
        feed: impl FnOnce(&Arc<Store>, &mut Outputs) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cores.min(MAX_WORKERS))
            .enable_all()
            .build()?;
        let result = runtime.block_on(self.serve(feed));
        // A name look-up that hangs must not keep the process from exiting.
        runtime.shutdown_background();
        result
    }

    async fn serve(
        &self,
        feed: impl FnOnce(&Arc<Store>, &mut Outputs) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;

        let store = Arc::new(Store::default());
        #[cfg(target_os = "linux")]
        store.add_source(crate::store::ProcessSource {
            started: std::time::SystemTime::now(),
        });
        let mut outputs = Outputs::new(Arc::clone(&store));
        feed(&store, &mut outputs)?;
        let address = outputs.listen(&self.listen).map_err(blame("--listen"))?;
        outputs.push()?;
        tracing::info!("serving http://{address}/metrics");

        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        outputs.shut_down().await;
        Ok(())
    }
}

/// Puts the flag at fault in front of an error.
pub(super) fn blame<E: std::fmt::Display>(flag: &str) -> impl FnOnce(E) -> Failure {
    move |error| format!("{flag}: {error}").into()
}

pub(super) fn is_off(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("off")
}

fn series_limit(value: &str) -> Result<usize, &'static str> {
    (value.trim().parse().ok().filter(|&limit| limit > 0))
        .ok_or("give a whole number above 0, such as 5000")
}

fn ttl(value: &str) -> Result<Ttl, &'static str> {
    if is_off(value) {
        return Ok(Ttl(None));
    }
    match humantime::parse_duration(value.trim()) {
        Ok(ttl) if ttl >= Duration::from_secs(1) => Ok(Ttl(Some(ttl))),
        _ => Err("give a time of a second or more with its unit, such as 90s or 15m, or off"),
    }
}
