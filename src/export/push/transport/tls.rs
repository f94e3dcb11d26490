//! Reads the certificates and the key, so that a bad file stops start-up and not each push.

use std::{fs, sync::Arc};

use inferometer_model::printable;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use tonic::transport::{ClientTlsConfig, Identity};

use crate::export::push::settings::Settings;
use crate::export::push::variables::{SettingError, Variable};

/// The same trust and identity, in the form that each client takes.
pub(super) struct Tls {
    /// reqwest wants one even for plain HTTP.
    pub http: ClientConfig,
    pub grpc: Option<ClientTlsConfig>,
}

impl Tls {
    pub fn load(settings: &Settings) -> Result<Self, SettingError> {
        // Naming the provider works whether the application has installed none, one or another.
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let http = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| settings.endpoint.error(cause))?;

        if settings.url.scheme() == "http" {
            if let Some(unused) = (settings.certificate.iter())
                .chain(&settings.client_certificate)
                .next()
            {
                let (unused, endpoint) = (&unused.name, &settings.endpoint.name);
                tracing::warn!("{unused} is not used, since {endpoint} is not https");
            }
            let http = http.with_root_certificates(RootCertStore::empty());
            return Ok(Self {
                http: http.with_no_client_auth(),
                grpc: None,
            });
        }

        let roots = roots(settings)?;
        let mut grpc = ClientTlsConfig::new().trust_anchors(roots.roots.clone());
        let http = http.with_root_certificates(roots);
        let http = match (&settings.client_certificate, &settings.client_key) {
            (None, None) => http.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let (chain_pem, key_pem) = (read(certificate)?, read(key)?);
                let chain = certificates(certificate, &chain_pem)?;
                let key_der = PrivateKeyDer::from_pem_slice(&key_pem)
                    .map_err(|_| key.error("the file holds no unencrypted private key in PEM"))?;
                grpc = grpc.identity(Identity::from_pem(chain_pem, key_pem));
                http.with_client_auth_cert(chain, key_der)
                    .map_err(|cause| {
                        key.error(format!("it does not fit {}: {cause}", certificate.name))
                    })?
            }
            (Some(certificate), None) => {
                return Err(certificate.error("set OTEL_EXPORTER_OTLP_CLIENT_KEY as well"));
            }
            (None, Some(key)) => {
                return Err(key.error("set OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE as well"));
            }
        };
        Ok(Self {
            http,
            grpc: Some(grpc),
        })
    }
}

fn roots(settings: &Settings) -> Result<RootCertStore, SettingError> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = &settings.certificate {
        for certificate in certificates(file, &read(file)?)? {
            (roots.add(certificate))
                .map_err(|cause| file.error(format!("a certificate is damaged: {cause}")))?;
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if roots.is_empty() {
        return Err(settings.endpoint.error(
            "the system trusts no certificate; install ca-certificates or set OTEL_EXPORTER_OTLP_CERTIFICATE",
        ));
    }
    Ok(roots)
}

/// The error leaves the value out: it may be a key that was pasted in place of its path.
fn read(file: &Variable) -> Result<Vec<u8>, SettingError> {
    fs::read(&file.value)
        .map_err(|cause| file.error(format!("{cause}; give the path of a readable PEM file")))
}

fn certificates(file: &Variable, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, SettingError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    (parsed.ok().filter(|all| !all.is_empty())).ok_or_else(|| {
        let path = printable(&file.value);
        file.error(format!("{path} holds no whole certificate in PEM"))
    })
}
