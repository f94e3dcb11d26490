//! What a scrape of many op histograms costs `inferometer serve`, beside the `prometheus` crate's
//! gather and text encoding of the same series. Exits with 1 if a target is missed. It needs Linux,
//! and `-- N` sets the smaller number of histograms.
//!
//! Our CPU time is the whole process's, for the snapshot, the encoding, gzip and HTTP. The peer
//! only fills a buffer. A batch arrives before each scrape, and each page must count it.

#[path = "../../tests/binary/mod.rs"]
mod binary;
mod peer;
#[path = "../process.rs"]
mod process;
mod recorder;
mod sampled;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/scraper/mod.rs"]
mod scraper;
#[path = "../verdict.rs"]
mod verdict;

use std::time::{Duration, Instant};
use std::{env, io::Write, process::ExitCode, thread};

use flate2::{Compression, write::GzEncoder};
use inferometer_model::catalogue::OP_DURATION;
use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model::MetricFamily;
use prost::Message;

use peer::Peer;
use recorder::{CALLS_PER_OP, Recorder};
use verdict::check;

const OPS: usize = 10_000;
const MAX_MEBIBYTES: f64 = 100.0;
/// A batch that meets a scrape copies its service's totals, and must not wait for the encoding.
const MAX_WAIT: f64 = 0.25;

const GZIP: &str = "accept-encoding: gzip";
const TEXT: &str = "accept: text/plain";
const OPENMETRICS: &str = "accept: application/openmetrics-text";
const PROTOBUF: &str = "accept: application/vnd.google.protobuf; \
                        proto=io.prometheus.client.MetricFamily; encoding=delimited";

/// Prometheus asks for gzip, so those come first.
const SCRAPES: [(&str, &[&str]); 6] = [
    ("text, gzip", &[TEXT, GZIP]),
    ("OpenMetrics, gzip", &[OPENMETRICS, GZIP]),
    ("protobuf, gzip", &[PROTOBUF, GZIP]),
    ("text", &[TEXT]),
    ("OpenMetrics", &[OPENMETRICS]),
    ("protobuf", &[PROTOBUF]),
];

/// The op histograms on a text page, and the calls in them.
fn count_text(page: &[u8]) -> (usize, usize) {
    let name = OP_DURATION.prometheus_name() + "_count";
    let lines = str::from_utf8(page).unwrap().lines();
    let counts = Vec::from_iter(lines.filter_map(|line| scraper::value(line, &name)));
    (counts.len(), counts.iter().sum::<f64>() as usize)
}

