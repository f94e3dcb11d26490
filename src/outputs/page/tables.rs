//! The tables of one span of time: its ops by phase, its transfers and its stages.

use std::collections::BTreeMap;

use inferometer_analysis::judge::{Baseline, Incident, Signal};
use inferometer_analysis::report::StageRow;
use inferometer_model::Name;
use serde_json::{Value, json};

use super::answer::{Scene, Sort};
use super::{ops, transfers};
use crate::store::history::Span;

const FEW_ROWS: usize = 12;
const MAX_ROWS: usize = 500;
/// Where there is no baseline, a span is set against this many seconds before it.
const EARLIER: f64 = 3600.0;

/// Which rows of a table are wanted, and in what detail.
pub(super) struct Rows<'a> {
    search: String,
    pub(super) most: usize,
    pub(super) sort: Sort,
    pub(super) by_gpu: bool,
    pub(super) full_names: BTreeMap<&'a Name, &'a str>,
}

impl Rows<'_> {
    pub(super) fn matches(&self, op: &Name) -> bool {
        let holds = |name: &str| name.to_lowercase().contains(&self.search);
        self.search.is_empty() || holds(op) || self.full_names.get(op).is_some_and(|of| holds(of))
    }
}

pub(super) fn of(
    scene: &Scene,
    span: &Span,
    baseline: Option<&Baseline>,
    incident: Option<&Incident>,
) -> Value {
    let (question, window) = (scene.question, &span.window);
    let are_steps_slower = incident.is_some_and(|incident| incident.signal == Signal::Step);
    let rows = Rows {
        search: question.search.trim().to_lowercase(),
        most: if question.all_rows {
            MAX_ROWS
        } else {
            FEW_ROWS
        },
        sort: (question.sort).unwrap_or(if are_steps_slower {
            Sort::Change
        } else {
            Sort::Time
        }),
        by_gpu: question.by_gpu,
        full_names: (scene.shown.service).map_or_else(BTreeMap::new, |of| of.totals.full_names()),
    };
    let expected = baseline.map(|baseline| baseline.expected_ops(window, &span.judged));
    let earlier = scene.timeline.span(span.start - EARLIER, span.start);
    let earlier = earlier.map(|earlier| earlier.window).unwrap_or_default();
    json!({
        "start": span.start,
        "end": span.end,
        "sort": rows.sort,
        "phases": ops::phases(window, &expected.unwrap_or_default(), &earlier, &rows),
        "transfers": transfers::table(window, &earlier, &rows),
        "stages": Vec::from_iter(StageRow::all(window).into_iter().take(rows.most)),
    })
}
