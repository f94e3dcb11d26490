//! How a `run` finds the exporter of another, and keeps it for as long as its own program lives.
//!
//! It connects to a Unix socket and passes a pidfd of itself, which still stands for the program
//! after `exec`, and tells of its end however that comes. The exporter answers with a line of JSON.
//! The socket's name is abstract: like a loopback port it belongs to the network namespace, has one
//! owner, and goes with its process. An exporter that has begun to end answers no more.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::{mem::MaybeUninit, net::SocketAddr, time::Duration};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;

/// Enough for an exporter to finish its requests and its last push, or to start on a busy machine.
pub(super) const TIMEOUT: Duration = Duration::from_secs(15);

const MAX_ANSWER_BYTES: u64 = 16 << 10;

#[derive(Serialize, Deserialize)]
pub(in crate::cli) struct Exporter {
    pub(in crate::cli) page: SocketAddr,
    pub(in crate::cli) endpoint: SocketAddr,
    /// What is wrong with the `OTEL_*` variables that it was started with.
    pub(in crate::cli) push_error: Option<String>,
}

/// The exporter, or why it did not start.
pub(super) type Answer = Result<Exporter, String>;

#[derive(Clone, Copy)]
pub(super) enum Socket {
    /// For a `run` that was given no endpoint. Only the holder of this name starts an exporter.
    Shared,
    /// For a `run` whose endpoint has this port.
    OfPort(u16),
}

impl Socket {
    fn name(self) -> String {
        match self {
            Self::Shared => "inferometer-run".into(),
            Self::OfPort(port) => format!("inferometer-run:{port}"),
        }
    }

    pub(super) fn bind(self) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(self.name())?)
    }

    /// A blocking `connect` would wait for ever on a stopped exporter whose queue is full.
    fn connect(self) -> io::Result<UnixStream> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        let address = SocketAddrUnix::new_abstract_name(self.name().as_bytes())?;
        rustix::net::connect(&socket, &address)?;
        let stream = UnixStream::from(socket);
        stream.set_nonblocking(false)?;
        Ok(stream)
    }
}

/// A request that the exporter stay while this process lives. It holds even if it is dropped.
pub(super) struct Request(UnixStream);

impl Request {
    pub(super) fn send(socket: Socket) -> io::Result<Self> {
        let stream = socket.connect()?;
        let program = pidfd_open(getpid(), PidfdFlags::empty())?;
        let descriptors = [program.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        // A descriptor travels only with some data.
        let data = [IoSlice::new(b"\n")];
        rustix::net::sendmsg(&stream, &data, &mut control, SendFlags::NOSIGNAL)?;
        Ok(Self(stream))
    }

    pub(super) fn answer(self) -> io::Result<Answer> {
        self.0.set_read_timeout(Some(TIMEOUT))?;
        let mut line = String::new();
        BufReader::new(self.0.take(MAX_ANSWER_BYTES)).read_line(&mut line)?;
        let answer: Answer = serde_json::from_str(&line)?;
        // Any local user can bind the name, and must not be able to redirect totals and tokens off
        // the machine.
        let is_local = |it: &Exporter| it.endpoint.ip().is_loopback() && it.page.ip().is_loopback();
        match answer {
            Ok(exporter) if !is_local(&exporter) => Err(io::ErrorKind::InvalidData.into()),
            answer => Ok(answer),
        }
    }
}

pub(super) fn encode(answer: &Answer) -> String {
    serde_json::to_string(answer).expect("an answer has no map") + "\n"
}

/// The pidfd that a [`Request`] passes.
pub(super) async fn receive(stream: &tokio::net::UnixStream) -> io::Result<OwnedFd> {
    let read = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let data = &mut [IoSliceMut::new(&mut byte)];
        rustix::net::recvmsg(stream, data, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let program = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        program.ok_or(io::ErrorKind::InvalidData.into())
    };
    stream.async_io(Interest::READABLE, read).await
}