fn count_protobuf(mut page: &[u8]) -> (usize, usize) {
    loop {
        let family = MetricFamily::decode_length_delimited(&mut page).unwrap();
        if family.name == OP_DURATION.prometheus_name() {
            let histograms = family.metric.iter().flat_map(|series| &series.histogram);
            let calls = histograms.map(|histogram| histogram.sample_count as usize);
            return (family.metric.len(), calls.sum());
        }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The CPU time that process `id` spends during `work`.
fn cpu_seconds<T>(id: u32, work: impl FnOnce() -> T) -> (f64, T) {
    let before = process::cpu_seconds(id);
    let result = work();
    (process::cpu_seconds(id) - before, result)
}

/// An exporter that holds `ops` histograms.
struct Exporter {
    serve: binary::Serve,
    recorder: Recorder,
    ops: usize,
}

impl Exporter {
    fn new(ops: usize) -> Self {
        let serve = binary::Serve::start(&["--max-series", &(2 * ops).to_string()], &[]);
        let mut recorder = Recorder::new(serve.http());
        recorder.send(ops);
        Self {
            serve,
            recorder,
            ops,
        }
    }

    /// Gives most buckets that hold anything an exemplar, as when the ops come as spans.
    fn with_exemplars(mut self) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        for first in (0..self.ops).step_by(32) {
            let batch = sampled::batch((first..self.ops).take(32), &mut random);
            recorder::post(self.serve.http(), "/v1/traces", &batch.encode_to_vec());
        }
        self.recorder.sent += self.ops * sampled::SPANS_PER_OP;
        let page = scraper::get(self.serve.address, "/metrics", &[OPENMETRICS]).text();
        assert!(page.matches("trace_id=").count() > 2 * self.ops);
        self
    }

    /// The CPU time of one scrape, and the bytes of its page before and after gzip.
    fn scrape(&mut self, headers: &[&str]) -> (f64, usize, Option<usize>) {
        self.recorder.send(1);
        let (seconds, (sent, page)) = cpu_seconds(self.serve.process.id(), || {
            let reply = scraper::get(self.serve.address, "/metrics", headers);
            let is_gzipped = reply.header("content-encoding").is_some();
            assert_eq!(is_gzipped, headers.contains(&GZIP));
            let sent = reply.header("content-length").filter(|_| is_gzipped);
            (sent.map(|bytes| bytes.parse().unwrap()), reply.bytes())
        });
        let counted = match headers[0] {
            PROTOBUF => count_protobuf(&page),
            _ => count_text(&page),
        };
        assert_eq!(counted, (self.ops, self.recorder.sent));
        (seconds, page.len(), sent)
    }

    /// Sends a small batch each millisecond during a scrape. Returns the longest that one took, and
    /// the time that the scrape took.
    fn longest_wait(&mut self) -> (f64, f64) {
        let address = self.serve.address;
        let scrape = thread::spawn(move || {
            let begun = Instant::now();
            assert_eq!(scraper::get(address, "/metrics", &[GZIP]).status, 200);
            begun.elapsed()
        });
        let mut longest = Duration::ZERO;
        while !scrape.is_finished() {
            let begun = Instant::now();
            self.recorder.send(1);
            longest = longest.max(begun.elapsed());
            thread::sleep(Duration::from_millis(1));
        }
        (longest.as_secs_f64(), scrape.join().unwrap().as_secs_f64())
    }
}

/// Medians, in seconds.
struct Costs {
    scrapes: Vec<f64>,
    peer: f64,
    /// The longest wait of a batch, as a share of the scrape that it met.
    wait: f64,
    peak_mebibytes: f64,
}

fn measure(mut exporter: Exporter, scrapes: &[(&str, &[&str])], rounds: usize) -> Costs {
    let ops = exporter.ops;
    let mut peer = Peer::new(ops);
    let (mut ours, mut theirs) = (vec![Vec::new(); scrapes.len()], Vec::new());
    for _ in 0..rounds {
        for (samples, (_, headers)) in ours.iter_mut().zip(scrapes) {
            samples.push(exporter.scrape(headers));
        }
        theirs.push(cpu_seconds(std::process::id(), || peer.gather_and_encode()).0);
        assert_eq!(count_text(&peer.page), (ops, ops * CALLS_PER_OP));
    }
    let (waits, lengths) = (0..rounds).map(|_| exporter.longest_wait()).unzip();
    let (wait, length) = (median(waits), median(lengths));
    exporter.scrape(&[TEXT, GZIP]);
    let peak_mebibytes = process::peak_mebibytes(exporter.serve.process.id());

    println!("{:32}   CPU ms    page MB    sent MB", "");
    let print = |name: &str, seconds: f64, page: usize, sent: usize| {
        let (page, sent) = (page as f64 / 1e6, sent as f64 / 1e6);
        println!("  {name:<30}{:>9.1}{page:>11.1}{sent:>11.1}", seconds * 1e3);
        seconds
    };
    let scrapes = Vec::from_iter(scrapes.iter().zip(ours).map(|((name, _), samples)| {
        let (_, page, sent) = samples[0];
        let seconds = median(samples.iter().map(|sample| sample.0).collect());
        print(name, seconds, page, sent.unwrap_or(page))
    }));
    let (gzip, gzipped) = cpu_seconds(std::process::id(), || {
        let mut out = GzEncoder::new(Vec::new(), Compression::new(2));
        out.write_all(&peer.page).unwrap();
        out.finish().unwrap().len()
    });
    let page = peer.page.len();
    let peer = print("the peer", median(theirs), page, page);
    print("the peer, were it to gzip", peer + gzip, page, gzipped);
    println!("  the exporter's peak: {peak_mebibytes:.1} MiB");
    println!(
        "  a batch waits at most {:.1} ms during a scrape of {:.1} ms",
        wait * 1e3,
        length * 1e3
    );
    Costs {
        scrapes,
        peer,
        wait: wait / length,
        peak_mebibytes,
    }
}

/// The targets that hold whatever the 10,000 histograms carry.
fn check_memory_and_wait(costs: &Costs) -> bool {
    let memory = costs.peak_mebibytes / MAX_MEBIBYTES;
    check("peak memory / 100 MiB", memory, ..1.0)
        & check("a batch's wait / the scrape", costs.wait, ..=MAX_WAIT)
}

fn main() -> ExitCode {
    let ops = env::args().find_map(|argument| argument.parse().ok());
    let ops = ops.unwrap_or(OPS);

    println!("{ops} histograms");
    let small = measure(Exporter::new(ops), &SCRAPES, 9);
    let mut met = true;
    for ((name, _), seconds) in SCRAPES.iter().zip(&small.scrapes) {
        met &= check(&format!("{name} / the peer"), seconds / small.peer, ..=1.0);
    }
    met &= check_memory_and_wait(&small);

    println!("\n{ops} histograms with exemplars, and an error counter for each");
    let sampled = measure(Exporter::new(ops).with_exemplars(), &SCRAPES[..3], 9);
    for ((name, _), seconds) in SCRAPES.iter().zip(&sampled.scrapes) {
        let (name, ratio) = (format!("{name} / the peer"), seconds / sampled.peer);
        println!("  {name:<48}{ratio:>8.3}×   no target: the peer has neither");
    }
    met &= check_memory_and_wait(&sampled);

    println!("\n{} histograms", 10 * ops);
    let large = measure(Exporter::new(10 * ops), &SCRAPES[..3], 3);
    for (at, seconds) in large.scrapes.iter().enumerate() {
        // Ten times the series outgrow the CPU's caches. A square law would show as 10.
        let name = format!("{} / ten times that at {ops}", SCRAPES[at].0);
        met &= check(&name, seconds / 10.0 / small.scrapes[at], ..=1.3);
    }
    let growth = large.peak_mebibytes / 10.0 / small.peak_mebibytes;
    met &= check(
        &format!("peak memory / ten times that at {ops}"),
        growth,
        ..=1.0,
    );
    met &= check("a batch's wait / the scrape", large.wait, ..=MAX_WAIT);
    ExitCode::from(u8::from(!met))
}
