//! Speed at equal load, on a made-up engine whose costs the tests know.

use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use inferometer_analysis::report::Report;
use inferometer_model::{Counter, Event, Identity, Latency, SchedulerCount, Service, Totals};
use serde_json::{Value, json};

use super::known_costs::{Engine, USUAL};
use super::trace::{self, assert_says, events, explain, of_events, run};

const HEADER: &str = "start,seconds,prefill_sequences,prefill_tokens,prefill_context,decode_sequences,decode_context";

fn log(rows: &[String]) -> Value {
    json!(format!("{HEADER}\n{}\n", rows.join("\n")))
}

fn compare(base: Engine, current: Engine) -> Value {
    explain(&base.report(1), &current.report(2))
}

fn gate(base: &Value, current: &Value, limit: &str) -> Option<i32> {
    run(base, current, &["--fail-above", limit]).status.code()
}

#[track_caller]
fn assert_speed(found: &Value, outcome: &str, change: f64) {
    let speed = &found["equal_load"];
    assert_eq!(speed["outcome"], outcome, "{}\n{speed}", found["verdict"]);
    assert!(
        (speed["change"].as_f64().unwrap() - change).abs() < 0.015,
        "{speed}"
    );
}

#[track_caller]
fn assert_names_no_op(found: &Value) {
    assert!(
        !found["verdict"].as_str().unwrap().contains('`'),
        "{}",
        found["verdict"]
    );
}

fn blamed(found: &Value) -> Vec<&str> {
    let causes = found["causes"].as_array().unwrap().iter();
    causes.map(|cause| cause["op"].as_str().unwrap()).collect()
}

fn factor(waterfall: &Value, name: &str) -> f64 {
    let mut parts = waterfall["parts"].as_array().unwrap().iter();
    parts.find(|part| part["factor"] == name).unwrap()["seconds"]
        .as_f64()
        .unwrap()
}

#[test]
fn one_client_to_sixteen_is_load_and_leaves_the_gate_undecided() {
    let [one, sixteen] = [&[1], &[16]].map(|batches| Engine {
        batches,
        prompt: 0,
        ..USUAL
    });
    let found = compare(one, sixteen);
    assert_eq!(found["equal_load"]["outcome"], "unknown");
    assert_says(&found, "The loads overlap too little to compare speed");
    assert_says(&found, "with the load: batch size went from 1 to 16");
    assert_names_no_op(&found);
    assert_eq!(blamed(&found), ["batch size"]);
    assert_eq!(gate(&one.report(1), &sixteen.report(2), "500"), Some(4));
}

#[test]
fn more_requests_side_by_side_are_load_where_only_spans_are_known() {
    let report = |requests: u64, millis| {
        let mut totals = Totals::default();
        let timing = Duration::from_millis(millis).into();
        for key in [
            Latency::Request(Default::default(), None),
            Latency::Stage("decode".into()),
        ] {
            (0..requests)
                .for_each(|_| totals.record(Event::Latency(key.clone(), timing), UNIX_EPOCH));
        }
        json!(Report::new(&totals, Some(Duration::from_secs(60))))
    };
    let found = explain(&report(30, 2000), &report(258, 3720));
    assert_says(
        &found,
        "because of load: requests a minute went from 30 to 258",
    );
    assert_names_no_op(&found);
    assert_says(
        &explain(&report(30, 2000), &report(30, 3720)),
        "the stage `decode`",
    );
}

#[test]
fn the_gate_is_on_speed_whatever_the_traffic() {
    let light = Engine {
        batches: &[1, 1, 1, 4, 16],
        ..USUAL
    };
    let heavy = Engine {
        batches: &[4, 16, 16, 16],
        ..USUAL
    };
    let found = compare(light, heavy);
    assert_speed(&found, "same", 0.0);
    assert_says(&found, "because of load: batch size");
    assert_eq!(blamed(&found), ["batch size"]);
    assert_eq!(gate(&light.report(1), &heavy.report(2), "3"), Some(0));

    // Its mean step is shorter than the base's, although the same work takes longer.
    let slower = Engine { all: 1.08, ..light };
    assert_speed(&compare(heavy, slower), "slower", 0.08);
    let [base, current] = [heavy.report(1), slower.report(2)];
    assert_eq!(
        ["5", "10"].map(|limit| gate(&base, &current, limit)),
        [Some(3), Some(0)]
    );
}

#[test]
fn longer_prompts_are_not_blamed_on_a_matmul() {
    let current = Engine {
        prompt: 2000,
        ..USUAL
    };
    for flags in [&[][..], &["--phase", "mixed"]] {
        let flags = [flags, &["--format", "json"]].concat();
        let found = trace::json_of(run(&USUAL.report(1), &current.report(2), &flags));
        assert_says(&found, "load: prefill tokens per step went from 10 to 200");
        assert_names_no_op(&found);
        assert!(!blamed(&found).iter().any(|op| op.ends_with("_proj")));
        // One step in ten reads 1,900 tokens more, at 20 µs each in two products.
        assert!((factor(&found["token_latency"], "prefills") - 0.0076).abs() < 2e-4);
    }
}

