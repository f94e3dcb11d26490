//! Reads a client's certificates and key at start-up, so that a bad file is reported only once.

use std::{fmt::Display, fs, path::Path, sync::Arc};

use inferometer_model::printable;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, client::WantsClientCert};
use tonic::transport::{ClientTlsConfig, Identity};

/// A flag or variable that may name a PEM file.
#[derive(Clone, Copy)]
pub(crate) struct PemFile<'a> {
    pub(crate) setting: &'a str,
    pub(crate) path: Option<&'a Path>,
}

#[derive(Clone, Copy)]
pub(crate) struct TlsFiles<'a> {
    /// Without one, the system's authorities are trusted.
    pub(crate) authority: PemFile<'a>,
    pub(crate) certificate: PemFile<'a>,
    pub(crate) key: PemFile<'a>,
}

/// A flag or variable that cannot be used as it is set.
#[derive(Debug, thiserror::Error)]
#[error("{setting}: {problem}")]
pub(crate) struct SettingError {
    pub(crate) setting: String,
    pub(crate) problem: String,
}

/// The same trust and identity, in the form that each client takes.
pub(crate) struct Tls {
    /// reqwest wants one even for plain HTTP.
    pub(crate) http: ClientConfig,
    pub(crate) grpc: Option<ClientTlsConfig>,
}

impl Tls {
    /// For a connection without encryption.
    pub(crate) fn none() -> Self {
        let http = trusting(RootCertStore::empty()).with_no_client_auth();
        Self { http, grpc: None }
    }

    /// Reads no file unless the connection `is_encrypted`.
    pub(crate) fn load(files: TlsFiles<'_>, is_encrypted: bool) -> Result<Self, SettingError> {
        if !is_encrypted {
            return Ok(Self::none());
        }
        let (certificate, key) = (files.certificate, files.key);
        let roots = roots(files.authority)?;
        let mut grpc = ClientTlsConfig::new().trust_anchors(roots.roots.clone());
        let http = trusting(roots);
        let http = match (certificate.path, key.path) {
            (None, None) => http.with_no_client_auth(),
            (Some(chain_path), Some(key_path)) => {
                let (chain_pem, key_pem) = (certificate.read(chain_path)?, key.read(key_path)?);
                let chain = certificate.certificates(chain_path, &chain_pem)?;
                let key_der = PrivateKeyDer::from_pem_slice(&key_pem)
                    .map_err(|_| key.error("the file holds no unencrypted private key in PEM"))?;
                grpc = grpc.identity(Identity::from_pem(chain_pem, key_pem));
                http.with_client_auth_cert(chain, key_der)
                    .map_err(|cause| {
                        key.error(format!("it does not fit {}: {cause}", certificate.setting))
                    })?
            }
            (Some(_), None) => {
                return Err(certificate.error(format!("set {} as well", key.setting)));
            }
            (None, Some(_)) => {
                return Err(key.error(format!("set {} as well", certificate.setting)));
            }
        };
        Ok(Self {
            http,
            grpc: Some(grpc),
        })
    }
}

fn trusting(roots: RootCertStore) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    // Naming the provider works whether the application has installed none, one or another.
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(roots)
}

fn roots(file: PemFile<'_>) -> Result<RootCertStore, SettingError> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = file.path {
        for certificate in file.certificates(path, &file.read(path)?)? {
            (roots.add(certificate))
                .map_err(|cause| file.error(format!("a certificate is damaged: {cause}")))?;
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if roots.is_empty() {
        return Err(
            file.error("the system trusts no certificate; set this, or install ca-certificates")
        );
    }
    Ok(roots)
}

impl PemFile<'_> {
    fn error(self, problem: impl Display) -> SettingError {
        SettingError {
            setting: self.setting.into(),
            problem: problem.to_string(),
        }
    }

    /// The error leaves the path out: it may be a key that was pasted in place of one.
    fn read(self, path: &Path) -> Result<Vec<u8>, SettingError> {
        fs::read(path)
            .map_err(|cause| self.error(format!("{cause}; give the path of a readable PEM file")))
    }

    fn certificates(
        self,
        path: &Path,
        pem: &[u8],
    ) -> Result<Vec<CertificateDer<'static>>, SettingError> {
        let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
        (parsed.ok().filter(|all| !all.is_empty())).ok_or_else(|| {
            let path = printable(&path.to_string_lossy());
            self.error(format!("{path} holds no whole certificate in PEM"))
        })
    }
}
