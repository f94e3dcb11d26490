//! The limits on connections, sizes and times for the clients of one port.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Open connections. Further ones are closed at once.
    pub(crate) connections: usize,
    /// The line and headers of a request.
    pub(crate) header_bytes: u32,
    /// Requests at once on an HTTP/2 connection. Clients queue further ones themselves.
    pub(crate) streams: u32,
    /// What an HTTP/2 client may send of one body before the route reads it.
    pub(crate) stream_bytes: u32,
    /// For a TLS handshake.
    pub(crate) handshake: Duration,
    /// From connecting, or from the handshake, to the end of the first request's headers.
    pub(crate) first_request: Duration,
    /// From a request's headers to its answer. A route's own limit on time comes first.
    pub(crate) request: Duration,
    /// From one answer to the next request's headers.
    pub(crate) idle: Duration,
    /// For a client to take what has been written to it.
    pub(crate) write: Duration,
    /// For the requests under way to finish when a connection is to be closed.
    pub(crate) drain: Duration,
}

impl Limits {
    pub(crate) const SCRAPE: Self = Self {
        connections: 512,
        header_bytes: 64 << 10,
        streams: 16,
        stream_bytes: 16 << 10,
        handshake: Duration::from_secs(10),
        first_request: Duration::from_secs(10),
        request: Duration::from_secs(300),
        idle: Duration::from_secs(150),
        write: Duration::from_secs(30),
        drain: Duration::from_secs(2),
    };

    pub(crate) const PROBE: Self = Self {
        connections: 32,
        ..Self::SCRAPE
    };

    /// An SDK keeps its connection between batches, which a quiet server sends minutes apart.
    pub(crate) const INGEST: Self = Self {
        connections: 4096,
        streams: 8,
        stream_bytes: 128 << 10,
        idle: Duration::from_secs(600),
        ..Self::SCRAPE
    };
}
