use std::{cell::RefCell, thread, time::Duration, time::UNIX_EPOCH};

use inferometer_model::{EventType, Gpu, Histogram, Layout, OpKey, Totals};
use inferometer_recorder::{self as recorder, OwnedSpan, Subscription};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::{MS, fresh, host_op, row};

const OPS: [&str; 3] = ["first", "second", "third"];
const REPEATS: usize = 20;

fn durations(totals: &Totals, name: &str) -> Histogram {
    let op = totals.ops.get(&OpKey::new(name, EventType::Op, Gpu::None));
    op.map_or(Histogram::new(Layout::Op), |op| op.durations.clone())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn totals_are_exact_while_threads_record_exit_and_are_scraped(
        waves in vec(vec(vec((0..OPS.len(), 0u64..10_000_000_000), 0..200), 1..5), 1..4),
    ) {
        let _turn = fresh();
        let feed = Subscription::open();
        let mut fed = Totals::default();
        let mut take = || feed.take().into_events().for_each(|event| fed.record(event, UNIX_EPOCH));
        let mut counted = 0;
        for wave in &waves {
            thread::scope(|scope| {
                let threads = Vec::from_iter(wave.iter().map(|calls| scope.spawn(move || {
                    let ops = OPS.map(host_op);
                    for &(op, nanos) in calls.iter().cycle().take(calls.len() * REPEATS) {
                        ops[op].record(Duration::from_nanos(nanos));
                    }
                })));
                while !threads.iter().all(|thread| thread.is_finished()) {
                    take();
                    let now = durations(&recorder::snapshot().services[0].totals, OPS[0]).count();
                    assert!(now >= std::mem::replace(&mut counted, now));
                }
            });
        }
        take();

        let snapshot = recorder::snapshot();
        for (index, name) in OPS.into_iter().enumerate() {
            let calls = waves.iter().flatten().flatten().filter(|&&(op, _)| op == index);
            let values = Vec::from_iter(calls.map(|&(_, nanos)| u128::from(nanos)));
            for totals in [&*snapshot.services[0].totals, &fed] {
                let histogram = durations(totals, name);
                prop_assert_eq!(histogram.count(), (values.len() * REPEATS) as u64);
                prop_assert_eq!(histogram.sum_nanos(), values.iter().sum::<u128>() * REPEATS as u128);
                prop_assert_eq!(histogram.min().map(|d| d.as_nanos()), values.iter().copied().min());
                prop_assert_eq!(histogram.max().map(|d| d.as_nanos()), values.iter().copied().max());
            }
        }
    }
}

#[test]
fn a_span_that_ends_in_a_thread_locals_destructor_is_counted() {
    thread_local! {
        static EARLY: RefCell<Option<OwnedSpan>> = const { RefCell::new(None) };
        static LATE: RefCell<Option<OwnedSpan>> = const { RefCell::new(None) };
    }
    let _turn = fresh();
    let worker = thread::spawn(|| {
        let op = host_op("teardown");
        EARLY.set(Some(op.start_owned()));
        op.record(MS);
        LATE.set(Some(op.start_owned()));
    });
    worker.join().unwrap();
    assert_eq!(row(&recorder::report(), "teardown").duration.count, 3);
}
