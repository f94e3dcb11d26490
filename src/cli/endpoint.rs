//! The address that recorders send to, and whether an exporter is there.

use std::{env, time::Duration};

use inferometer_model::wire;
use reqwest::{StatusCode, Url};

use super::running::Failure;
use crate::net::client::{self, FetchError, PemFile, Shown, Tls, TlsFiles};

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

/// A GET of the recorders' route records nothing. The token is checked before the method is, and
/// other OTLP receivers have no such route.
pub(super) fn knock(
    url: &Url,
    token: Option<&str>,
    timeout: Duration,
) -> Result<StatusCode, FetchError> {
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

pub(super) fn is_refusal(error: &FetchError) -> bool {
    matches!(error, FetchError::Unanswered(cause) if cause.contains("refused"))
}
