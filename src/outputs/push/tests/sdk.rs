//! Our points against those of the OpenTelemetry SDK, fed the same values.

use inferometer_model::{Call, EventType, Gpu, Layout, OpKey, Operation};
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::{
    Aggregation, InMemoryMetricExporterBuilder, Instrument, SdkMeterProvider, Stream, Temporality,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Everything in a histogram's point that the values decide.
#[derive(Debug, PartialEq)]
struct Shape {
    temporality: i32,
    count: u64,
    bounds: Vec<f64>,
    scale_zeros_offset: (i32, u64, i32),
    buckets: Vec<u64>,
}

/// The shape, with the sum, minimum and maximum.
fn read(request: Export) -> (Shape, [Option<f64>; 3]) {
    let requests = [request];
    let found = metrics(&requests).find_map(|metric| match metric.data.clone()? {
        Data::Histogram(mut histogram) => {
            let point = histogram.data_points.remove(0);
            let shape = Shape {
                temporality: histogram.aggregation_temporality,
                count: point.count,
                bounds: point.explicit_bounds,
                scale_zeros_offset: (0, 0, 0),
                buckets: point.bucket_counts,
            };
            Some((shape, [point.sum, point.min, point.max]))
        }
        Data::ExponentialHistogram(mut histogram) => {
            let point = histogram.data_points.remove(0);
            let positive = point.positive?;
            let shape = Shape {
                temporality: histogram.aggregation_temporality,
                count: point.count,
                bounds: Vec::new(),
                scale_zeros_offset: (point.scale, point.zero_count, positive.offset),
                buckets: positive.bucket_counts,
            };
            Some((shape, [point.sum, point.min, point.max]))
        }
        _ => None,
    });
    found.unwrap()
}

/// One export after each round of values.
fn by_the_sdk(layout: Layout, exponential: bool, delta: bool, rounds: &[Vec<u64>]) -> Vec<Export> {
    let aggregation = if exponential {
        Aggregation::Base2ExponentialHistogram {
            max_size: 1024,
            max_scale: if layout == Layout::Op { 3 } else { 4 },
            record_min_max: true,
        }
    } else {
        Aggregation::ExplicitBucketHistogram {
            boundaries: layout.grid().bounds().to_vec(),
            record_min_max: true,
        }
    };
    let temporality = [Temporality::Cumulative, Temporality::Delta][usize::from(delta)];
    let exporter = InMemoryMetricExporterBuilder::new().with_temporality(temporality);
    let exporter = exporter.build();
    let provider = SdkMeterProvider::builder()
        .with_periodic_exporter(exporter.clone())
        .with_view(move |_: &Instrument| {
            let stream = Stream::builder().with_aggregation(aggregation.clone());
            stream.build().ok()
        })
        .build();
    let histogram = provider.meter("reference").f64_histogram("time").build();
    for round in rounds {
        for &nanos in round {
            histogram.record(nanos as f64 / 1e9, &[]);
        }
        provider.force_flush().unwrap();
    }
    let exports = exporter.get_finished_metrics().unwrap();
    exports.iter().map(Export::from).collect()
}

fn by_us(layout: Layout, exponential: bool, delta: bool, rounds: &[Vec<u64>]) -> Vec<Export> {
    let variables = [exponential.then_some(EXPONENTIAL), delta.then_some(DELTA)];
    let encoding = settings(&variables.into_iter().flatten().collect::<Vec<_>>()).encoding;
    let mut totals = Totals::default();
    let mut exports = Vec::new();
    for round in rounds {
        let before = snapshot(1, &totals);
        for duration in round.iter().copied().map(Duration::from_nanos) {
            let event = match layout {
                Layout::Op => {
                    let key = OpKey::new("matmul", EventType::Kernel, Gpu::Index(0));
                    Event::Op(key, Call::new(duration))
                }
                Layout::Token => Event::Latency(Latency::InterToken, duration.into()),
                _ => Event::Latency(Latency::FirstToken(Operation::default()), duration.into()),
            };
            totals.record(event, at(1));
        }
        let after = snapshot(2, &totals);
        let after = Series::of(&after);
        let samples = if delta {
            after.since(&Series::of(&before))
        } else {
            after.totals()
        };
        exports.extend(encoding.requests(samples).map(|request| request.message));
    }
    exports
}

/// Nanoseconds from zero to an hour, many of them on or beside a classic bound or a power of two.
fn nanos() -> impl Strategy<Value = u64> {
    let round = prop_oneof![
        (1..=100u64).prop_map(|millis| millis * 1_000_000),
        (0..20u32).prop_map(|power| 1_953_125 << power),
    ];
    prop_oneof![
        1 => Just(0),
        8 => (0.0..12.56f64).prop_map(|power| 10f64.powf(power) as u64),
        4 => (round, -1..=1i64).prop_map(|(edge, step)| edge.saturating_add_signed(step)),
    ]
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(4317),
        failure_persistence: None,
        ..Config::with_cases(200)
    })]

    #[test]
    fn points_equal_those_of_the_sdk(
        layout in prop::sample::select(&[Layout::Op, Layout::Token, Layout::FirstToken]),
        exponential: bool,
        delta: bool,
        rounds in prop::collection::vec(prop::collection::vec(nanos(), 1..60), 1..4),
    ) {
        let ours = by_us(layout, exponential, delta, &rounds);
        let theirs = by_the_sdk(layout, exponential, delta, &rounds);
        prop_assert_eq!((ours.len(), theirs.len()), (rounds.len(), rounds.len()));

        for (round, (ours, theirs)) in ours.into_iter().zip(theirs).enumerate() {
            let (ours, [sum, min, max]) = read(ours);
            let (theirs, [their_sum, their_min, their_max]) = read(theirs);
            prop_assert_eq!(ours, theirs);
            prop_assert!((sum.unwrap() - their_sum.unwrap()).abs() <= sum.unwrap() * 1e-12);
            for (ours, theirs) in [(min, their_min), (max, their_max)] {
                let may_be_unknown = delta && round > 0;
                prop_assert!(ours == theirs || (may_be_unknown && ours.is_none()));
            }
        }
    }
}
