//! The message that carries a slow step, and the limit on their rate.

use std::time::Duration;

use inferometer_model::slow_step::{DecodeError, MAX_BYTES, MAX_EVENTS, Rate, SlowStep};
use inferometer_model::{Phase, StepShape};

const VERSION_1: &str = r#"{"inferometer_slow_step":1,"step":{
  "id":"0af7651916cd43dd8448eb211c80319c","identity":{"service.name":"api"},"process":7,"thread":0,
  "phase":"decode","batch_size":8,"end_unix_nanos":1000,"duration_nanos":400,"usual_nanos":20,
  "token_gap_nanos":410,"lacks_start":false,"left_out":0,"from_the_future":1,"events":[
    {"name":"inner","thread":0,"end_unix_nanos":900,"duration_nanos":250,"op":{"event_type":"op",
     "device":{"gpu":"0"},"clock":"host","phase":"decode","route":{},"self_nanos":250,"failed":false}},
    {"name":"outer","thread":0,"end_unix_nanos":950,"duration_nanos":340,"op":{"event_type":"op",
     "device":{"gpu":"0"},"clock":"host","phase":"decode","route":{},"self_nanos":90,"failed":false}},
    {"name":"elsewhere","thread":1,"end_unix_nanos":990,"duration_nanos":380,"op":{"event_type":"op",
     "device":{"gpu":"none"},"clock":"host","phase":"none","route":{},"failed":false}},
    {"name":"forward","thread":0,"end_unix_nanos":995,"duration_nanos":390}]}}"#;

fn step() -> SlowStep {
    SlowStep::decode(VERSION_1.as_bytes()).unwrap()
}

#[test]
fn version_1_is_read_and_survives_a_round_trip() {
    let step = step();
    assert_eq!(step.id, 0x0af7651916cd43dd8448eb211c80319c);
    assert_eq!((step.phase, step.start_unix_nanos()), (Phase::Decode, 600));
    assert_eq!(SlowStep::decode(&step.encode()), Ok(step));
}

#[test]
fn the_top_op_has_the_most_self_time_on_the_steps_own_thread() {
    let mut step = step();
    assert_eq!(step.top_op(), Some(&"inner".into()));
    step.events.drain(..2);
    assert_eq!(step.top_op(), Some(&"elsewhere".into()));
    step.events.remove(0);
    assert_eq!(step.top_op(), None);
}

#[test]
fn no_op_is_named_for_a_stall_that_lies_outside_all_of_them() {
    // A step usually takes 20 ns, and the largest op of this one takes 250.
    let mut step = step();
    step.duration_nanos = 520;
    assert_eq!(step.top_op(), Some(&"inner".into()));
    step.duration_nanos = 530;
    assert_eq!(step.top_op(), None);
}

#[test]
fn a_shape_survives_a_round_trip_and_an_older_step_has_none() {
    let mut step = step();
    assert_eq!(step.shape, None);
    let shape = StepShape::default().with_decode(8, 900);
    step.shape = Some(shape.with_speculation(32, 19));
    assert_eq!(SlowStep::decode(&step.encode()), Ok(step));
}

#[test]
fn what_is_newer_impossible_or_past_a_limit_is_refused_by_name() {
    let newer = br#"{"inferometer_slow_step":2,"step":[]}"#;
    assert_eq!(SlowStep::decode(newer), Err(DecodeError::Version(2)));

    let changed = |change: fn(&mut SlowStep)| {
        let mut step = step();
        change(&mut step);
        step.encode()
    };
    let crowded = changed(|step| step.events = vec![step.events[3].clone(); MAX_EVENTS + 1]);
    for (body, cause) in [
        (changed(|step| step.id = 0), "id is zero"),
        (changed(|step| step.usual_nanos = u64::MAX), "a duration"),
        (crowded, "4096 events"),
        (vec![b' '; MAX_BYTES + 1], "longer than"),
        (VERSION_1[..100].into(), "line 2"),
    ] {
        let error = SlowStep::decode(&body).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_rate_admits_a_burst_and_then_one_an_interval() {
    let rate = Rate {
        burst: 3,
        interval: Duration::from_secs(10),
    };
    let mut debt = 0;
    let admitted = [0, 0, 1, 2, 9, 10, 11, 20, 500, 500, 500, 500].map(|second| {
        let after = rate.admit(debt, Duration::from_secs(second));
        debt = after.unwrap_or(debt);
        u8::from(after.is_some())
    });
    assert_eq!(admitted, [1, 1, 1, 0, 0, 1, 0, 1, 1, 1, 1, 0]);
}
