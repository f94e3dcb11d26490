//! Splits the change in time per step. GPUs work side by side, so each has a split of its own, and
//! the step's is that of the GPU that changed most.

use std::collections::BTreeMap;

use inferometer_model::{Clock, Gpu};

use super::pair::Pair;
use super::part::{Judged, Kind, Part, total};
use super::{idle, noise, ops, renamed};

/// The least change of an outlier, as a share of its work, and the most of it that another may have.
const OUTLIER_LEAST: f64 = 0.02;
const OUTLIER_OTHERS: f64 = 1.0 / 3.0;

pub(super) struct Split {
    /// By GPU. Without device time there is one for the host, or one for each worker's GPU.
    pub(super) lanes: BTreeMap<Gpu, Lane>,
    /// The lane that stands for the step.
    pub(super) main: Gpu,
    /// The one GPU whose work changed, where that of the others did not.
    pub(super) outlier: Option<Gpu>,
}

pub(super) struct Lane {
    /// Largest increase first.
    pub(super) parts: Vec<Part>,
    /// It is made of some of `parts`, and so is not among them.
    pub(super) spread: Option<Part>,
    /// The old and the new name of each op that only changed its name.
    pub(super) renamed: Vec<[String; 2]>,
}

impl Lane {
    fn new(mut parts: Vec<Part>, gpu: Gpu, pair: &Pair) -> Self {
        parts.sort_by(|a, b| b.change.total_cmp(&a.change));
        let steps = pair.sides().map(|steps| match steps.gpus.get(&gpu) {
            Some(gpu) => gpu.steps,
            None => steps.feeding(gpu).count,
        });
        // Ops that wander together do not even each other out, and the steps' own noise shows it.
        let wander = noise::measured(pair.sides().map(|steps| steps.time.noise));
        let spread = ops::spread(&parts, gpu, steps[0].min(steps[1]))
            .filter(|sum| wander.is_none_or(|error| sum.change.abs() > noise::Z * error));
        let renamed = renamed::clear(&mut parts);
        Self {
            parts,
            spread,
            renamed,
        }
    }

    pub(super) fn significant(&self) -> impl Iterator<Item = &Part> {
        let parts = self.parts.iter().chain(&self.spread);
        parts.filter(|part| part.is_significant())
    }

    /// How much the GPU's own work changed beyond noise.
    pub(super) fn work_change(&self) -> f64 {
        total(self.significant().filter(|part| part.is_work()))
    }

    /// The same with its idle time: how much later it joins the others.
    fn delay(&self) -> f64 {
        total(self.significant().filter(|part| !part.is_collective()))
    }
}