#[test]
fn doubled_contexts_and_a_slowed_projection_name_the_projection() {
    // With the narrower spreads, the base alone shows poorly or not at all what a context costs.
    for context_spread in [0.5, 0.1, 0.005] {
        let base = Engine {
            context_spread,
            ..USUAL
        };
        let longer = Engine {
            context: 2000.0,
            ..base
        };
        let current = Engine {
            down_proj: 1.3,
            ..longer
        };
        for side in [Engine::report, Engine::trace] {
            let found = explain(&side(base, 1), &side(current, 2));
            // Three tenths of 10.4 ms, in a step of 29.2 ms. Attention grew by more, by 4 ms.
            assert_speed(&found, "slower", 0.107);
            assert_says(&found, "`down_proj`");
            assert!(!blamed(&found).contains(&"attn"), "{}", found["causes"]);

            let found = explain(&side(base, 1), &side(longer, 2));
            assert_speed(&found, "same", 0.0);
            assert_says(&found, "because of load: context length went from");
            assert_names_no_op(&found);
        }
    }
}

#[test]
fn a_projection_that_slowed_as_batches_grew_is_named_with_its_whole_loss() {
    let light = Engine {
        batches: &[1, 1, 1, 1, 8],
        ..USUAL
    };
    let current = Engine {
        down_proj: 1.5,
        ..USUAL
    };
    let found = compare(light, current);
    assert_says(&found, "`down_proj`");
    let mut causes = found["causes"].as_array().unwrap().iter();
    let cause = causes.find(|cause| cause["op"] == "down_proj").unwrap();
    // From 2.4 sequences to 8, at 0.3 ms each.
    let of_load = cause["load_seconds_per_step"].as_f64().unwrap();
    assert!((of_load - 0.0017).abs() < 5e-4, "{cause}");

    for all in [1.1, 1.3, 1.6] {
        assert_names_no_op(&compare(light, Engine { all, ..USUAL }));
    }
}

#[test]
fn attention_that_outgrew_its_contexts_is_named() {
    let base = Engine {
        context_spread: 0.005,
        ..USUAL
    };
    let current = Engine {
        context: 2000.0,
        attn: 1.5,
        ..base
    };
    let found = compare(base, current);
    // Half of 8 ms, in a step of 29.2 ms.
    assert_speed(&found, "slower", 0.137);
    assert_says(&found, "`attn`");
}

#[test]
fn no_op_is_named_when_all_slowed_alike() {
    // The projection is most of the step, and so also most of the change.
    let base = Engine {
        down_proj: 5.0,
        ..USUAL
    };
    let found = compare(base, Engine { all: 1.3, ..base });
    assert_speed(&found, "slower", 0.3);
    assert_says(&found, "in all its parts alike");
    assert_names_no_op(&found);
}

#[test]
fn a_worker_that_is_paused_half_the_time_is_slower_and_no_op_is_named() {
    let found = compare(
        USUAL,
        Engine {
            pause: (20, 0.512),
            ..USUAL
        },
    );
    assert_speed(&found, "slower", 1.0);
    assert_says(&found, "mostly in the time that was not attributed");
    assert_names_no_op(&found);
}

#[test]
fn one_warm_up_step_decides_nothing() {
    let warming = |engine| Engine {
        pause: (usize::MAX, 20.0),
        ..engine
    };
    let found = compare(USUAL, warming(USUAL));
    assert_speed(&found, "same", 0.0);
    assert!(
        found["notes"]
            .to_string()
            .contains("leaves out 1 step of current")
    );
    assert_speed(
        &compare(warming(USUAL), Engine { all: 1.06, ..USUAL }),
        "slower",
        0.06,
    );
}

#[test]
fn jitter_widens_the_noise_but_never_excuses_a_quarter() {
    let jittery = Engine {
        jitter: 0.4,
        steps: 3000,
        ..USUAL
    };
    assert_speed(
        &compare(USUAL, Engine { all: 1.04, ..USUAL }),
        "slower",
        0.04,
    );

    let found = compare(
        jittery,
        Engine {
            all: 1.1,
            ..jittery
        },
    );
    assert_speed(&found, "unclear", 0.1);
    assert_says(&found, "which is not certain");
    let (base, current) = (
        jittery.report(1),
        Engine {
            all: 1.1,
            ..jittery
        }
        .report(2),
    );
    let output = run(&base, &current, &["--fail-above", "5"]);
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("noise could have done that"));

    assert_speed(
        &compare(
            jittery,
            Engine {
                all: 1.26,
                ..jittery
            },
        ),
        "slower",
        0.26,
    );
}

#[test]
fn rare_pauses_do_not_make_a_steady_machine_pass_for_a_noisy_one() {
    let pausing = Engine {
        pause: (500, 0.2),
        steps: 6000,
        ..USUAL
    };
    assert_speed(&compare(pausing, pausing), "same", 0.0);
    assert_speed(
        &compare(
            pausing,
            Engine {
                all: 1.08,
                ..pausing
            },
        ),
        "slower",
        0.08,
    );
}

