//! Sends slow steps on as OTLP traces, through `opentelemetry-otlp`.

use std::{sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use inferometer_model::{printable, slow_step::SlowStep};
use opentelemetry_http::{HttpClient, HttpError, Response};
use opentelemetry_otlp::{
    Compression, RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::trace::SpanExporter as _;
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use tokio::time::{self, Instant};
use tokio_util::sync::CancellationToken;
use tonic::{Request, metadata::MetadataMap};

use super::settings::{Protocol, Settings};
use super::variables::{SettingError, Signal};
use super::{spans, transport};
use crate::net::client;
use crate::store::{Store, slow_steps::Loss};

/// Keeps a request under nginx's 1 MiB, even with the longest names.
const SPANS_PER_REQUEST: usize = 1000;
const LAST_FLUSH: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(5 * 60);
const MAX_CAUSE_BYTES: usize = 400;

/// An OTLP exporter of traces that is set up and not yet running. It connects only to send one.
pub(crate) struct TracePusher {
    settings: Settings,
    exporter: SpanExporter,
    next_warning: Instant,
}

impl TracePusher {
    /// The pusher that the variables in `env` describe, or none if they leave it off. It must be
    /// made on the runtime that will run it.
    pub(crate) fn from_env(
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, SettingError> {
        let Some(settings) = Settings::of(Signal::Traces, env)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            exporter: exporter(&settings)?,
            settings,
            next_warning: Instant::now(),
        }))
    }

    pub(crate) fn url(&self) -> &reqwest::Url {
        &self.settings.url
    }

    /// Sends the store's slow steps until `stop`, and those that wait then for two seconds more.
    pub(crate) fn run(
        mut self,
        store: Arc<Store>,
        stop: CancellationToken,
    ) -> impl Future<Output = ()> {
        let mut steps = store.slow_steps.subscribe();
        async move {
            let send_all = async {
                loop {
                    let next = stop.run_until_cancelled(steps.recv()).await.flatten();
                    let Some(step) = next.or_else(|| steps.try_recv().ok()) else {
                        return;
                    };
                    if let Err(cause) = self.send(&step).await {
                        store.slow_steps.count(Loss::PushFailed);
                        self.warn(&cause);
                    }
                }
            };
            let cut_off = async {
                stop.cancelled().await;
                time::sleep(LAST_FLUSH).await;
            };
            tokio::select! {
                () = send_all => {}
                () = cut_off => tracing::warn!("stopping with slow steps that were not sent on"),
            }
        }
    }

    async fn send(&mut self, step: &SlowStep) -> Result<(), String> {
        self.exporter.set_resource(&spans::resource(step));
        let mut spans = spans::of(step);
        while !spans.is_empty() {
            let part = spans.drain(..spans.len().min(SPANS_PER_REQUEST)).collect();
            time::timeout(self.settings.request_timeout, self.exporter.export(part))
                .await
                .map_err(|_| "no answer in time")?
                .map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    fn warn(&mut self, cause: &str) {
        if Instant::now() < self.next_warning {
            return;
        }
        self.next_warning = Instant::now() + WARNING_INTERVAL;
        let destination = self.settings.destination();
        let cause = cause.replace(self.settings.url.as_str(), &destination);
        let cause = self.settings.redact(cause.trim());
        let cause = printable(&cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)]);
        tracing::warn!("a slow step's trace did not reach {destination}: {cause}");
    }
}

/// The crate would read the variables by rules of its own, so it is given every setting.
fn exporter(settings: &Settings) -> Result<SpanExporter, SettingError> {
    let tls = transport::tls::load(settings)?;
    let (timeout, retries) = (settings.request_timeout, RetryPolicy::recommended());
    let built = if settings.protocol == Protocol::Grpc {
        let metadata = MetadataMap::from_headers(settings.headers.clone());
        let mut builder = (SpanExporter::builder().with_tonic())
            .with_protocol(opentelemetry_otlp::Protocol::Grpc)
            .with_channel(transport::grpc::endpoint(settings, tls)?.connect_lazy())
            .with_timeout(timeout)
            .with_retry_policy(retries)
            .with_interceptor(move |mut request: Request<()>| {
                *request.metadata_mut() = metadata.clone();
                Ok(request)
            });
        if settings.gzip {
            builder = builder.with_compression(Compression::Gzip);
        }
        builder.build()
    } else {
        let client = client::builder(&settings.url, tls).default_headers(http_headers(settings));
        let client = (client.build()).map_err(|cause| settings.endpoint.error(cause))?;
        let mut url = settings.url.clone();
        let _ = (url.set_username(""), url.set_password(None));
        let mut builder = (SpanExporter::builder().with_http())
            .with_protocol(match settings.protocol {
                Protocol::HttpJson => opentelemetry_otlp::Protocol::HttpJson,
                _ => opentelemetry_otlp::Protocol::HttpBinary,
            })
            .with_endpoint(url)
            .with_http_client(OwnHeaders(client))
            .with_timeout(timeout)
            .with_retry_policy(retries);
        if settings.gzip {
            builder = builder.with_compression(Compression::Gzip);
        }
        builder.build()
    };
    built.map_err(|cause| settings.endpoint.error(settings.redact(&cause.to_string())))
}

/// Replaces the headers that opentelemetry-otlp reads from the variables, since it leaves quotes in
/// them.
#[derive(Debug)]
struct OwnHeaders(reqwest::Client);

#[tonic::async_trait]
impl HttpClient for OwnHeaders {
    async fn send_bytes(
        &self,
        mut request: opentelemetry_http::Request<Bytes>,
    ) -> Result<Response<Bytes>, HttpError> {
        let mut given = std::mem::take(request.headers_mut());
        for name in [CONTENT_TYPE, CONTENT_ENCODING] {
            let value = given.remove(&name);
            request
                .headers_mut()
                .extend(value.map(|value| (name, value)));
        }
        self.0.send_bytes(request).await
    }
}

/// The configured headers, plus basic auth from the URL, which opentelemetry-otlp would not send.
fn http_headers(settings: &Settings) -> HeaderMap {
    let (mut headers, url) = (settings.headers.clone(), &settings.url);
    if !url.username().is_empty() || url.password().is_some() {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
        let mut value = HeaderValue::try_from(format!("Basic {login}")).expect("Base64 is ASCII");
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    headers
}
