//! One accept loop for every port: it limits connections, and shakes hands where there is TLS.

use std::sync::{Arc, Mutex};
use std::{fmt, io, net, net::SocketAddr, time::Duration};

use axum::Router;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Peer};
use super::{Limits, WebConfig};
use crate::error::{Cause, Error};
use crate::store::lock;

/// Connections that wait to be accepted. With the usual 128, a node's recorders that all send in
/// the same instant would wait a second for their SYN to be sent again.
const BACKLOG: i32 = 4096;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

const TOO_MANY: &str = "too_many_connections";
const HANDSHAKE: &str = "tls_handshake";

/// Takes a reason and a number of refusals.
pub(crate) type Count = Arc<dyn Fn(&'static str, u64) + Send + Sync>;

/// A bound port.
pub(crate) struct Listener {
    socket: TcpListener,
    door: Door,
}

/// What the connections of one port share.
struct Door {
    address: SocketAddr,
    web: Option<WebConfig>,
    count: Option<Count>,
    warned: Mutex<Option<Instant>>,
}

impl Listener {
    /// Binds `HOST:PORT`, within a runtime.
    pub(crate) fn bind(address: &str) -> Result<Self, Error> {
        let bind = || -> io::Result<Self> {
            let socket = net::TcpListener::bind(with_host(address))?;
            rustix::net::listen(&socket, BACKLOG)?;
            socket.set_nonblocking(true)?;
            let door = Door {
                address: socket.local_addr()?,
                web: None,
                count: None,
                warned: Mutex::default(),
            };
            let socket = TcpListener::from_std(socket)?;
            Ok(Self { socket, door })
        };
        bind().map_err(|error| Cause::Listen(address.to_owned(), error).into())
    }

    pub(crate) fn local_addr(&self) -> SocketAddr {
        self.door.address
    }

    /// Puts the port under a web config file.
    pub(crate) fn secured(mut self, web: Option<WebConfig>) -> Self {
        self.door.web = web;
        self
    }

    /// Reports the connections that are refused.
    pub(crate) fn counted(mut self, count: Count) -> Self {
        count(TOO_MANY, 0);
        if self.door.web.is_some() {
            count(HANDSHAKE, 0);
        }
        self.door.count = Some(count);
        self
    }

    /// Serves HTTP/1 and HTTP/2 until `stop`, then lets the requests under way finish.
    pub(crate) async fn serve(self, router: Router, limits: Limits, stop: CancellationToken) {
        let door = Arc::new(self.door);
        let router = match &door.web {
            Some(web) => web.guard(router),
            None => router,
        };
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = self.socket.accept() => accepted,
            };
            match accepted {
                Ok((stream, peer)) if connections.len() < limits.connections => {
                    let connection = Connection {
                        peer: Peer(peer.ip()),
                        router: router.clone(),
                        limits,
                        // A token of its own, or every poll would take one lock for all of them.
                        stop: stop.child_token(),
                    };
                    connections.spawn(Arc::clone(&door).enter(stream, connection));
                }
                Ok((_stream, peer)) => {
                    let cause = format_args!("{} are open already", limits.connections);
                    door.refuse(Peer(peer.ip()), TOO_MANY, cause);
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Out of file descriptors, most likely, and trying again at once would spin.
                    tracing::warn!("{}: cannot accept a connection: {error}", door.address);
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
        drop(self.socket);
        while connections.join_next().await.is_some() {}
    }
}

impl Door {
    async fn enter(self: Arc<Self>, stream: TcpStream, connection: Connection) {
        // It fails only on a connection that is already gone.
        stream.set_nodelay(true).ok();
        match &self.web {
            None => connection.serve(stream, true).await,
            // Boxed, so that a plain connection does not carry the state of TLS.
            Some(web) => Box::pin(self.enter_secured(web, stream, connection)).await,
        }
    }

    async fn enter_secured(&self, web: &WebConfig, stream: TcpStream, connection: Connection) {
        let settings = web.settings().await;
        let Some(tls) = &settings.tls else {
            return connection.serve(stream, settings.http2).await;
        };
        let handshake = timeout(connection.limits.handshake, tls.accept(stream));
        match connection.stop.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => connection.serve(stream, settings.http2).await,
            // A TCP probe, which connects and hangs up.
            Some(Ok(Err(error))) if is_hang_up(&error) => {}
            Some(Ok(Err(error))) => {
                self.refuse(connection.peer, HANDSHAKE, format_args!("TLS: {error}"))
            }
            Some(Err(_)) => self.refuse(
                connection.peer,
                HANDSHAKE,
                "its TLS handshake took too long",
            ),
            None => {}
        }
    }

    fn refuse(&self, Peer(peer): Peer, reason: &'static str, cause: impl fmt::Display) {
        if let Some(count) = &self.count {
            count(reason, 1);
        }
        let mut warned = lock(&self.warned);
        if warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *warned = Some(Instant::now());
            let address = self.address;
            tracing::warn!("{address}: refused a connection from {peer}: {cause}");
        }
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset)
}

/// Across Prometheus's exporters, `:9464` means every interface.
fn with_host(address: &str) -> String {
    match address.trim().strip_prefix(':') {
        Some(port) if port.parse::<u16>().is_ok() => format!("0.0.0.0:{port}"),
        _ => address.trim().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_connection_past_the_limit_is_closed_and_the_others_are_served() {
        let listener = Listener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr();
        let limits = Limits {
            connections: 1,
            ..Limits::SCRAPE
        };
        let router = Router::new().route("/", get("ok"));
        tokio::spawn(listener.serve(router, limits, CancellationToken::new()));

        let mut first = TcpStream::connect(address).await.unwrap();
        let mut second = TcpStream::connect(address).await.unwrap();
        assert_eq!(second.read(&mut [0]).await.unwrap(), 0);

        let mut reply = String::new();
        first.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
        first.read_to_string(&mut reply).await.unwrap();
        assert!(reply.ends_with("\r\n\r\nok"), "{reply}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_handshake_that_never_ends_is_dropped_and_counted() {
        let pair = rcgen::generate_simple_self_signed([]).unwrap();
        let (cert, key) = (pair.cert.pem(), pair.signing_key.serialize_pem());
        let file = tempfile::NamedTempFile::new().unwrap();
        let yaml = format!("tls_server_config: {{cert: {cert:?}, key: {key:?}}}");
        std::fs::write(&file, yaml).unwrap();

        let (count, counted) = std::sync::mpsc::channel();
        let listener = (Listener::bind("127.0.0.1:0").unwrap())
            .secured(Some(WebConfig::load(file.path()).unwrap()))
            .counted(Arc::new(move |reason, n| count.send((reason, n)).unwrap()));
        let mut client = TcpStream::connect(listener.local_addr()).await.unwrap();
        tokio::spawn(listener.serve(Router::new(), Limits::INGEST, CancellationToken::new()));

        let begun = Instant::now();
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
        assert_eq!(begun.elapsed().as_secs(), 10);
        assert_eq!(counted.try_iter().last(), Some(("tls_handshake", 1)));
    }

    #[test]
    fn a_port_without_a_host_is_on_every_interface() {
        assert_eq!(with_host(" :9464"), "0.0.0.0:9464");
        assert_eq!(with_host("[::1]:9464 "), "[::1]:9464");
        assert_eq!(with_host("::1"), "::1");
    }
}
