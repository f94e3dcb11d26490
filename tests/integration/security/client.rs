//! An HTTPS client that blocks, and tells what its handshake agreed on.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::files::{Authority, Pair};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client(pub ClientConfig);

impl Client {
    pub fn new(trusted: &Authority, identity: Option<&Pair>) -> Self {
        Self::with_versions(trusted, identity, rustls::ALL_VERSIONS)
    }

    pub fn with_versions(
        trusted: &Authority,
        identity: Option<&Pair>,
        versions: &[&'static rustls::SupportedProtocolVersion],
    ) -> Self {
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&trusted.pem())).unwrap();
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(versions)
            .unwrap()
            .with_root_certificates(roots);
        Self(match identity {
            None => config.with_no_client_auth(),
            Some(pair) => {
                let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
                (config.with_client_auth_cert(vec![certificate(&pair.cert)], key)).unwrap()
            }
        })
    }

    pub fn connect(
        &self,
        address: SocketAddr,
    ) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let mut tls = ClientConnection::new(self.0.clone().into(), address.ip().into()).unwrap();
        let mut socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        tls.complete_io(&mut socket)?;
        Ok(StreamOwned::new(tls, socket))
    }

    /// The status of the answer to a whole request, or none if the connection is refused.
    pub fn send(&self, address: SocketAddr, request: &[u8]) -> Option<u16> {
        let mut stream = self.connect(address).ok()?;
        stream.write_all(request).ok()?;
        let mut start = [0; 12];
        stream.read_exact(&mut start).ok()?;
        Some(str::from_utf8(&start[9..]).unwrap().parse().unwrap())
    }

    pub fn scrape(&self, address: SocketAddr) -> Option<u16> {
        self.send(address, b"GET /metrics HTTP/1.0\r\n\r\n")
    }
}

pub fn basic(login: &str) -> String {
    format!("Authorization: Basic {}", BASE64_STANDARD.encode(login))
}

/// Waits for the exporter to read a changed file.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let begun = Instant::now();
    while !holds() {
        assert!(begun.elapsed() < PATIENCE, "it never came to hold");
        std::thread::sleep(Duration::from_millis(50));
    }
}
