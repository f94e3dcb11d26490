use inferometer_model::slow_step::{MAX_EVENTS, StepEvent, StepOp};
use inferometer_model::{Phase, Timing};

use super::*;

fn step(id: u128, events: Vec<StepEvent>) -> Arc<SlowStep> {
    Arc::new(SlowStep {
        id,
        phase: Phase::Decode,
        end_unix_nanos: 1_000_000_000 + id as u64,
        duration_nanos: 400_000_000,
        events,
        ..SlowStep::default()
    })
}

fn event(thread: u32, start: u64, end: u64, nests: bool) -> StepEvent {
    StepEvent {
        name: "x".repeat(256).into(),
        op: Some(StepOp {
            self_nanos: nests.then_some(0),
            ..StepOp::default()
        }),
        thread: Some(thread),
        end_unix_nanos: end,
        duration_nanos: end - start,
    }
}

fn dropped(steps: &SlowSteps, reason: &str) -> f64 {
    let readings = steps.readings();
    let reading = readings.iter().find(|r| r.labels[0].1 == reason);
    reading.unwrap().value
}

#[test]
fn a_flood_is_limited_and_counted_and_a_stalled_back_end_loses_only_its_copies() {
    let (steps, start) = (SlowSteps::default(), Instant::now());
    let _unread = steps.subscribe();
    let kept = (1..=40).filter(|&id| steps.keep(&step(id, vec![]), &Identity::default(), start));
    assert_eq!(kept.count(), 32);
    assert_eq!(dropped(&steps, "slow_step_rate_limit"), 8.0);
    assert_eq!(dropped(&steps, "slow_step_queue_full"), 16.0);

    let later = start + Duration::from_secs(1);
    assert!(
        !steps.keep(&step(1, vec![]), &Identity::default(), later),
        "it is known"
    );
    assert!(steps.keep(&step(41, vec![]), &Identity::default(), later));
    assert_eq!(steps.newest_first()[0].received, 41);
}

#[test]
fn the_newest_are_kept_within_a_count_and_a_size() {
    let kept = |events: Vec<StepEvent>, count: u64| {
        let (steps, start) = (SlowSteps::default(), Instant::now());
        for id in 1..=count {
            steps.keep(
                &step(id.into(), events.clone()),
                &Identity::default(),
                start + Duration::from_secs(id),
            );
        }
        Vec::from_iter(steps.newest_first().iter().map(|kept| kept.step.id))
    };
    assert_eq!(kept(vec![], 70), Vec::from_iter((7..=70).rev()));
    // Their names alone take 1 MiB each.
    let large = kept(vec![event(0, 0, 1, true); MAX_EVENTS], 20);
    assert!(
        large[0] == 20 && (8..16).contains(&large.len()),
        "{large:?}"
    );
}

#[test]
fn the_exemplar_counts_nothing_and_outlives_ordinary_steps_in_its_bucket() {
    let (store, labels) = (Store::default(), Identity::default());
    let key = Latency::Step(Phase::Decode, BatchClass::Unknown);
    receive(&store, &labels, SlowStep::clone(&step(7, vec![])));
    let ordinary = Event::Latency(key.clone(), Timing::from(Duration::from_millis(400)));
    store.record(&labels, [ordinary], SystemTime::now());

    let snapshot = store.snapshot();
    let histogram = snapshot.services[0].totals.latencies.get(&key).unwrap();
    assert_eq!(histogram.count(), 1);
    assert_eq!(histogram.exemplars()[0].1.trace.trace_id, 7);
}
