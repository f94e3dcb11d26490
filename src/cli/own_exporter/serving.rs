//! `serve` as `run` starts it: its standard input is the shared socket, and it ends by itself.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::{fd::AsFd, unix::net};
use std::{process::ExitCode, sync::Arc, time::Duration};

use axum::{Router, middleware::map_response, response::Response};
use reqwest::Url;
use tokio::io::{AsyncWriteExt, Interest, unix::AsyncFd};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tokio::{sync::Notify, task::JoinSet};

use super::lease::{self, Exporter, Socket};
use crate::cli::running::{self, Failure, StopSignals};
use crate::cli::serve::Serve;

/// Recorders send each second, so after this long without a batch no worker is left.
const QUIET: Duration = Duration::from_secs(5);

/// systemd and Slurm signal all processes of a job at once, and the program has yet to send its
/// last batch then.
const AFTER_SIGNAL: Duration = Duration::from_secs(10);

/// Standard input stays open until the process exits. So a `run` that comes while the exporter ends
/// waits on it, and then finds the ports free.
pub(in crate::cli) fn serve(flags: &Serve) -> Result<ExitCode, Failure> {
    let shared = net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    shared.set_nonblocking(true)?;
    if let Err(error) = running::block_on(serve_while_used(flags, &shared)) {
        let answer = lease::encode(&Err(error.to_string()));
        while let Ok((mut waiting, _)) = shared.accept() {
            let _ = waiting.write_all(answer.as_bytes());
        }
        return Err(error);
    }
    Ok(ExitCode::SUCCESS)
}

async fn serve_while_used(flags: &Serve, shared: &net::UnixListener) -> Result<(), Failure> {
    let mut signals = StopSignals::catch()?;
    let mut users = Users::default();
    let (mut tasks, page) = flags.start(|recorders| users.note_batches(recorders))?;
    let endpoint = tasks.intake.http.ok_or("--otlp-http is off")?;

    // The `OTEL_*` variables may be meant to send the program's spans here. Never push to
    // ourselves.
    let own = [Some(page), Some(endpoint), tasks.intake.grpc];
    let pushed = tasks.push(|url| !own.iter().flatten().any(|&own| leads_to(url, own)));
    let answer = Arc::from(lease::encode(&Ok(Exporter {
        page,
        endpoint,
        push_error: pushed.err().map(|error| error.to_string()),
    })));

    let of_port = Socket::OfPort(endpoint.port()).bind()?;
    of_port.set_nonblocking(true)?;
    let shared = UnixListener::from_std(shared.try_clone()?)?;
    let of_port = UnixListener::from_std(of_port)?;
    loop {
        let accepted = tokio::select! {
            biased;
            () = signals.next() => {
                let _ = timeout(AFTER_SIGNAL, users.all_gone()).await;
                break;
            }
            accepted = shared.accept() => accepted,
            accepted = of_port.accept() => accepted,
            () = users.all_gone() => break,
        };
        match accepted {
            Ok((stream, _)) => _ = users.programs.spawn(follow(stream, Arc::clone(&answer))),
            // Out of file descriptors, most likely, and trying again at once would spin.
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    }
    tasks.shut_down().await;
    Ok(())
}

#[derive(Default)]
struct Users {
    /// Each task ends with the program of one `run`.
    programs: JoinSet<io::Result<()>>,
    batch: Arc<Notify>,
}

impl Users {
    fn note_batches(&self, recorders: Router) -> Router {
        let batch = Arc::clone(&self.batch);
        recorders.route_layer(map_response(move |response: Response| {
            if response.status().is_success() {
                batch.notify_one();
            }
            async { response }
        }))
    }

    async fn all_gone(&mut self) {
        while self.programs.join_next().await.is_some() {}
        while timeout(QUIET, self.batch.notified()).await.is_ok() {}
    }
}

/// Answers a `run`, and waits for its program to end.
async fn follow(mut stream: UnixStream, answer: Arc<str>) -> io::Result<()> {
    let program = timeout(lease::TIMEOUT, lease::receive(&stream)).await??;
    #[allow(
        deprecated,
        reason = "it is unsound only for a descriptor that it does not own"
    )]
    let program = AsyncFd::with_interest(program, Interest::READABLE)?;
    // A `run` that knew the address does not wait for it.
    let _ = stream.write_all(answer.as_bytes()).await;
    drop(stream);
    program.readable().await.map(drop)
}

fn leads_to(url: &Url, own: SocketAddr) -> bool {
    let is_own = |address: &SocketAddr| {
        let host = address.ip().to_canonical();
        host == own.ip() || host == Ipv4Addr::UNSPECIFIED
    };
    url.port_or_known_default() == Some(own.port())
        && (url.socket_addrs(|| None)).is_ok_and(|addresses| addresses.iter().any(is_own))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_the_exporters_address_leads_to_it_and_no_other_does() {
        let own = "127.0.0.1:4318".parse().unwrap();
        for (url, expected) in [
            ("http://127.0.0.1:4318/v1/traces", true),
            ("http://localhost:4318", true),
            ("http://0.0.0.0:4318", true),
            ("http://127.0.0.1:4319", false),
            ("http://127.0.0.2:4318", false),
        ] {
            assert_eq!(leads_to(&url.parse().unwrap(), own), expected, "{url}");
        }
    }
}
