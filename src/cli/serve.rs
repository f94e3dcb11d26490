//! `inferometer serve`: the exporter as a process of its own.

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use axum::Router;

use super::running::{ExporterFlags, Failure, blame, is_off};
use crate::http::{Limits, Listener};
use crate::ingest::{self, Ingest};
use crate::{config::Config, exporter::Outputs, store::Store};

/// Run the exporter
///
/// Takes OTLP spans and the totals of recorders, and serves /metrics, /healthz and /readyz. Set
/// OTEL_EXPORTER_OTLP_ENDPOINT to push the metrics over OTLP too. SIGTERM or Ctrl-C makes a last
/// push and exits.
#[derive(clap::Args)]
pub(super) struct Serve {
    #[command(flatten)]
    exporter: ExporterFlags,

    /// Where to take OTLP/gRPC, or "off"
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:4317")]
    otlp_grpc: String,

    /// Where to take OTLP/HTTP and recorders, or "off"
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:4318")]
    otlp_http: String,

    /// A YAML file with rules that rename or drop ops, and further identity labels
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Serve {
    pub(super) fn run(self) -> Result<ExitCode, Failure> {
        (self.exporter).run(|store, outputs| self.start_ingest(store, outputs))?;
        Ok(ExitCode::SUCCESS)
    }

    fn start_ingest(&self, store: &Arc<Store>, outputs: &mut Outputs) -> Result<(), Failure> {
        let config = self.config.as_deref().map(Config::load).transpose();
        let config = config.map_err(blame("--config"))?.unwrap_or_default();
        let ingest = Ingest::new(Arc::clone(store), config.rules());
        let grpc = Router::new();
        let http = Router::new();

        for (flag, address, protocol, routes) in [
            ("--otlp-grpc", &self.otlp_grpc, "OTLP/gRPC", grpc),
            ("--otlp-http", &self.otlp_http, "OTLP/HTTP", http),
        ] {
            if !is_off(address) {
                let listener = Listener::bind(address).map_err(blame(flag))?;
                tracing::info!("taking {protocol} on {}", listener.local_addr());
                outputs.feed(|stop| listener.serve(routes, Limits::default(), stop));
            }
        }
        Ok(())
    }
}
