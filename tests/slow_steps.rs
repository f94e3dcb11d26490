//! A slow step's way from a worker to the list, the download, the exemplars and an OTLP back end.

#![allow(unsafe_code, reason = "the standard library has no fork")]

mod binary;
mod scraper;

use std::net::{SocketAddr, TcpListener};
use std::process::{self, Command};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{env, thread};

use axum::http::{HeaderMap, Uri};
use axum::{Router, body::Bytes};
use binary::Serve;
use inferometer::recorder::{self, Phase, RequestKind, SlowSteps, Stage, Step, span};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use serde_json::Value;

const STALL: Duration = Duration::from_millis(120);
const OPENMETRICS: &str = "Accept: application/openmetrics-text; version=1.0.0";
const PATIENCE: Duration = Duration::from_secs(30);

/// Warms up on steps that are only said to take 2 ms, so that a busy machine cannot slow them.
fn warm_up() {
    (0..20).for_each(|_| Step::record(Phase::Decode, 8, Duration::from_millis(2)));
}

fn stall(extra_ops: usize) {
    let mut request = RequestKind::new("chat", "test").start();
    request.token();
    let step = Step::start(Phase::Decode, 8);
    (0..extra_ops).for_each(|_| drop(span!("tiny")));
    Stage::FORWARD.time(|| {
        let _layer = span!("layer");
        drop(span!("norm"));
        let _attention = span!("attention");
        thread::sleep(STALL);
    });
    drop(step);
    request.token();
}

/// In a worker, which runs the same test again, this does what `WORKER` says and exits.
fn obey_if_worker() {
    let Ok(task) = env::var("WORKER") else {
        return;
    };
    recorder::start();
    warm_up();
    match task.as_str() {
        "stall" => stall(0),
        "wrap" => stall(300_000),
        "storm" => (0..5).for_each(|_| Step::record(Phase::Decode, 8, STALL)),
        "fork" => {
            stall(0);
            // SAFETY: the child uses only the recorder, which is made for this, and then exits.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    Step::record(Phase::Decode, 8, 5 * STALL);
                    deliver();
                    libc::exit(0);
                }
                libc::waitpid(child, std::ptr::null_mut(), 0);
            }
        }
        other => panic!("{other}"),
    }
    deliver();
    process::exit(0);
}

/// A flush gives up after half a second, which a busy machine can take.
fn deliver() {
    assert!((0..60).any(|_| recorder::flush()));
}

