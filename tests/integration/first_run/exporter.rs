use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, thread};

use inferometer::recorder::{self, EventType, Gpu, Op};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::namespace::{isolated, this_test};
use super::{BINARY, outcome, run};
use crate::binary::{Serve, inferometer};
use crate::scraper;

const PAGE: &str = "127.0.0.1:9464";
const GRPC: &str = "127.0.0.1:4317";
const HTTP: &str = "127.0.0.1:4318";
const PAGE_LINE: &str = "inferometer: the live page is at http://127.0.0.1:9464/\n";
const ENDPOINT_LINE: &str = "http://127.0.0.1:4318\n";

/// Longer than an exporter that nobody uses stays.
const PAST_ITS_END: Duration = Duration::from_secs(8);

fn show_endpoint() -> Command {
    run(&["/bin/sh", "-c", "echo $INFEROMETER_ENDPOINT"])
}

fn is_open(address: &str) -> bool {
    TcpStream::connect(address).is_ok()
}

fn wait_until_closed(address: &str) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while is_open(address) {
        assert!(Instant::now() < deadline, "{address} stays open");
        thread::sleep(Duration::from_millis(10));
    }
}

fn metrics(page: &str) -> String {
    scraper::get(page.parse().unwrap(), "/metrics", &[]).text()
}

/// Each `run` checks the exporter with one.
fn batches(page: &str) -> Option<f64> {
    let accepted = r#"inferometer_exporter_accepted_total{source="recorder""#;
    scraper::value(&metrics(page), accepted)
}

/// A program that sends nothing, and lasts until its input is closed.
struct Idle(Child);

impl Idle {
    fn spawn(variables: &[(&str, &str)]) -> Self {
        let mut command = run(&["/bin/sh", "-c", "echo $INFEROMETER_ENDPOINT; read x"]);
        command.envs(variables.iter().copied()).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    fn start(variables: &[(&str, &str)]) -> Self {
        let mut program = Self::spawn(variables);
        program.endpoint();
        program
    }

    fn endpoint(&mut self) -> String {
        let (mut output, mut line) = (BufReader::new(self.0.stdout.take().unwrap()), String::new());
        output.read_line(&mut line).unwrap();
        line
    }

    fn end(mut self) {
        self.0.wait().unwrap();
    }
}

/// Answers every request with `status` after `delay`, and gives the requests' bodies.
fn server(address: &str, status: &'static str, delay: Duration) -> (SocketAddr, Receiver<Vec<u8>>) {
    let listener = TcpListener::bind(address).unwrap();
    let (address, (sender, bodies)) = (listener.local_addr().unwrap(), mpsc::channel());
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head =
                (stream.by_ref().lines().map_while(Result::ok)).take_while(|it| !it.is_empty());
            let length = head.fold(0, |length, line| {
                (line.strip_prefix("content-length: ")).map_or(length, |it| it.parse().unwrap())
            });
            let mut body = vec![0; length];
            let _ = stream.read_exact(&mut body);
            let _ = sender.send(body);
            thread::sleep(delay);
            let head =
                format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            let _ = stream.get_mut().write_all(head.as_bytes());
        }
    });
    (address, bodies)
}

#[test]
fn an_exporter_comes_with_the_program_holds_none_of_its_pipes_and_ends() {
    isolated(|| {
        let script = "read x < /proc/$$/task/$$/children; \
                      echo $INFEROMETER_ENDPOINT \"[$x]\" /proc/self/fd/*; exit 7";
        let mut command = run(&["/bin/sh", "-c", script]);
        command.env("INFEROMETER_TOKEN", "");
        let found = outcome(command.env("INFEROMETER_ENDPOINT", ""));
        assert!(batches(PAGE) >= Some(1.0));
        assert!(is_open(GRPC));

        let mut plain = Command::new("/bin/sh");
        plain.env("INFEROMETER_ENDPOINT", ENDPOINT_LINE.trim());
        let (_, expected, _) = outcome(plain.args(["-c", script]));
        assert_eq!(found, (Some(7), expected, PAGE_LINE.into()));
        [PAGE, GRPC, HTTP].into_iter().for_each(wait_until_closed);
    });
}

