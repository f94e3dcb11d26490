//! `inferometer serve`: the exporter as a process of its own.

use std::{error::Error, process::ExitCode, sync::Arc, thread};

use tokio::signal::unix::{SignalKind, signal};

use crate::{exporter::Outputs, store::Store};

/// An inference node has a hundred cores or more, and tokio would start a thread for each.
const MAX_WORKERS: usize = 4;

/// Run the exporter
///
/// Serves /metrics, /healthz and /readyz. Set OTEL_EXPORTER_OTLP_ENDPOINT to push the metrics over
/// OTLP too. SIGTERM or Ctrl-C makes a last push and exits.
#[derive(clap::Args)]
pub(super) struct Serve {
    /// Where to serve /metrics; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9464")]
    listen: String,
}

impl Serve {
    pub(super) fn run(self) -> Result<ExitCode, Box<dyn Error>> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cores.min(MAX_WORKERS))
            .enable_all()
            .build()?;
        let result = runtime.block_on(self.serve());
        // A name look-up that hangs must not keep the process from exiting.
        runtime.shutdown_background();
        result.map(|()| ExitCode::SUCCESS)
    }

    async fn serve(self) -> Result<(), Box<dyn Error>> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;

        let store = Arc::new(Store::default());
        #[cfg(target_os = "linux")]
        store.add_source(crate::store::ProcessSource {
            started: std::time::SystemTime::now(),
        });
        let mut outputs = Outputs::new(store);
        let address =
            (outputs.listen(&self.listen)).map_err(|error| format!("--listen: {error}"))?;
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
