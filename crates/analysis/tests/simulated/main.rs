//! The judge on a simulated engine, which runs on measured op times and production arrivals.
//! `INFEROMETER_CORPUS` names the folder with those. `--nocapture` shows the rates that it reaches.

mod corpus;
mod engine;
mod sampler;
mod service;

use std::f64::consts::TAU;

use inferometer_analysis::judge::{InFull, Incident, Kind, Signal, StepLogJudge};
use inferometer_model::StepShape;

use corpus::OPS;
use service::{Fault, START, Seen, Service};

const MINUTE: f64 = 60.0;
const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;

fn op(name: &str) -> usize {
    OPS.iter().position(|(other, _)| *other == name).unwrap()
}

fn in_full(incidents: &[Incident]) -> String {
    let each = incidents.iter().map(|of| InFull(of).to_string());
    Vec::from_iter(each).join("\n")
}

#[track_caller]
fn only(incidents: Vec<Incident>) -> Incident {
    assert_eq!(incidents.len(), 1, "{}", in_full(&incidents));
    println!("{}", in_full(&incidents));
    incidents.into_iter().next().unwrap()
}

#[track_caller]
fn assert_none(incidents: &[Incident]) {
    assert!(incidents.is_empty(), "{}", in_full(incidents));
}

/// Daily peaks with a quiet night, bursts, and prompts that change with the hour.
fn run_days(service: &mut Service, days: f64, mut each_minute: impl FnMut(&mut Service)) {
    let (end, mut burst_end) = (service.now + days * DAY, 0.0);
    while service.now < end {
        let hour = (service.now - START + 9.0 * HOUR) % DAY / HOUR;
        let daily = match hour {
            2.0..5.0 => 0.004,
            _ => 0.25 - 0.22 * ((hour - 3.5) / 24.0 * TAU).cos(),
        };
        if service.random.u32(..180) == 0 {
            burst_end = service.now + MINUTE * f64::from(service.random.u32(1..10));
        }
        if service.random.u32(..240) == 0 {
            service.prompt_scale = 2.5_f64.powf(1.6 * service.random.f64() - 1.0);
        }
        service.rate = daily * if service.now < burst_end { 2.0 } else { 1.0 };
        each_minute(service);
        service.run(MINUTE);
    }
}

fn a_healthy_week(seed: u64, seen: Seen) {
    let mut service = Service::new(seed, seen);
    let mut version = 1;
    run_days(&mut service, 7.0, |service| {
        if service.random.u32(..1000) == 0 {
            version += 1;
            service.restart(&version.to_string());
        }
    });
    let counts = Kind::ALL.map(|kind| (kind, service.of_kind(kind).len()));
    println!("{} restarts, {counts:?}. {}", version - 1, service.note());
    assert!(version > 3);
    assert_none(&service.of_kind(Kind::Slower));
    assert_none(&service.of_kind(Kind::Stalled));
    assert!(service.of_kind(Kind::Load).len() <= 21, "{counts:?}");
}

fn seed(fixed: u64) -> u64 {
    let offset = std::env::var("INFEROMETER_SEED").map_or(0, |seed| seed.parse().unwrap());
    fixed + 1000 * offset
}

#[test]
fn a_healthy_week_of_steps_raises_no_slower() {
    a_healthy_week(seed(1), Seen::Kernels);
}

#[test]
fn a_healthy_week_with_sampled_kernels_raises_no_slower() {
    a_healthy_week(seed(13), Seen::SampledKernels);
}

#[test]
fn a_healthy_week_of_request_spans_raises_no_slower() {
    a_healthy_week(seed(2), Seen::RequestSpans);
}

/// In the first, prompts shrink far below those that were learnt. In the second, the engine saturates.
#[test]
fn two_hard_weeks_of_request_spans_raise_no_slower() {
    for seed in [103_002, 112_002] {
        a_healthy_week(seed, Seen::RequestSpans);
    }
}