#[test]
fn a_worker_that_outlives_the_program_is_in_the_last_push() {
    if env::var_os("WORKER").is_some() {
        recorder::start();
        thread::sleep(PAST_ITS_END);
        Op::new("farewell", EventType::Op, Gpu::None).instant("");
        return assert!((0..20).any(|_| recorder::flush()));
    }
    isolated(|| {
        let (back_end, pushes) = server("127.0.0.1:0", "200 OK", Duration::ZERO);
        let mut command = run(&["/bin/sh", "-c", r#""$0" --exact "$1" &"#]);
        command.arg(env::current_exe().unwrap()).arg(this_test());
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{back_end}"));
        command.env("OTEL_METRIC_EXPORT_INTERVAL", "1h");
        let (_, output, _) = outcome(command.env("WORKER", "1"));
        assert!(output.contains("1 passed"), "{output}");
        let next = || pushes.recv_timeout(Duration::from_secs(60)).unwrap();
        while !String::from_utf8_lossy(&next()).contains("farewell") {}
    });
}

#[test]
fn ctrl_c_and_sigkill_reach_only_the_program_and_the_exporter_ends_after_it() {
    isolated(|| {
        for signal in [Signal::INT, Signal::KILL] {
            let Idle(mut program) = Idle::start(&[]);
            let other = Idle::start(&[]);
            let _input = program.stdin.take();
            kill_process_group(Pid::from_child(&program), signal).unwrap();
            assert_eq!(program.wait().unwrap().signal(), Some(signal.as_raw()));
            // It would have ended ten seconds after a signal of its own.
            thread::sleep(Duration::from_secs(12));
            assert!(is_open(HTTP));
            other.end();
            wait_until_closed(PAGE);
        }
    });
}

#[test]
fn sigterm_ends_the_exporter_but_leaves_the_program_time_for_its_last_batch() {
    isolated(|| {
        let _program = Idle::start(&[]);
        let socket = net::SocketAddr::from_abstract_name("inferometer-run:4318").unwrap();
        let peer = socket_peercred(UnixStream::connect_addr(&socket).unwrap());
        kill_process(peer.unwrap().pid, Signal::TERM).unwrap();
        thread::sleep(Duration::from_secs(1));
        assert!(is_open(HTTP));
        wait_until_closed(PAGE);
    });
}

#[test]
fn runs_that_start_together_share_one_exporter_until_the_last_ends() {
    isolated(|| {
        let mut programs = Vec::from_iter((0..4).map(|_| Idle::spawn(&[])));
        for program in &mut programs {
            assert_eq!(program.endpoint(), ENDPOINT_LINE);
        }
        let last = Idle::start(&[]);
        programs.into_iter().for_each(Idle::end);
        thread::sleep(PAST_ITS_END);
        assert!(is_open(HTTP));

        let named = Idle::start(&[("INFEROMETER_ENDPOINT", "localhost:4318")]);
        last.end();
        thread::sleep(PAST_ITS_END);
        assert!(is_open(HTTP));
        named.end();
        wait_until_closed(PAGE);
    });
}

#[test]
fn a_run_that_meets_an_ending_exporter_gets_a_new_one_on_the_same_ports() {
    isolated(|| {
        // A slow back end draws the ending out.
        let (back_end, _pushes) = server("127.0.0.1:0", "200 OK", Duration::from_secs(3));
        let back_end = format!("http://{back_end}");
        let first = Idle::start(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &back_end)]);
        assert!(metrics(PAGE).contains("push"));
        first.end();
        wait_until_closed(HTTP);
        let found = outcome(&mut show_endpoint());
        assert_eq!(found, (Some(0), ENDPOINT_LINE.into(), PAGE_LINE.into()));
        assert!(!metrics(PAGE).contains("push"));
    });
}

