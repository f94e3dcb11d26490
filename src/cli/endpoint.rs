//! The address that recorders send to, and whether an exporter is there.

use std::{env, time::Duration};

use inferometer_model::wire;
use reqwest::{StatusCode, Url};

use crate::net::client::{self, Client, FetchError, Shown, Tls};

pub(super) const VARIABLE: &str = "INFEROMETER_ENDPOINT";
pub(super) const TOKEN_VARIABLE: &str = "INFEROMETER_TOKEN";
pub(super) const DEFAULT: &str = "http://127.0.0.1:4318";

fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn is_given() -> bool {
    variable(VARIABLE).is_some()
}

pub(super) fn token() -> Option<String> {
    variable(TOKEN_VARIABLE)
}

/// The endpoint as a recorder reads it, without any login. `None` if it is malformed.
pub(super) fn url() -> Option<Url> {
    let given = variable(VARIABLE).unwrap_or(DEFAULT.into());
    let scheme = if given.contains("://") { "" } else { "http://" };
    let mut url = Url::parse(&format!("{scheme}{given}")).ok()?;
    url.set_password(None).and(url.set_username("")).ok()?;
    // A password with a slash, `?` or `#` in it spills over the host.
    (url.scheme() == "http" && !url.as_str().contains('@')).then_some(url)
}

/// Asks whether an exporter is at `url`, with a GET of the recorders' route. An exporter answers
/// 405, or 401 for a bad token. Other OTLP receivers have no such route.
pub(super) fn probe(
    url: &Url,
    token: Option<&str>,
    timeout: Duration,
) -> Result<StatusCode, FetchError> {
    // A recorder uses no proxy.
    let builder = client::builder(url, Tls::none()).no_proxy();
    Client::new(builder.timeout(timeout))?.status(&format!("{}{}", Shown(url), wire::PATH), token)
}

pub(super) fn is_refusal(error: &FetchError) -> bool {
    matches!(error, FetchError::Unanswered(cause) if cause.contains("refused"))
}
