//! The exporter that `run` starts when none answers: a detached `serve` that lives for as long as
//! any program or recorder uses it.
//!
//! This file runs in `run`, `serving` runs in the exporter, and `lease` is the protocol between
//! them.

mod lease;
mod serving;

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, io::ErrorKind, thread};

use reqwest::StatusCode;

use super::running::{DEFAULT_LISTEN, Failure};
use super::serve::{DEFAULT_OTLP_GRPC, DEFAULT_OTLP_HTTP};
use super::{detached, endpoint};
pub(super) use lease::Exporter;
use lease::{Request, Socket};
pub(super) use serving::serve;

/// Set for the `serve` that `run` starts.
const MARKER_VARIABLE: &str = "INFEROMETER_STARTED_BY_RUN";

/// How long to wait for a `serve` that was started just before, as by `inferometer serve &`.
const SERVE_HEAD_START: Duration = Duration::from_millis(300);

/// An exporter that has just opened its port holds requests back for up to a second.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(super) fn is_this_process() -> bool {
    env::var_os(MARKER_VARIABLE).is_some()
}

/// An exporter that stays for as long as this process lives, whether it is new or another `run`
/// started it. `None` if an independent one answers at the default endpoint. This process must have
/// one thread.
pub(super) fn unless_one_answers() -> Result<Option<Exporter>, Failure> {
    let deadline = Instant::now() + lease::TIMEOUT;
    loop {
        let error = match Socket::Shared.bind() {
            // No `run` has an exporter, and none can start one while the name is held here.
            Ok(_held) if answers_at_default(SERVE_HEAD_START) => return Ok(None),
            Ok(listener) => return start(listener).map(Some),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                match Request::send(Socket::Shared).and_then(Request::answer) {
                    Ok(Ok(exporter)) => {
                        let is_elsewhere = exporter.endpoint.to_string() != DEFAULT_OTLP_HTTP;
                        let is_needless = is_elsewhere && answers_at_default(Duration::ZERO);
                        return Ok((!is_needless).then_some(exporter));
                    }
                    // It was ending, or failed on the other `run`'s settings.
                    _ if Instant::now() < deadline => {
                        thread::sleep(RETRY_PAUSE);
                        continue;
                    }
                    _ => "that of another `inferometer run` does not answer".into(),
                }
            }
            Err(error) => error.into(),
        };
        return match answers_at_default(Duration::ZERO) {
            true => Ok(None),
            false => Err(error),
        };
    }
}

/// If the user's endpoint is an exporter that another `run` started, makes it stay for as long as
/// this process lives.
pub(super) fn keep_given() {
    if let Some(url) = endpoint::url()
        && matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "0.0.0.0"))
        && let Some(port) = url.port()
    {
        let _ = Request::send(Socket::OfPort(port));
    }
}

/// An exporter that refuses our token still counts, since this machine's totals are meant for it.
fn answers_at_default(wait: Duration) -> bool {
    let url = endpoint::DEFAULT.parse().expect("the default is a URL");
    // A recorder would say what is wrong with such a token.
    let token = endpoint::token().filter(|token| !token.contains(char::is_control));
    let deadline = Instant::now() + wait;
    loop {
        match endpoint::probe(&url, token.as_deref(), PROBE_TIMEOUT) {
            Ok(StatusCode::METHOD_NOT_ALLOWED | StatusCode::UNAUTHORIZED) => return true,
            Err(error) if endpoint::is_refusal(&error) && Instant::now() < deadline => {
                thread::sleep(RETRY_PAUSE);
            }
            _ => return false,
        }
    }
}

fn start(listener: UnixListener) -> Result<Exporter, Failure> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("serve").env(MARKER_VARIABLE, "1");
    for (flag, default) in [
        ("--listen", DEFAULT_LISTEN),
        ("--otlp-grpc", DEFAULT_OTLP_GRPC),
        ("--otlp-http", DEFAULT_OTLP_HTTP),
    ] {
        if TcpListener::bind(default).is_err() {
            command.args([flag, "127.0.0.1:0"]);
        }
    }
    // The user's value names the program, and the exporter's own metrics are not the program's.
    command.env("OTEL_SERVICE_NAME", env!("CARGO_PKG_NAME"));
    // To a recorder an empty token is none, and `serve` would refuse it.
    if endpoint::token().is_none() {
        command.env_remove(endpoint::TOKEN_VARIABLE);
    }
    // Variables may name certificates by relative paths.
    if let Ok(folder) = env::current_dir() {
        command.current_dir(folder);
    }

    let request = Request::send(Socket::Shared)?;
    detached::spawn(command, listener.into());
    let answer = request.answer().map_err(|_| "its process did not answer")?;
    Ok(answer?)
}
