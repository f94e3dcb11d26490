//! What the `tracing` layer adds to a span, beside a bare registry in the same run.

use std::{hint::black_box, time::Instant};

use inferometer_recorder::{self as recorder, TracingLayer};
use tracing::{Dispatch, dispatcher, info_span};
use tracing_subscriber::{prelude::*, registry};

const SPANS: u32 = 20_000;
const ROUNDS: usize = 100;

fn nanos_per_span(subscriber: &Dispatch) -> f64 {
    dispatcher::with_default(subscriber, || {
        let start = Instant::now();
        for _ in 0..SPANS {
            info_span!(
                "copy",
                inferometer.event_type = black_box("h2d"),
                inferometer.gpu = 0,
                inferometer.bytes = 4096
            )
            .in_scope(|| ());
        }
        start.elapsed().as_secs_f64() * 1e9 / f64::from(SPANS)
    })
}

fn main() {
    let bare = Dispatch::new(registry());
    let layered = Dispatch::new(registry().with(TracingLayer::new()));
    let cases: [(_, _, fn()); _] = [
        ("a bare registry", &bare, recorder::disable),
        ("the layer, off", &layered, recorder::disable),
        ("the layer, on", &layered, recorder::enable),
    ];
    // Cases take turns and keep their best round, so that a busy machine favours none.
    let mut best = cases.map(|_| f64::INFINITY);
    for _ in 0..ROUNDS {
        for ((_, subscriber, switch), best) in cases.iter().zip(&mut best) {
            switch();
            *best = best.min(nanos_per_span(subscriber));
        }
    }
    for ((name, ..), nanos) in cases.iter().zip(best) {
        println!("{name:16}{nanos:6.0} ns{:6.2}×", nanos / best[0]);
    }
}
