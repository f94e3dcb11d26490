//! What a span costs `inferometer serve`, beside an OpenTelemetry Collector that only decodes it.
//! Exits with 1 if a target is missed. It needs Linux, and `-- N` sets the batches in a round.
//!
//! The two take turns with the same batches, so that a noisy moment costs both alike. CPU time is
//! the whole process's, user and system, from the second round on. Ours includes a scrape a round.

#[path = "../../tests/binary/mod.rs"]
mod binary;
mod otelcol;
#[path = "../process.rs"]
mod process;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/scraper/mod.rs"]
mod scraper;
mod spans;
#[path = "../verdict.rs"]
mod verdict;

use std::{env, net::SocketAddr, path::Path, process::ExitCode};

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse, trace_service_client::TraceServiceClient,
};
use prost::Message;
use tonic::transport::Channel;

use spans::{SPANS_PER_BATCH, SPANS_PER_REQUEST};
use verdict::check;

const ROUNDS: usize = 20;
const BATCHES_PER_ROUND: usize = 200;
const DISTINCT_BATCHES: usize = 64;

/// A batch in the form that each client takes.
type Batch = (ExportTraceServiceRequest, Bytes);

enum Client {
    Grpc(TraceServiceClient<Channel>),
    Http(reqwest::Client, String),
}

impl Client {
    async fn connect(protocol: &str, address: SocketAddr) -> Self {
        let url = format!("http://{address}");
        if protocol == "grpc" {
            return Self::Grpc(TraceServiceClient::connect(url).await.unwrap());
        }
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        Self::Http(client, url + "/v1/traces")
    }

    async fn send(&mut self, (message, encoded): &Batch) {
        let response = match self {
            Self::Grpc(client) => client.export(message.clone()).await.unwrap().into_inner(),
            Self::Http(client, url) => {
                let request = client.post(&*url).body(encoded.clone());
                let request = request.header("content-type", "application/x-protobuf");
                let response = request.send().await.unwrap().error_for_status().unwrap();
                ExportTraceServiceResponse::decode(response.bytes().await.unwrap()).unwrap()
            }
        };
        let partial = response.partial_success.unwrap_or_default();
        assert_eq!(partial.rejected_spans, 0, "{}", partial.error_message);
    }
}

/// The sum over the series of `metric`.
fn total(page: &str, metric: &str) -> usize {
    let values = page.lines().filter_map(|line| scraper::value(line, metric));
    values.sum::<f64>() as usize
}

/// Runs a fresh process of each, and says whether the targets were met.
async fn compare(otelcol: &Path, protocol: &str, batches: &[Batch], per_round: usize) -> bool {
    let serve = binary::Serve::start(&[], &[]);
    let collector = otelcol::Collector::start(otelcol, protocol);
    let ours = match protocol {
        "grpc" => serve.grpc(),
        _ => serve.http(),
    };
    let mut clients = [
        Client::connect(protocol, ours).await,
        Client::connect(protocol, collector.address).await,
    ];
    let processes = [serve.process.id(), collector.process.id()];
    let scrape = || scraper::get(serve.address, "/metrics", &["accept-encoding: gzip"]).text();

    let (mut warm, mut early_peaks) = ([0.0; 2], [0.0; 2]);
    for round in 0..ROUNDS {
        for client in &mut clients {
            let turn = batches.iter().cycle().skip(round * per_round);
            for batch in turn.take(per_round) {
                client.send(batch).await;
            }
        }
        clients.reverse();
        scrape();
        if round == 0 {
            // Each thread that renders a first scrape keeps some memory, which no span took.
            (0..20).for_each(|_| drop(scrape()));
            warm = processes.map(process::cpu_seconds);
        }
        if round + 1 == ROUNDS / 10 {
            early_peaks = processes.map(process::peak_mebibytes);
        }
    }
    let sent = ROUNDS * per_round * SPANS_PER_BATCH;
    let timed = (sent - sent / ROUNDS) as f64;
    let rates = [0, 1].map(|at| timed / (process::cpu_seconds(processes[at]) - warm[at]));
    let peaks = processes.map(process::peak_mebibytes);

    let page = scrape();
    let counted = [
        total(&page, "inferometer_op_duration_seconds_count"),
        total(&page, "gen_ai_server_time_per_output_token_seconds_count"),
        total(&page, "inferometer_exporter_overflowed_total"),
    ];
    assert_eq!(counted, [sent, sent / SPANS_PER_REQUEST, 0]);
    let series = total(&page, "inferometer_exporter_series ");

    println!("\n{protocol}: {sent} spans, all counted, in {series} label sets");
    println!(
        "{:14}  spans per CPU second    peak MiB    after a tenth",
        ""
    );
    for (at, name) in ["inferometer", "Collector"].iter().enumerate() {
        let (rate, peak, early) = (rates[at], peaks[at], early_peaks[at]);
        println!("  {name:<12}{rate:>22.0}{peak:>12.1}{early:>17.1}");
    }
    let growth = peaks[0] / early_peaks[0];
    let met = [
        check("our rate / the Collector's", rates[0] / rates[1], 3.0..),
        check("our memory / the Collector's", peaks[0] / peaks[1], ..1.0),
        // The allocator's peak creeps by some pages; a byte kept of each span would be over 10%.
        check("our memory / that after a tenth", growth, ..=1.05),
    ];
    !met.contains(&false)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let per_round = env::args().find_map(|argument| argument.parse().ok());
    let per_round = per_round.unwrap_or(BATCHES_PER_ROUND);
    let otelcol = otelcol::install();
    // reqwest wants one even for plain HTTP.
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    provider.install_default().unwrap();

    let mut random = fastrand::Rng::with_seed(1);
    let batches = Vec::from_iter((0..DISTINCT_BATCHES).map(|_| {
        let message = spans::batch(&mut random);
        let encoded = Bytes::from(message.encode_to_vec());
        (message, encoded)
    }));
    let bytes = batches[0].1.len() / SPANS_PER_BATCH;
    println!("batches of {SPANS_PER_BATCH} spans of {bytes} bytes, not compressed");

    let mut met = true;
    for protocol in ["grpc", "http"] {
        met &= compare(&otelcol, protocol, &batches, per_round).await;
    }
    ExitCode::from(u8::from(!met))
}
