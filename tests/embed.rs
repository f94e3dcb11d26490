//! The exporter inside an application. The tests share a recorder, so each has ops of its own.

mod scraper;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::{thread, time::Duration};

use inferometer::recorder::{EventType, Gpu, Op};
use prometheus::{IntCounter, Registry, TextEncoder};
use scraper::{get, value};

fn call(op: &str) {
    Op::new(op, EventType::Kernel, Gpu::Index(0)).record(Duration::from_micros(40));
}

fn calls(page: &str, op: &str) -> Option<f64> {
    value(
        page,
        &format!("inferometer_op_duration_seconds_count{{op=\"{op}\""),
    )
}

fn scrape(address: SocketAddr) -> String {
    get(address, "/metrics", &["Accept-Encoding: gzip"]).text()
}

#[test]
fn one_call_serves_what_is_recorded_until_shutdown() {
    let exporter = inferometer::embed("127.0.0.1:0").unwrap();
    let address = exporter.local_addr();
    call("plain");
    call("plain");

    let page = scrape(address);
    assert_eq!(calls(&page, "plain"), Some(2.0));
    assert!(!page.contains("\nprocess_"));

    exporter.shutdown();
    assert!(TcpStream::connect(address).is_err());
}

#[tokio::test]
async fn it_starts_fails_and_stops_inside_a_runtime_that_is_blocked() {
    let exporter = inferometer::embed("127.0.0.1:0").unwrap();
    let address = exporter.local_addr();
    call("async");
    assert_eq!(calls(&scrape(address), "async"), Some(1.0));
    assert!(inferometer::embed(address).is_err());

    drop(exporter);
    assert!(TcpStream::connect(address).is_err());
}

#[test]
fn a_taken_port_is_an_error_that_names_it() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let message = inferometer::embed(address).unwrap_err().to_string();
    assert!(message.contains(&address.to_string()), "{message}");
}

#[test]
fn a_scrape_among_others_has_everything_recorded_before_it() {
    let exporter = inferometer::embed("127.0.0.1:0").unwrap();
    let address = exporter.local_addr();
    thread::scope(|scope| {
        for n in 0..8 {
            scope.spawn(move || {
                let op = format!("racer {n}");
                for made in 1..=10 {
                    call(&op);
                    assert_eq!(calls(&scrape(address), &op), Some(made.into()));
                }
            });
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn the_router_joins_an_application_that_has_state_and_routes_of_its_own() {
    let metrics = inferometer::attach().unwrap();
    let greet = async |axum::extract::State(name): axum::extract::State<&'static str>| name;
    let app = axum::Router::new()
        .route("/", axum::routing::get(greet))
        .route("/healthz", axum::routing::get("mine"))
        .merge(metrics.router())
        .with_state("app");
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());

    call("mounted");
    assert_eq!(calls(&scrape(address), "mounted"), Some(1.0));
    assert_eq!(get(address, "/", &[]).text(), "app");
    let page = get(address, "/metrics/live", &[]).text();
    assert!(page.contains(r#"src="live/page.js""#));
    assert_eq!(get(address, "/metrics/live/page.js", &[]).status, 200);
    let data = get(address, "/metrics/live/data", &[]).text();
    assert!(data.contains(r#""is_embedded":true"#), "{data}");
}

#[test]
fn the_collector_joins_a_registry_that_has_metrics_of_its_own() {
    let registry = Registry::new();
    let own = IntCounter::new("app_logins_total", "Logins.").unwrap();
    registry.register(Box::new(own)).unwrap();
    #[cfg(target_os = "linux")]
    {
        let process = prometheus::process_collector::ProcessCollector::for_self();
        registry.register(Box::new(process)).unwrap();
    }
    let metrics = inferometer::attach().unwrap();
    registry.register(metrics.collector()).unwrap();
    assert!(registry.register(metrics.collector()).is_err());

    call("collected");
    let page = TextEncoder.encode_to_string(&registry.gather()).unwrap();
    assert_eq!(calls(&page, "collected"), Some(1.0));
    assert_eq!(value(&page, "app_logins_total"), Some(0.0));
    assert!(page.matches("\nprocess_open_fds ").count() <= 1);
}