#[test]
fn step_logs_are_compared_whatever_the_order_of_their_rows() {
    let base = log(&USUAL.rows(1));
    let mut rows = Engine { all: 1.12, ..USUAL }.rows(2);
    let found = explain(&base, &log(&rows));
    assert_speed(&found, "slower", 0.12);
    Rng::with_seed(3).shuffle(&mut rows);
    assert_eq!(explain(&base, &log(&rows)), found);
}

#[test]
fn the_services_of_a_step_log_are_kept_apart() {
    let log = |all| {
        let named = |name, engine: Engine| {
            engine
                .rows(1)
                .into_iter()
                .map(move |row| format!("{row},{name}\n"))
        };
        let rows = named("chat", USUAL).chain(named("code", Engine { all, ..USUAL }));
        json!(format!("{HEADER},service\n{}", String::from_iter(rows)))
    };
    let (base, current) = (log(1.0), log(1.5));
    let output = run(&base, &current, &[]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("several services: chat, code"));
    for (service, outcome, change) in [("chat", "same", 0.0), ("code", "slower", 0.5)] {
        let flags = ["--service", service, "--format", "json"];
        assert_speed(
            &trace::json_of(run(&base, &current, &flags)),
            outcome,
            change,
        );
    }
}

#[test]
fn a_step_that_returns_before_its_graph_is_done_costs_what_the_graph_does() {
    let side = |factor| {
        let mut events = events(&vec![trace::Step::decode().slowed("gemm", factor); 20]);
        events.retain(|event| event["name"] != "cudaStreamSynchronize");
        // The host launches each step's work in its first 200 µs, and its mark ends there.
        let mut start = 0.0;
        for event in &mut events {
            match event["name"].as_str().unwrap() {
                "schedule" => start = event["ts"].as_f64().unwrap(),
                "cudaLaunchKernel" => event["ts"] = json!(start + 150.0),
                "step[DECODE bs=8]" => event["dur"] = json!(200.0),
                _ => {}
            }
        }
        of_events(events)
    };
    let found = explain(&side(1.0), &side(1.5));
    assert_speed(&found, "slower", 0.3);
    assert_says(&found, "because `gemm` on GPU 0 takes 3.00 ms more a step");
    assert!(
        found["notes"]
            .to_string()
            .contains("do not give their contexts")
    );
}

#[test]
fn a_colder_prefix_cache_does_not_pass_for_load() {
    let side = |prompt, hits| {
        let mut totals = Engine { prompt, ..USUAL }.totals(1);
        for (count, tokens) in [
            (SchedulerCount::PrefixCacheQueried, 1000),
            (SchedulerCount::PrefixCacheHit, hits),
        ] {
            totals.record(
                Event::Count(Counter::Scheduler(count), 60 * tokens),
                UNIX_EPOCH,
            );
        }
        json!(Report::new(&totals, None))
    };
    let found = explain(&side(100, 900), &side(1000, 0));
    assert_says(&found, "because prefix cache hits went from 90% to 0%");
}

/// Two reports on a run whose last 100 steps, after 6,000, are a fifth slower.
fn reports_on_one_run() -> [Value; 2] {
    let start = UNIX_EPOCH + Duration::from_millis(1_772_373_600_123);
    let report = |totals: &Totals, seconds| {
        let service = Service::new(
            Identity::default().with_service("chat"),
            start,
            totals.clone(),
        );
        json!(Report::of(&service, start + Duration::from_secs(seconds)))
    };
    let mut totals = Engine {
        steps: 6000,
        pause: (usize::MAX, 5.0),
        ..USUAL
    }
    .totals(1);
    let first = report(&totals, 200);
    Engine {
        steps: 100,
        down_proj: 1.49,
        ..USUAL
    }
    .record(2, &mut totals);
    [first, report(&totals, 204)]
}

#[test]
fn a_report_is_compared_with_what_came_after_it_in_the_same_run() {
    let [first, mut second] = reports_on_one_run();
    let found = explain(&first, &second);
    assert_speed(&found, "slower", 0.2);
    assert_says(&found, "`down_proj`");
    assert_eq!(found["current"]["steps"], 90.0);
    assert!(
        found["notes"]
            .to_string()
            .contains("base is compared with what came after it")
    );
    assert_speed(&explain(&second, &first), "faster", 1.0 / 1.2 - 1.0);

    second["start_unix_seconds"] = json!(1_772_373_900.5);
    assert_eq!(explain(&first, &second)["current"]["steps"], 5490.0);
}

#[test]
fn reports_without_a_start_are_on_one_run_only_if_they_share_their_longest_step() {
    let [first, mut second] = reports_on_one_run().map(|mut report| {
        let fields = report.as_object_mut().unwrap();
        fields.retain(|key, _| !["start_unix_seconds", "costs", "longest_steps"].contains(&&**key));
        report
    });
    assert_eq!(explain(&first, &second)["current"]["steps"], 90.0);

    for row in second["steps"].as_array_mut().unwrap() {
        row["max_seconds"] = json!(6.0);
    }
    let found = explain(&first, &second);
    assert_eq!(found["current"]["steps"], 5490.0);
    assert!(
        found["notes"]
            .to_string()
            .contains("does not say when its run began")
    );
}
