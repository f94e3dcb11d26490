//! What recording every op and a scrape each second cost the demo, as a share of a token's time.
//! Exits with 1 if the target is missed. It needs Linux.
//!
//! The cost is far below a token's own jitter, so it is computed from its parts, and then
//! checked against alternate tokens with recording on and off.

#[path = "../src"]
#[allow(dead_code, reason = "the demo's own source, of which this uses a part")]
mod demo {
    pub mod chat;
    pub mod checkpoint;
    pub mod download;
    pub mod engine;
    pub mod llama;
    pub mod ops;
    pub mod processor;
}
#[path = "../../../benches/verdict.rs"]
mod verdict;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use std::{fs, num::NonZeroUsize, process::ExitCode, sync::mpsc, thread};

use demo::{chat, checkpoint, download, engine, llama, ops, processor};
use inferometer_recorder::{self as recorder, Report, span};
use rand::{Rng, SeedableRng, rngs::StdRng};

const PAIRS: usize = 1000;
const TARGET_PERCENT: f64 = 0.5;

/// The time of a token with recording on, and of its neighbour with recording off.
fn pairs(engine: &engine::Engine) -> Vec<[f64; 2]> {
    let mut random = StdRng::seed_from_u64(1);
    let mut pairs = Vec::new();
    for prompt in chat::prompts().cycle() {
        let mut reply = engine
            .reply(prompt, NonZeroUsize::new(65).unwrap())
            .unwrap();
        let mut token = |is_recorded: bool| {
            (if is_recorded {
                recorder::enable
            } else {
                recorder::disable
            })();
            let start = Instant::now();
            reply
                .next_token()
                .unwrap()
                .map(|_| start.elapsed().as_secs_f64())
        };
        // The prompt's step is not compared.
        token(false);
        loop {
            let on_first = random.random();
            let Some((first, second)) = token(on_first).zip(token(!on_first)) else {
                break;
            };
            pairs.push(if on_first {
                [first, second]
            } else {
                [second, first]
            });
            if pairs.len() == PAIRS {
                return pairs;
            }
        }
        recorder::enable();
    }
    unreachable!("the prompts never end")
}

fn scrape(address: SocketAddr) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream
        .write_all(b"GET /metrics HTTP/1.0\r\nAccept-Encoding: gzip\r\n\r\n")
        .unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    assert!(reply.starts_with(b"HTTP/1.0 200"));
}

/// The CPU time of the exporter's and the recorder's own threads.
fn background_seconds() -> f64 {
    let threads = fs::read_dir("/proc/self/task").unwrap();
    let seconds = threads.filter_map(|thread| {
        let read = |file| fs::read_to_string(thread.as_ref().unwrap().path().join(file)).ok();
        let nanos: f64 = read("schedstat")?.split(' ').next()?.parse().ok()?;
        read("comm")?
            .starts_with("inferometer")
            .then_some(nanos / 1e9)
    });
    seconds.sum()
}

fn spans_per_token(report: &Report) -> f64 {
    let ops = report.ops.iter().map(|row| row.duration.count);
    let stages = report.stages.iter().map(|row| row.duration.count);
    let steps: u64 = report.steps.iter().map(|row| row.duration.count).sum();
    assert!(
        steps >= PAIRS as u64,
        "every token with recording on was counted"
    );
    // The step and the token are two more events.
    ops.chain(stages).sum::<u64>() as f64 / steps as f64 + 2.0
}

fn seconds_per_span() -> f64 {
    recorder::enable();
    let round = |_| {
        let start = Instant::now();
        (0..100_000).for_each(|_| drop(span!("timed")));
        start.elapsed().as_secs_f64() / 1e5
    };
    sorted((0..31).map(round))[15]
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

fn main() -> ExitCode {
    let exporter = inferometer::embed("127.0.0.1:0").unwrap();
    let ops = ops::Ops::new(processor::Processor::cpu(), None);
    let engine = checkpoint::Checkpoint::choose(None, true)
        .load(ops)
        .unwrap();

    let (address, (running, stopped)) = (exporter.local_addr(), mpsc::channel::<()>());
    let scraper = thread::spawn(move || {
        let second = || stopped.recv_timeout(Duration::from_secs(1));
        while second() == Err(mpsc::RecvTimeoutError::Timeout) {
            scrape(address);
        }
    });
    let (start, before) = (Instant::now(), background_seconds());
    let pairs = pairs(&engine);
    let scraping = 100.0 * (background_seconds() - before) / start.elapsed().as_secs_f64();
    assert!(scraping > 0.0, "the exporter's threads were found");
    drop(running);
    scraper.join().unwrap();

    let spans = spans_per_token(&recorder::report());
    let (span, token) = (
        seconds_per_span(),
        sorted(pairs.iter().map(|[_, off]| *off))[PAIRS / 2],
    );
    let recording = 100.0 * spans * span / token;
    println!(
        "a token: {:.1} ms, with {spans:.0} spans of {:.1} ns",
        token * 1e3,
        span * 1e9
    );
    println!("recording: {recording:.3}% of it; scrapes: {scraping:.3}% of a core");

    // The median's 95% confidence interval, from the order of the differences.
    let slower = sorted(pairs.iter().map(|[on, off]| 100.0 * (on / off - 1.0)));
    let reach = (0.98 * (PAIRS as f64).sqrt()).ceil() as usize;
    let [low, median, high] =
        [PAIRS / 2 - reach, PAIRS / 2, PAIRS / 2 + reach].map(|at| slower[at]);
    println!("recorded tokens are slower by {median:+.2}% (95%: {low:+.2}% to {high:+.2}%)");

    let met = [
        verdict::check(
            "recording and scrapes / 0.5%",
            (recording + scraping) / TARGET_PERCENT,
            ..1.0,
        ),
        verdict::check(
            "the least that turns allow / 0.5%",
            low / TARGET_PERCENT,
            ..1.0,
        ),
    ];
    ExitCode::from(u8::from(met.contains(&false)))
}