/// Slows a random op in 100 services under random loads. All must be noticed within `minutes`.
fn plant(size: f64, minutes: f64, seen: Seen) {
    let (mut right, mut wrong, mut latest, mut worst, mut missed) = (0, 0, 0.0, 0.0, Vec::new());
    for trial in 0..100 {
        let mut service = Service::new(seed(100) + trial, seen);
        service.rate = 0.1 + 0.4 * service.random.f64();
        service.prompt_scale = 0.4 + service.random.f64();
        let (learning, slowed) = (
            service.random.u32(10..40),
            service.random.usize(..OPS.len()),
        );
        let learning = if seen == Seen::RequestSpans {
            3 * learning
        } else {
            learning
        };
        service.run(f64::from(learning) * MINUTE + 10.0 * trial as f64 / 100.0);
        assert_none(&service.of_kind(Kind::Slower));

        let (start, before) = (service.now, service.times);
        service.fault = Fault::Op(slowed, size);
        service.run(minutes * MINUTE);
        let Some(incident) = service.of_kind(Kind::Slower).pop() else {
            missed.push((trial, service.rate, OPS[slowed].0, service.note()));
            continue;
        };
        let truth = (service.times[0] - before[0]) / (service.times[1] - before[1]) - 1.0;
        latest = f64::max(latest, incident.noticed - start);
        worst = f64::max(worst, (incident.change.unwrap() - truth).abs());
        match incident.op.as_deref() {
            Some(op) if op == OPS[slowed].0 => right += 1,
            Some(_) => wrong += 1,
            None => {}
        }
    }
    println!(
        "{size}: noticed within {latest:.0} s and sized within {:.1} points; \
         {right} with the right op and {wrong} with a wrong one",
        100.0 * worst
    );
    assert!(missed.is_empty(), "{missed:#?}");
    if seen != Seen::RequestSpans {
        assert!(worst <= 0.03 && right >= 95 && wrong <= 1);
    }
}

#[test]
fn a_kernel_that_costs_10_percent_is_named_within_3_minutes() {
    plant(0.10, 3.0, Seen::Kernels);
}

#[test]
fn a_kernel_that_costs_5_percent_is_named_within_15_minutes() {
    plant(0.05, 15.0, Seen::Kernels);
}

#[test]
fn a_sampled_kernel_that_costs_10_percent_is_named_within_3_minutes() {
    plant(0.10, 3.0, Seen::SampledKernels);
}

#[test]
fn a_sampled_kernel_that_costs_5_percent_is_named_within_15_minutes() {
    plant(0.05, 15.0, Seen::SampledKernels);
}

#[test]
fn a_sampled_module_that_costs_10_percent_is_named_within_3_minutes() {
    plant(0.10, 3.0, Seen::Modules);
}

#[test]
fn request_spans_alone_show_15_percent_within_10_minutes() {
    plant(0.15, 10.0, Seen::RequestSpans);
}

#[test]
fn when_every_op_slows_alike_none_is_named() {
    for trial in 0..40 {
        let seen = if trial < 20 {
            Seen::Kernels
        } else {
            Seen::SampledKernels
        };
        let mut service = Service::new(seed(300) + trial, seen);
        service.run(10.0 * MINUTE);
        service.fault = Fault::All(0.15);
        service.run(3.0 * MINUTE);
        assert_eq!(only(service.of_kind(Kind::Slower)).op, None);
    }
}

#[test]
fn doubled_contexts_and_a_slowed_projection_name_the_projection() {
    for trial in 0..10 {
        let mut service = Service::new(seed(400) + trial, Seen::Kernels);
        service.clients = Some(16);
        service.run(10.0 * MINUTE);
        (service.prompt_scale, service.fault) = (2.2, Fault::Op(op("o_proj"), 0.15));
        service.run(5.0 * MINUTE);
        let incident = only(service.of_kind(Kind::Slower));
        assert_eq!(incident.op.as_deref(), Some("o_proj"));
        assert!((incident.change.unwrap() - 0.15).abs() < 0.03);
    }
}

/// Past 64 sequences with long contexts, the measured attention is far from linear.
#[test]
fn an_overload_raises_no_slower() {
    for trial in 0..40 {
        let mut service = Service::new(seed(700) + trial, Seen::Kernels);
        (service.rate, service.prompt_scale) = (0.3, 1.3);
        service.run(30.0 * MINUTE);
        service.rate = 0.5 + 0.2 * service.random.f64();
        service.run(HOUR);
        assert_none(&service.of_kind(Kind::Slower));
    }
}

/// Under these seeds, the overloaded steps are judged, and seem slower than they are.
#[test]
fn an_overload_does_not_keep_the_incident_of_a_mended_op_open() {
    for seed in [902, 917] {
        let mut service = Service::new(seed, Seen::Kernels);
        (service.rate, service.prompt_scale) = (0.45, 1.35);
        service.run(30.0 * MINUTE);
        (service.rate, service.fault) = (0.7, Fault::Op(op("o_proj"), 0.08));
        service.run(10.0 * MINUTE);
        service.fault = Fault::None;
        service.run(10.0 * MINUTE);
        assert!(only(service.of_kind(Kind::Slower)).end.is_some());
    }
}

