use std::sync::Arc;

use inferometer_analysis::report::Report;
use inferometer_model::Gpu;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::store::Limits;

const MS: i64 = 1_000_000;

fn micros(nanos: i64) -> f64 {
    nanos as f64 / 1e3
}

fn upload(&(start, end, bytes): &(i64, i64, u64)) -> Value {
    json!({
        "ph": "X", "cat": "gpu_memcpy", "name": "Memcpy HtoD",
        "ts": micros(start), "dur": micros(end - start), "args": {"device": 0, "bytes": bytes},
    })
}

/// Reads a PyTorch trace of these events.
fn trace(events: impl Iterator<Item = Value>) -> Timeline {
    let file = tempfile::NamedTempFile::new().unwrap();
    let trace = json!({"traceEvents": Vec::from_iter(events)});
    std::fs::write(&file, trace.to_string()).unwrap();
    let mut timeline = None;
    inferometer_traces::read(&[file.path().into()], |_| {}, |read| timeline = Some(read)).unwrap();
    timeline.unwrap()
}

/// Uploads, each as its start, end and bytes.
fn uploads(copies: &[(i64, i64, u64)]) -> Timeline {
    trace(copies.iter().map(upload))
}

struct Player(ReplaySource, Store);

impl Player {
    fn new(recordings: impl IntoIterator<Item = Timeline>) -> Self {
        let mut playlist = Playlist::new();
        for recording in recordings {
            playlist.add(&recording).unwrap();
        }
        let store = Store::new(Limits {
            ttl: None,
            ..Limits::default()
        });
        Self(playlist.start(Identity::default()), store)
    }

    fn at(&mut self, millis: u64) -> Arc<Totals> {
        self.0.play_until(Duration::from_millis(millis), &self.1);
        Arc::clone(&self.1.snapshot().services[0].totals)
    }

    fn bytes_at(&mut self, millis: u64) -> u64 {
        let totals = self.at(millis);
        let (_, upload) = totals.ops.iter().next().unwrap();
        upload.transfers()[0].1.bytes
    }
}

#[test]
fn bytes_rise_within_a_round_at_the_pace_of_the_recording() {
    let copies = Vec::from_iter((0..1000).map(|at| (at * 10 * MS, (at + 1) * 10 * MS, 1000)));
    let mut player = Player::new([uploads(&copies)]);
    for second in 0..35 {
        assert_eq!(player.bytes_at(second * 1000), second * 100_000);
    }
}

#[test]
fn a_tiny_recording_catches_up_on_a_year_in_one_poll() {
    const YEAR: u64 = 365 * 86_400;
    let mut player = Player::new([uploads(&[(7_000, 57_000, 3), (100_000, 107_000, 4)])]);
    assert_eq!(player.bytes_at(YEAR * 1000), YEAR * 10_000 * 7);

    let report = Report::new(&player.at(YEAR * 1000), None);
    assert_eq!(report.ops[0].duration.count, YEAR * 10_000 * 2);
    assert_eq!(report.gpus[0].busy_seconds, Some((YEAR * 57 / 100) as f64));
}

#[test]
fn each_recording_loops_at_its_own_length() {
    let mut player = Player::new([
        uploads(&[(0, 100 * MS, 1)]),
        uploads(&[(0, 250 * MS, 1000)]),
    ]);
    assert_eq!(player.bytes_at(1000), 4010);
}

#[test]
fn one_round_gives_the_totals_of_the_recording() {
    let copies =
        Vec::from_iter((1..300).map(|at| (at * at * MS / 7, at * (at + 3) * MS / 7, at as u64)));
    let timeline = uploads(&copies);
    let (mut whole, mut round) = (Totals::default(), Totals::default());
    timeline.for_each_event(|_, event| whole.record(event, SystemTime::UNIX_EPOCH));

    let recording = Loop::new(&timeline).unwrap();
    let events = recording.between(Duration::ZERO, recording.period);
    events.for_each(|event| round.record(event, SystemTime::UNIX_EPOCH));
    assert_eq!(Report::new(&round, None), Report::new(&whole, None));
}

#[test]
fn memory_in_use_follows_the_place_in_the_round_and_its_peak_never_falls() {
    let changes = [(100, 10), (500, 90), (900, -70)].map(|(at, bytes)| {
        let args = json!({"Device Id": 0, "Bytes": bytes});
        json!({"ph": "i", "name": "[memory]", "ts": micros(at * MS), "args": args})
    });
    let recording = trace(changes.into_iter().chain([upload(&(0, 1000 * MS, 1))]));
    let mut player = Player::new([recording]);
    for (millis, in_use) in [
        (50, None),
        (200, Some(10.0)),
        (5600, Some(100.0)),
        (7050, Some(30.0)),
        (9200, Some(10.0)),
    ] {
        let gauges = &player.at(millis).gauges;
        let gpu = || Gpu::Index(0).into();
        assert_eq!(gauges.get(&Gauge::MemoryInUse(gpu())).copied(), in_use);
        assert_eq!(gauges.get(&Gauge::MemoryPeak(gpu())), Some(&100.0));
    }
}

#[test]
fn a_recording_in_which_no_time_passes_is_no_loop() {
    for copies in [&[][..], &[(5, 5, 1)]] {
        assert!(Loop::new(&uploads(copies)).is_none());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_copy_is_counted_once_and_at_most_a_slice_late_whenever_the_polls_come(
        ends in vec(1..300u64, 1..12),
        gaps in vec(0..900u64, 1..12),
    ) {
        let period = *ends.iter().max().unwrap();
        let ended_by = |at: u64| {
            let rounds = (0..=at / period).map(|round| round * period);
            rounds.flat_map(|start| ends.iter().filter(move |&end| start + end <= at)).count() as u64
        };
        let copies = Vec::from_iter(ends.iter().map(|&end| (0, end as i64 * MS, 1)));
        let (mut player, mut now) = (Player::new([uploads(&copies)]), 0);
        for gap in gaps {
            now += gap;
            let counted = player.bytes_at(now);
            prop_assert!((ended_by(now.saturating_sub(20))..=ended_by(now)).contains(&counted));
        }
    }
}
