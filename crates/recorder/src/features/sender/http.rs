//! Posts a batch in plain HTTP, as the exporter is on the same node.

use std::{env, io::ErrorKind, time::Duration};

use inferometer_model::slow_step::{self, SlowStep};
use inferometer_model::{printable, wire};
use ureq::http::{HeaderValue, Uri, header, uri::Scheme};

const DEFAULT_ENDPOINT: &str = "http://127.0.0.1:4318";
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: u64 = 1024;

/// Why a batch was not acknowledged.
#[derive(Debug)]
pub(super) enum Failure {
    /// It was not taken, and may be later.
    NotTaken(String),
    /// It may or may not have arrived.
    Unanswered(String),
    /// It will never be taken.
    Refused(String),
}

#[derive(Clone)]
pub(super) struct Exporter {
    url: Uri,
    slow_step_url: Uri,
    authorization: Option<HeaderValue>,
}

impl Exporter {
    pub(super) fn from_env() -> Result<Self, &'static str> {
        let variable = |name| env::var(name).unwrap_or_default();
        Self::new(
            variable("INFEROMETER_ENDPOINT").trim(),
            variable("INFEROMETER_TOKEN").trim(),
        )
    }

    /// No message shows a value, which may hold a secret.
    fn new(endpoint: &str, token: &str) -> Result<Self, &'static str> {
        const BAD_ENDPOINT: &str =
            "INFEROMETER_ENDPOINT must be like http://127.0.0.1:4318, without TLS";
        let base = match endpoint.trim_end_matches('/') {
            "" => DEFAULT_ENDPOINT.to_owned(),
            url if url.contains("://") => url.to_owned(),
            address => format!("http://{address}"),
        };
        let url_of = |path| Uri::try_from(format!("{base}{path}")).map_err(|_| BAD_ENDPOINT);
        let (url, slow_step_url) = (url_of(wire::PATH)?, url_of(slow_step::PATH)?);
        if url.scheme() != Some(&Scheme::HTTP) {
            return Err(BAD_ENDPOINT);
        }
        let authorization = (!token.is_empty()).then(|| format!("Bearer {token}").parse());
        let authorization = authorization
            .transpose()
            .map_err(|_| "INFEROMETER_TOKEN has a control character")?;
        Ok(Self {
            url,
            slow_step_url,
            authorization,
        })
    }

    pub(super) fn post(&self, batch: &[u8]) -> Result<(), Failure> {
        self.post_to(&self.url, "application/x-protobuf", batch)
    }

    pub(super) fn post_slow_step(&self, step: &SlowStep) -> Result<(), Failure> {
        self.post_to(&self.slow_step_url, "application/json", &step.encode())
    }

    /// Each batch has a connection of its own. A kept one would be shared with forked children,
    /// and thousands of workers would hold thousands of the exporter's sockets.
    fn post_to(&self, url: &Uri, content_type: &str, body: &[u8]) -> Result<(), Failure> {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            // With a limit on the whole, ureq would start a thread for each name look-up.
            .timeout_connect(Some(TIMEOUT))
            .timeout_send_request(Some(TIMEOUT))
            .timeout_send_body(Some(TIMEOUT))
            .timeout_recv_response(Some(TIMEOUT))
            .timeout_recv_body(Some(TIMEOUT))
            .max_response_header_size(4 << 10)
            .input_buffer_size(8 << 10)
            .output_buffer_size(16 << 10);
        let mut request = (config.build().new_agent().post(url))
            .header(header::CONNECTION, "close")
            .content_type(content_type);
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let mut reply = request.send(body).map_err(|error| match error {
            ureq::Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
                Failure::NotTaken("nothing is listening; is `inferometer serve` running?".into())
            }
            error => Failure::Unanswered(error.to_string()),
        })?;

        let status = reply.status();
        if status.is_success() {
            return Ok(());
        }
        let body = reply.body_mut().with_config();
        let text = body.limit(MAX_REPLY_BYTES).read_to_string();
        let cause = format!("{status} {}", printable(text.unwrap_or_default().trim()));
        Err(match status.as_u16() {
            400 | 413 => Failure::Refused(cause),
            401 | 403 => Failure::NotTaken(format!("{status}; check INFEROMETER_TOKEN")),
            _ => Failure::NotTaken(cause),
        })
    }

    pub(super) fn explain(&self, failure: &Failure) -> String {
        let host = self.url.host().unwrap_or_default();
        let address = format!("{host}:{}", self.url.port_u16().unwrap_or(80));
        match failure {
            Failure::Refused(cause) => format!("{address} refused totals, which are lost: {cause}"),
            Failure::NotTaken(cause) | Failure::Unanswered(cause) => {
                format!("totals will wait until they can be sent to {address}: {cause}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_read_as_people_type_it() {
        for endpoint in [
            "",
            "127.0.0.1:4318",
            "http://127.0.0.1:4318/",
            "HTTP://127.0.0.1:4318",
        ] {
            let url = Exporter::new(endpoint, "").unwrap().url;
            assert_eq!(url, "http://127.0.0.1:4318/v1/inferometer/totals");
        }
    }

    #[test]
    fn a_bad_setting_is_named_and_not_shown() {
        let error = |endpoint, token| Exporter::new(endpoint, token).err().unwrap();
        assert!(error("https://user:secret@localhost", "").starts_with("INFEROMETER_ENDPOINT"));
        assert!(error("not a url", "").starts_with("INFEROMETER_ENDPOINT"));
        assert!(error("", "se\ncret").starts_with("INFEROMETER_TOKEN"));
    }
}
