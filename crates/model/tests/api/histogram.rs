//! The histogram against plain arithmetic on the same values.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use inferometer_model::{Exemplar, Histogram, Layout, MAX_DURATION, TraceContext};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

const LAYOUTS: &[Layout] = &[
    Layout::Op,
    Layout::Step,
    Layout::Stage,
    Layout::Token,
    Layout::FirstToken,
    Layout::Request,
    Layout::Length,
];

fn histogram(layout: Layout, values: &[u64]) -> Histogram {
    let mut histogram = Histogram::new(layout);
    for &nanos in values {
        assert!(histogram.observe(Duration::from_nanos(nanos), 1));
    }
    histogram
}

/// Spread evenly over the orders of magnitude, with many values on and beside round numbers.
fn nanos() -> impl Strategy<Value = u64> {
    prop_oneof![
        (0.0..49.8).prop_map(|power: f64| power.exp2() as u64),
        (0u64..1000, 0u32..12, 0u64..3)
            .prop_map(
                |(digits, power, beside)| (digits * 10u64.pow(power) + beside).saturating_sub(1)
            ),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn count_sum_and_extremes_are_exact(layout in select(LAYOUTS), values in vec(nanos(), 1..200)) {
        let histogram = histogram(layout, &values);
        prop_assert_eq!(histogram.count(), values.len() as u64);
        prop_assert_eq!(histogram.sum_nanos(), values.iter().map(|&n| u128::from(n)).sum::<u128>());
        prop_assert_eq!(histogram.min(), values.iter().min().map(|&n| Duration::from_nanos(n)));
        prop_assert_eq!(histogram.max(), values.iter().max().map(|&n| Duration::from_nanos(n)));
    }

    #[test]
    fn quantiles_are_within_five_percent(
        layout in select(LAYOUTS),
        mut values in vec(nanos().prop_map(|n| n.max(1000)), 1..200),
        q in 0.001..=1.0f64,
    ) {
        let estimate = histogram(layout, &values).quantile(q).unwrap().as_nanos() as f64;
        values.sort_unstable();
        let exact = values[(q * values.len() as f64).ceil() as usize - 1] as f64;
        prop_assert!((estimate / exact - 1.0).abs() <= 0.05, "{estimate} for {exact}");
    }

    #[test]
    fn classic_buckets_equal_a_plain_count(layout in select(LAYOUTS), values in vec(nanos(), 0..200)) {
        let counts = histogram(layout, &values).classic_counts();
        let bounds = layout.grid().bounds().iter().copied().chain([f64::INFINITY]);
        for (bucket, bound) in bounds.enumerate() {
            let at_most = values.iter().filter(|&&nanos| nanos as f64 / 1e9 <= bound).count();
            prop_assert_eq!(counts[..=bucket].iter().sum::<u64>(), at_most as u64, "le {}", bound);
        }
    }

    #[test]
    fn exponential_buckets_follow_the_specification(
        layout in select(LAYOUTS),
        values in vec(nanos(), 0..200),
    ) {
        let per_octave = if matches!(layout, Layout::Op | Layout::Length) { 8.0 } else { 16.0 };
        let mut expected = BTreeMap::new();
        for &nanos in values.iter().filter(|&&nanos| nanos > 0) {
            let index = ((nanos as f64 / 1e9).log2() * per_octave).ceil() as i32 - 1;
            *expected.entry(index).or_insert(0) += 1;
        }
        let histogram = histogram(layout, &values);
        prop_assert_eq!(histogram.exponential_counts(), Vec::from_iter(expected));
        prop_assert_eq!(histogram.zero_count(), values.iter().filter(|&&n| n == 0).count() as u64);
    }

    #[test]
    fn each_bucket_keeps_its_newest_exemplar(layout in select(LAYOUTS), values in vec(nanos(), 0..200)) {
        let (mut histogram, mut newest) = (Histogram::new(layout), BTreeMap::new());
        for (span_id, nanos) in (1..).zip(values) {
            let exemplar = Exemplar {
                value: Duration::from_nanos(nanos),
                time: SystemTime::UNIX_EPOCH,
                trace: TraceContext { trace_id: 1, span_id },
            };
            histogram.set_exemplar(exemplar);
            let below = layout.grid().bounds().iter().filter(|&&bound| bound < nanos as f64 / 1e9);
            newest.insert(below.count(), exemplar);
        }
        prop_assert_eq!(histogram.exemplars(), Vec::from_iter(newest));
    }

    #[test]
    fn merging_and_subtracting_lose_nothing(
        layout in select(LAYOUTS),
        first in vec(nanos(), 0..100),
        second in vec(nanos(), 0..100),
    ) {
        let [earlier, later] = [&first, &second].map(|values| histogram(layout, values));
        let mut merged = earlier.clone();
        merged.merge(&later);
        prop_assert_eq!(&merged, &histogram(layout, &[first, second].concat()));

        let delta = merged.since(&earlier);
        prop_assert!(delta.cells().eq(later.cells()));
        prop_assert_eq!(delta.sum_nanos(), later.sum_nanos());
        prop_assert!(delta.min() <= later.min() && delta.max() >= later.max());
    }
}

#[test]
fn the_longest_duration_counts_and_a_longer_one_does_not() {
    let mut histogram = Histogram::new(Layout::Request);
    assert!(histogram.observe(MAX_DURATION, 1));
    assert!(!histogram.observe(MAX_DURATION + Duration::from_nanos(1), 1));
    assert!(!histogram.observe(Duration::MAX, 1));
    assert_eq!(histogram.count(), 1);
}

#[test]
fn the_top_rank_is_the_maximum_itself() {
    let few = histogram(Layout::Op, &[1_000_000, 1_060_000]);
    assert_eq!(few.quantile(0.99), Some(Duration::from_micros(1060)));
}

#[test]
fn tokens_that_arrive_together_share_the_gap() {
    let mut histogram = Histogram::new(Layout::Token);
    histogram.observe(Duration::from_millis(100), 3);
    assert_eq!((histogram.count(), histogram.sum_nanos()), (3, 100_000_000));
    assert_eq!(histogram.max(), Some(Duration::from_nanos(33_333_333)));
}

#[test]
fn token_layouts_carry_the_bounds_of_the_genai_conventions() {
    let first_token = [
        0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0,
    ];
    let per_token = [
        0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5,
    ];
    let request: Vec<f64> = (0..14)
        .map(|doublings| 0.01 * f64::from(1 << doublings))
        .collect();
    for (layout, bounds) in [
        (Layout::FirstToken, &first_token[..]),
        (Layout::Token, &per_token),
        (Layout::Request, &request),
    ] {
        for bound in bounds {
            assert!(
                layout.grid().bounds().contains(bound),
                "{layout:?} lacks {bound}"
            );
        }
    }
}

#[test]
fn bounds_rise_strictly_and_ops_have_at_most_twelve_buckets() {
    for layout in LAYOUTS {
        assert!(
            layout.grid().bounds().is_sorted_by(|a, b| a < b),
            "{layout:?}"
        );
    }
    assert!(Histogram::new(Layout::Op).classic_counts().len() <= 12);
}
