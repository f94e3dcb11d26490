//! The judge on logs of steps whose cost is known, because it is made up here.

use inferometer_analysis::judge::{InFull, Incident, Incidents, Kind, StepLogJudge};
use inferometer_model::StepShape;
use proptest::prelude::*;

const START: f64 = 1_800_000_000.0;

/// The milliseconds of a step of a 70B model on A100s, by batch. It is a staircase, and not monotonic.
const STAIRS: [(u32, f64); 10] = [
    (1, 29.4),
    (10, 33.7),
    (16, 34.1),
    (20, 37.1),
    (32, 38.5),
    (40, 37.5),
    (64, 39.7),
    (70, 44.1),
    (128, 51.9),
    (256, 81.4),
];

struct Log {
    judge: StepLogJudge,
    now: f64,
    version: Option<&'static str>,
    random: fastrand::Rng,
}

impl Log {
    fn new() -> Self {
        Self {
            judge: StepLogJudge::default(),
            now: START,
            version: None,
            random: fastrand::Rng::with_seed(1),
        }
    }

    /// Decodes on one stair. `alter` gets a step's start and length, and gives its length and the gap after it.
    fn run_with(
        &mut self,
        seconds: f64,
        stair: usize,
        alter: impl Fn(f64, f64) -> (f64, f64),
    ) -> &mut Self {
        let (end, (batch, millis)) = (self.now + seconds, STAIRS[stair]);
        for generated in (0..300).cycle() {
            let context = batch * (100 + generated);
            let length =
                (millis + 1e-4 * f64::from(context)) / 1e3 * (0.98 + 0.04 * self.random.f64());
            let (length, gap) = alter(self.now, length);
            let shape = StepShape::default().with_decode(batch, context);
            (self
                .judge
                .add(("chat", self.version), self.now, length, shape))
            .unwrap();
            self.now += length + gap;
            if self.now >= end {
                break;
            }
        }
        self
    }

    fn run(&mut self, seconds: f64, stair: usize, factor: f64) -> &mut Self {
        self.run_with(seconds, stair, |_, length| (factor * length, 0.0))
    }

    fn finish(&mut self) -> Incidents {
        std::mem::take(&mut self.judge).finish()
    }

    fn of_kind(&mut self, kind: Kind) -> Vec<Incident> {
        let mut incidents = self.finish().incidents;
        incidents.retain(|incident| incident.kind == kind);
        incidents
    }

    #[track_caller]
    fn only(&mut self) -> Incident {
        let all = self.finish();
        assert_eq!(all.incidents.len(), 1, "{all}");
        all.incidents[0].clone()
    }
}

#[test]
fn a_slowdown_has_its_start_size_and_end() {
    let incident = Log::new()
        .run(200.0, 2, 1.0)
        .run(300.0, 2, 1.12)
        .run(200.0, 2, 1.0)
        .only();
    let times = [incident.start, incident.end.unwrap()].map(|time| time - START);
    assert!(
        (times[0] - 200.0).abs() <= 10.0 && (times[1] - 500.0).abs() <= 10.0,
        "{times:?}"
    );
    assert!(incident.noticed - incident.start <= 130.0);
    assert!((incident.change.unwrap() - 0.12).abs() < 0.005);
    assert_eq!(incident.cause.as_deref(), Some("unknown"));
}

#[test]
fn each_of_many_slowdowns_is_noticed_and_none_dulls_the_judge() {
    let mut log = Log::new();
    log.run(200.0, 9, 1.0);
    for _ in 0..8 {
        log.run(180.0, 9, 1.1).run(240.0, 9, 1.0);
    }
    assert_eq!(log.of_kind(Kind::Slower).len(), 8);
}

#[test]
fn no_stair_is_taken_for_a_slowdown_and_an_unseen_one_is_said_to_be() {
    let mut log = Log::new();
    for stair in [0, 2, 4, 6, 7, 3, 8, 1, 9, 5] {
        log.run(190.0, stair, 1.0);
    }
    let all = log.finish();
    assert!(
        all.incidents.iter().all(|of| of.kind == Kind::Load),
        "{all}"
    );
    assert!(all.notes[0].contains("came at a load that had not been seen"));
}

#[test]
fn a_wobble_before_a_new_load_does_not_delay_judging_it() {
    for wobble in [0.9, 0.96, 1.04] {
        let mut log = Log::new();
        log.run(200.0, 2, 1.0).run(30.0, 2, wobble);
        let slower = (log.run(200.0, 8, 1.0).run(180.0, 8, 1.2)).of_kind(Kind::Slower);
        let changes = Vec::from_iter(slower.iter().map(|of| (100.0 * of.change.unwrap()).round()));
        assert_eq!(changes, [20.0], "after {wobble}");
    }
}