#[test]
fn ports_that_others_have_are_replaced_and_doctor_finds_no_fault_in_that() {
    isolated(|| {
        let doctor = || {
            let flags = ["doctor", "--nvml-lib=off", "--sysfs-root=off"];
            let (_, text, _) = outcome(&mut inferometer(&flags));
            for subject in ["endpoint", "metrics"] {
                assert!(text.contains(&format!("missing  {subject}")), "{text}");
            }
            assert_eq!(text.matches("starts its own exporter").count(), 2, "{text}");
        };
        doctor();
        let _others = [PAGE, GRPC, HTTP].map(|it| server(it, "404 Not Found", Duration::ZERO));
        doctor();

        let endpoint = Idle::spawn(&[]).endpoint();
        let (code, again, remark) = outcome(&mut show_endpoint());
        assert_eq!(
            (code, &again, remark.lines().count()),
            (Some(0), &endpoint, 1)
        );
        assert_ne!(endpoint, ENDPOINT_LINE);
        let page = remark.split('/').nth(2).unwrap();
        assert!(batches(page) >= Some(2.0));
    });
}

#[test]
fn an_exporter_that_answers_is_used_even_if_it_wants_a_token_or_capture_is_off() {
    isolated(|| {
        let _serve = Serve::start(&["--otlp-http", HTTP], &[("INFEROMETER_TOKEN", "s3cret")]);
        let found = outcome(show_endpoint().env("INFEROMETER_TOKEN", "s3cret"));
        assert_eq!(found, (Some(0), ENDPOINT_LINE.into(), String::new()));

        let (_, endpoint, remark) =
            outcome(show_endpoint().env("CUDA_INJECTION64_PATH", "/nsys.so"));
        assert_eq!(endpoint, ENDPOINT_LINE);
        assert!(remark.contains("check INFEROMETER_TOKEN"), "{remark}");
        assert!(!is_open(PAGE));
    });
}

#[test]
fn the_users_endpoint_is_passed_on_and_no_exporter_is_started_for_it() {
    isolated(|| {
        let (_, endpoint, _) = outcome(show_endpoint().env("INFEROMETER_ENDPOINT", HTTP));
        assert_eq!(endpoint.trim(), HTTP);
        assert!(!is_open(HTTP));
    });
}

#[test]
fn the_exporter_does_not_push_to_itself() {
    isolated(|| {
        let mut command = run(&["/bin/sh", "-c", "echo $OTEL_EXPORTER_OTLP_ENDPOINT"]);
        let found = outcome(command.env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://localhost:4317"));
        assert_eq!(
            found,
            (Some(0), "http://localhost:4317\n".into(), PAGE_LINE.into())
        );
        assert!(!metrics(PAGE).contains("push"));
    });
}

#[test]
fn a_bad_otel_variable_costs_the_push_and_one_line() {
    isolated(|| {
        let (code, _, remark) =
            outcome(show_endpoint().env("OTEL_EXPORTER_OTLP_ENDPOINT", "ftp://x"));
        let rest = remark.strip_prefix(PAGE_LINE).expect(&remark);
        assert_eq!((code, rest.lines().count()), (Some(0), 1));
        assert!(
            rest.contains("push is off: OTEL_EXPORTER_OTLP_ENDPOINT"),
            "{rest}"
        );
        assert!(is_open(HTTP));
    });
}

#[test]
fn an_exporter_that_cannot_start_costs_one_line_with_its_reason() {
    isolated(|| {
        let (code, endpoint, remark) = outcome(show_endpoint().env("INFEROMETER_TOKEN", "a b"));
        assert_eq!(
            (code, &*endpoint, remark.lines().count()),
            (Some(0), ENDPOINT_LINE, 1)
        );
        assert!(
            remark.contains("cannot start an exporter: INFEROMETER_TOKEN"),
            "{remark}"
        );
    });
}

#[test]
fn a_containers_first_process_gets_an_exporter_and_no_child_to_wait_for() {
    isolated(|| {
        let script = "import os, socket\n\
                      socket.create_connection(('127.0.0.1', 4318))\n\
                      try: os.waitpid(-1, os.WNOHANG)\n\
                      except ChildProcessError: print(os.getpid(), 'has no child')";
        let mut command = Command::new("unshare");
        command.args(["--pid", "--fork", "--mount-proc", BINARY, "run", "--"]);
        command.arg(super::vllm::python()).args(["-c", script]);
        command.env_clear().env("INFEROMETER_CAPTURE_LIB", BINARY);
        let found = outcome(&mut command);
        assert_eq!(
            found,
            (Some(0), "1 has no child\n".into(), PAGE_LINE.into())
        );
    });
}
