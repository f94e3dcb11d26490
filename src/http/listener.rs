//! One accept loop for every port, with limits on connections and on the time that each may take.

use std::{io, net, net::SocketAddr, pin::pin, time::Duration};

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::{server::conn::auto, service::TowerToHyperService};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use tokio::{net::TcpListener, sync::Notify, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::write_timeout::WriteTimeout;
use crate::error::{Cause, Error};

/// What the clients of one port may take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Open connections. Further ones are closed at once.
    pub(crate) connections: usize,
    /// The line and headers of a request.
    pub(crate) header_bytes: u32,
    /// From connecting to the end of the first request's headers.
    pub(crate) first_request: Duration,
    /// From one request's headers to the next one's.
    pub(crate) idle: Duration,
    /// For a client to take what has been written to it.
    pub(crate) write: Duration,
    /// For the requests under way to finish when a connection is to be closed.
    pub(crate) drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 512,
            header_bytes: 64 << 10,
            first_request: Duration::from_secs(10),
            idle: Duration::from_secs(150),
            write: Duration::from_secs(30),
            drain: Duration::from_secs(2),
        }
    }
}

/// A bound port.
pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// Binds `HOST:PORT`, within a runtime.
    pub(crate) fn bind(address: &str) -> Result<Self, Error> {
        let bind = || -> io::Result<Self> {
            let socket = net::TcpListener::bind(with_host(address))?;
            socket.set_nonblocking(true)?;
            Ok(Self {
                address: socket.local_addr()?,
                socket: TcpListener::from_std(socket)?,
            })
        };
        bind().map_err(|error| Cause::Listen(address.to_owned(), error).into())
    }

    pub(crate) fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves HTTP/1 and HTTP/2 until `stop`, then lets the requests under way finish.
    pub(crate) async fn serve(self, router: Router, limits: Limits, stop: CancellationToken) {
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = self.socket.accept() => accepted,
            };
            match accepted {
                Ok((stream, _)) if connections.len() < limits.connections => {
                    // It fails only on a connection that is already gone.
                    stream.set_nodelay(true).ok();
                    connections.spawn(connection(stream, router.clone(), limits, stop.clone()));
                }
                Ok(_) => tracing::debug!("{}: too many connections", self.address),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Out of file descriptors, most likely, and trying again at once would spin.
                    tracing::warn!("{}: cannot accept a connection: {error}", self.address);
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
        drop(self.socket);
        while connections.join_next().await.is_some() {}
    }
}

/// Across Prometheus's exporters, `:9464` means every interface.
fn with_host(address: &str) -> String {
    match address.trim().strip_prefix(':') {
        Some(port) if port.parse::<u16>().is_ok() => format!("0.0.0.0:{port}"),
        _ => address.trim().to_owned(),
    }
}

async fn connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    limits: Limits,
    stop: CancellationToken,
) {
    let requested = Notify::new();
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request| {
        requested.notify_one();
        router.call(request)
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(limits.header_bytes as usize);
    http.http2().max_header_list_size(limits.header_bytes);
    let stream = TokioIo::new(WriteTimeout::new(stream, limits.write));
    let mut connection = pin!(http.serve_connection(stream, service));

    let mut patience = limits.first_request;
    loop {
        tokio::select! {
            _ = connection.as_mut() => return,
            () = requested.notified() => patience = limits.idle,
            () = sleep(patience) => break,
            () = stop.cancelled() => break,
        }
    }
    connection.as_mut().graceful_shutdown();
    timeout(limits.drain, connection).await.ok();
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::{net::TcpStream, time::Instant};

    use super::*;

    fn router() -> Router {
        (Router::new().route("/", get("ok"))).route("/large", get(vec![b'x'; 1 << 20]))
    }

    /// The whole seconds for which a client that sends `request` and goes on with `then` is kept.
    async fn seconds_kept(request: &str, then: impl AsyncFnOnce(&mut DuplexStream)) -> u64 {
        let (mut client, server) = duplex(1024);
        client.write_all(request.as_bytes()).await.unwrap();
        let begun = Instant::now();
        let client = async {
            then(&mut client).await;
            std::future::pending().await
        };
        tokio::select! {
            () = connection(server, router(), Limits::default(), CancellationToken::new()) => {}
            () = client => {}
        }
        begun.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_never_finishes_its_headers_is_dropped() {
        for request in ["", "GET / HTTP/1.1\r\nHost: a"] {
            let kept = seconds_kept(request, async |_| {}).await;
            assert!((10..=12).contains(&kept), "{request:?}: {kept} s");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_lasts_from_scrape_to_scrape_and_then_idles_out() {
        const REQUEST: &str = "GET / HTTP/1.1\r\n\r\n";
        let again = async |client: &mut DuplexStream| {
            sleep(Duration::from_secs(120)).await;
            client.write_all(REQUEST.as_bytes()).await.unwrap();
        };
        assert_eq!(seconds_kept(REQUEST, again).await, 120 + 150);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stalls_or_trickles_is_dropped() {
        const REQUEST: &str = "GET /large HTTP/1.1\r\n\r\n";
        let trickle = async |client: &mut DuplexStream| {
            while client.read_u8().await.is_ok() {
                sleep(Duration::from_secs(1)).await;
            }
        };
        assert_eq!(seconds_kept(REQUEST, async |_| {}).await, 30);
        assert_eq!(seconds_kept(REQUEST, trickle).await, 30);
    }

    #[tokio::test]
    async fn a_connection_past_the_limit_is_closed_and_the_others_are_served() {
        let listener = Listener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr();
        let limits = Limits {
            connections: 1,
            ..Limits::default()
        };
        tokio::spawn(listener.serve(router(), limits, CancellationToken::new()));

        let mut first = TcpStream::connect(address).await.unwrap();
        let mut second = TcpStream::connect(address).await.unwrap();
        assert_eq!(second.read(&mut [0]).await.unwrap(), 0);

        let mut reply = String::new();
        first.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
        first.read_to_string(&mut reply).await.unwrap();
        assert!(reply.ends_with("\r\n\r\nok"), "{reply}");
    }

    #[test]
    fn a_port_without_a_host_is_on_every_interface() {
        assert_eq!(with_host(" :9464"), "0.0.0.0:9464");
        assert_eq!(with_host("[::1]:9464 "), "[::1]:9464");
        assert_eq!(with_host("::1"), "::1");
    }
}