impl Split {
    pub(super) fn new(pair: &Pair) -> Self {
        let host = ops::parts(pair, Clock::Host);
        if pair.clock() == Clock::Host {
            return Self::of_host(host, pair);
        }
        let device = ops::parts(pair, Clock::Device);
        let lane = |gpu: Gpu| {
            let mut parts = Vec::from_iter(device.iter().filter(|part| part.gpu == gpu).cloned());
            parts.extend(overlap(pair, gpu, &parts));
            parts.push(idle::part(pair, gpu, &host));
            (gpu, Lane::new(parts, gpu, pair))
        };
        let mut lanes = pair.gpus().into_iter().map(lane).collect();
        // A GPU idles for another's work, and a collective waits for another's work or idle time.
        let outlier = outlier(&lanes, pair);
        mark_waiting(
            &mut lanes,
            |part| part.kind == Kind::Idle,
            |gpu, lane| match outlier == Some(gpu) {
                true => lane.delay(),
                false => lane.work_change(),
            },
        );
        mark_waiting(&mut lanes, Part::is_collective, |_, lane| lane.delay());

        let weight = |lane: &Lane| {
            let work = lane.parts.iter().filter(|part| part.is_work());
            let changed = lane.significant().map(|part| part.change.abs());
            let busy = work.map(|part| part.before + part.after);
            (changed.sum::<f64>(), busy.sum::<f64>())
        };
        let main = lanes.iter().rev().max_by(|(_, a), (_, b)| {
            let (a, b) = (weight(a), weight(b));
            a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))
        });
        let main = main.map_or(Gpu::None, |(&gpu, _)| gpu);
        Self {
            lanes,
            main,
            outlier,
        }
    }

    /// One worker's ops follow each other, while workers run side by side. Ops on no GPU are a mean
    /// over the workers, and go with the one that changed most.
    fn of_host(parts: Vec<Part>, pair: &Pair) -> Self {
        let mut by_gpu = BTreeMap::<_, Vec<_>>::new();
        let are_apart = pair.has_workers_apart();
        for part in parts {
            let gpu = if are_apart { part.gpu } else { Gpu::None };
            by_gpu.entry(gpu).or_default().push(part);
        }
        let shared = by_gpu.remove(&Gpu::None).unwrap_or_default();
        let changed = |parts: &[Part]| {
            let significant = parts.iter().filter(|part| part.is_significant());
            significant.map(|part| part.change.abs()).sum::<f64>()
        };
        let main = (by_gpu.iter().rev()).max_by(|(_, a), (_, b)| changed(a).total_cmp(&changed(b)));
        let main = main.map_or(Gpu::None, |(&gpu, _)| gpu);
        by_gpu.entry(main).or_default().extend(shared);
        let lane = |(gpu, parts)| (gpu, Lane::new(parts, gpu, pair));
        Self {
            lanes: by_gpu.into_iter().map(lane).collect(),
            main,
            outlier: None,
        }
    }

    pub(super) fn significant(&self) -> impl Iterator<Item = &Part> {
        self.lanes.values().flat_map(Lane::significant)
    }
}

fn outlier(lanes: &BTreeMap<Gpu, Lane>, pair: &Pair) -> Option<Gpu> {
    let on_both = |gpu| (pair.steps.iter()).all(|steps| steps.gpus.contains_key(gpu));
    let lanes = lanes.iter().filter(|(gpu, _)| on_both(*gpu));
    let mut lanes = Vec::from_iter(lanes.map(|(&gpu, lane)| (lane.work_change(), gpu, lane)));
    lanes.sort_by(|a, b| b.0.abs().total_cmp(&a.0.abs()));
    let [(change, gpu, lane), (next, ..), ..] = lanes[..] else {
        return None;
    };
    let work = lane.parts.iter().filter(|part| part.is_work());
    let work: f64 = work.map(|part| part.before.min(part.after)).sum();
    (change.abs() > OUTLIER_LEAST * work && next / change <= OUTLIER_OTHERS).then_some(gpu)
}

fn overlap(pair: &Pair, gpu: Gpu, ops: &[Part]) -> Option<Part> {
    let [base, current] =
        (pair.sides()).map(|steps| steps.gpus.get(&gpu).map_or(0.0, |gpu| gpu.busy));
    let shared = [
        base - ops.iter().map(|op| op.before).sum::<f64>(),
        current - ops.iter().map(|op| op.after).sum::<f64>(),
    ];
    let is_any = shared.iter().any(|seconds| seconds.abs() >= 1e-9);
    is_any.then(|| Part::new("overlap", Kind::Overlap, gpu, shared))
}

/// A part that `can_wait` did so, if another GPU was delayed by about as much more than its own.
fn mark_waiting(
    lanes: &mut BTreeMap<Gpu, Lane>,
    can_wait: impl Fn(&Part) -> bool,
    delay: impl Fn(Gpu, &Lane) -> f64,
) {
    let delays = Vec::from_iter(lanes.iter().map(|(&gpu, lane)| delay(gpu, lane)));
    for (lane, own) in lanes.values_mut().zip(&delays) {
        let parts = lane.parts.iter_mut();
        for part in parts.filter(|part| part.is_significant() && can_wait(part)) {
            if delays.iter().any(|other| (other - own) / part.change > 0.5) {
                part.judged = Judged::Waiting;
                if part.kind == Kind::Idle {
                    part.op = idle::NAME.into();
                }
            }
        }
    }
}
