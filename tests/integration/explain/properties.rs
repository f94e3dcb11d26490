//! What holds for any pair of traces.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::trace::{GAP, Step, explain, micros, trace};

const CASES: u64 = 25;

/// Up to 30 kernels, each of calls from 1 µs to 1 ms, with or without a step mark.
fn any_step(rng: &mut Rng) -> Step {
    let call = |_| (format!("k{}", rng.u8(..30)), 1000f64.powf(rng.f64()));
    Step {
        work: (0..60).map(call).collect(),
        schedule: rng.f64() * 3000.0,
        ..Step::decode()
    }
}

/// One to three ranks with one to four steps each, and the mean length of a step.
fn any_side(rng: &mut Rng, ranks: u32) -> (Value, f64) {
    let count = rng.usize(1..=4);
    let mut rank = |gpu| {
        Vec::from_iter((0..count).map(|_| Step {
            gpu,
            ..any_step(rng)
        }))
    };
    let ranks = Vec::from_iter((0..ranks).map(&mut rank));
    let length =
        |step: &Step| step.schedule + step.work.iter().map(|(_, us)| GAP + us).sum::<f64>();
    let mean = ranks.concat().iter().map(length).sum::<f64>() / (ranks.len() * count) as f64;
    (ranks.iter().map(|steps| trace(steps)).collect(), mean)
}

fn pairs() -> impl Iterator<Item = [(Value, f64); 2]> {
    (0..CASES).map(Rng::with_seed).map(|mut rng| {
        let ranks = rng.u32(1..=3);
        [(); 2].map(|()| any_side(&mut rng, ranks))
    })
}

#[test]
fn the_parts_sum_to_the_change_in_time_per_step() {
    for [(base, before), (current, after)] in pairs() {
        let found = explain(&base, &current);
        let parts: f64 = found["parts"].as_array().unwrap().iter().map(micros).sum();
        let rest = found["unexplained_seconds_per_step"].as_f64().unwrap() * 1e6;
        assert!((micros(&found) - (after - before)).abs() < 0.1, "{found}");
        assert!((parts + rest - (after - before)).abs() < 0.1, "{found}");
        if base.as_array().unwrap().len() == 1 {
            assert!(rest.abs() < 0.1, "{found}");
        }
    }
}

#[test]
fn equal_inputs_have_no_cause_and_no_finding() {
    for [(side, _), _] in pairs() {
        let found = explain(&side, &side);
        for list in ["causes", "improvements", "waiting", "findings"] {
            assert_eq!(found[list], json!([]), "{found}");
        }
    }
}

#[test]
fn swapping_the_sides_negates_the_parts_and_makes_causes_of_improvements() {
    let signed = |parts: &Value, sign: f64| {
        let entry = |part: &Value| {
            let labels = ["op", "event_type", "gpu"].map(|key| part[key].to_string());
            (labels, (micros(part) * sign) as f32)
        };
        BTreeMap::from_iter(parts.as_array().unwrap().iter().map(entry))
    };
    for [(base, _), (current, _)] in pairs() {
        let (there, back) = (explain(&base, &current), explain(&current, &base));
        assert_eq!(signed(&there["parts"], 1.0), signed(&back["parts"], -1.0));
        assert_eq!(
            signed(&there["causes"], 1.0),
            signed(&back["improvements"], -1.0)
        );
    }
}

#[test]
fn jitter_and_drift_are_no_cause() {
    for mut rng in (0..CASES).map(Rng::with_seed) {
        let usual = any_step(&mut rng);
        let [base, current] = [1.0, 1.02].map(|drift| {
            let count = rng.usize(1..=3);
            let mut jitter = |micros: &mut f64| *micros *= drift * (0.9 + 0.2 * rng.f64());
            let mut steps = vec![usual.clone(); count];
            for step in &mut steps {
                jitter(&mut step.schedule);
                step.work.iter_mut().for_each(|(_, micros)| jitter(micros));
            }
            trace(&steps)
        });
        let found = explain(&base, &current);
        assert_eq!(found["causes"], json!([]), "{}", found["verdict"]);
    }
}
