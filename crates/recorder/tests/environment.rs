//! The sender's thread leaves the environment alone, since the host may be changing it.

#![allow(unsafe_code, reason = "setting a variable is unsafe")]

use std::io::{BufRead, BufReader, Read};
use std::{env, net::TcpListener};

use inferometer_model::{Identity, wire::Batch};

#[test]
fn the_sender_keeps_the_variables_that_it_started_with() {
    let exporter = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = exporter.local_addr().unwrap().to_string();
    // SAFETY: this is the binary's only test, and no other thread reads the environment.
    unsafe {
        env::set_var("INFEROMETER_ENDPOINT", address);
        env::set_var("OTEL_SERVICE_NAME", "at start");
        inferometer_recorder::start();
        env::set_var("OTEL_SERVICE_NAME", "later");
    }

    let mut request = BufReader::new(exporter.accept().unwrap().0);
    let head = request.by_ref().lines().map(Result::unwrap);
    let length = (head.take_while(|line| !line.is_empty()))
        .filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.last().unwrap()];
    request.read_exact(&mut body).unwrap();
    let (batch, _) = Batch::decode(&body).unwrap();
    assert_eq!(batch.identity.get(Identity::SERVICE), Some("at start"));
}
