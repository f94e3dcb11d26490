//! Finds one pod that slowed down alone, which a mean over the service would blur.

use std::collections::BTreeMap;

use inferometer_analysis::report::table::seconds;

use super::api::{Labels, Series};
use super::measure::Timed;
use super::plan::shell_word;
use super::slices::Slices;
use inferometer_analysis::comparison::noise::in_quadrature;

/// How many times the others' rise its own must be, and how many deviations of its noise.
const MIN_RATIO: f64 = 1.2;
const MIN_DEVIATIONS: f64 = 4.0;
/// The labels that can name a process, the most telling first.
const NAMES: [&str; 3] = ["k8s_pod_name", "instance", "service_instance_id"];

/// A sentence on it, judged by the phase with most time. `steps` are the base's and the current.
pub(super) fn straggler(steps: [&Timed; 2]) -> Option<String> {
    let mut phases = BTreeMap::<_, f64>::new();
    for series in &steps[1].seconds {
        *phases.entry(series.label("phase")).or_default() += series.total();
    }
    let (phase, _) = phases.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let [base, current] = steps.map(|steps| step_times(steps, phase));
    let mut pods: Vec<_> = (current.iter())
        .filter_map(|(labels, after)| Some((*labels, *base.get(labels)?, *after)))
        .collect();
    let rise = |(_, before, after): &(_, (f64, f64), (f64, f64))| after.0 / before.0;
    pods.sort_by(|a, b| rise(a).total_cmp(&rise(b)));

    let worst = pods.pop()?;
    let others = rise(pods.last()?).max(1.0);
    let (labels, (before, noise_before), (after, noise_after)) = worst;
    let is_real = after - before > MIN_DEVIATIONS * in_quadrature(noise_before, noise_after);
    let (label, name) = NAMES.iter().find_map(|&it| Some((it, labels.get(it)?)))?;
    (is_real && rise(&worst) > MIN_RATIO * others).then(|| {
        format!(
            "Steps on {name} went from {} to {}, far more than on any other; --match={} looks at it alone.",
            seconds(before),
            seconds(after),
            shell_word(&format!("{label}={name}"))
        )
    })
}

/// Each process's mean step, and its noise.
fn step_times<'a>(steps: &'a Timed, phase: &str) -> BTreeMap<&'a Labels, (f64, f64)> {
    let by_process = |all: &'a [Series]| -> BTreeMap<_, _> {
        (all.iter().filter(|series| series.label("phase") == phase))
            .map(|series| (&series.labels, Slices::sum([series])))
            .collect()
    };
    let counts = by_process(&steps.counts);
    (by_process(&steps.seconds).into_iter())
        .filter_map(|(labels, time)| {
            let counts = counts.get(labels)?;
            Some((
                labels,
                (time.total() / counts.total(), time.noise_per(counts)?),
            ))
        })
        .collect()
}
