//! What recording costs, beside its peers in the same run. Exits with 1 if a target is missed.
//!
//! The contenders take turns over many short rounds, so that a noisy moment costs all of them
//! alike, and each figure is the median round.

mod verdict;

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use inferometer_recorder::{self as recorder, EventType, Gpu, Op, Phase, SlowSteps, Step, span};
use opentelemetry::{KeyValue, metrics::MeterProvider};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};

use verdict::check;

const ROUNDS: usize = 31;
/// Too many for a branch predictor to learn their order.
const DURATIONS: usize = 1 << 16;
const PASSES: usize = 8;

/// A duration in the form that each API takes, so that none pays for a conversion.
type Input = (Duration, f64);

/// From 1 µs to 100 ms, evenly over the orders of magnitude, in random order.
fn inputs() -> Vec<Input> {
    let mut random = fastrand::Rng::with_seed(1);
    let seconds = std::iter::repeat_with(|| 1e-6 * 1e5f64.powf(random.f64()));
    seconds
        .take(DURATIONS)
        .map(|seconds| (Duration::from_secs_f64(seconds), seconds))
        .collect()
}

struct Case<'a> {
    name: &'static str,
    round: Box<dyn Fn() -> f64 + 'a>,
}

/// Times `call` on each of `threads` threads at once, in nanoseconds a call of the slowest.
fn case<'a>(
    name: &'static str,
    threads: usize,
    inputs: &'a [Input],
    call: impl Fn(&Input) + Sync + 'a,
) -> Case<'a> {
    let round = move || {
        let together = Barrier::new(threads);
        let work = || {
            call(&inputs[0]);
            together.wait();
            let start = Instant::now();
            (0..PASSES).for_each(|_| inputs.iter().for_each(|input| call(black_box(input))));
            start.elapsed().as_nanos() as f64 / (PASSES * inputs.len()) as f64
        };
        std::thread::scope(|scope| {
            let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
            workers
                .into_iter()
                .map(|worker| worker.join().unwrap())
                .fold(0.0, f64::max)
        })
    };
    Case {
        name,
        round: Box::new(round),
    }
}

fn measure<const N: usize>(cases: [Case; N]) -> [f64; N] {
    let mut rounds = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for (case, rounds) in cases.iter().zip(&mut rounds) {
            rounds.push((case.round)());
        }
    }
    std::array::from_fn(|index| {
        rounds[index].sort_by(f64::total_cmp);
        let median = rounds[index][ROUNDS / 2];
        println!("{:<44}{median:>8.2} ns", cases[index].name);
        median
    })
}

fn main() -> ExitCode {
    let inputs = &inputs();
    recorder::enable();
    let op = Op::new("matmul", EventType::Kernel, Gpu::Index(0));

    // The peers get the classic buckets alone, which is less work than ours.
    let bounds = inferometer_model::Layout::Op.grid().bounds().to_vec();
    let options = prometheus::HistogramOpts::new("op_seconds", "Op time.").buckets(bounds.clone());
    let family = prometheus::HistogramVec::new(options, &["op", "event_type", "gpu"]).unwrap();
    let bound = family.with_label_values(&["matmul", "kernel", "0"]);

    let provider = SdkMeterProvider::builder();
    let provider = provider
        .with_periodic_exporter(InMemoryMetricExporter::default())
        .build();
    let otel = provider
        .meter("bench")
        .f64_histogram("op")
        .with_boundaries(bounds)
        .build();
    let attributes = [("op", "matmul"), ("event_type", "kernel"), ("gpu", "0")];
    let attributes = attributes.map(|(key, value)| KeyValue::new(key, value));
    let otel_bound = otel.bind(&attributes);
    let clock = quanta::Clock::new();

    let [
        record,
        prometheus,
        _,
        _,
        record_2,
        prometheus_2,
        _,
        span,
        _,
        raw_reads,
        ..,
    ] = measure([
        case("op.record", 1, inputs, |input| op.record(input.0)),
        case("prometheus, bound", 1, inputs, |input| {
            bound.observe(input.1)
        }),
        case("OTel SDK, bound", 1, inputs, |input| {
            otel_bound.record(input.1)
        }),
        case("OTel SDK, by attributes", 1, inputs, |input| {
            otel.record(input.1, &attributes)
        }),
        case("op.record, two threads", 2, inputs, |input| {
            op.record(input.0)
        }),
        case("prometheus, two threads", 2, inputs, |input| {
            bound.observe(input.1)
        }),
        case("op.transfer", 1, inputs, |input| op.transfer(4096, input.0)),
        case("a whole span", 1, inputs, |_| drop(op.start())),
        case("span!", 1, inputs, |_| drop(span!("site"))),
        case("two raw clock reads", 1, inputs, |_| {
            _ = black_box((clock.raw(), clock.raw()))
        }),
        case("two Instant::now", 1, inputs, |_| {
            _ = black_box((Instant::now(), Instant::now()))
        }),
        case("prometheus timer", 1, inputs, |_| drop(bound.start_timer())),
    ]);

    // One call more a round and thread, for the warm-up.
    let calls = (ROUNDS * (PASSES * DURATIONS + 1)) as u64;
    let counted: u64 = recorder::report()
        .ops
        .iter()
        .map(|row| row.duration.count)
        .sum();
    assert_eq!(
        counted,
        6 * calls,
        "every call that was timed was also counted"
    );

    recorder::disable();
    measure([
        case("a disabled span", 1, inputs, |_| drop(span!("site"))),
        case("the loop alone", 1, inputs, |_| ()),
    ]);
    recorder::enable();

    // Neither can be switched off again, so each group has the floor of its own moment beside it.
    let a_span = |_: &Input| drop(op.start());
    let a_step = |_: &Input| drop(Step::start(Phase::Decode, 1));
    let floor = |_: &Input| _ = black_box((clock.raw(), clock.raw()));
    measure([
        case("a span, slow-step traces off", 1, inputs, a_span),
        case("a step, slow-step traces off", 1, inputs, a_step),
        case("two raw clock reads, beside those", 1, inputs, floor),
    ]);
    recorder::keep_recent_ops();
    measure([case(
        "a whole span, kept among recent ops",
        1,
        inputs,
        a_span,
    )]);
    recorder::trace_slow_steps(SlowSteps::default());
    measure([
        case("a span, slow-step traces on", 1, inputs, a_span),
        case(
            "a span, slow-step traces on, two threads",
            2,
            inputs,
            a_span,
        ),
        case("a step, slow-step traces on", 1, inputs, a_step),
        case("two raw clock reads, beside these", 1, inputs, floor),
    ]);

    println!();
    let met = [
        check("prometheus / op.record", prometheus / record, 4.0..),
        check("the same on two threads", prometheus_2 / record_2, 20.0..),
        check(
            "a whole span / two raw clock reads",
            span / raw_reads,
            ..=1.7,
        ),
    ];
    ExitCode::from(u8::from(met.contains(&false)))
}