#[test]
fn more_clients_and_longer_prompts_are_load() {
    for (clients, prompt_scale, causes) in [
        (64, 0.3, ["batch_size", "prefills"]),
        (8, 4.0, ["context_length", "prefills"]),
    ] {
        let mut service = Service::new(seed(5), Seen::Kernels);
        (service.clients, service.prompt_scale) = (Some(8), 0.3);
        service.run(10.0 * MINUTE);
        (service.clients, service.prompt_scale) = (Some(clients), prompt_scale);
        service.run(20.0 * MINUTE);
        (service.clients, service.prompt_scale) = (Some(8), 0.3);
        service.run(5.0 * MINUTE);
        let incident = only(service.incidents());
        assert_eq!(incident.kind, Kind::Load);
        assert!(causes.contains(&incident.cause.as_deref().unwrap()));
        assert!((incident.start - START - 10.0 * MINUTE).abs() < MINUTE);
        assert!((incident.end.unwrap() - START - 30.0 * MINUTE).abs() < MINUTE);
    }
}

#[test]
fn preemption_a_colder_cache_and_fewer_accepted_drafts_are_waste() {
    type Change = fn(&mut engine::Settings);
    let cases: [(Change, Change, &str); 3] = [
        (
            |of| of.cache_hits = 0.8,
            |of| of.cache_hits = 0.1,
            "cache_misses",
        ),
        (
            |of| of.acceptance = Some(0.8),
            |of| of.acceptance = Some(0.4),
            "accepted_drafts",
        ),
        (|_| {}, |of| of.kv_tokens = 9000, "preemption"),
    ];
    let trials = (0..10).flat_map(|trial| cases.map(|case| (trial, case)));
    for (trial, (healthy, wasteful, cause)) in trials {
        let mut service = Service::new(seed(600) + trial, Seen::Kernels);
        service.clients = Some(24);
        if cause == "preemption" {
            service.prompt_scale = 0.03;
            service.clients = Some(64);
        }
        healthy(&mut service.engine.settings);
        service.run(10.0 * MINUTE);
        wasteful(&mut service.engine.settings);
        service.run(6.0 * MINUTE);
        assert_none(&service.of_kind(Kind::Slower));
        let incident = only(service.of_kind(Kind::Waste));
        assert_eq!(incident.cause.as_deref(), Some(cause));
        let parts = incident.token_latency.unwrap();
        let sum: f64 = parts.parts.iter().map(|part| part.seconds).sum();
        assert!((parts.before + sum - parts.after).abs() < 1e-9);
        assert!(incident.change.unwrap() > 0.06, "{}", incident.verdict);
    }
}

#[test]
fn short_prompts_that_miss_the_cache_are_no_waste_after_long_ones_that_hit_it() {
    let mut service = Service::new(seed(14), Seen::Kernels);
    (service.clients, service.prompt_scale) = (Some(48), 2.0);
    service.engine.settings.cache_hits = 0.8;
    service.run(10.0 * MINUTE);
    (service.prompt_scale, service.engine.settings.cache_hits) = (0.3, 0.0);
    service.run(10.0 * MINUTE);
    assert_none(&service.of_kind(Kind::Waste));
}

#[test]
fn a_queue_that_delays_only_first_tokens_is_load() {
    let mut service = Service::new(seed(7), Seen::Kernels);
    service.clients = Some(corpus::MAX_SEQUENCES);
    service.prompt_scale = 0.1;
    service.run(10.0 * MINUTE);
    service.clients = Some(corpus::MAX_SEQUENCES + 100);
    service.run(4.0 * MINUTE);
    let incident = only(service.incidents());
    let told = (incident.kind, incident.signal, incident.cause.as_deref());
    assert_eq!(told, (Kind::Load, Signal::TimeToFirstToken, Some("queue")));
}

#[test]
fn a_slower_version_is_named_within_minutes_of_the_restart_and_a_sound_one_is_not() {
    let mut service = Service::new(seed(8), Seen::Modules);
    service.run(15.0 * MINUTE);
    service.restart("2");
    service.run(10.0 * MINUTE);
    service.restart("3");
    service.fault = Fault::Op(op("down_proj"), 0.14);
    service.run(3.0 * MINUTE);
    let incident = only(service.of_kind(Kind::Slower));
    let named = [&incident.previous_version, &incident.op].map(|name| name.as_deref());
    assert_eq!(named, [Some("2"), Some("down_proj")]);
    assert!(incident.verdict.starts_with("Version 3 is 1"));
}

#[test]
fn a_version_is_not_blamed_for_a_slowdown_that_began_before_it_or_after_its_start() {
    let mut service = Service::new(seed(9), Seen::Kernels);
    service.run(15.0 * MINUTE);
    service.restart("2");
    service.run(5.0 * MINUTE);
    service.fault = Fault::All(0.2);
    service.run(5.0 * MINUTE);
    service.restart("3");
    service.run(5.0 * MINUTE);
    let incidents = service.of_kind(Kind::Slower);
    let blamed = Vec::from_iter(incidents.iter().map(|of| of.previous_version.as_deref()));
    assert_eq!(blamed, [None, None], "{}", in_full(&incidents));
}