#[test]
fn a_slowdown_that_pushes_the_load_up_is_not_learnt_at_once() {
    let mut log = Log::new();
    log.run(200.0, 2, 1.0).run(30.0, 2, 1.3).run(300.0, 8, 1.3);
    let note = &log.finish().notes[0];
    let judged: f64 = note
        .split(['%', ' '])
        .find_map(|word| word.parse().ok())
        .unwrap();
    assert!(judged < 15.0, "{note}");
}

#[test]
fn a_slowdown_is_seen_through_a_fall_in_load() {
    let mut log = Log::new();
    log.run(200.0, 0, 1.0)
        .run(200.0, 8, 1.0)
        .run(150.0, 0, 1.15);
    let [incident] = log.of_kind(Kind::Slower).try_into().unwrap();
    assert!((incident.change.unwrap() - 0.15).abs() < 0.005);
}

#[test]
fn a_slowdown_whose_size_varies_counts_by_most_of_its_time() {
    let mut log = Log::new();
    log.run(300.0, 8, 1.0);
    log.run(40.0, 8, 1.12).run(50.0, 8, 1.04).run(60.0, 8, 1.12);
    assert_eq!(log.only().kind, Kind::Slower);
}

#[test]
fn a_hiccup_on_a_machine_that_is_a_little_slow_is_no_slowdown() {
    for (offset, before, hiccup) in [(1.033, 120.0, 20.0), (1.02, 600.0, 60.0)] {
        let mut log = Log::new();
        log.run(300.0, 8, 1.0).run(before, 8, offset);
        log.run(hiccup, 8, 1.3).run(200.0, 8, offset);
        assert_eq!(log.finish().incidents, []);
    }
}

#[test]
fn a_machine_that_drifts_is_not_slower_when_it_drifts_further_but_is_when_it_jumps() {
    // Each tick's speed is 2% from that of the last.
    let slower = |ticks: &[i32]| {
        let mut log = Log::new();
        for &level in [0, 1, 2, 1, 0, -1, -2, -1].repeat(4).iter().chain(ticks) {
            log.run(10.0, 8, 1.02_f64.powi(level));
        }
        log.of_kind(Kind::Slower).len()
    };
    let high = [8, 9, 10, 9].repeat(5);
    assert_eq!(slower(&[&[0, 1, 2, 3, 4, 5, 6, 7], &high[..]].concat()), 0);
    assert_eq!(slower(&high), 1);
}

fn pause_each(period: f64, pause: f64) -> impl Fn(f64, f64) -> (f64, f64) {
    move |start, length| match (start + length) % period < length {
        true => (length + pause, 0.0),
        false => (length, 0.0),
    }
}

#[test]
fn pauses_that_hit_few_steps_are_a_slowdown_unless_they_were_always_there() {
    for (period, pause, minutes) in [(1.0, 0.2, 3.0), (20.0, 4.0, 3.0), (60.0, 12.0, 8.0)] {
        let mut log = Log::new();
        log.run(300.0, 8, 1.0);
        let incident = log
            .run_with(60.0 * minutes, 8, pause_each(period, pause))
            .only();
        assert_eq!(incident.cause.as_deref(), Some("pauses"), "{incident}");
        assert!((incident.change.unwrap() - 0.25).abs() < 0.07, "{incident}");

        let always = Log::new()
            .run_with(1200.0, 8, pause_each(period, pause))
            .finish();
        assert_eq!(always.incidents, [], "{period}");
    }
}

#[test]
fn a_warm_up_and_single_pauses_neither_raise_an_incident_nor_hide_one() {
    let mut log = Log::new();
    log.run(0.1, 8, 400.0)
        .run(100.0, 8, 1.0)
        .run(0.1, 8, 100.0)
        .run(300.0, 8, 1.0);
    let incident = log
        .run(0.1, 8, 200.0)
        .run(300.0, 8, 1.0)
        .run(150.0, 8, 1.1)
        .only();
    assert!((incident.change.unwrap() - 0.1).abs() < 0.01, "{incident}");
}

#[test]
fn time_lost_between_steps_is_slower_and_idle_time_is_not() {
    let mut log = Log::new();
    let incident = log
        .run(240.0, 8, 1.0)
        .run_with(180.0, 8, |_, length| (length, 0.3 * length))
        .only();
    assert_eq!(
        (incident.kind, incident.cause.as_deref()),
        (Kind::Slower, Some("outside_steps"))
    );

    let mut log = Log::new();
    log.run(240.0, 8, 1.0);
    for idle in [5.0, 20.0, 3.0, 40_000.0, 50.0].repeat(10) {
        log.run(8.0, 8, 1.0).now += idle;
    }
    assert_eq!(log.finish().incidents, []);
}

