//! The client side of HTTP: the TLS that the push and the commands share, and a small client for
//! commands that read from a server.

mod tls;

use std::{error::Error, fmt, iter, net::IpAddr, time::Duration};

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{RequestBuilder, Response, StatusCode, Url, redirect};

pub(crate) use tls::{PemFile, Tls, TlsError, TlsFiles};

pub(crate) const USER_AGENT: &str = concat!("inferometer/", env!("CARGO_PKG_VERSION"));

/// The default limit on series makes about 15 MB of text.
const MAX_BODY_BYTES: usize = 256 << 20;

/// Blocking requests, within limits on time and size.
pub(crate) struct Client {
    client: reqwest::Client,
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
        headers: HeaderMap,
        timeout: Duration,
    ) -> Result<Self, Box<dyn Error>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let client = builder(server, tls)
            .default_headers(headers)
            .timeout(timeout)
            .build()?;
        Ok(Self {
            client,
            runtime: Some(runtime),
        })
    }

    /// The body of a successful answer.
    pub(crate) fn get(&self, url: &Url, accept: &str) -> Result<Vec<u8>, FetchError> {
        self.block_on(async {
            let response = send(self.client.get(url.clone()).header(ACCEPT, accept)).await?;
            match response.status() {
                status if status.is_success() => read(response).await,
                status => Err(FetchError::Status(status)),
            }
        })
    }

    /// Posts a form. A refusal is an answer too, since its body may give the reason.
    pub(crate) fn post(
        &self,
        url: &Url,
        form: &[(&str, String)],
    ) -> Result<(StatusCode, Vec<u8>), FetchError> {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(form)
            .finish();
        let request = (self.client.post(url.clone()))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(body);
        self.block_on(async {
            let response = send(request).await?;
            Ok((response.status(), read(response).await?))
        })
    }

    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let runtime = self.runtime.as_ref().expect("only dropping takes it");
        runtime.block_on(work)
    }
}

async fn send(request: RequestBuilder) -> Result<Response, FetchError> {
    let response = request.send().await?;
    let location = (response.headers().get(LOCATION))
        .filter(|_| response.status().is_redirection())
        .and_then(|to| response.url().join(to.to_str().ok()?).ok());
    match location {
        Some(to) => Err(FetchError::Redirect(Shown(&to).to_string())),
        None => Ok(response),
    }
}

async fn read(mut response: Response) -> Result<Vec<u8>, FetchError> {
    if response.content_length() > Some(MAX_BODY_BYTES as u64) {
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