#[test]
fn a_slowdown_is_normal_after_a_day_and_no_sooner() {
    let mut service = Service::new(seed(10), Seen::Kernels);
    service.rate = 0.15;
    service.run(HOUR);
    service.fault = Fault::Op(op("qkv_proj"), 0.12);
    service.run(23.0 * HOUR);
    assert_eq!(only(service.of_kind(Kind::Slower)).end, None);
    service.run(3.0 * HOUR);
    let incident = only(service.of_kind(Kind::Slower));
    assert!(incident.accepted && (incident.end.unwrap() - incident.start - DAY).abs() < 0.5 * HOUR);

    service.fault = Fault::Op(op("qkv_proj"), 1.12 * 1.1 - 1.0);
    service.run(3.0 * MINUTE);
    let next = only(service.of_kind(Kind::Slower).split_off(1));
    assert!((next.change.unwrap() - 0.1).abs() < 0.03);
}

#[test]
fn a_speed_up_is_adopted_so_that_losing_it_is_a_slowdown() {
    let mut service = Service::new(seed(11), Seen::Kernels);
    service.run(HOUR);
    service.fault = Fault::All(-0.15);
    service.run(20.0 * MINUTE);
    assert_none(&service.of_kind(Kind::Slower));
    service.fault = Fault::None;
    service.run(3.0 * MINUTE);
    let incident = only(service.of_kind(Kind::Slower));
    assert!((incident.change.unwrap() - 0.15 / 0.85).abs() < 0.04);
}

#[test]
fn a_creep_of_1_percent_a_day_is_caught_within_a_week() {
    let mut service = Service::new(seed(12), Seen::Kernels);
    while service.of_kind(Kind::Slower).is_empty() && service.now < START + 7.0 * DAY {
        run_days(&mut service, 0.1, |service| {
            service.fault = Fault::Op(op("down_proj"), 0.01 * (service.now - START) / DAY);
        });
    }
    let incident = service.of_kind(Kind::Slower).remove(0);
    let days = (incident.noticed - START) / DAY;
    println!("after {days:.1} days: {incident}");
    assert!(days > 2.0 && incident.op.as_deref() == Some("down_proj"));
}

#[test]
fn a_jittery_machine_raises_no_slower_once_it_is_known_and_still_shows_a_large_one() {
    let mut false_alarms = Vec::new();
    for trial in 0..10 {
        let mut service = Service::new(seed(500) + trial, Seen::Kernels);
        (service.clients, service.wander) = (Some(4), 0.06);
        service.run(6.0 * HOUR);
        false_alarms.extend(service.of_kind(Kind::Slower));
        let start = service.now;
        service.fault = Fault::All(0.6);
        service.run(5.0 * MINUTE);
        assert!(
            service
                .of_kind(Kind::Slower)
                .iter()
                .any(|of| of.noticed > start)
        );
    }
    // A machine that was calm for its first minutes cannot be told from one that then got slower.
    assert!(false_alarms.len() <= 1, "{}", in_full(&false_alarms));
    false_alarms.retain(|of| of.noticed > START + 30.0 * MINUTE);
    assert_none(&false_alarms);
}

#[test]
fn noise_that_passes_with_each_tick_does_not_hide_10_percent_even_at_a_restart() {
    for trial in 0..40 {
        let mut service = Service::new(seed(800) + trial, Seen::Kernels);
        (service.rate, service.flutter) = (0.3, 0.01);
        service.run(10.0 * MINUTE);
        if trial % 2 == 0 {
            service.restart("2");
        }
        service.fault = Fault::All(0.1);
        service.run(3.0 * MINUTE);
        let incident = only(service.of_kind(Kind::Slower));
        assert!((incident.change.unwrap() - 0.1).abs() < 0.03);
    }
}

/// Its clients went from 1 to 24, while the machine's own speed drifted by a fifth.
#[test]
fn recorded_steps_of_vllm_on_a_cpu_raise_no_slower_until_they_are_slowed() {
    for (factor, expected) in [(1.0, 0), (2.0, 1)] {
        let (mut judge, mut later) = (StepLogJudge::default(), 0.0);
        let rows = corpus::rows("vllm_cpu_steps.csv");
        for is_repeat in [false, true] {
            for row in &rows {
                let [start, seconds] = [0, 1].map(|at| row[at].parse::<f64>().unwrap());
                let [a, b, c, d, e] = [2, 3, 4, 5, 6].map(|at| row[at].parse().unwrap());
                let shape = StepShape::default().with_prefill(a, b, c).with_decode(d, e);
                let longer = if is_repeat { factor * seconds } else { seconds };
                judge
                    .add(("vllm", None), start + later, longer, shape)
                    .unwrap();
                later += longer - seconds;
            }
            later += 640.0;
        }
        let mut all = judge.finish();
        println!("{all}");
        all.incidents.retain(|of| of.kind == Kind::Slower);
        assert_eq!(all.incidents.len(), expected, "{all}");
    }
}
