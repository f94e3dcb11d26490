//! An OTLP back end on loopback that takes gRPC and HTTP on one port, with or without TLS.

use std::{fs, io, net::SocketAddr, sync::Mutex};

use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::{Router, body::Bytes, extract::State, routing::post, serve::Listener};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use prost::Message;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{RootCertStore, ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::{Status, codec::CompressionEncoding};

use super::*;

pub type GrpcAnswer = Result<ExportMetricsServiceResponse, Status>;

/// Accepts each request, unless it has been given an answer for it.
#[derive(Default)]
pub struct Backend {
    pub received: Mutex<Vec<(HeaderMap, Export)>>,
    pub http_answer: Mutex<Option<Response>>,
    pub grpc_answer: Mutex<Option<GrpcAnswer>>,
    pub has_received: tokio::sync::Notify,
}

impl Backend {
    /// Serves until the test's runtime ends, and returns its URL.
    pub async fn start(tls: Option<&Authority>) -> (Arc<Self>, String) {
        let backend = Arc::new(Self::default());
        let grpc = MetricsServiceServer::from_arc(backend.clone())
            .accept_compressed(CompressionEncoding::Gzip);
        let app = Router::new()
            .route("/v1/metrics", post(Self::http))
            .fallback_service(grpc)
            .with_state(backend.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let Some(authority) = tls else {
            tokio::spawn(axum::serve(listener, app).into_future());
            return (backend, format!("http://{address}"));
        };
        let listener = TlsListener(listener, authority.acceptor.clone());
        tokio::spawn(axum::serve(listener, app).into_future());
        (backend, format!("https://{address}"))
    }

    pub fn requests(&self) -> Vec<Export> {
        let received = self.received.lock().unwrap();
        received.iter().map(|(_, export)| export.clone()).collect()
    }

    fn keep(&self, headers: HeaderMap, request: Export) {
        self.received.lock().unwrap().push((headers, request));
        self.has_received.notify_one();
    }

    async fn http(State(this): State<Arc<Self>>, headers: HeaderMap, mut body: Bytes) -> Response {
        if headers.contains_key("content-encoding") {
            let mut plain = Vec::new();
            io::copy(&mut flate2::read::GzDecoder::new(&*body), &mut plain).unwrap();
            body = plain.into();
        }
        let request = match headers["content-type"].to_str().unwrap() {
            "application/json" => serde_json::from_slice(&body).unwrap(),
            "application/x-protobuf" => Export::decode(body).unwrap(),
            other => panic!("{other} is no type of OTLP"),
        };
        this.keep(headers, request);
        let answer = this.http_answer.lock().unwrap().take();
        answer.unwrap_or_else(|| ().into_response())
    }
}

#[tonic::async_trait]
impl MetricsService for Backend {
    async fn export(
        &self,
        request: tonic::Request<Export>,
    ) -> Result<tonic::Response<ExportMetricsServiceResponse>, Status> {
        let (metadata, _, request) = request.into_parts();
        self.keep(metadata.into_headers(), request);
        let answer = self.grpc_answer.lock().unwrap().take();
        answer.unwrap_or(Ok(Default::default())).map(Into::into)
    }
}

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// A certificate authority, a server that demands its client certificates, and a client's files.
pub struct Authority {
    acceptor: TlsAcceptor,
    pub ca: String,
    pub certificate: String,
    pub key: String,
    _folder: tempfile::TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let [server, client] = ["127.0.0.1", "exporter"].map(|name| {
            let key = KeyPair::generate().unwrap();
            let params = CertificateParams::new([name.to_owned()]).unwrap();
            (params.signed_by(&key, &ca).unwrap(), key)
        });

        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(ca.der().clone()).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let server_key = PrivateKeyDer::Pkcs8(server.1.serialize_der().into());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_single_cert(vec![server.0.der().clone()], server_key)
            .unwrap();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];

        let folder = tempfile::tempdir().unwrap();
        let save = |name, pem: String| {
            let path = folder.path().join(name);
            fs::write(&path, pem).unwrap();
            path.to_str().unwrap().to_owned()
        };
        Self {
            acceptor: Arc::new(config).into(),
            ca: save("ca.pem", ca.pem()),
            certificate: save("client.pem", client.0.pem()),
            key: save("client.key", client.1.serialize_pem()),
            _folder: folder,
        }
    }
}
