//! `inferometer serve`: the exporter as a process of its own.

use std::{env, net::SocketAddr, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use axum::Router;
use inferometer_model::Identity;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::endpoint::TOKEN_VARIABLE;
use super::gpus::{self, GpuFlags};
use super::running::{ExporterFlags, Failure, bind_unless_off, blame, is_off};
use crate::config;
use crate::exporter::{STATE_VARIABLE, Tasks, path_variable, state_folder, variable};
use crate::net::{Limits, security::Tokens, security::WebConfig};
use crate::sources::gpus::GpuMonitor;
use crate::sources::proxy::{Proxies, Route};
use crate::sources::{ingest::Ingest, otlp, recorders};
use crate::store::Store;

pub(super) const DEFAULT_OTLP_GRPC: &str = "127.0.0.1:4317";
pub(super) const DEFAULT_OTLP_HTTP: &str = "127.0.0.1:4318";

/// How long the first scrape and the first spans are held back for the GPUs' first poll.
const FIRST_POLL: Duration = Duration::from_secs(1);

/// The clients of one proxy. Each takes two open files.
const PROXY_CONNECTIONS: usize = 8192;

/// Run the exporter
///
/// Takes OTLP spans and the totals of recorders, polls the node's GPUs, and serves /metrics,
/// /healthz and /readyz. Set OTEL_EXPORTER_OTLP_ENDPOINT to push the metrics over OTLP too, and
/// INFEROMETER_TOKEN to ask senders for a bearer token. SIGTERM or Ctrl-C makes a last push and
/// exits.
#[derive(clap::Args)]
pub(super) struct Serve {
    #[command(flatten)]
    exporter: ExporterFlags,

    /// How long the series of a silent sender are kept, such as 90s or 2h, or "off" for ever
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = ttl)]
    series_ttl: Ttl,

    /// Where to take OTLP/gRPC, or "off"
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_OTLP_GRPC)]
    otlp_grpc: String,

    /// Where to take OTLP/HTTP and recorders, or "off"
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_OTLP_HTTP)]
    otlp_http: String,

    /// Where to take both OTLP/gRPC and OTLP/HTTP over TLS
    #[arg(long, value_name = "HOST:PORT", default_value = "off")]
    otlp_tls: String,

    /// The certificates of --otlp-tls: a web config file with tls_server_config alone
    #[arg(long, value_name = "FILE")]
    otlp_tls_config: Option<PathBuf>,

    /// A file with the bearer token that senders must show, in place of INFEROMETER_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Pass requests on to an engine and measure them, as in 127.0.0.1:8001=http://127.0.0.1:11434;
    /// labels may follow, as in ,service.name=chat; repeat it for more engines
    #[arg(long, value_name = "LISTEN=URL")]
    proxy: Vec<Route>,

    /// How long open requests through --proxy may go on after SIGTERM or Ctrl-C
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = humantime::parse_duration)]
    proxy_drain: Duration,

    /// A YAML file with rules that rename or drop ops, and further identity labels
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where to keep learnt costs and incidents, or "off" [default: INFEROMETER_STATE_DIR, systemd's
    /// STATE_DIRECTORY, or inferometer in the XDG state folder]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    #[command(flatten)]
    gpus: GpuFlags,

    /// The pause between two polls of a GPU
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = gpus::interval)]
    device_interval: Duration,
}

#[derive(Clone, Debug, PartialEq)]
struct Ttl(Option<Duration>);

impl Serve {
    pub(super) fn run(self) -> Result<ExitCode, Failure> {
        let ttl = self.series_ttl.0;
        (self.exporter).run(ttl, |store, tasks| {
            self.start_ingest(store, tasks, |routes| routes)
        })?;
        Ok(ExitCode::SUCCESS)
    }

    /// Starts all but the push, within a runtime. `wrap_recorders` is given the recorders' routes.
    #[cfg(target_os = "linux")]
    pub(super) fn start(
        &self,
        wrap_recorders: impl FnOnce(Router) -> Router,
    ) -> Result<(Tasks, SocketAddr), Failure> {
        self.exporter.start(self.series_ttl.0, |store, tasks| {
            self.start_ingest(store, tasks, wrap_recorders)
        })
    }

