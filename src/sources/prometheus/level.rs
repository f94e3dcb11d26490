//! Keeps a slowdown from hiding behind the noise that it brought.
//!
//! What takes fifty times as long also varies by fifty times as many seconds. So the slower side's
//! noise is scaled to the logarithmic mean of the two times, which makes the test one of their ratio.

use std::collections::BTreeMap;

use inferometer_analysis::comparison::side::{Calls, OpId, Side, Steps};

/// A time, and its noise.
type Noisy<'a> = (f64, &'a mut Option<f64>);

pub(super) fn level_noise([base, current]: &mut [Side; 2]) {
    for [base, current] in shared(&mut base.phases, &mut current.phases) {
        level_ops(base, current);
        if let (Some(base), Some(current)) = (&mut base.sampled, &mut current.sampled) {
            level_ops(base, current);
        }
        for gpus in shared(&mut base.gpus, &mut current.gpus) {
            level(gpus.map(|gpu| (gpu.idle, &mut gpu.idle_noise)));
        }
        level([&mut base.time, &mut current.time].map(mean));
    }
    for stages in shared(&mut base.stages, &mut current.stages) {
        level(stages.map(mean));
    }
    if let (Some(base), Some(current)) =
        (&mut base.requests.duration, &mut current.requests.duration)
    {
        level([base, current].map(mean));
    }
}

fn level_ops(base: &mut Steps, current: &mut Steps) {
    let mut later = BTreeMap::from_iter(own_times(current));
    for (id, time) in own_times(base) {
        if let Some(later) = later.remove(id) {
            level([time, later]);
        }
    }
}

fn level([a, b]: [Noisy<'_>; 2]) {
    let (fast, (slow, noise)) = if a.0 < b.0 { (a.0, b) } else { (b.0, a) };
    if 0.0 < fast && fast < slow * 0.999 {
        let between = (slow - fast) / (slow / fast).ln();
        *noise = noise.map(|noise| noise * between / slow);
    }
}

fn mean(calls: &mut Calls) -> Noisy<'_> {
    (calls.mean, &mut calls.noise)
}

fn own_times(steps: &mut Steps) -> impl Iterator<Item = (&OpId, Noisy<'_>)> {
    let counts = Vec::from_iter(steps.ops.keys().map(|id| steps.count_for(id)));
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
            level([(slow, &mut of_slow), (1.0, &mut of_fast)]);
            assert_eq!(of_fast, Some(0.5));
            assert!((of_slow.unwrap() - expected).abs() < 1e-3, "{of_slow:?}");
        }
    }
}
