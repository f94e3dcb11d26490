//! Keeps a slowdown from hiding behind the noise that it brought.
//!
//! An op that takes fifty times as long also varies by fifty times as many seconds. So the slower
//! window's measured noise is scaled down to the logarithmic mean of the two times. The test for a
//! change is then in effect a test of their ratio.

use std::collections::BTreeMap;

use inferometer_model::window::{Durations, OpId, Steps, Window};

use crate::breakdown::divisor;

/// A time, and its noise.
type Noisy<'a> = (f64, &'a mut Option<f64>);

pub(super) fn in_both([base, current]: &mut [Window; 2]) {
    for [base, current] in shared(&mut base.phases, &mut current.phases) {
        scale_ops(base, current);
        for gpus in shared(&mut base.gpus, &mut current.gpus) {
            scale(gpus.map(|gpu| (gpu.idle, &mut gpu.idle_noise)));
        }
        scale([&mut base.time, &mut current.time].map(mean));
    }
    for stages in shared(&mut base.stages, &mut current.stages) {
        scale(stages.map(mean));
    }
    if let (Some(base), Some(current)) =
        (&mut base.requests.duration, &mut current.requests.duration)
    {
        scale([base, current].map(mean));
    }
}

fn scale_ops(base: &mut Steps, current: &mut Steps) {
    let mut later = BTreeMap::from_iter(own_times(current));
    for (id, time) in own_times(base) {
        if let Some(later) = later.remove(id) {
            scale([time, later]);
        }
    }
}

fn scale([a, b]: [Noisy<'_>; 2]) {
    let (fast, (slow, noise)) = if a.0 < b.0 { (a.0, b) } else { (b.0, a) };
    if 0.0 < fast && fast < slow * 0.999 {
        let between = (slow - fast) / (slow / fast).ln();
        *noise = noise.map(|noise| noise * between / slow);
    }
}

fn mean(calls: &mut Durations) -> Noisy<'_> {
    (calls.mean(), &mut calls.noise)
}

fn own_times(steps: &mut Steps) -> impl Iterator<Item = (&OpId, Noisy<'_>)> {
    let counts = Vec::from_iter(steps.ops.keys().map(|id| divisor(steps, id)));
    (steps.ops.iter_mut().zip(counts))
        .map(|((id, op), count)| (id, (op.own_seconds / count, &mut op.noise)))
}

fn shared<'a, K: Ord, V>(
    base: &'a mut BTreeMap<K, V>,
    current: &'a mut BTreeMap<K, V>,
) -> impl Iterator<Item = [&'a mut V; 2]> {
    let mut current = BTreeMap::from_iter(current);
    (base.iter_mut()).filter_map(move |(key, base)| Some([base, current.remove(key)?]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_slower_sides_noise_shrinks_and_only_as_far_as_the_times_differ() {
        let e = std::f64::consts::E;
        for (slow, expected) in [(1.0, 0.5), (e, 0.5 * (e - 1.0)), (e.powi(4), 0.5 * 13.3995)] {
            let (mut of_fast, mut of_slow) = (Some(0.5), Some(0.5 * slow));
            scale([(slow, &mut of_slow), (1.0, &mut of_fast)]);
            assert_eq!(of_fast, Some(0.5));
            assert!((of_slow.unwrap() - expected).abs() < 1e-3, "{of_slow:?}");
        }
    }
}