    fn start_ingest(
        &self,
        store: &Arc<Store>,
        tasks: &mut Tasks,
        wrap_recorders: impl FnOnce(Router) -> Router,
    ) -> Result<(), Failure> {
        let rules = self.config.as_deref().map(config::load).transpose();
        let rules = rules.map_err(blame("--config"))?.unwrap_or_default();
        let (tokens, tls) = (self.tokens()?, self.tls()?);

        let monitor = GpuMonitor::start(self.gpus.settings(self.device_interval)?, true);
        let indices = Arc::clone(&monitor.indices);

        let ingest = Ingest::new(Arc::clone(store), rules, indices);
        let guard = |routes| match &tokens {
            Some(tokens) => Arc::clone(&ingest).require_token(routes, tokens.clone()),
            None => routes,
        };
        let [grpc, http] = otlp::routes(Arc::clone(&ingest));
        let recorders = wrap_recorders(recorders::routes(Arc::clone(&ingest)));
        let (grpc, http) = (guard(grpc), guard(http.merge(recorders)));
        let both = otlp::grpc_or_http(grpc.clone(), http.clone());

        tasks.intake.needs_token = tokens.is_some();
        let mut ports = Vec::new();
        for (flag, address, what, routes, tls) in [
            ("--otlp-grpc", &self.otlp_grpc, "OTLP/gRPC", grpc, None),
            ("--otlp-http", &self.otlp_http, "OTLP/HTTP", http, None),
            ("--otlp-tls", &self.otlp_tls, "OTLP over TLS", both, tls),
        ] {
            let listener = bind_unless_off(flag, address)?;
            ports.extend(listener.map(|listener| (flag, what, listener, routes, tls)));
        }
        monitor.wait(1, FIRST_POLL);
        store.add_health(move || monitor.readings());
        let files = raise_file_limit(self.proxy.len());
        let files = files - self.start_proxies(&ingest, files, tasks)?;
        let limits = ingest_limits(ports.len(), files);
        for (flag, what, listener, routes, tls) in ports {
            let address = listener.local_addr();
            tracing::info!("taking {what} on {address}");
            *match flag {
                "--otlp-grpc" => &mut tasks.intake.grpc,
                "--otlp-http" => &mut tasks.intake.http,
                _ => &mut tasks.intake.tls,
            } = Some(address);
            let is_guarded =
                tokens.is_some() || tls.as_ref().is_some_and(WebConfig::verifies_clients);
            if !is_guarded && is_beyond_loopback(address) {
                tracing::warn!(
                    "{flag}: anyone who can reach {address} can send metrics; \
                     set {TOKEN_VARIABLE} or --token-file"
                );
            }
            let health = Arc::clone(&ingest.health);
            let count = Box::new(move |reason, items| health.count_dropped(reason, items));
            let listener = listener.secured(tls).counted(count);
            (tasks.sources).spawn(|stop| listener.serve(routes, limits, stop));
        }
        tasks.judge(self.state_folder());
        Ok(())
    }

    /// Gives the proxies up to three quarters of the open `files`, and returns how many that is.
    fn start_proxies(
        &self,
        ingest: &Arc<Ingest>,
        files: usize,
        tasks: &mut Tasks,
    ) -> Result<usize, Failure> {
        if self.proxy.is_empty() {
            return Ok(0);
        }
        let connections = (files / 4 * 3 / 2 / self.proxy.len()).min(PROXY_CONNECTIONS);
        let [name, attributes] = ["OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES"]
            .map(|name| variable(name).unwrap_or_default());
        // The push refuses a malformed variable by name.
        let defaults = Identity::default()
            .with_otel_settings(&name, &attributes)
            .unwrap_or_default();
        let proxies = Proxies::new(Arc::clone(ingest));
        for mut route in self.proxy.iter().cloned() {
            let given = route.labels.iter();
            route.labels = given.fold(defaults.clone(), |all, (key, value)| all.with(key, value));
            let (engine, stop) = (route.engine.clone(), tasks.sources.stop_token());
            let started = proxies.start(route, connections, self.proxy_drain, stop);
            let (address, ended) = started.map_err(blame("--proxy"))?;
            tracing::info!("proxying on {address} to {engine}, for up to {connections} clients");
            tasks.sources.spawn(|_| ended);
        }
        Ok(2 * connections * self.proxy.len())
    }

