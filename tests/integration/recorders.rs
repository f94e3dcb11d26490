//! Recorders in other processes against the real exporter, through retries, forks and restarts.

#![allow(unsafe_code, reason = "the standard library has no fork")]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use crate::{binary::Serve, scraper};
use inferometer::recorder::{self, EventType, Gpu, Op, RequestKind};

const CALLS: &str = "inferometer_op_duration_seconds_count{";
const IN_FLIGHT: &str = "inferometer_requests_in_flight{";

/// In a [`Worker`], which runs the same test again, this obeys its input and then exits.
fn obey_if_worker() {
    if env::var_os("WORKER").is_none() {
        return;
    }
    recorder::start();
    let op = Op::new("upload", EventType::H2d, Gpu::Index(0));
    let record = |calls: &str| {
        (0..calls.parse().unwrap()).for_each(|_: u32| op.transfer(100, Duration::from_millis(2)))
    };
    let mut requests = Vec::new();
    for line in std::io::stdin().lines() {
        match line.unwrap().split_once(' ').unwrap() {
            ("record", calls) => record(calls),
            ("open", kind) => requests.push(RequestKind::new(kind, "test").start()),
            ("flush", _) => println!("\nflushed {}", recorder::flush()),
            ("fork", calls) => in_child(|| {
                record(calls);
                requests.push(RequestKind::new("chat", "test").start());
            }),
            other => panic!("{other:?}"),
        }
    }
    process::exit(0);
}

fn in_child(work: impl FnOnce()) {
    // SAFETY: the child uses only the recorder, which is made for this, and then exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            work();
            libc::exit(0);
        }
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }
}

struct Worker(Child);

impl Worker {
    fn start(exporter: SocketAddr, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env_clear();
        command.env("WORKER", "1").env("OTEL_SERVICE_NAME", "api");
        command.env("INFEROMETER_ENDPOINT", format!("http://{exporter}"));
        command.envs(variables.iter().copied());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    fn tell(&mut self, line: &str) -> &mut Self {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        self
    }

    fn flush(&mut self) -> bool {
        let output = self.tell("flush now").0.stdout.as_mut().unwrap();
        let mut lines = BufReader::new(output).lines().map(Result::unwrap);
        lines
            .find_map(|line| line.strip_prefix("flushed ")?.parse().ok())
            .unwrap()
    }

    /// A flush gives up after half a second, which a busy machine can take.
    fn deliver(&mut self) {
        eventually("a flush", || self.flush());
    }

    /// Lets it exit, and returns what it wrote to standard error.
    fn finish(self) -> String {
        let output = self.0.wait_with_output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{errors}");
        errors
    }
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

fn page(serve: &Serve) -> String {
    scraper::get(serve.address, "/metrics", &[]).text()
}

fn value(serve: &Serve, series: &str) -> Option<f64> {
    scraper::value(&page(serve), series)
}

/// An address that refuses connections until an exporter takes it. The host is this test's own.
fn vacant_address(host: u8) -> SocketAddr {
    TcpListener::bind(SocketAddr::from(([127, 0, 0, host], 0)))
        .unwrap()
        .local_addr()
        .unwrap()
}

#[test]
fn workers_and_their_forks_add_up_to_one_service_and_leave_no_gauge() {
    obey_if_worker();
    let serve = Serve::start(&[], &[]);
    for worker in 0..5 {
        let attributes = format!("service.version=2,process.pid={worker}");
        let mut worker = Worker::start(serve.http(), &[("OTEL_RESOURCE_ATTRIBUTES", &attributes)]);
        worker
            .tell("record 1000")
            .tell("open chat")
            .tell("fork 30")
            .tell("fork 0")
            .tell("record 4");
        assert_eq!(worker.finish(), "");
    }

    let labels = r#"op="upload",event_type="h2d",gpu="0",clock="host",phase="none",service_name="api",service_version="2"}"#;
    eventually("the calls", || {
        value(&serve, &format!("{CALLS}{labels}")) == Some(5170.0)
    });
    assert_eq!(
        value(&serve, "inferometer_transfer_bytes_total{"),
        Some(517_000.0)
    );
    assert_eq!(
        value(&serve, "inferometer_op_duration_seconds_sum{"),
        Some(10.34)
    );
    assert_eq!(value(&serve, IN_FLIGHT), None);
}

#[test]
fn gauges_add_up_over_processes_and_a_killed_one_keeps_its_totals_but_not_its_gauges() {
    obey_if_worker();
    let serve = Serve::start(&[], &[]);
    let [mut stays, mut killed] = [(); 2].map(|()| Worker::start(serve.http(), &[]));
    stays.tell("open chat");
    killed.tell("open chat").tell("open chat").tell("record 7");
    eventually("both to send by themselves", || {
        value(&serve, IN_FLIGHT) == Some(3.0)
    });

    killed.deliver();
    killed.0.kill().unwrap();
    killed.0.wait().unwrap();
    eventually("its gauge to go", || value(&serve, IN_FLIGHT) == Some(1.0));
    assert_eq!(value(&serve, CALLS), Some(7.0));
    stays.finish();
}

/// Passes each request on to `exporter`, and loses every other answer.
fn lossy_proxy(exporter: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for (number, client) in listener.incoming().enumerate() {
            let (mut client, mut server) = (client.unwrap(), TcpStream::connect(exporter).unwrap());
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || std::io::copy(&mut from, &mut to));
            let mut answer = Vec::new();
            server.read_to_end(&mut answer).unwrap();
            if number % 2 == 1 {
                client.write_all(&answer).ok();
            }
            client.shutdown(std::net::Shutdown::Both).ok();
        }
    });
    address
}

