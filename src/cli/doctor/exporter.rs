//! The exporter, as a recorder and as a scraper reach it. No finding shows a variable's value,
//! which may hold a secret.

use std::{env, time::Duration};

use inferometer_model::{catalogue, wire};
use reqwest::{StatusCode, Url};

use super::Finding;
use crate::cli::{connect::ConnectFlags, running::Failure};
use crate::client::{self, FetchError, PemFile, Shown, Tls, TlsFiles};

const DEFAULT_ENDPOINT: &str = "http://127.0.0.1:4318";
const METRICS_PORT: u16 = 9464;

fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// `INFEROMETER_ENDPOINT` as a recorder reads it, without any login.
fn endpoint_url() -> Option<Url> {
    let given = variable("INFEROMETER_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.into());
    let scheme = if given.contains("://") { "" } else { "http://" };
    let mut url = Url::parse(&format!("{scheme}{given}")).ok()?;
    url.set_password(None).and(url.set_username("")).ok()?;
    // A password with a slash, `?` or `#` in it spills over the host.
    (url.scheme() == "http" && !url.as_str().contains('@')).then_some(url)
}

pub(super) fn endpoint(timeout: Duration) -> Finding {
    const SUBJECT: &str = "endpoint";
    let Some(url) = endpoint_url() else {
        let fix = format!("write it like {DEFAULT_ENDPOINT}, without TLS");
        return Finding::broken(SUBJECT, "INFEROMETER_ENDPOINT is malformed", fix);
    };
    let token = variable("INFEROMETER_TOKEN");
    if (token.as_deref()).is_some_and(|token| token.contains(char::is_control)) {
        let text = "INFEROMETER_TOKEN has a control character";
        return Finding::broken(SUBJECT, text, "set it to the token alone, on one line");
    }

    let at = url.origin().ascii_serialization();
    let point = "set INFEROMETER_ENDPOINT to the --otlp-http address of `inferometer serve`";
    let share = "set INFEROMETER_TOKEN to the exporter's token";
    match (knock(&url, token.as_deref(), timeout), token) {
        (Ok(StatusCode::METHOD_NOT_ALLOWED), None) => {
            Finding::ok(SUBJECT, format!("{at} takes totals and spans"))
        }
        (Ok(StatusCode::METHOD_NOT_ALLOWED), Some(_)) => Finding::ok(
            SUBJECT,
            format!("{at} takes totals and spans with this token"),
        ),
        (Ok(StatusCode::UNAUTHORIZED), None) => {
            Finding::broken(SUBJECT, format!("{at} wants a token"), share)
        }
        (Ok(StatusCode::UNAUTHORIZED), Some(_)) => {
            Finding::broken(SUBJECT, format!("{at} refuses the token"), share)
        }
        (Ok(status), _) => {
            let text = format!("{at} answers {status}, as no exporter's OTLP/HTTP port does");
            Finding::broken(SUBJECT, text, point)
        }
        (Err(error), _) if is_refusal(&error) => {
            let fix = format!("start `inferometer serve`, or {point}");
            Finding::missing(SUBJECT, format!("nothing is listening at {at}"), fix)
        }
        (Err(error), _) => Finding::broken(SUBJECT, format!("{at}: {error}"), point),
    }
}

/// A GET of the recorders' route records nothing. The token is checked before the method is, and
/// other OTLP receivers have no such route.
fn knock(url: &Url, token: Option<&str>, timeout: Duration) -> Result<StatusCode, FetchError> {
    let unanswered = |error: Failure| FetchError::Unanswered(error.to_string());
    let none = PemFile {
        setting: "",
        path: None,
    };
    let files = TlsFiles {
        authority: none,
        certificate: none,
        key: none,
    };
    let tls = Tls::load(files, false).map_err(|error| unanswered(error.into()))?;
    // A recorder uses no proxy.
    let client = client::builder(url, tls).no_proxy().timeout(timeout);
    let mut request = (client.build()?).get(format!("{}{}", Shown(url), wire::PATH));
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| unanswered(error.into()))?;
    let response = runtime.block_on(async { request.send().await });
    // A name look-up may still hang.
    runtime.shutdown_background();
    Ok(response?.status())
}

fn is_refusal(error: &FetchError) -> bool {
    matches!(error, FetchError::Unanswered(cause) if cause.contains("refused"))
}

pub(super) fn metrics(address: Option<&str>, flags: &ConnectFlags) -> Finding {
    const SUBJECT: &str = "metrics";
    let point = "give the --listen address of `inferometer serve` as --metrics";
    let beside = || Some(endpoint_url()?.host_str()?.to_owned());
    let Some(address) = address.map(String::from).or_else(beside) else {
        return Finding::missing(SUBJECT, "its address is not known", point);
    };
    let server = match flags.server(&address, METRICS_PORT) {
        Ok(server) => server,
        Err(error) => return Finding::broken(SUBJECT, error, point),
    };
    let mut url = server.url.clone();
    if url.path() == "/" {
        url.set_path("/metrics");
    }
    let at = Shown(&url);
    match server.client.get(&url, "text/plain") {
        Ok(page) => match version(&String::from_utf8_lossy(&page)) {
            Some(version) => Finding::ok(SUBJECT, format!("{at} is inferometer {version}")),
            None => Finding::broken(SUBJECT, format!("{at} is not inferometer's page"), point),
        },
        Err(error) if is_refusal(&error) => {
            let fix = format!("start `inferometer serve`, or {point}");
            Finding::missing(SUBJECT, format!("nothing is listening at {at}"), fix)
        }
        Err(error) => {
            let message = server.explain(error).to_string();
            let (text, fix) = message.rsplit_once("; ").unwrap_or((&message, point));
            Finding::broken(SUBJECT, text, fix)
        }
    }
}

fn version(page: &str) -> Option<&str> {
    let name = catalogue::EXPORTER_BUILD.prometheus_name();
    let line = page.lines().find(|line| line.starts_with(&name))?;
    line.split_once("version=\"")?.1.split('"').next()
}
