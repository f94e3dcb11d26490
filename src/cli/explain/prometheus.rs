//! `inferometer explain --prometheus`: its flags, its requests, and the messages when they fail.

use std::time::SystemTime;

use reqwest::StatusCode;

use crate::cli::connect::{ConnectFlags, Server};
use crate::cli::{output, report::exporter::with_route, running::Failure};
use crate::net::client::{FetchError, Shown};
use crate::sources::prometheus::{self, Answer, Form, Moment, Question, Selector};
use inferometer_model::window::Window;

const HEADING: &str = "For two windows or versions in Prometheus";
const DEFAULT_PORT: u16 = 9090;
const MAX_MESSAGE_CHARS: usize = 500;
/// The ends of a URL that was copied from a browser or from another client's settings.
const ROUTES: [&str; 7] = [
    "/api/v1/query_range",
    "/api/v1/query",
    "/api/v1",
    "/alerts",
    "/graph",
    "/query",
    "/vmui",
];

#[derive(clap::Args)]
#[command(next_help_heading = HEADING, mut_args(only_with_a_server))]
pub(super) struct PrometheusFlags {
    /// A server with Prometheus's query API, in place of BASE and CURRENT
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,

    /// The model to compare, where the service has several
    #[arg(long, value_name = "NAME")]
    model: Option<String>,

    /// Only series that match, as in cluster=eu or 'k8s_pod_name=~"chat-.*"'; may be repeated
    #[arg(long = "match", value_name = "MATCHER", value_parser = Selector::parse)]
    matchers: Vec<Selector>,

    /// The length of both windows [default: 5m, against 30m]
    #[arg(long, value_name = "DURATION", value_parser = prometheus::length)]
    window: Option<i64>,

    /// Another length for the base window
    #[arg(long, value_name = "DURATION", value_parser = prometheus::length)]
    base_window: Option<i64>,

    /// When the current window ends: 1h (ago), 2026-03-01T14:00:00Z or Unix time [default: now]
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, allow_hyphen_values = true)]
    current_end: Option<Moment>,

    /// When the base window ends [default: two windows before --current-end; for versions, with it]
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, allow_hyphen_values = true)]
    base_end: Option<Moment>,

    /// The service_version that is the base [default: all but --current-version]
    #[arg(long, value_name = "VERSION")]
    base_version: Option<String>,

    /// The service_version that is set against it [default: all but --base-version]
    #[arg(long, value_name = "VERSION")]
    current_version: Option<String>,
}

/// A clap group could say this, but its error lists all its flags and not the one that was given.
fn only_with_a_server(flag: clap::Arg) -> clap::Arg {
    match flag.get_help_heading() {
        Some(HEADING) if flag.get_id() == "prometheus" => flag.conflicts_with("base"),
        Some(HEADING) => flag.requires("prometheus").conflicts_with("base"),
        _ => flag,
    }
}

impl PrometheusFlags {
    /// The base and the current window, if a server was given.
    pub(super) fn windows(
        &self,
        service: Option<&str>,
        connect: &ConnectFlags,
    ) -> Result<Option<[Window; 2]>, Failure> {
        let Some(address) = &self.prometheus else {
            return Ok(None);
        };
        if address.trim().is_empty() {
            return Err("--prometheus is empty; give the server's URL".into());
        }
        let server = connect.server(address, DEFAULT_PORT)?;
        let question = Question {
            service: service.map(String::from),
            model: self.model.clone(),
            matchers: self.matchers.iter().cloned().collect(),
            versions: [&self.base_version, &self.current_version]
                .map(|version| version.as_deref().map(|version| version.trim().into())),
            lengths: [self.base_window, self.window],
            ends: [self.base_end, self.current_end],
        };
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs().try_into()?;
        let post = |route: &str, form: Form<'_>| ask(&server, route, form);
        let (windows, warnings) = prometheus::windows(&post, &question, now);

        let warnings = (warnings.iter())
            .map(|warning| format!("The server warns: {}", excerpt(&server, warning)));
        match windows {
            Ok([base, mut current]) => {
                current.notes.extend(warnings);
                Ok(Some([base, current]))
            }
            Err(error) => {
                warnings.for_each(|warning| output::remark("note", &warning));
                Err(error.into())
            }
        }
    }
}

fn ask(server: &Server, route: &str, form: Form<'_>) -> Result<Answer, String> {
    let url = with_route(&server.url, &ROUTES, &format!("/api/v1/{route}"));
    let (status, body) =
        (server.client.post(&url, form)).map_err(|error| server.explain(error).to_string())?;
    let words = match serde_json::from_slice::<Answer>(&body) {
        Ok(answer) if status.is_success() && answer.is_success() => return Ok(answer),
        Ok(Answer {
            error: Some(error), ..
        }) => {
            let error = excerpt(server, &error);
            let way_out = match status {
                StatusCode::BAD_REQUEST => "check --match and the times",
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                    server.way_out(&FetchError::Status(status))
                }
                _ => "if the query was too much for it, shorten --window or add --match",
            };
            return Err(format!("{} says: {error}; {way_out}", Shown(&server.url)));
        }
        _ => String::from_utf8_lossy(&body),
    };

    let is_foreign = status.is_success()
        || matches!(
            status,
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED
        );
    if is_foreign {
        return Err(format!(
            "{} is not Prometheus's query API (HTTP status {status}); give the server that stores \
             the metrics, with any path that comes before /api/v1",
            Shown(&url)
        ));
    }
    // A gateway's reason, such as Mimir's "no org id", is plain text. A page of HTML helps nobody.
    let reason = match words.trim() {
        words if words.is_empty() || words.starts_with('<') => String::new(),
        words if Some(words) == status.canonical_reason() => String::new(),
        words => format!(": {}", excerpt(server, words)),
    };
    let error = FetchError::Status(status);
    let (url, way_out) = (Shown(&server.url), server.way_out(&error));
    Err(format!("{url}: {error}{reason}; {way_out}"))
}

/// One line, without its middle if it is long. VictoriaMetrics gives the cause after the whole query.
fn excerpt(server: &Server, words: &str) -> String {
    let mut words = Vec::from_iter(server.quote(words).replace('\n', " ").chars());
    if words.len() > MAX_MESSAGE_CHARS {
        let kept = MAX_MESSAGE_CHARS / 2;
        words.splice(kept..words.len() - kept, ['…']);
    }
    String::from_iter(words)
}
