//! A service's history as the points of the charts, and its present figures.

use inferometer_analysis::judge::Judged;
use inferometer_model::window::Durations;
use serde::Serialize;

use crate::store::history::{Flow, Level, Slice, Timeline};

/// The seconds that the present figures and each point's rates cover.
pub(super) const RECENT: f64 = 30.0;

/// What is not known is left out. Latencies are in seconds, and flows for each second.
#[derive(Default, Serialize)]
pub(super) struct Point {
    time: f64,
    #[serde(flatten)]
    values: std::collections::BTreeMap<&'static str, f32>,
}

impl Point {
    /// Latencies are those of `slices`, rates those of `recent`, and gauges those of the last slice.
    fn of(timeline: &Timeline, slices: &[&Slice], recent: &[&Slice]) -> Option<Self> {
        let (last, requests) = (slices.last()?, timeline.latencies(slices));
        let mut judged = Judged::default();
        // Slices at a new load have no expected latency, and must not pass for ones at the usual speed.
        let mut familiar = Judged::default();
        for more in slices.iter().filter_map(|slice| slice.judged()) {
            judged.add(more);
            if more.traffic().expected_share().is_some() {
                familiar.add(more);
            }
        }

        let tokens = requests
            .inter_token_latency
            .or(requests.time_per_output_token);
        let latency = tokens
            .map(|of| of.mean())
            .or(judged.traffic().token_latency());
        let expected = latency.zip(
            judged
                .traffic()
                .expected_share()
                .and(familiar.traffic().expected_share()),
        );
        let p50 = |of: Option<Durations>| Some(of?.quantiles?.p50);
        let p99 = |of: Option<Durations>| Some(of?.quantiles?.p99);
        let rate = |flow| Slice::rate(recent, flow);
        let values = [
            ("latency", latency),
            ("expected", expected.map(|(latency, share)| latency * share)),
            ("first_p50", p50(requests.time_to_first_token)),
            ("first_p99", p99(requests.time_to_first_token)),
            ("token_p50", p50(tokens)),
            ("token_p99", p99(tokens)),
            ("output", rate(Flow::OutputTokens)),
            ("input", rate(Flow::InputTokens)),
            ("requests", rate(Flow::Requests)),
            ("preemptions", rate(Flow::Preemptions)),
            ("h2d", rate(Flow::H2dBytes)),
            ("d2h", rate(Flow::D2hBytes)),
            ("in_flight", last.level(Level::InFlight)),
            ("waiting", last.level(Level::Waiting)),
            ("kv_cache", last.level(Level::KvCacheUsage)),
        ];
        let known = |(name, value): (_, Option<f64>)| Some((name, value? as f32));
        Some(Self {
            time: last.end,
            values: values.into_iter().filter_map(known).collect(),
        })
    }
}

/// The last of `slices` that reach into the recent time before `end`.
fn recent<'a>(slices: &'a [&'a Slice], end: f64) -> &'a [&'a Slice] {
    &slices[slices.partition_point(|slice| slice.end <= end - RECENT)..]
}

pub(super) fn present(timeline: &Timeline, now: f64) -> Option<Point> {
    let slices = Vec::from_iter(timeline.slices());
    let recent = recent(&slices, now);
    Point::of(timeline, recent, recent)
}

/// A point for each slice from `start` on, and an empty one where the service was gone.
pub(super) fn points(timeline: &Timeline, start: f64) -> Vec<Point> {
    let (slices, mut points) = (Vec::from_iter(timeline.slices()), Vec::<Point>::new());
    for (at, slice) in slices.iter().enumerate().filter(|(_, of)| of.end > start) {
        if points.last().is_some_and(|last| last.time < slice.start) {
            points.push(Point {
                time: slice.start,
                ..Point::default()
            });
        }
        points.extend(Point::of(
            timeline,
            &[slice],
            recent(&slices[..=at], slice.end),
        ));
    }
    points
}
