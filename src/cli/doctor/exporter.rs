//! The exporter, as a recorder and as a scraper reach it. No finding shows a variable's value,
//! which may hold a secret.

use std::time::Duration;

use inferometer_model::catalogue;
use reqwest::StatusCode;

use super::Finding;
use crate::cli::connect::{ConnectFlags, Server};
use crate::cli::endpoint::{self, is_refusal, probe};
use crate::net::client::{FetchError, Shown};

const METRICS_PORT: u16 = 9464;
const RUN_BRINGS_ONE: &str = "none is needed for `inferometer run`, which starts its own exporter";

pub(super) fn endpoint(timeout: Duration) -> Finding {
    const SUBJECT: &str = "endpoint";
    let Some(url) = endpoint::url() else {
        let fix = format!("write it like {}, without TLS", endpoint::DEFAULT);
        return Finding::broken(SUBJECT, "INFEROMETER_ENDPOINT is malformed", fix);
    };
    let token = endpoint::token();
    if (token.as_deref()).is_some_and(|token| token.contains(char::is_control)) {
        let text = "INFEROMETER_TOKEN has a control character";
        return Finding::broken(SUBJECT, text, "set it to the token alone, on one line");
    }

    let at = url.origin().ascii_serialization();
    let point = "set INFEROMETER_ENDPOINT to the --otlp-http address of `inferometer serve`";
    let share = "set INFEROMETER_TOKEN to the exporter's token";
    let is_default = !endpoint::is_given();
    let absent = |text| absent(SUBJECT, text, is_default, point);
    match (probe(&url, token.as_deref(), timeout), token) {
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
        (Err(error), _) if is_refusal(&error) => absent(format!("nothing is listening at {at}")),
        (Ok(status), _) if is_default => {
            absent(format!("{at} answers {status}, so it is no exporter"))
        }
        (Err(error), _) if is_default => absent(format!("{at}: {error}")),
        (Ok(status), _) => {
            let text = format!("{at} answers {status}, as no exporter's OTLP/HTTP port does");
            Finding::broken(SUBJECT, text, point)
        }
        (Err(error), _) => Finding::broken(SUBJECT, format!("{at}: {error}"), point),
    }
}

/// The finding on the exporter's own port and, if it answers, those on its data.
pub(super) fn metrics(address: Option<&str>, flags: &ConnectFlags) -> Vec<Finding> {
    let mut data = Vec::new();
    let port = scrape(address, flags, |server, page| {
        data = super::data::check(server, page)
    });
    [port].into_iter().chain(data).collect()
}

fn scrape(
    address: Option<&str>,
    flags: &ConnectFlags,
    look_at: impl FnOnce(&Server, &str),
) -> Finding {
    const SUBJECT: &str = "metrics";
    let point = "give the --listen address of `inferometer serve` as --metrics";
    let is_default = address.is_none() && !endpoint::is_given();
    let beside = || Some(endpoint::url()?.host_str()?.to_owned());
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
    let absent = |text| absent(SUBJECT, text, is_default, point);
    let foreign = format!("{at} is not inferometer's page");
    match server.client.get(&url, "text/plain") {
        Ok(page) => match version(&String::from_utf8_lossy(&page)) {
            Some(version) => {
                look_at(&server, &String::from_utf8_lossy(&page));
                Finding::ok(SUBJECT, format!("{at} is inferometer {version}"))
            }
            None if is_default => absent(foreign),
            None => Finding::broken(SUBJECT, foreign, point),
        },
        Err(FetchError::Status(StatusCode::NOT_FOUND)) if is_default => absent(foreign),
        Err(error) if is_refusal(&error) => absent(format!("nothing is listening at {at}")),
        Err(error) => {
            let message = server.explain(error).to_string();
            let (text, fix) = message.rsplit_once("; ").unwrap_or((&message, point));
            Finding::broken(SUBJECT, text, fix)
        }
    }
}

/// No exporter answers. At the default address that is as `run` expects it.
fn absent(subject: &str, text: String, is_default: bool, point: &str) -> Finding {
    let mut fix = format!("start `inferometer serve`, or {point}");
    if is_default {
        fix = format!("{RUN_BRINGS_ONE}; otherwise {fix}");
    }
    Finding::missing(subject, text, fix)
}

fn version(page: &str) -> Option<&str> {
    let name = catalogue::EXPORTER_BUILD.prometheus_name();
    let line = page.lines().find(|line| line.starts_with(&name))?;
    line.split_once("version=\"")?.1.split('"').next()
}