fn work(exporter: &Serve, task: &str, variables: &[(&str, &str)]) {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", thread::current().name().unwrap()])
        .env_clear();
    command.env("WORKER", task).env("OTEL_SERVICE_NAME", "api");
    command.env("INFEROMETER_ENDPOINT", exporter.http().to_string());
    let output = command.envs(variables.iter().copied()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

const ON: &[(&str, &str)] = &[("INFEROMETER_SLOW_STEPS", "on")];

fn listed(address: SocketAddr) -> Vec<Value> {
    let list = scraper::get(address, "/slow-steps", &[]).text();
    let list: Value = serde_json::from_str(&list).unwrap();
    list["slow_steps"].as_array().unwrap().clone()
}

fn metrics(address: SocketAddr) -> String {
    scraper::get(address, "/metrics", &[OPENMETRICS]).text()
}

fn eventually(what: &str, is_true: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_true() {
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The metrics that have `step` as an exemplar.
fn linked(address: SocketAddr, step: &Value) -> Vec<String> {
    let (page, id) = (metrics(address), format!("trace_id={}", step["id"]));
    let lines = page.lines().filter(|line| line.contains(&id));
    lines
        .map(|line| line.split('{').next().unwrap().into())
        .collect()
}

const LINKED: [&str; 2] = [
    "inferometer_inter_token_latency_seconds_bucket",
    "inferometer_step_duration_seconds_bucket",
];

/// What `inferometer report` prints for the download of `step`.
fn report(address: SocketAddr, step: &Value) -> String {
    let path = format!("/slow-steps/{}.json", step["id"].as_str().unwrap());
    let trace = scraper::get(address, &path, &[]).text();
    assert!(serde_json::from_str::<Value>(&trace).unwrap().is_array());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, trace).unwrap();
    let output = binary::inferometer(&["report"])
        .arg(file.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn unix_now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

#[test]
fn a_workers_slow_step_is_listed_linked_and_downloaded_only_once_it_opts_in() {
    obey_if_worker();
    let token = ("INFEROMETER_TOKEN", "open-sesame");
    let exporter = Serve::start(&[], &[token]);
    work(&exporter, "stall", &[token]);
    assert!(listed(exporter.address).is_empty());

    let before = unix_now().as_secs_f64();
    work(&exporter, "stall", &[token, ON[0]]);
    let [step] = &listed(exporter.address)[..] else {
        panic!("not one step");
    };
    let number = |field: &str| step[field].as_f64().unwrap();
    let texts = ["service", "phase", "top_op"].map(|field| &step[field]);
    assert_eq!(texts, ["api", "decode", "attention"]);
    assert_eq!(
        ["batch_size", "events", "usual_seconds"].map(number),
        [8.0, 4.0, 0.002]
    );
    assert_eq!(step["events_missing"], false);
    assert!(number("duration_seconds") > 0.119);
    assert!((before..unix_now().as_secs_f64() - 0.119).contains(&number("start_unix_seconds")));

    assert_eq!(linked(exporter.address, step), LINKED);
    let steps = "inferometer_step_duration_seconds_count{";
    assert_eq!(
        scraper::value(&metrics(exporter.address), steps),
        Some(42.0)
    );
    assert!(report(exporter.address, step).contains("attention"));
    assert_eq!(
        scraper::get(exporter.address, "/slow-steps/1.json", &[]).status,
        404
    );
    assert_eq!(
        scraper::get(exporter.http(), "/v1/inferometer/slow-step", &[]).status,
        401
    );
}

#[test]
fn a_step_that_wraps_the_ring_says_that_events_are_missing_and_keeps_its_longest() {
    obey_if_worker();
    let exporter = Serve::start(&[], &[]);
    work(&exporter, "wrap", ON);
    let step = &listed(exporter.address)[0];
    assert_eq!(
        (&step["events_missing"], &step["events"]),
        (&true.into(), &4096.into())
    );
    let report = report(exporter.address, step);
    assert!(
        report.contains("attention") && report.contains("first events"),
        "{report}"
    );
}

#[test]
fn of_five_slow_steps_at_once_three_are_traced_and_two_counted_as_dropped() {
    obey_if_worker();
    let exporter = Serve::start(&[], &[]);
    work(&exporter, "storm", ON);
    assert_eq!(listed(exporter.address).len(), 3);
    let dropped = "inferometer_recorder_dropped_total{reason=\"slow_step_rate_limit\"";
    assert_eq!(
        scraper::value(&metrics(exporter.address), dropped),
        Some(2.0)
    );
}

#[test]
fn a_forked_child_sends_its_own_slow_step_and_nothing_of_its_parents() {
    obey_if_worker();
    let exporter = Serve::start(&[], &[]);
    work(&exporter, "fork", ON);
    let steps = listed(exporter.address);
    let mut events = Vec::from_iter(steps.iter().map(|step| step["events"].as_u64().unwrap()));
    events.sort_unstable();
    assert_eq!(events, [0, 4]);
}

/// The only test here that records in the test's own process.
#[test]
fn an_embedded_exporter_has_the_slow_steps_of_its_process() {
    let exporter = inferometer::embed("127.0.0.1:0").unwrap();
    let address = exporter.local_addr();
    recorder::trace_slow_steps(SlowSteps::default());
    warm_up();
    stall(0);
    eventually("the step", || listed(address).len() == 1);
    let step = &listed(address)[0];
    assert_eq!(step["top_op"], "attention");
    eventually("the exemplars", || linked(address, step) == LINKED);
}

/// A request's path, its `x-tenant` header, and the request.
type Received = (String, String, ExportTraceServiceRequest);

#[derive(Clone)]
struct Backend(mpsc::Sender<Received>);

impl Backend {
    fn take(&self, path: &str, headers: &HeaderMap, request: ExportTraceServiceRequest) {
        let tenants = headers.get_all("x-tenant").iter();
        let tenant = tenants.map(|value| value.to_str().unwrap()).collect();
        self.0.send((path.into(), tenant, request)).unwrap();
    }

    /// Takes both protocols on one port, until the runtime is dropped.
    fn start() -> (tokio::runtime::Runtime, String, Receiver<Received>) {
        let (sender, received) = mpsc::channel();
        let backend = Self(sender);
        let grpc = TraceServiceServer::new(backend.clone());
        let http = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            backend.take(uri.path(), &headers, Message::decode(body).unwrap());
        };
        let routes = (Router::new().route("/v1/traces", axum::routing::post(http))).route_service(
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            grpc,
        );
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, routes).await });
        (runtime, url, received)
    }
}

#[tonic::async_trait]
impl TraceService for Backend {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        let (metadata, _, request) = request.into_parts();
        self.take("grpc", &metadata.into_headers(), request);
        Ok(tonic::Response::new(ExportTraceServiceResponse::default()))
    }
}

