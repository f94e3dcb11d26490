//! The parts of a step in a report, from totals whose answers can be worked out by hand.

use std::time::{Duration, UNIX_EPOCH};

use inferometer_analysis::report::{Breakdown, Layer, Report};
use inferometer_analysis::{breakdown, comparison};
use inferometer_model::window::{Checkpoint, Window};
use inferometer_model::{
    BatchClass, Call, Clock, Counter, Event, EventType, Gauge, Gpu, Latency, OpKey, Operation,
    Phase, SchedulerCount, ShapeField, StepShape, TokenType, Totals,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

const MS: Duration = Duration::from_millis(1);

fn record(totals: &mut Totals, events: &[Vec<Event>]) {
    for event in events.iter().flatten() {
        totals.record(event, UNIX_EPOCH);
    }
}

fn report(events: &[Vec<Event>]) -> Report {
    let mut totals = Totals::default();
    record(&mut totals, events);
    Report::new(&totals, Some(Duration::from_secs(2)))
}

/// The window that holds `events`, in a service that had counted `earlier` before.
fn window_after(earlier: &[Vec<Event>], events: &[Vec<Event>]) -> Window {
    let mut totals = Totals::default();
    record(&mut totals, earlier);
    let checkpoint = Checkpoint::of(&totals);
    record(&mut totals, events);
    Window::since(&checkpoint, &totals, Some(Duration::from_secs(2)))
}

/// The decode steps of the workers that use `gpu`, and their total time.
fn steps_on(gpu: u32, steps: u64, ms: u64) -> Vec<Event> {
    let device = || Gpu::Index(gpu).into();
    vec![
        Event::Count(Counter::GpuSteps(device(), Phase::Decode), steps),
        Event::Count(
            Counter::GpuStepNanos(device(), Phase::Decode),
            ms * 1_000_000,
        ),
    ]
}

fn steps(count: usize, phase: Phase, ms: u32) -> Vec<Event> {
    vec![Event::Latency(Latency::Step(phase, BatchClass::One), (MS * ms).into()); count]
}

fn calls(count: usize, mut key: OpKey, phase: Phase, ms: u32) -> Vec<Event> {
    let mut call = Call::new(MS * ms);
    (key.phase, call.self_time) = (phase, Some(MS * ms));
    vec![Event::Op(key, call); count]
}

fn op(name: &str) -> OpKey {
    OpKey::new(name, EventType::Op, Gpu::None)
}

fn module(name: &str) -> OpKey {
    OpKey::new(name, EventType::Module, Gpu::None)
}

fn kernel(name: &str, gpu: u32) -> OpKey {
    let mut key = OpKey::new(name, EventType::Kernel, Gpu::Index(gpu));
    key.clock = Clock::Device;
    key
}

/// A span has no phase and no self time.
fn span(name: &str, ms: u32) -> Vec<Event> {
    vec![Event::Op(op(name), Call::new(MS * ms))]
}

fn count(counter: Counter, count: u64) -> Vec<Event> {
    vec![Event::Count(counter, count)]
}

/// Twenty decode steps of 50 ms, two of them sampled, from an engine whose spans are on too.
fn engine() -> Vec<Vec<Event>> {
    vec![
        steps(20, Phase::Decode, 50),
        calls(20, op("forward"), Phase::Decode, 40),
        calls(20, op("output"), Phase::Decode, 4),
        calls(6, module("down_proj"), Phase::Decode, 10),
        count(Counter::SampledSteps(EventType::Module, Phase::Decode), 2),
        count(Counter::Tokens(TokenType::Output), 40),
        span("llm_request", 900),
        span("Load model", 7000),
    ]
}

/// Each part's name, whole microseconds and whole percent.
fn parts(breakdown: &Breakdown) -> Vec<String> {
    let parts = breakdown.parts.iter();
    let line = |op: &str, seconds: f64, share: f64| {
        format!("{op} {:.0} {:.0}%", seconds * 1e6, share * 100.0)
    };
    Vec::from_iter(parts.map(|part| line(&part.op, part.seconds, part.share.unwrap())))
}

/// The step, its time in no part, and the overlap, in whole microseconds.
fn rest(breakdown: &Breakdown) -> [f64; 3] {
    let rest = breakdown.rest;
    [
        rest.step_seconds,
        rest.unattributed_seconds,
        rest.overlap_seconds,
    ]
    .map(|seconds| (seconds * 1e6).round())
}

/// The lines from `title` to the next blank one, with single spaces.
fn table(text: &str, title: &str) -> Vec<String> {
    let lines = text.lines().skip_while(|line| !line.starts_with(title));
    let lines = lines.take_while(|line| !line.is_empty());
    Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
}

#[test]
fn shares_are_of_the_step_and_a_row_holds_the_rest() {
    assert_eq!(
        table(&report(&engine()).to_string(), "Host time per decode step"),
        [
            "Host time per decode step share self calls",
            "forward 80.0% 40.0 ms 1",
            "output 8.0% 4.00 ms 1",
            "(not attributed) 12.0% 6.00 ms",
            "(whole decode step) 100.0% 50.0 ms",
        ]
    );
}

#[test]
fn the_json_has_each_layer_with_its_rest() {
    let json = serde_json::to_value(report(&engine())).unwrap();
    let [of_step, of_model] = [0, 1].map(|at| &json["time_per_step"][at]);
    let head = |of: &serde_json::Value| json!([of["phase"], of["layer"], of["clock"], of["steps"]]);
    assert_eq!(head(of_step), json!(["decode", "step", "host", 20]));
    assert_eq!(head(of_model), json!(["decode", "model", "host", 2]));
    assert_eq!(of_step["parts"][0]["op"], "forward");
    assert_eq!(of_step["step_seconds"], 0.05);
    assert_eq!(of_step["overlap_seconds"], 0.0);
    assert!((of_step["unattributed_seconds"].as_f64().unwrap() - 0.006).abs() < 1e-12);
}

#[test]
fn modules_are_a_layer_of_their_own_and_are_divided_by_the_sampled_steps() {
    let report = report(&engine());
    let model = &report.time_per_step[1];
    assert_eq!(model.layer, Layer::Model);
    assert_eq!(parts(model), ["down_proj 30000 60%"]);
    assert_eq!(model.parts[0].calls, 3.0);

    let row = report.ops.iter().find(|row| &*row.labels.op == "down_proj");
    assert_eq!(row.unwrap().seconds_per_step, Some(0.03));
    assert_eq!(row.unwrap().duration.count, 6);
    let text = report.to_string();
    assert_eq!(text.matches("down_proj").count(), 1, "{text}");
    assert!(text.contains("the mean of 2 sampled steps"), "{text}");
}

#[test]
fn modules_whose_sampled_steps_are_not_known_have_only_totals() {
    let report = report(&[
        steps(20, Phase::Decode, 50),
        calls(6, module("down_proj"), Phase::Decode, 10),
    ]);
    assert_eq!(report.time_per_step, []);
    assert_eq!(report.ops[0].seconds_per_step, None);
    let totals = table(&report.to_string(), "Inside the model");
    assert!(totals[1].starts_with("down_proj module decode 60.0 ms"));
}

#[test]
fn time_per_token_holds_only_the_parts_of_steps() {
    let report = report(&engine());
    assert_eq!(
        table(&report.to_string(), "Host time per token")[1..],
        [
            "forward 80.0% 20.0 ms 0.5",
            "output 8.0% 2.00 ms 0.5",
            "(not attributed) 12.0% 3.00 ms",
            "(whole token) 100.0% 25.0 ms",
        ]
    );
    let names = report.time_per_token.iter().map(|row| &*row.labels.op);
    assert_eq!(Vec::from_iter(names), ["forward", "output"]);
}

#[test]
fn without_steps_nothing_is_ranked_as_part_of_a_token() {
    let tokens = count(Counter::Tokens(TokenType::Output), 40);
    let report = report(&[tokens, span("llm_request", 900), span("Load model", 7000)]);
    assert_eq!(report.time_per_token, []);
    assert!(!report.to_string().contains("per token"));
}

#[test]
fn requests_and_start_up_are_listed_outside_steps() {
    let text = report(&engine()).to_string();
    let outside = table(&text, "Host time outside steps");
    assert!(outside[1].starts_with("Load model") && outside[2].starts_with("llm_request"));
    for name in ["Load model", "llm_request"] {
        assert_eq!(text.matches(name).count(), 1, "{text}");
    }
}

#[test]
fn steps_without_a_phase_keep_their_ops_and_get_no_request_or_start_up() {
    let report = report(&[
        steps(10, Phase::None, 50),
        calls(10, op("forward"), Phase::None, 40),
        // These are known by their names, however short they are.
        span("llm_request", 30),
        span("decode Req", 30),
        span("Worker init", 30),
        // These are longer than any step.
        span("chat my-model", 400),
        calls(1, op("read_checkpoint"), Phase::None, 3000),
    ]);
    assert_eq!(parts(&report.time_per_step[0]), ["forward 40000 80%"]);
    let ranked = report.ops.iter().filter_map(|row| row.seconds_per_step);
    assert_eq!(Vec::from_iter(ranked), [0.04]);
}

#[test]
fn parts_that_exceed_the_step_are_said_to_overlap() {
    let report = report(&[
        steps(1, Phase::Decode, 50),
        calls(1, op("forward"), Phase::Decode, 60),
        calls(1, op("schedule"), Phase::Decode, 5),
    ]);
    assert_eq!(rest(&report.time_per_step[0]), [50_000.0, 0.0, 15_000.0]);
    assert_eq!(
        table(&report.to_string(), "Host time per decode step")[1..],
        [
            "forward 120.0% 60.0 ms 1",
            "schedule 10.0% 5.00 ms 1",
            "(whole decode step) 100.0% 50.0 ms",
            "- The rows exceed the decode step by 15.0 ms, because they overlap each other or the \
             next step.",
        ]
    );
}

#[test]
fn rows_for_which_there_is_no_room_still_count() {
    let text = format!("{:.1}", report(&engine()));
    assert_eq!(
        table(&text, "Host time per decode step")[1..4],
        [
            "forward 80.0% 40.0 ms 1",
            "… and 1 more 8.0% 4.00 ms",
            "(not attributed) 12.0% 6.00 ms",
        ]
    );
}

#[test]
fn each_clock_fills_the_step_by_itself_and_gpus_are_a_mean() {
    let report = report(&[
        steps(2, Phase::Decode, 50),
        calls(2, op("forward"), Phase::Decode, 45),
        calls(2, kernel("gemm", 0), Phase::Decode, 30),
        calls(2, kernel("gemm", 1), Phase::Decode, 40),
        count(Counter::Tokens(TokenType::Output), 4),
    ]);
    let per_token = table(&report.to_string(), "GPU time per token");
    assert_eq!(per_token[1], "gemm kernel 70.0% 17.5 ms 0.5");
    assert_eq!(per_token[4], "- This is the mean of 2 GPUs.");
    let [device, host] = &report.time_per_step[..] else {
        panic!("{report}");
    };
    assert_eq!(parts(device), ["gemm 35000 70%"]);
    assert_eq!((rest(device), device.gpus), ([5e4, 15e3, 0.0], Some(2)));
    assert_eq!(parts(host), ["forward 45000 90%"]);
}

#[test]
fn a_gpu_fills_only_the_steps_of_its_workers() {
    // Two replicas, of which the second makes one step in four, and a third that marks none.
    let report = report(&[
        steps(4, Phase::Decode, 50),
        calls(3, kernel("gemm", 0), Phase::Decode, 20),
        calls(1, kernel("gemm", 1), Phase::Decode, 40),
        calls(9, kernel("gemm", 2), Phase::Decode, 40),
        steps_on(0, 3, 150),
        steps_on(1, 1, 50),
        steps_on(2, 0, 0),
    ]);
    assert_eq!(parts(&report.time_per_step[0]), ["gemm 25000 50%"]);
}

#[test]
fn snapshots_a_report_and_an_explanation_divide_a_gpus_work_by_the_same_steps() {
    // A replica with one of four steps, and two workers that each run all of a scheduler's four.
    for (own_steps, expected) in [(1, 0.04), (8, 0.01)] {
        let events = [
            steps(4, Phase::Decode, 50),
            calls(8, kernel("gemm", 0), Phase::Decode, 5),
            steps_on(0, own_steps, 50 * own_steps),
        ];
        let (report, window) = (report(&events), window_after(&engine(), &events));
        let explained = |window: &Window| {
            let json = json!(comparison::explain(window, window, None).unwrap());
            let mut parts = json["parts"].as_array().unwrap().iter();
            let gemm = parts.find(|part| part["op"] == "gemm").unwrap();
            gemm["after_seconds_per_step"].as_f64().unwrap()
        };
        let found = [
            report.ops[0].seconds_per_step.unwrap(),
            report.time_per_step[0].parts[0].seconds,
            breakdown::break_down(&window.phases[&Phase::Decode])[0].parts[0].seconds,
            explained(&window),
            explained(&report.window("saved".into())),
        ];
        let is_expected = |seconds: &f64| (seconds - expected).abs() < 1e-12;
        assert!(found.iter().all(is_expected), "{own_steps}: {found:?}");
    }
}

#[test]
fn a_window_has_the_mean_shape_of_its_own_steps() {
    let decode = |sequences, context| shaped(StepShape::default().with_decode(sequences, context));
    let events = [decode(2, 100), decode(3, 300)];
    let of_snapshots = window_after(&[decode(64, 9000)], &events);
    for window in [of_snapshots, report(&events).window("saved".into())] {
        let shape = &window.phases[&Phase::Decode].mean_shape;
        assert_eq!(shape[&ShapeField::DecodeSequences], 2.5);
        assert_eq!(shape[&ShapeField::DecodeContext], 200.0);
    }
}

#[test]
fn a_report_saved_before_steps_were_split_prints_them_with_a_rest() {
    let saved: Report = serde_json::from_str(include_str!("data/report-v1.json")).unwrap();
    let rows = table(&saved.to_string(), "Host time per decode step");
    assert_eq!(rows[1], "matmul 64.0% 32.0 ms 0.5");
    assert_eq!(rows[3], "(not attributed) 20.0% 10.0 ms");
}

fn shaped(shape: StepShape) -> Vec<Event> {
    let phase = shape.phase();
    let sum = |(field, value): (_, u32)| Event::Count(Counter::Shape(phase, field), value.into());
    let sums = shape.fields().map(sum).collect();
    [
        steps(1, phase, 50),
        count(Counter::ShapedSteps(phase), 1),
        sums,
    ]
    .concat()
}

#[test]
fn the_mean_shape_is_of_the_steps_that_told_theirs() {
    let report = report(&[
        shaped(StepShape::default().with_prefill(1, 512, 0)),
        shaped(StepShape::default().with_decode(2, 100)),
        shaped(StepShape::default().with_decode(3, 300)),
        steps(7, Phase::Decode, 50),
    ]);
    assert_eq!(
        serde_json::to_value(&report).unwrap()["steps"][1]["mean_shape"],
        json!({"decode_sequences": 2.5, "decode_context": 200.0})
    );
    assert_eq!(
        table(&report.to_string(), "Mean shape")[1..],
        ["prefill step 1.0 512.0 0.0", "decode step 2.5 200.0"]
    );
}

#[test]
fn the_heading_tells_how_requests_ended_and_what_the_scheduler_counted() {
    let ended = |error: Option<&str>, count| {
        let key = Latency::Request(Operation::default(), error.map(Into::into));
        vec![Event::Latency(key, MS.into()); count]
    };
    let counted = |what, amount| count(Counter::Scheduler(what), amount);
    let report = report(&[
        ended(None, 5),
        ended(Some("engine_error"), 1),
        ended(Some("cancelled"), 2),
        counted(SchedulerCount::Preemptions, 0),
        counted(SchedulerCount::PrefixCacheQueried, 800),
        counted(SchedulerCount::PrefixCacheHit, 200),
        counted(SchedulerCount::Drafted, 50),
        counted(SchedulerCount::Accepted, 30),
        vec![Event::Level(Gauge::Waiting, 3.0)],
        vec![Event::Level(Gauge::KvCacheUsage, 0.125)],
    ]);
    assert_eq!(
        table(&report.to_string(), "inferometer report")[1..],
        [
            "8 requests, 1 failed, 2 cancelled",
            "0 preemptions, prefix cache hit rate 25.0%, 30 of 50 drafted tokens accepted (60.0%)",
            "at the end: 3 requests waiting, KV cache 12.5% full",
        ]
    );
}

#[test]
fn lengths_are_in_tokens() {
    let length = |tokens| {
        let key = Latency::Length(TokenType::Input);
        Event::Latency(key, Latency::of_tokens(tokens).into())
    };
    let report = report(&[[10, 20, 600].map(length).into()]);
    let prompts = report.prompt_length.unwrap();
    assert_eq!((prompts.min_tokens, prompts.max_tokens), (10, 600));
    let rows = table(&report.to_string(), "Length in tokens");
    assert!(rows[1].starts_with("prompt 3 210.0 10 "), "{rows:?}");
    assert_eq!(rows.len(), 2);
}

#[test]
fn load_that_was_not_measured_is_absent() {
    let never_asked = count(Counter::Scheduler(SchedulerCount::PrefixCacheQueried), 0);
    assert!(!report(&[never_asked]).to_string().contains("hit rate"));

    let report = report(&engine());
    let both = format!("{report}{}", serde_json::to_string(&report).unwrap());
    for absent in ["shape", "ength", "scheduler", "cache", "preempt", "waiting"] {
        assert!(!both.contains(absent), "{absent} in {both}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_rows_of_every_layer_sum_to_the_step(
        lengths in prop::collection::vec(1..200u32, 1..8),
        ops in prop::collection::vec((0..4u32, "[a-e]", 1..20usize, 0..30u32), 1..12),
    ) {
        let mut events = Vec::from_iter(lengths.iter().map(|&ms| steps(1, Phase::Decode, ms)));
        events.push(count(Counter::SampledSteps(EventType::Module, Phase::Decode), 1));
        events.push(span("llm_request", 5000));
        let mut milliseconds = [0.0; 4];
        for (kind, name, count, ms) in &ops {
            let key = [op(name), module(name), kernel(name, 0), kernel(name, 1)];
            events.push(calls(*count, key[*kind as usize].clone(), Phase::Decode, *ms));
            milliseconds[*kind as usize] += *count as f64 * f64::from(*ms);
        }
        let has = |kind| ops.iter().any(|op| op.0 == kind);
        let gpus = [2, 3].into_iter().filter(|&kind| has(kind)).count();
        let count = lengths.len() as f64;
        let step = f64::from(lengths.iter().sum::<u32>()) / count / 1e3;

        let breakdowns = report(&events).time_per_step;
        let layers = [has(0), has(1), gpus > 0].into_iter().filter(|&has| has).count();
        prop_assert_eq!(breakdowns.len(), layers);
        for of in breakdowns {
            let expected = match (of.layer, of.clock) {
                (Layer::Model, _) => milliseconds[1],
                (_, Clock::Host) => milliseconds[0] / count,
                _ => (milliseconds[2] + milliseconds[3]) / count / gpus as f64,
            } / 1e3;
            let seconds: f64 = of.parts.iter().map(|part| part.seconds).sum();
            let shares: f64 = of.parts.iter().filter_map(|part| part.share).sum();
            let (rest, overlap) = (of.rest.unattributed_seconds, of.rest.overlap_seconds);
            prop_assert!((seconds - expected).abs() < 1e-9);
            prop_assert!((seconds + rest - overlap - step).abs() < 1e-9);
            prop_assert!((shares - expected / step).abs() < 1e-9);
            prop_assert_eq!(rest.min(overlap), 0.0);
        }
    }
}