    fn state_folder(&self) -> Option<PathBuf> {
        // systemd lists every state folder of a unit.
        let of_systemd = || env::split_paths(&path_variable("STATE_DIRECTORY")?).next();
        let of_user = || {
            let given = path_variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
            let home = given.or_else(|| Some(path_variable("HOME")?.join(".local/state")))?;
            Some(home.join("inferometer"))
        };
        let given = (self.state_dir.clone()).or_else(|| path_variable(STATE_VARIABLE));
        let Some(setting) = given.or_else(of_systemd).or_else(of_user) else {
            tracing::info!("keeping no state, since neither --state-dir nor HOME is set");
            return None;
        };
        state_folder(setting).inspect(|path| tracing::info!("keeping state in {path:?}"))
    }

    fn tokens(&self) -> Result<Option<Tokens>, Failure> {
        let tokens = match (env::var_os(TOKEN_VARIABLE), &self.token_file) {
            (None, None) => return Ok(None),
            (Some(token), None) => {
                Tokens::fixed(token.to_string_lossy().into()).map_err(blame(TOKEN_VARIABLE))
            }
            (None, Some(path)) => Tokens::follow(path).map_err(blame("--token-file")),
            (Some(_), Some(_)) => {
                Err(format!("--token-file: {TOKEN_VARIABLE} is set too; keep one").into())
            }
        };
        tokens.map(Some)
    }

    fn tls(&self) -> Result<Option<WebConfig>, Failure> {
        match (is_off(&self.otlp_tls), &self.otlp_tls_config) {
            (true, None) => Ok(None),
            (true, Some(_)) => Err("--otlp-tls-config: give its port as --otlp-tls".into()),
            (false, None) => Err("--otlp-tls: give its certificate in --otlp-tls-config".into()),
            (false, Some(path)) => {
                (WebConfig::load_tls(path).map(Some)).map_err(blame("--otlp-tls-config"))
            }
        }
    }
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

fn is_beyond_loopback(address: SocketAddr) -> bool {
    !address.ip().to_canonical().is_loopback()
}

/// The usual soft limit is 1,024 open files. Returns the limit that holds afterwards.
fn raise_file_limit(proxies: usize) -> usize {
    let enough = (16_384 + 2 * PROXY_CONNECTIONS * proxies) as u64;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(u64::MAX);
    let wanted = maximum.unwrap_or(u64::MAX).min(enough).max(current);
    let raised = Rlimit {
        current: Some(wanted),
        maximum,
    };
    let files = setrlimit(Resource::Nofile, raised).map_or(current, |()| wanted);
    files.try_into().unwrap_or(usize::MAX)
}

/// Senders must not use up the files that scrapes, probes and the push need.
fn ingest_limits(ports: usize, files: usize) -> Limits {
    let kept = (Limits::SCRAPE.connections + 128).min(files / 2);
    let connections = ((files - kept) / ports.max(1)).min(Limits::INGEST.connections);
    if connections < Limits::INGEST.connections && ports > 0 {
        tracing::warn!(
            "{files} open files allow {connections} connections to each ingest port; \
             raise `ulimit -Hn` for more"
        );
    }
    Limits {
        connections,
        ..Limits::INGEST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_interface_is_beyond_loopback_and_each_spelling_of_loopback_is_not() {
        let is_beyond = |address: &str| is_beyond_loopback(address.parse().unwrap());
        assert!(
            ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"]
                .into_iter()
                .all(is_beyond)
        );
        assert!(
            !["127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"]
                .into_iter()
                .any(is_beyond)
        );
    }
}
