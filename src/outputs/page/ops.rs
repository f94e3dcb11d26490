//! The page's tables of ops: the breakdown of a step, or totals where there are no steps.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_analysis::breakdown::{self, Layer, Part, Rest};
use inferometer_analysis::{judge::ExpectedOps, report::Summary};
use inferometer_model::window::Window;
use inferometer_model::{Clock, EventType, Gpu, Name, Phase};
use serde::Serialize;

use super::{answer::Sort, tables::Rows};

/// Each op's time.
type Seconds = BTreeMap<(Name, EventType), f64>;

#[derive(Serialize)]
pub(super) struct PhaseTime<'a> {
    phase: Phase,
    steps: Option<Summary>,
    mean_batch: Option<f64>,
    tables: Vec<OpTable<'a>>,
}

/// Times and calls are for each step, or for the whole span in a phase without steps.
#[derive(Serialize)]
struct OpTable<'a> {
    #[serde(flatten)]
    view: View,
    /// What the changes are changes from.
    against: Option<Against>,
    ops: Vec<Row<'a>>,
    /// The ops for which there was no room, or that the search left out.
    others: Option<Others>,
    /// A step has one of these two: time that is in no op, or ops that exceed it.
    unattributed: Option<Time>,
    overlap: Option<Time>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Against {
    /// What the judge expects at the same load.
    Baseline,
    /// The time before the span, at whatever load that had.
    Earlier,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    part: Part,
    full_name: Option<&'a str>,
    change: Option<f64>,
    gpus: Vec<(Gpu, Part)>,
}

#[derive(Serialize)]
struct Others {
    ops: usize,
    seconds: f64,
    share: Option<f64>,
}

#[derive(Serialize)]
struct Time {
    seconds: f64,
    share: Option<f64>,
}

/// One way to split the time of a phase.
#[derive(Serialize)]
struct View {
    layer: Layer,
    clock: Clock,
    /// The GPUs whose time per step this is the mean of, or whose total it is the sum of.
    gpus: usize,
    /// The steps on which its modules or kernels were timed, or without steps the time.
    sampled_steps: Option<u64>,
    sampled_seconds: Option<f64>,
    #[serde(skip)]
    parts: BTreeMap<(Name, EventType), Part>,
    #[serde(skip)]
    rest: Option<Rest>,
}

impl View {
    /// The views of one phase, with the ops of one GPU or of all.
    fn all(window: &Window, phase: Phase, gpu: Option<Gpu>) -> Vec<Self> {
        let by_name = |parts: Vec<Part>| {
            let named = parts.into_iter();
            named
                .map(|part| ((part.op.clone(), part.event_type), part))
                .collect()
        };
        let is_wanted = |other: Gpu| gpu.is_none_or(|gpu| gpu == other);
        if let Some(mut steps) = window.phases.get(&phase).cloned() {
            steps.ops.retain(|id, _| is_wanted(id.gpu));
            let views = breakdown::break_down(&steps).into_iter().map(|of| Self {
                layer: of.layer,
                clock: of.clock,
                gpus: of.gpus.unwrap_or_default(),
                sampled_steps: (of.layer == Layer::Model)
                    .then_some(of.steps)
                    .or(of.sampled_steps),
                sampled_seconds: None,
                parts: by_name(of.parts),
                rest: Some(of.rest),
            });
            return views.collect();
        }
        let mut ops = window
            .ops_without_steps
            .get(&phase)
            .cloned()
            .unwrap_or_default();
        ops.retain(|id, _| is_wanted(id.gpu));
        let views = breakdown::rank_totals(window, &ops)
            .into_iter()
            .map(|of| Self {
                layer: of.layer,
                clock: of.clock,
                gpus: of.gpus,
                sampled_steps: None,
                sampled_seconds: of.sampled_seconds,
                parts: by_name(of.parts),
                rest: None,
            });
        views.collect()
    }

    fn same_among<'a>(&self, others: &'a [Self]) -> Option<&'a Self> {
        let kind = |of: &Self| {
            (
                of.layer,
                of.clock,
                of.sampled_seconds.is_some(),
                of.rest.is_some(),
            )
        };
        others.iter().find(|other| kind(other) == kind(self))
    }

    /// The time that each op would have had in this view at its speed in `earlier`. Totals are of
    /// unequal times, so they are compared call by call.
    fn at_speed_of(&self, earlier: &Self) -> Seconds {
        let seconds = |(key, now): (&(Name, EventType), &Part)| {
            let seconds = match (earlier.parts.get(key), self.rest) {
                (before, Some(_)) => before.map_or(0.0, |before| before.seconds),
                (before, None) => before.map(|of| of.seconds / of.calls * now.calls)?,
            };
            Some((key.clone(), seconds))
        };
        self.parts.iter().filter_map(seconds).collect()
    }
}

