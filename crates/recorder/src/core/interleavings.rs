//! The cells' own source under loom, which tries the orders and the stale reads that the memory
//! model allows between a writer and the collector.

#[allow(
    dead_code,
    clippy::duplicate_mod,
    reason = "a second copy, on loom's atomics"
)]
#[path = "cell/mod.rs"]
mod cell;

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use inferometer_model::{EventType, Gpu, Layout, OpKey, OpTotals, Phase, Route, Totals};
use loom::sync::{Arc, atomic};

use crate::core::registry::{Entry, Series};
use cell::{Cell, Sample};

static KEY: LazyLock<OpKey> = LazyLock::new(|| OpKey::new("copy", EventType::H2d, Gpu::Index(0)));
static ENTRY: LazyLock<Entry> = LazyLock::new(|| Entry {
    series: Series::Op(KEY.clone(), Route::default()),
    grid: Some(Layout::Op.grid()),
    memory: None,
});

fn read(cell: &Cell, mut totals: Totals, check: fn(&OpTotals)) -> Totals {
    let mut events = Vec::new();
    cell.drain_into(&mut events);
    for event in events {
        totals.record(event, UNIX_EPOCH);
    }
    check(totals.ops.get(&KEY).unwrap_or(&OpTotals::default()));
    totals
}

/// Lets `write` race with one read, which `racing` sees. `settled` sees all, after the writer's end.
fn race(write: fn(&Cell), racing: fn(&OpTotals), settled: fn(&OpTotals)) {
    // Building a grid needs more stack than loom's threads have.
    LazyLock::force(&ENTRY);
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(1);
    model.max_branches = 100_000;
    model.check(move || {
        let cell = Arc::new(Cell::new(&ENTRY, Phase::None));
        // loom runs this thread first. With the collector here, it would miss the races: it
        // remembers only an atomic's last access, and the writer loads before it stores.
        let collector = loom::thread::spawn({
            let cell = cell.clone();
            move || read(&cell, Totals::default(), racing)
        });
        write(&cell);
        read(&cell, collector.join().unwrap(), settled);
    });
}

#[test]
fn a_read_beside_the_quick_path_never_has_time_without_its_call_and_loses_nothing() {
    const NANOS: u64 = 1_234_567;
    race(
        |cell| {
            assert!(cell.record(&Sample::of(NANOS)));
            assert!(cell.record_quickly(Layout::Op.grid(), &Sample::of(NANOS)));
        },
        |op| {
            let calls = op.durations.count();
            assert!(calls <= 2 && op.durations.sum_nanos() <= u128::from(calls * NANOS));
            assert!(calls == 0 || op.durations.max() == Some(Duration::from_nanos(NANOS)));
        },
        |op| {
            assert_eq!(op.durations.count(), 2);
            assert_eq!(op.durations.sum_nanos(), u128::from(2 * NANOS));
        },
    );
}

#[test]
fn a_span_that_two_reads_divide_is_counted_whole_and_once() {
    race(
        |cell| {
            cell.record(&Sample {
                self_nanos: Some(300),
                ..Sample::of(1000)
            });
        },
        |op| assert!(op.self_time.is_none() || op.durations.count() == 1),
        |op| {
            assert_eq!((op.durations.count(), op.durations.sum_nanos()), (1, 1000));
            assert_eq!(op.self_time, Some(Duration::from_nanos(300)));
        },
    );
}