fn pushing_to(url: &str, more: &[(&str, &str)]) -> Serve {
    let general = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", url),
        ("OTEL_METRICS_EXPORTER", "none"),
    ];
    Serve::start(&[], &[&general, more].concat())
}

#[test]
fn the_trace_reaches_a_back_end_over_both_protocols_nested_and_at_its_real_time() {
    obey_if_worker();
    let (_runtime, url, received) = Backend::start();
    for (protocol, way) in [("grpc", "grpc"), ("http/protobuf", "/v1/traces")] {
        let protocol = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol);
        let exporter = pushing_to(
            &url,
            &[
                protocol,
                ("OTEL_EXPORTER_OTLP_HEADERS", "'x-other=b,x-tenant=a'"),
            ],
        );
        let before = unix_now().as_nanos() as u64;
        work(&exporter, "stall", ON);
        let after = unix_now().as_nanos() as u64;

        let (path, tenant, request) = received.recv_timeout(PATIENCE).unwrap();
        assert_eq!((&*path, &*tenant), (way, "a"));
        let resource = &request.resource_spans[0];
        let attributes = &resource.resource.as_ref().unwrap().attributes;
        let service = attributes.iter().find(|pair| pair.key == "service.name");
        assert!(format!("{service:?}").contains("\"api\""), "{service:?}");

        let spans = &resource.scope_spans[0].spans;
        let id = listed(exporter.address)[0]["id"].clone();
        let mut family = Vec::new();
        for span in spans {
            let trace_id = u128::from_be_bytes(span.trace_id[..].try_into().unwrap());
            assert_eq!(id, format!("{trace_id:032x}"));
            let parent = spans
                .iter()
                .find(|other| other.span_id == span.parent_span_id);
            let (from, to) = parent.map_or((before, after), |parent| {
                (parent.start_time_unix_nano, parent.end_time_unix_nano)
            });
            assert!(from <= span.start_time_unix_nano && span.end_time_unix_nano <= to);
            family.push((&*span.name, parent.map_or("", |parent| &parent.name)));
        }
        family.sort_unstable();
        let expected = [
            ("attention", "layer"),
            ("forward", "step decode"),
            ("layer", "forward"),
            ("norm", "layer"),
            ("step decode", ""),
        ];
        assert_eq!(family, expected);
    }

    let exporter = pushing_to(&url, &[("OTEL_TRACES_EXPORTER", "none")]);
    work(&exporter, "stall", ON);
    assert_eq!(listed(exporter.address).len(), 1);
    exporter.stop();
    assert!(received.try_recv().is_err());
}

#[test]
fn a_trace_that_comes_back_to_an_exporter_adds_no_ops() {
    obey_if_worker();
    let second = Serve::start(&[], &[]);
    let ways = [("grpc", second.grpc()), ("http/json", second.http())];
    for (spans, (protocol, address)) in [5.0, 10.0].into_iter().zip(ways) {
        let gzip = ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
        let settings = [("OTEL_EXPORTER_OTLP_PROTOCOL", protocol), gzip];
        let first = pushing_to(&format!("http://{address}"), &settings);
        work(&first, "stall", ON);
        let accepted = "inferometer_exporter_accepted_total{source=\"spans\"";
        eventually(protocol, || {
            scraper::value(&metrics(second.address), accepted) == Some(spans)
        });
    }
    assert!(!metrics(second.address).contains("inferometer_op_duration_seconds"));
}

#[test]
fn a_silent_back_end_is_counted_and_told_once_and_the_step_is_still_kept() {
    obey_if_worker();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:hunter2@{}", silent.local_addr().unwrap());
    let exporter = pushing_to(&url, &[("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "50")]);
    work(&exporter, "storm", ON);
    assert_eq!(listed(exporter.address).len(), 3);
    let failed = "inferometer_exporter_dropped_total{reason=\"slow_step_push_failed\"";
    eventually("the count", || {
        scraper::value(&metrics(exporter.address), failed) == Some(3.0)
    });
    let log = exporter.stop();
    assert_eq!(log.matches("trace did not reach").count(), 1, "{log}");
    assert!(!log.contains("hunter2"), "{log}");
}
