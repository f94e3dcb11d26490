//! What every command that runs an exporter shares: its flags, runtime, store, port, push and signals.

use std::{error::Error, io, net::SocketAddr, path::PathBuf, sync::Arc, thread, time::Duration};

use inferometer_analysis::judge::TICK;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::heap;
use crate::exporter::Tasks;
pub(super) use crate::exporter::is_off;
use crate::net::{Limits, Listener, security::WebConfig};
use crate::outputs::probe_routes;
use crate::store::{self, Store};

/// An inference node has a hundred cores or more, and tokio would start a thread for each.
const MAX_WORKERS: usize = 4;

pub(super) const DEFAULT_LISTEN: &str = "127.0.0.1:9464";

pub(super) type Failure = Box<dyn Error>;

#[derive(clap::Args)]
pub(super) struct ExporterFlags {
    /// Where to serve /metrics; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_LISTEN)]
    listen: String,

    /// TLS and basic auth for --listen, in the file format of Prometheus's exporter-toolkit
    #[arg(long, value_name = "FILE", alias = "web.config.file")]
    web_config: Option<PathBuf>,

    /// Where else to serve /healthz and /readyz, in plain HTTP, for probes that have no certificate
    #[arg(long, value_name = "HOST:PORT", default_value = "off")]
    probe_listen: String,

    /// The most label sets to hold; past it, new ops are counted under one overflow op
    #[arg(long, value_name = "N", default_value = "5000", value_parser = series_limit)]
    max_series: usize,
}

impl ExporterFlags {
    /// Runs an exporter until SIGTERM or Ctrl-C. `start_sources` starts whatever fills its store, which
    /// forgets a service that is silent for `ttl`.
    pub(super) fn run(
        &self,
        ttl: Option<Duration>,
        start_sources: impl FnOnce(&Arc<Store>, &mut Tasks) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        block_on(async {
            let mut signals = StopSignals::catch()?;
            let (tasks, _) = self.start(ttl, |store, tasks| {
                start_sources(store, tasks)?;
                Ok(tasks.push(|_| true)?)
            })?;
            signals.next().await;
            tracing::info!("shutting down");
            tasks.shut_down().await;
            Ok(())
        })
    }

    /// Starts an exporter within a runtime, and returns it with the address of its page.
    pub(super) fn start(
        &self,
        ttl: Option<Duration>,
        start_sources: impl FnOnce(&Arc<Store>, &mut Tasks) -> Result<(), Failure>,
    ) -> Result<(Tasks, SocketAddr), Failure> {
        let web = self.web_config.as_deref().map(WebConfig::load).transpose();
        let web = web.map_err(blame("--web-config"))?;
        let has_tls = web.as_ref().is_some_and(WebConfig::has_tls);
        let metrics = Listener::bind(&self.listen).map_err(blame("--listen"))?;
        let probes = bind_unless_off("--probe-listen", &self.probe_listen)?;

        let store = Arc::new(Store::new(store::Limits {
            max_series: self.max_series,
            ttl,
        }));
        #[cfg(target_os = "linux")]
        store.add_source(crate::sources::process::ProcessSource {
            started: std::time::SystemTime::now(),
        });
        let mut tasks = Tasks {
            store: Arc::clone(&store),
            ..Tasks::default()
        };
        start_sources(&store, &mut tasks)?;
        if let Some(probes) = probes {
            tracing::info!("answering probes on {}", probes.local_addr());
            (tasks.outputs).spawn(|stop| probes.serve(probe_routes(), Limits::PROBE, stop));
        }
        let address = tasks.serve_metrics(metrics.secured(web));
        let scheme = if has_tls { "https" } else { "http" };
        tracing::info!("serving {scheme}://{address}/metrics");
        Ok((tasks, address))
    }
}

/// Runs `exporter` to its end on a runtime of its own.
pub(super) fn block_on(exporter: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    heap::share_between_threads();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.min(MAX_WORKERS))
        // A thread for spans, scrapes or the judge then ends between ticks, so trimming needs no timer.
        .thread_keep_alive(Duration::from_secs_f64(TICK / 2.0))
        .on_thread_stop(heap::trim)
        .enable_all()
        .build()?;
    let result = runtime.block_on(exporter);
    // A name look-up that hangs must not keep the process from exiting.
    runtime.shutdown_background();
    result
}

/// SIGTERM and Ctrl-C.
pub(super) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub(super) fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub(super) async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Puts the flag at fault in front of an error.
pub(super) fn blame<E: std::fmt::Display>(flag: &str) -> impl FnOnce(E) -> Failure {
    move |error| format!("{flag}: {error}").into()
}

pub(super) fn bind_unless_off(flag: &str, address: &str) -> Result<Option<Listener>, Failure> {
    let listener = (!is_off(address)).then(|| Listener::bind(address));
    listener.transpose().map_err(blame(flag))
}

pub(super) fn series_limit(value: &str) -> Result<usize, &'static str> {
    (value.trim().parse().ok().filter(|&limit| limit > 0))
        .ok_or("give a whole number above 0, such as 5000")
}
