//! `inferometer replay`: trace files as live traffic.

use std::{path::PathBuf, process::ExitCode};

use inferometer_model::Identity;

use super::running::{ExporterFlags, Failure};
use crate::exporter::variable;
use crate::sources::replay::Playlist;

const SERVICE: &str = "inferometer-replay";

/// Serve trace files as live traffic, looped at their own pace
///
/// Serves the series that `report` gives, on /metrics. Set OTEL_EXPORTER_OTLP_ENDPOINT to push them
/// over OTLP too, and OTEL_SERVICE_NAME to name the service. SIGTERM or Ctrl-C exits.
#[derive(clap::Args)]
pub(super) struct Replay {
    /// Trace files, or folders of them; each recording loops by itself
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    exporter: ExporterFlags,
}

impl Replay {
    pub(super) fn run(self) -> Result<ExitCode, Failure> {
        let (mut playlist, mut periods) = (Playlist::new(), Vec::new());
        super::trace_files::read(&self.files, |timeline| {
            periods.push(playlist.add(&timeline))
        })?;
        if periods.iter().all(Option::is_none) {
            return Err(
                "nothing to replay: the files hold no events that take time; \
                        check that the profiler ran while the program did its work"
                    .into(),
            );
        }
        for period in periods {
            match period {
                Some(period) => tracing::info!("looping a recording of {period:.3?}"),
                None => tracing::warn!("leaving out a recording with no events that take time"),
            }
        }
        // A replay is never silent, however seldom it is scraped.
        self.exporter.run(None, |store, tasks| {
            tasks.intake.is_replay = true;
            tasks.judge(None);
            store.add_source(playlist.start(identity()));
            Ok(())
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn identity() -> Identity {
    let service = setting("OTEL_SERVICE_NAME");
    let attributes = setting("OTEL_RESOURCE_ATTRIBUTES");
    let default = Identity::default().with_service(SERVICE);
    // Malformed attributes stop the exporter before it serves.
    let identity = default
        .with_otel_settings(&service, &attributes)
        .unwrap_or_default();
    identity.only_standard()
}

/// Docker's env files and Compose's lists pass quotes on as part of a value. The push drops them
/// too, and both must name the same service.
fn setting(name: &str) -> String {
    let value = variable(name).unwrap_or_default();
    let within = |quote| value.trim().strip_prefix(quote)?.strip_suffix(quote);
    within('"').or(within('\'')).unwrap_or(&value).to_owned()
}
