//! OTLP over HTTP, as protobuf or JSON.

use std::io::Write;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use prost::Message;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::{Response, Url};
use serde_json::Value;

use super::{Reply, tls::Tls};
use crate::net::client;
use crate::outputs::push::SettingError;
use crate::outputs::push::settings::{Protocol, Settings};

const MAX_REPLY_BYTES: usize = 64 << 10;
/// The status already tells the outcome, so a body that stalls must not turn it into a retry.
const REPLY_BODY_TIME: Duration = Duration::from_millis(500);

pub(in crate::outputs::push) struct Client {
    client: reqwest::Client,
    url: Url,
    is_json: bool,
    gzip: bool,
}

impl Client {
    pub(super) fn new(settings: &Settings, tls: Tls) -> Result<Self, SettingError> {
        let is_json = settings.protocol == Protocol::HttpJson;
        let content_type = if is_json {
            "application/json"
        } else {
            "application/x-protobuf"
        };
        let mut headers = settings.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if settings.gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let builder = client::builder(&settings.url, tls).default_headers(headers);
        Ok(Self {
            client: (builder.build()).map_err(|cause| settings.endpoint.error(cause))?,
            url: settings.url.clone(),
            is_json,
            gzip: settings.gzip,
        })
    }

    pub(super) async fn send(&self, body: Bytes) -> Reply {
        let body = if self.gzip { gzip(&body) } else { body };
        let mut response = match self.client.post(self.url.clone()).body(body).send().await {
            Ok(response) => response,
            Err(error) => return Reply::unanswered(&error.without_url()),
        };
        let body = start_of_body(&mut response).await;
        let status = response.status();
        if status.is_success() {
            return if self.is_json {
                accepted_json(&body)
            } else {
                Reply::accepted(&body)
            };
        }

        // The specification asks for a `google.rpc.Status`; proxies and some back ends send text.
        let message = tonic_types::Status::decode(&*body)
            .map_or_else(|_| String::from_utf8_lossy(&body).into(), |s| s.message);
        let cause = format!("HTTP status {status}: {message}");
        if matches!(status.as_u16(), 429 | 502 | 503 | 504) {
            let after = (response.headers().get(RETRY_AFTER))
                .and_then(|value| retry_after(value.to_str().ok()?, SystemTime::now()));
            Reply::Retry { cause, after }
        } else {
            Reply::Refused { cause }
        }
    }
}

fn gzip(body: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let written = encoder.write_all(body).and_then(|()| encoder.finish());
    written.expect("writing to a vector cannot fail").into()
}

async fn start_of_body(response: &mut Response) -> Vec<u8> {
    let mut body = Vec::new();
    let read = async {
        while body.len() < MAX_REPLY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    let _ = tokio::time::timeout(REPLY_BODY_TIME, read).await;
    body
}

fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => (httpdate::parse_http_date(value).ok()?.duration_since(now)).ok(),
    }
}

/// The generated types write an absent field as `null`, where protobuf's JSON leaves it out.
pub(super) fn json(request: &ExportMetricsServiceRequest) -> String {
    fn remove_nulls(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(remove_nulls),
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(remove_nulls);
            }
            _ => {}
        }
    }
    let mut value = serde_json::json!(request);
    remove_nulls(&mut value);
    value.to_string()
}

/// The generated response type cannot read a count that is a string, as JSON's 64-bit ones are.
fn accepted_json(body: &[u8]) -> Reply {
    let response: Value = serde_json::from_slice(body).unwrap_or_default();
    let partial = &response["partialSuccess"];
    let count = &partial["rejectedDataPoints"];
    Reply::Accepted {
        rejected: (count.as_u64())
            .or_else(|| count.as_str()?.parse().ok())
            .unwrap_or(0),
        remark: partial["errorMessage"].as_str().unwrap_or("").into(),
    }
}