#[test]
fn a_step_or_a_wait_of_minutes_is_a_stall() {
    let stalls = [
        |length: f64| (length + 120.0, 0.0),
        |length| (length, 120.0),
    ];
    for stall in stalls {
        let mut log = Log::new();
        let at = |start: f64, length| match (START + 300.0 - start) / length {
            0.0..1.0 => stall(length),
            _ => (length, 0.0),
        };
        let incident = log.run_with(700.0, 8, at).only();
        assert_eq!(incident.kind, Kind::Stalled);
        assert!(
            (incident.end.unwrap() - incident.start - 120.0).abs() <= 20.0,
            "{incident}"
        );
    }
}

#[test]
fn a_slower_version_is_named_even_days_later_and_a_rollback_ends_it() {
    let mut log = Log::new();
    log.version = Some("0.32");
    log.run(200.0, 8, 1.0).now += 3.0 * 86_400.0;
    log.version = Some("0.33");
    let end = log.run(200.0, 8, 1.14).now;
    log.version = Some("0.32");
    let incident = log.run(200.0, 8, 1.0).only();
    assert!(
        incident.verdict.starts_with("Version 0.33 is 1"),
        "{incident}"
    );
    assert_eq!(incident.previous_version.as_deref(), Some("0.32"));
    assert!((incident.end.unwrap() - end).abs() <= 10.0);
}

#[test]
fn a_slowdown_that_doubles_is_a_new_incident_of_its_new_size() {
    let mut log = Log::new();
    log.run(200.0, 8, 1.0)
        .run(400.0, 8, 1.08)
        .run(200.0, 8, 1.5);
    let sizes = log
        .of_kind(Kind::Slower)
        .into_iter()
        .map(|of| (100.0 * of.change.unwrap()).round());
    assert_eq!(Vec::from_iter(sizes), [8.0, 50.0]);
}

#[test]
fn rows_out_of_order_are_refused() {
    let mut log = Log::new();
    log.run(1.0, 0, 1.0);
    let error = (log.judge).add(
        ("chat", None),
        START - 3600.0,
        0.1,
        StepShape::default().with_decode(1, 1),
    );
    assert!(error.unwrap_err().contains("sort the rows"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_log_gives_incidents_that_print_and_read_back(
        runs in prop::collection::vec((
            prop::array::uniform5(prop_oneof![0..3_u32, 0..5000_u32, Just(u32::MAX)]),
            prop_oneof![Just(0.0), Just(1e-9), 0.1..2.0, 10.0..1e5],
            prop_oneof![Just(0.0), 0.0..20.0, Just(1e12)],
            1..1500_usize,
        ), 1..5),
    ) {
        let (mut judge, mut now) = (StepLogJudge::default(), START);
        for (turn, &([a, b, c, d, e], seconds, gap, steps)) in runs.iter().chain(&runs).enumerate() {
            let shape = StepShape::default().with_prefill(a, b, c).with_decode(d.max(1), e);
            let seconds = seconds * (1.0 + turn as f64);
            for _ in 0..steps {
                judge.add(("chat", None), now, seconds, shape).unwrap();
                now += seconds + gap;
            }
        }
        let all = judge.finish();
        for incident in &all.incidents {
            prop_assert!(incident.start <= incident.noticed && !incident.verdict.is_empty());
            let text = InFull(incident).to_string();
            prop_assert!(!text.contains("NaN") && !text.contains("inf%"), "{text}");
        }
        let back: Incidents = serde_json::from_str(&serde_json::to_string(&all).unwrap()).unwrap();
        prop_assert_eq!(back.incidents.len(), all.incidents.len());
    }
}

#[test]
fn a_load_incident_does_not_deny_a_slowdown_that_is_beside_it() {
    let denies = |factor| {
        let mut log = Log::new();
        log.run(400.0, 0, 1.0)
            .run(400.0, 9, 1.0)
            .run(400.0, 9, factor);
        log.of_kind(Kind::Load)[0].verdict.contains("no slowdown")
    };
    assert_eq!([1.0, 1.4].map(denies), [true, false]);
}

#[test]
fn a_slowdown_that_is_noticed_late_leaves_the_usual_latency_as_it_was() {
    let mut log = Log::new();
    log.run(300.0, 2, 1.0).run(400.0, 2, 20.0);
    let slower = log.of_kind(Kind::Slower).remove(0);
    assert!(slower.noticed - slower.start >= 180.0);
    let usual = slower.token_latency.unwrap().before;
    assert!((usual / 0.0345 - 1.0).abs() < 0.02, "{usual}");
}
