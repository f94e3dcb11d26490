//! What `inferometer serve` costs while nothing happens, beside an OpenTelemetry Collector that has
//! never had a span. Exits with 1 if a target is missed. It needs Linux.
//!
//! Three exporters with default flags rest side by side: a fresh one, one that has taken spans, and
//! one that a recorder has filled to its limit of series. The last two have also been scraped.

#[path = "../tests/binary/mod.rs"]
mod binary;
#[allow(dead_code, reason = "nothing is sent to it here")]
#[path = "ingest/otelcol.rs"]
mod otelcol;
mod process;
#[path = "scrape/recorder.rs"]
mod recorder;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/scraper/mod.rs"]
mod scraper;
#[path = "ingest/spans.rs"]
mod spans;
mod verdict;

use std::{process::ExitCode, thread, time::Duration};

use prost::Message;

use binary::Serve;
use verdict::check;

const REST: Duration = Duration::from_secs(30);
const MAX_CORES: f64 = 0.001;
const MAX_MEBIBYTES: f64 = 20.0;

const BATCHES: usize = 1000;
/// The default `--max-series`.
const OPS: usize = 5000;
const SCRAPES: usize = 10;

fn counted_calls(serve: &Serve) -> usize {
    let page = scraper::get(serve.address, "/metrics", &["accept-encoding: gzip"]).text();
    let name = "inferometer_op_duration_seconds_count";
    let counts = page.lines().filter_map(|line| scraper::value(line, name));
    counts.sum::<f64>() as usize
}

fn main() -> ExitCode {
    let collector = otelcol::Collector::start(&otelcol::install(), "http");
    let exporters = [(); 3].map(|()| Serve::start(&[], &[]));
    let [fresh, spanned, filled] = &exporters;

    let mut random = fastrand::Rng::with_seed(1);
    let mut recorder = recorder::Recorder::new(filled.http());
    for _ in 0..SCRAPES {
        for _ in 0..BATCHES / SCRAPES {
            let batch = spans::batch(&mut random).encode_to_vec();
            recorder::post(spanned.http(), "/v1/traces", &batch);
        }
        recorder.send(OPS);
        counted_calls(spanned);
        counted_calls(filled);
    }
    // Closing the last connection is still work.
    thread::sleep(Duration::from_millis(200));

    let resting = [
        ("after start-up", fresh.process.id()),
        ("after spans", spanned.process.id()),
        ("full of series", filled.process.id()),
        ("the Collector", collector.process.id()),
    ];
    let before = resting.map(|(_, id)| (process::cpu_seconds(id), process::runs(id)));
    thread::sleep(REST);

    println!("at rest for {REST:?}     % of a core    wake-ups    threads    MiB");
    let mut costs = Vec::new();
    for ((name, id), (seconds, earlier)) in resting.into_iter().zip(before) {
        let cores = (process::cpu_seconds(id) - seconds) / REST.as_secs_f64();
        let (threads, memory) = (process::runs(id), process::resident_mebibytes(id));
        let since = |(thread, runs): &(String, u64)| {
            let earlier = earlier.iter().find(|(same, _)| same == thread);
            runs - earlier.map_or(0, |(_, runs)| *runs)
        };
        let (wake_ups, threads) = (threads.iter().map(since).sum::<u64>(), threads.len());
        let percent = cores * 100.0;
        println!("  {name:<18}{percent:>11.5}{wake_ups:>12}{threads:>11}{memory:>7.1}");
        costs.push((name, cores, memory));
    }

    let sent = [0, BATCHES * spans::SPANS_PER_BATCH, recorder.sent];
    assert_eq!(exporters.each_ref().map(counted_calls), sent);
    println!("each exporter still answers, with all that it was sent");

    let mut met = true;
    for (name, cores, memory) in &costs[..exporters.len()] {
        let (cpu, memory) = (cores / MAX_CORES, memory / MAX_MEBIBYTES);
        met &= check(&format!("{name}: CPU / 0.1% of a core"), cpu, ..1.0);
        met &= check(&format!("{name}: memory / 20 MiB"), memory, ..1.0);
    }
    ExitCode::from(u8::from(!met))
}
