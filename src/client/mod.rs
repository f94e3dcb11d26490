//! The client side of HTTP: the TLS that the push and the commands share, and a small client for
//! commands that read from a server.

mod tls;

use std::{error::Error, fmt, iter, net::IpAddr, time::Duration};

use reqwest::header::{ACCEPT, LOCATION};
use reqwest::{StatusCode, Url, redirect};

pub(crate) use tls::{PemFile, Tls, TlsError, TlsFiles};

pub(crate) const USER_AGENT: &str = concat!("inferometer/", env!("CARGO_PKG_VERSION"));

/// The default limit on series makes about 15 MB of text.
const MAX_BODY_BYTES: usize = 256 << 20;

/// A user's name and password. It has no `Debug`.
pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) password: String,
}

/// Blocking GETs, within limits on time and size.
pub(crate) struct Client {
    client: reqwest::Client,
    login: Option<Login>,
    runtime: Option<tokio::runtime::Runtime>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FetchError {
    #[error("no whole answer came in time")]
    Timeout,
    #[error("{0}")]
    Unanswered(String),
    #[error("HTTP status {0}")]
    Status(StatusCode),
    #[error("it redirects to {0}")]
    Redirect(String),
    #[error("the answer is larger than {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::Timeout;
        }
        let error: &dyn Error = &error.without_url();
        let root = iter::successors(Some(error), |&error| error.source()).last();
        Self::Unanswered(root.unwrap_or(error).to_string())
    }
}

impl Client {
    /// A client for `server`. `timeout` covers each request from connecting to the last byte.
    pub(crate) fn new(
        server: &Url,
        tls: Tls,
        login: Option<Login>,
        timeout: Duration,
    ) -> Result<Self, Box<dyn Error>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let client = builder(server, tls).timeout(timeout).build()?;
        Ok(Self {
            client,
            login,
            runtime: Some(runtime),
        })
    }

    /// The body of a successful answer.
    pub(crate) fn get(&self, url: &Url, accept: &str) -> Result<Vec<u8>, FetchError> {
        let mut request = self.client.get(url.clone()).header(ACCEPT, accept);
        if let Some(Login { user, password }) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        let runtime = self.runtime.as_ref().expect("only dropping takes it");
        runtime.block_on(async {
            let mut response = request.send().await?;
            let status = response.status();
            let location = response
                .headers()
                .get(LOCATION)
                .filter(|_| status.is_redirection());
            if let Some(to) = location.and_then(|to| url.join(to.to_str().ok()?).ok()) {
                return Err(FetchError::Redirect(Shown(&to).to_string()));
            } else if !status.is_success() {
                return Err(FetchError::Status(status));
            } else if response.content_length() > Some(MAX_BODY_BYTES as u64) {
                return Err(FetchError::TooLarge);
            }
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await? {
                if body.len() + chunk.len() > MAX_BODY_BYTES {
                    return Err(FetchError::TooLarge);
                }
                body.extend_from_slice(&chunk);
            }
            Ok(body)
        })
    }
}

/// A name look-up that hangs must not keep the process from exiting.
impl Drop for Client {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// What every HTTP client of ours has in common.
pub(crate) fn builder(server: &Url, tls: Tls) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls.http)
        .user_agent(USER_AGENT)
        // A redirect would carry a secret to another host, or pass a login page as success.
        .redirect(redirect::Policy::none());
    if is_loopback(server) {
        builder.no_proxy()
    } else {
        builder
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or("").trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// A URL without the login and the query, either of which may hold a secret.
pub(crate) struct Shown<'a>(pub(crate) &'a Url);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.0.path().trim_end_matches('/');
        write!(f, "{}{path}", self.0.origin().ascii_serialization())
    }
}
