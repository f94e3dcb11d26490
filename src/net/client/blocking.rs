//! A blocking HTTP client, for commands that read from a server.

use std::{error::Error, iter};

use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{ClientBuilder, RequestBuilder, Response, StatusCode, Url};
use tokio::runtime::{self, Runtime};

use super::Shown;

/// The default limit on series makes about 15 MB of text.
const MAX_BODY_BYTES: usize = 256 << 20;

/// Blocking requests, within limits on time and size.
pub(crate) struct Client {
    client: reqwest::Client,
    runtime: Option<Runtime>,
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
    pub(crate) fn new(builder: ClientBuilder) -> Result<Self, FetchError> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self {
            runtime: Some(runtime.map_err(|error| FetchError::Unanswered(error.to_string()))?),
            client: builder.build()?,
        })
    }

    /// The status of the answer to a GET, without waiting for its body.
    pub(crate) fn status(&self, url: &str, token: Option<&str>) -> Result<StatusCode, FetchError> {
        let mut request = self.client.get(url);
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        self.block_on(async { Ok(request.send().await?.status()) })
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

    /// Posts a form. The body is returned with any status, since it may give the reason for an error.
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