#[test]
fn a_batch_whose_answer_is_lost_is_counted_once() {
    obey_if_worker();
    let serve = Serve::start(&[], &[]);
    let mut worker = Worker::start(lossy_proxy(serve.http()), &[]);
    for round in 1..=5 {
        worker.tell("record 10").deliver();
        assert_eq!(value(&serve, CALLS), Some(f64::from(round * 10)));
    }
    worker.finish();
    assert_eq!(value(&serve, CALLS), Some(50.0));
}

#[test]
fn what_is_recorded_while_the_exporter_is_down_waits_for_the_next() {
    obey_if_worker();
    let address = vacant_address(41);
    let start = || Serve::start(&["--otlp-http", &address.to_string()], &[]);
    let mut worker = Worker::start(address, &[]);
    assert!(!worker.tell("record 3").flush());
    assert!(!worker.tell("record 4").flush());

    let first = start();
    worker.deliver();
    assert_eq!(value(&first, CALLS), Some(7.0));
    drop(first);
    assert!(!worker.tell("record 20").flush());

    let second = start();
    worker.tell("record 100").deliver();
    assert_eq!(value(&second, CALLS), Some(120.0));
    let errors = worker.finish();
    assert_eq!(errors.lines().count(), 1, "{errors}");
    assert!(
        errors.contains(&format!("{address}: nothing is listening")),
        "{errors}"
    );
}

#[test]
fn a_program_exits_although_the_exporter_never_answers() {
    obey_if_worker();
    let hung = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut worker = Worker::start(hung.local_addr().unwrap(), &[]);
    assert!(!worker.tell("record 1").flush());
    worker.finish();
}

#[test]
fn a_recorder_needs_the_exporters_token() {
    obey_if_worker();
    let token = [("INFEROMETER_TOKEN", "s3cret")];
    let serve = Serve::start(&[], &token);
    let mut wrong = Worker::start(serve.http(), &[("INFEROMETER_TOKEN", "guess")]);
    assert!(!wrong.tell("record 5").flush());
    let errors = wrong.finish();
    assert!(
        errors.contains("check INFEROMETER_TOKEN") && !errors.contains("guess"),
        "{errors}"
    );

    let mut right = Worker::start(serve.http(), &token);
    right.tell("record 2").deliver();
    right.finish();
    assert_eq!(value(&serve, CALLS), Some(2.0));
}

#[test]
fn an_idle_recorder_keeps_its_series_and_they_expire_after_it_exits() {
    obey_if_worker();
    let serve = Serve::start(&["--series-ttl", "3s"], &[]);
    let mut worker = Worker::start(serve.http(), &[]);
    worker.tell("record 1").deliver();
    let batches = r#"inferometer_exporter_accepted_total{source="recorder"}"#;
    eventually("five seconds' batches", || {
        value(&serve, batches) >= Some(6.0)
    });
    assert_eq!(value(&serve, CALLS), Some(1.0));

    worker.finish();
    eventually("expiry", || {
        value(&serve, "inferometer_exporter_series ") == Some(0.0)
    });
    assert!(!page(&serve).contains("upload"));
}
