//! The reports of an engine's plugin: the parts of a step, a sample of modules, and spans beside.

use std::time::{Duration, UNIX_EPOCH};

use inferometer_analysis::report::Report;
use inferometer_model::{
    BatchClass, Call, Counter, Event, EventType, Gpu, Latency, OpKey, Phase, Totals,
};
use serde_json::{Value, json};

use super::trace::{assert_says, causes, explain, micros, run};

/// The milliseconds of each of 320 steps, and of what is in them.
#[derive(Clone, Copy)]
struct Engine {
    phase: Phase,
    step: u64,
    schedule: u64,
    forward: u64,
    output: u64,
    down_proj: u64,
    attn: u64,
    sampled_steps: u64,
    request: u64,
}

const USUAL: Engine = Engine {
    phase: Phase::Decode,
    step: 50,
    schedule: 2,
    forward: 40,
    output: 4,
    down_proj: 20,
    attn: 15,
    sampled_steps: 20,
    request: 900,
};

/// Its forward pass takes 20 ms longer, and no module does.
const SLOWER: Engine = Engine {
    step: 70,
    forward: 60,
    ..USUAL
};

impl Engine {
    fn report(self) -> Value {
        let mut totals = Totals::default();
        let mut record = |event: Event, times| {
            (0..times).for_each(|_| totals.record(&event, UNIX_EPOCH));
        };
        let op = |name: &str, event_type, ms| {
            let mut key = OpKey::new(name, event_type, Gpu::None);
            let mut call = Call::new(Duration::from_millis(ms));
            (key.phase, call.self_time) = (self.phase, Some(call.duration));
            Event::Op(key, call)
        };
        let step = Latency::Step(self.phase, BatchClass::One);
        record(
            Event::Latency(step, Duration::from_millis(self.step).into()),
            320,
        );
        record(op("schedule", EventType::Op, self.schedule), 320);
        record(op("forward", EventType::Op, self.forward), 320);
        record(op("output", EventType::Op, self.output), 320);
        let sampled = Counter::SampledSteps(EventType::Module, self.phase);
        for event in [
            Event::Count(sampled, 1),
            op("down_proj", EventType::Module, self.down_proj),
            op("attn", EventType::Module, self.attn),
        ] {
            record(event, self.sampled_steps);
        }
        for (name, times) in [
            ("llm_request", 30),
            ("chat my-model", 30),
            ("Load model", 1),
        ] {
            let span = OpKey::new(name, EventType::Op, Gpu::None);
            record(
                Event::Op(span, Call::new(Duration::from_millis(self.request))),
                times,
            );
        }
        json!(Report::new(&totals, Some(Duration::from_secs(60))))
    }
}

fn against_usual(current: Engine) -> Value {
    explain(&USUAL.report(), &current.report())
}

/// The lines of the table that has `title`, with single spaces.
fn table(current: Engine, title: &str) -> Vec<String> {
    let output = run(&USUAL.report(), &current.report(), &[]);
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text.lines().skip_while(|line| !line.starts_with(title));
    let lines = lines.take_while(|line| !line.is_empty()).skip(1);
    Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
}

#[test]
fn the_parts_and_the_rest_sum_to_the_step_on_both_sides() {
    assert_eq!(
        table(SLOWER, "Parts of a decode step"),
        [
            "forward 40.0 ms 60.0 ms +20.0 ms 85.7%",
            "output 4.00 ms 4.00 ms 0 5.7%",
            "schedule 2.00 ms 2.00 ms 0 2.9%",
            "(not attributed) 4.00 ms 4.00 ms 0 5.7%",
            "(whole decode step) 50.0 ms 70.0 ms +20.0 ms 100.0%",
        ]
    );
}

#[test]
fn a_module_that_explains_most_of_the_change_leads_and_is_not_added_to_the_parts() {
    let current = Engine {
        down_proj: 38,
        sampled_steps: 35,
        ..SLOWER
    };
    let found = against_usual(current);
    assert_says(
        &found,
        "because the module `down_proj` takes 18.0 ms more a step",
    );
    assert_says(&found, "; `forward` takes 20.0 ms more a step");
    assert_eq!(causes(&found), ["forward, op, none, 20000"]);
    assert_eq!(micros(&found["modules"][0]).round(), 18_000.0);
    assert_eq!(
        table(current, "Inside the model"),
        [
            "down_proj 20.0 ms 38.0 ms +18.0 ms 38.0 ms a call, from 20.0 ms",
            "attn 15.0 ms 15.0 ms 0 within noise",
        ]
    );
    let back = explain(&current.report(), &USUAL.report());
    assert_says(&back, "because the module `down_proj` takes 18.0 ms less");
}

#[test]
fn a_module_does_not_lead_with_less_than_half_or_with_time_from_another() {
    for (down_proj, attn) in [(28, 15), (34, 1)] {
        let found = against_usual(Engine {
            down_proj,
            attn,
            ..SLOWER
        });
        assert_says(&found, "because `forward` takes 20.0 ms more");
    }
}

#[test]
fn modules_are_not_compared_where_one_side_has_no_sample() {
    let found = against_usual(Engine {
        sampled_steps: 0,
        ..SLOWER
    });
    assert_eq!(found["modules"], Value::Null);
    assert!(
        found["notes"]
            .to_string()
            .contains("Only one side has a sample")
    );
}

#[test]
fn a_change_in_no_part_is_said_to_be_there_and_a_minor_op_does_not_lead() {
    for (output, more) in [(4, "20.0"), (8, "16.0")] {
        let found = against_usual(Engine {
            step: 70,
            output,
            ..USUAL
        });
        let words = format!(
            "70.0 ms), mostly in the time that was not attributed to any part, which is {more} ms \
             more a step"
        );
        assert_says(&found, &words);
        let rest = found["rest"]["current"]["unattributed_seconds"].as_f64();
        assert_eq!((rest.unwrap() * 1e3).round(), (28 - output) as f64);
    }
}

#[test]
fn no_op_leads_where_several_share_the_change() {
    let found = against_usual(Engine {
        step: 80,
        schedule: 11,
        forward: 52,
        output: 13,
        ..USUAL
    });
    assert_says(&found, "in several parts of which none explains most of it");
    assert_eq!(causes(&found).len(), 3);
}

#[test]
fn parts_that_overlap_are_said_to_and_leave_no_negative_rest() {
    let current = Engine { step: 40, ..USUAL };
    assert_says(
        &against_usual(current),
        "mostly because its parts overlap more",
    );
    let rows = table(current, "Parts of a decode step");
    assert_eq!(rows[3], "(not attributed) 4.00 ms 0 -4.00 ms 0.0%");
    assert_eq!(
        rows[5],
        "- The parts overlap, and exceed the decode step by 0 before and 6.00 ms after."
    );
}

#[test]
fn requests_and_start_up_are_no_part_of_a_step_with_a_phase_or_without() {
    for phase in [Phase::Decode, Phase::None] {
        let current = Engine {
            phase,
            request: 5000,
            ..SLOWER
        };
        let found = explain(&Engine { phase, ..USUAL }.report(), &current.report());
        assert_eq!(causes(&found), ["forward, op, none, 20000"]);
        assert_eq!(found["parts"].as_array().unwrap().len(), 3);
    }
}
