//! The push's TLS, from the variables that name its files.

use std::path::Path;

pub(super) use crate::net::client::Tls;
use crate::net::client::{PemFile, TlsFiles};
use crate::outputs::push::settings::Settings;
use crate::outputs::push::variables::{SettingError, Variable};

pub(in crate::outputs::push) fn load(settings: &Settings) -> Result<Tls, SettingError> {
    let is_encrypted = settings.url.scheme() != "http";
    let given = settings
        .certificate
        .as_ref()
        .or(settings.client_certificate.as_ref());
    if let Some(unused) = given.filter(|_| !is_encrypted) {
        let (unused, endpoint) = (&unused.name, &settings.endpoint.name);
        tracing::warn!("{unused} is not used, since {endpoint} is not https");
    }
    let files = TlsFiles {
        authority: file(&settings.certificate, "OTEL_EXPORTER_OTLP_CERTIFICATE"),
        certificate: file(
            &settings.client_certificate,
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
        ),
        key: file(&settings.client_key, "OTEL_EXPORTER_OTLP_CLIENT_KEY"),
    };
    Tls::load(files, is_encrypted)
}

fn file<'a>(variable: &'a Option<Variable>, name_if_unset: &'a str) -> PemFile<'a> {
    PemFile {
        setting: variable
            .as_ref()
            .map_or(name_if_unset, |variable| &variable.name),
        path: variable.as_ref().map(|variable| Path::new(&variable.value)),
    }
}