/// The phase with the most time in steps comes first.
pub(super) fn phases<'a>(
    window: &Window,
    expected: &ExpectedOps,
    earlier: &Window,
    rows: &Rows<'a>,
) -> Vec<PhaseTime<'a>> {
    let of_phase = |&phase: &Phase| {
        let steps = window.phases.get(&phase);
        let ops = steps
            .map(|of| &of.ops)
            .or(window.ops_without_steps.get(&phase))?;
        let gpus = ops
            .keys()
            .map(|id| id.gpu)
            .filter(|&gpu| rows.by_gpu && gpu != Gpu::None);
        let gpus = BTreeSet::from_iter(gpus).into_iter();
        let gpus = Vec::from_iter(gpus.map(|gpu| (gpu, View::all(window, phase, Some(gpu)))));
        let earlier = View::all(earlier, phase, None);
        let table = |view: View| {
            let learnt = expected.get(&(phase, view.layer, view.clock));
            let learnt = learnt.map(|ops| (Against::Baseline, ops.clone()));
            let before = || {
                Some((
                    Against::Earlier,
                    view.at_speed_of(view.same_among(&earlier)?),
                ))
            };
            let usual = learnt.or_else(before);
            OpTable::new(view, usual, &gpus, rows)
        };
        let time = PhaseTime {
            phase,
            steps: steps.and_then(|steps| Summary::of(steps.time)),
            mean_batch: steps.and_then(|steps| steps.mean_batch),
            tables: View::all(window, phase, None)
                .into_iter()
                .map(table)
                .collect(),
        };
        (time.steps.is_some() || !time.tables.is_empty()).then_some(time)
    };
    let mut phases = Vec::from_iter(Phase::ALL.iter().filter_map(of_phase));
    let time = |phase: &PhaseTime| phase.steps.map_or(0.0, |steps| steps.total_seconds);
    phases.sort_by(|a, b| time(b).total_cmp(&time(a)));
    phases
}

impl<'a> OpTable<'a> {
    fn new(
        view: View,
        usual: Option<(Against, Seconds)>,
        gpus: &[(Gpu, Vec<View>)],
        wanted: &Rows<'a>,
    ) -> Self {
        let (against, usual) = usual.unzip();
        let row = |(key, part): ((Name, EventType), Part)| {
            let on_gpu = |(gpu, views): &(Gpu, Vec<View>)| {
                Some((*gpu, view.same_among(views)?.parts.get(&key)?.clone()))
            };
            Row {
                full_name: wanted.full_names.get(&part.op).copied(),
                change: (usual.as_ref()).and_then(|usual| Some(part.seconds - usual.get(&key)?)),
                gpus: gpus.iter().filter_map(on_gpu).collect(),
                part,
            }
        };
        let mut ops = Vec::from_iter(view.parts.clone().into_iter().map(row));
        ops.sort_by(|a, b| b.part.seconds.total_cmp(&a.part.seconds));
        if wanted.sort == Sort::Change {
            let change = |row: &Row| row.change.unwrap_or_default();
            ops.sort_by(|a, b| change(b).total_cmp(&change(a)));
        }
        let (mut ops, mut others): (Vec<_>, Vec<_>) = ops
            .into_iter()
            .partition(|row| wanted.matches(&row.part.op));
        others.extend(ops.drain(ops.len().min(wanted.most)..));

        let time = |rest: Rest, seconds| Time {
            seconds,
            share: rest.share(seconds),
        };
        let has_overlap = view.rest.is_some_and(|rest| rest.overlap_seconds > 0.0);
        Self {
            against,
            ops,
            others: (!others.is_empty()).then(|| Others {
                ops: others.len(),
                seconds: others.iter().map(|row| row.part.seconds).sum(),
                share: others.iter().map(|row| row.part.share).sum(),
            }),
            unattributed: (view.rest.filter(|_| !has_overlap))
                .map(|of| time(of, of.unattributed_seconds)),
            overlap: (view.rest.filter(|_| has_overlap)).map(|of| time(of, of.overlap_seconds)),
            view,
        }
    }
}
