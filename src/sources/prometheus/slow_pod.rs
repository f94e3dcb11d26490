//! Finds one pod that slowed down alone, which a mean over the service would blur.

use std::collections::BTreeMap;

use inferometer_analysis::report::table::seconds;
use inferometer_model::window::Durations;

use super::api::{Labels, Series};
use super::fetch::CountAndSum;
use super::plan::shell_word;
use super::slices::Slices;
use inferometer_analysis::comparison::noise::in_quadrature;

/// Its steps must have grown by this factor more than any other pod's, and by so many deviations.
const MIN_RATIO: f64 = 1.2;
const MIN_DEVIATIONS: f64 = 4.0;
/// The labels that can name a process, the most telling first.
const NAMES: [&str; 3] = ["k8s_pod_name", "instance", "service_instance_id"];

/// A sentence on such a pod, judged by the phase with most time. `steps` has the base's first.
pub(super) fn note(steps: [&CountAndSum; 2]) -> Option<String> {
    let mut phases = BTreeMap::<_, f64>::new();
    for series in &steps[1].seconds {
        *phases.entry(series.label("phase")).or_default() += series.total();
    }
    let (phase, _) = phases.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let [base, current] = steps.map(|steps| step_times(steps, phase));
    let mut pods: Vec<_> = (current.iter())
        .filter_map(|(labels, after)| Some((*labels, *base.get(labels)?, *after)))
        .collect();
    let rise = |(_, old, new): &(_, Durations, Durations)| new.mean() / old.mean();
    pods.sort_by(|a, b| rise(a).total_cmp(&rise(b)));

    let worst = pods.pop()?;
    let others = rise(pods.last()?).max(1.0);
    let (labels, old, new) = worst;
    let (before, after) = (old.mean(), new.mean());
    let is_real = after - before > MIN_DEVIATIONS * in_quadrature(old.noise?, new.noise?);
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

/// The steps of each process whose noise is known.
fn step_times<'a>(steps: &'a CountAndSum, phase: &str) -> BTreeMap<&'a Labels, Durations> {
    let counts = BTreeMap::from_iter(steps.counts.iter().map(|series| (&series.labels, series)));
    let time = |seconds: &'a Series| {
        let counts = Slices::sum([*counts.get(&seconds.labels)?]);
        let time = Slices::sum([seconds]).durations(&counts)?;
        (seconds.label("phase") == phase && time.noise.is_some()).then_some((&seconds.labels, time))
    };
    steps.seconds.iter().filter_map(time).collect()
}
