//! The page's table of copies.

use std::collections::BTreeMap;

use inferometer_analysis::transfers;
use inferometer_model::window::Window;
use inferometer_model::{EventType, Gpu, Name};
use serde::Serialize;

use super::tables::Rows;

#[derive(Serialize)]
pub(super) struct Table {
    rows: Vec<Row>,
    /// The rows for which there was no room.
    others: usize,
}

#[derive(Serialize)]
struct Row {
    op: Name,
    event_type: EventType,
    gpu: Option<Gpu>,
    bytes: f64,
    calls: f64,
    /// Bytes for each second of copying, and its relative change from the time before.
    bandwidth: Option<f64>,
    change: Option<f64>,
}

#[derive(Default)]
struct Sums {
    bytes: f64,
    calls: f64,
    seconds: f64,
}

impl Sums {
    fn bandwidth(&self) -> Option<f64> {
        (self.seconds > 0.0 && self.bytes > 0.0).then(|| self.bytes / self.seconds)
    }
}

pub(super) fn table(window: &Window, earlier: &Window, wanted: &Rows) -> Table {
    let sums = |window| {
        let mut all = BTreeMap::<_, Sums>::new();
        for (id, op) in transfers::all(window).filter(|(_, op)| op.calls.count > 0.0) {
            let gpu = Some(id.gpu).filter(|&gpu| wanted.by_gpu && gpu != Gpu::None);
            let sums = all
                .entry((id.name.clone(), id.event_type, gpu))
                .or_default();
            sums.bytes += op.bytes.values().sum::<f64>();
            sums.calls += op.calls.count;
            sums.seconds += op.copy_seconds;
        }
        all
    };
    let earlier = sums(earlier);
    let mut rows = Vec::from_iter(sums(window).into_iter().map(|(key, sums)| {
        let before = earlier.get(&key).and_then(Sums::bandwidth);
        Row {
            op: key.0,
            event_type: key.1,
            gpu: key.2,
            bytes: sums.bytes,
            calls: sums.calls,
            bandwidth: sums.bandwidth(),
            change: sums
                .bandwidth()
                .zip(before)
                .map(|(now, before)| now / before - 1.0),
        }
    }));
    rows.retain(|row| wanted.matches(&row.op));
    rows.sort_by(|a, b| b.bytes.total_cmp(&a.bytes));
    let others = rows.split_off(rows.len().min(wanted.most)).len();
    Table { rows, others }
}
