use std::time::{Duration, SystemTime};

use inferometer_model::slow_step::{SlowStep, StepEvent};
use inferometer_model::{
    BatchClass, Call, CaptureState, Clock, Counter, Device, Event, EventType, Gauge, Gpu, Identity,
    Latency, OpKey, Phase, Reading, StepShape, TimedStep, TokenType, catalogue,
};
use serde_json::{Value, json};

use super::*;
use crate::store::slow_steps::receive;

const MS: Duration = Duration::from_millis(1);

/// A store whose clock the test moves.
struct Scene {
    store: Store,
    now: SystemTime,
}

fn chat() -> Identity {
    Identity::default().with_service("chat")
}

impl Scene {
    fn new() -> Self {
        Self {
            store: Store::default(),
            now: SystemTime::now(),
        }
    }

    fn send(&self, events: impl IntoIterator<Item = Event>) {
        self.store.record(&chat(), events, self.now);
    }

    fn tick(&mut self) {
        self.now += Duration::from_secs(10);
        self.store.tick(self.now);
    }

    fn ask(&self, question: Value) -> Value {
        let mut snapshot = self.store.current();
        snapshot.taken = self.now + MS;
        let question: Question = serde_json::from_value(question).unwrap();
        question.answer(&self.store, &snapshot, Intake::default())
    }

    fn service(&self) -> Value {
        self.ask(json!({}))["service"].take()
    }

    fn tables(&self) -> Value {
        self.service()["span"]["phases"][0]["tables"].take()
    }

    /// An engine whose `softmax` grows with its batch, and whose `down_proj` does not.
    fn decode(&mut self, ticks: u32, batch: u32, down_proj: u32) {
        for _ in 0..ticks {
            for number in 0..100 {
                // A tenth of the steps have the other batch size, so that both are familiar.
                let batch = if number % 10 == 0 { 9 - batch } else { batch };
                let (softmax, down_proj) = ((20 + batch) * MS, down_proj * MS);
                let shape = StepShape::default().with_decode(batch, 100 * batch);
                let gap = Event::Latency(Latency::InterToken, (softmax + down_proj).into());
                self.send(vec![gap; batch as usize]);
                self.send([
                    Event::Step(TimedStep::new(shape, softmax + down_proj)),
                    Event::Latency(
                        Latency::Step(Phase::Decode, BatchClass::of(batch)),
                        (softmax + down_proj).into(),
                    ),
                    Event::Count(Counter::Sequences(Phase::Decode), batch.into()),
                    on_host("softmax", EventType::Op, Phase::Decode, softmax),
                    on_host("down_proj", EventType::Op, Phase::Decode, down_proj),
                ]);
            }
            self.tick();
        }
    }
}

fn tokens(count: u64) -> Event {
    Event::Count(Counter::Tokens(TokenType::Output), count)
}

fn step() -> Event {
    let key = Latency::Step(Phase::Decode, BatchClass::One);
    Event::Latency(key, (20 * MS).into())
}

fn op(name: &str, clock: Clock, time: Duration) -> Event {
    let mut key = OpKey::new(name, EventType::Kernel, Gpu::Index(0));
    (key.clock, key.phase) = (clock, Phase::Decode);
    Event::Op(key, Call::new(time))
}

fn on_host(name: &str, event_type: EventType, phase: Phase, time: Duration) -> Event {
    let mut key = OpKey::new(name, event_type, Gpu::None);
    let mut call = Call::new(time);
    (key.phase, call.self_time) = (phase, Some(time));
    Event::Op(key, call)
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, tolerance: f64) {
    let error = found.as_f64().unwrap_or(f64::NAN) / expected - 1.0;
    assert!(error.abs() <= tolerance, "{found} is not {expected}");
}

#[test]
fn a_slowed_op_leads_the_verdict_the_table_and_the_waterfall_and_stays_in_the_past() {
    let mut scene = Scene::new();
    scene.decode(9, 1, 4);
    assert_eq!(
        scene.service()["verdict"],
        json!({"state": "learning", "progress": 0.5})
    );
    scene.decode(40, 1, 4);
    assert_eq!(scene.service()["verdict"]["state"], "healthy");
    scene.decode(4, 1, 12);
    assert_eq!(scene.service()["verdict"]["state"], "suspect");
    scene.decode(14, 1, 12);

    let slow = scene.service();
    assert!(
        slow["verdict"]["text"]
            .as_str()
            .unwrap()
            .contains("`down_proj`")
    );
    let present = |key: &str| slow["present"][key].as_f64().unwrap();
    assert_near(
        &json!(present("latency") - present("expected")),
        0.008,
        0.02,
    );
    let first = &slow["span"]["phases"][0]["tables"][0]["ops"][0];
    assert_eq!(first["op"], "down_proj");
    assert_near(&first["change"], 0.008, 0.02);
    let waterfall = &slow["waterfalls"][0];
    let bars = waterfall["bars"].as_array().unwrap();
    assert_eq!(bars.last().unwrap()["name"], "down_proj");
    assert_near(&bars.last().unwrap()["seconds"], 0.008, 0.02);
    let sum: f64 = bars
        .iter()
        .map(|bar| bar["seconds"].as_f64().unwrap())
        .sum();
    assert_near(
        &waterfall["after"],
        waterfall["before"].as_f64().unwrap() + sum,
        1e-9,
    );
    assert_near(&slow["batch_costs"][1]["before"], 0.032, 0.01);
    assert_near(&slow["batch_costs"][1]["now"], 0.040, 0.01);

    scene.decode(60, 1, 4);
    let later = scene.service();
    assert_eq!(later["verdict"]["state"], "healthy");
    let past = scene.ask(json!({"incident": later["incidents"][0]["id"]}))["service"].take();
    let first = &past["span"]["phases"][0]["tables"][0]["ops"][0];
    assert_near(&first["change"], 0.008, 0.02);
}

#[test]
fn more_load_moves_the_expected_latency_too_and_changes_no_op() {
    let mut scene = Scene::new();
    scene.decode(20, 1, 4);
    scene.decode(20, 8, 4);
    scene.decode(20, 1, 4);
    let from = crate::store::judging::unix_seconds(scene.now);
    scene.decode(6, 8, 4);
    let service = scene.ask(json!({"from": from, "to": from + 60.0}))["service"].take();
    assert_near(
        &service["present"]["expected"],
        service["present"]["latency"].as_f64().unwrap(),
        0.01,
    );
    let table = &service["span"]["phases"][0]["tables"][0];
    assert_eq!(table["against"], "baseline");
    for op in table["ops"].as_array().unwrap() {
        assert!(op["change"].as_f64().unwrap().abs() < 1e-4, "{op}");
    }
}

#[test]
fn an_op_too_small_to_be_learnt_has_no_change() {
    let mut scene = Scene::new();
    for tick in 0..58 {
        // It is a five-hundredth of the steps in only one tick of eight.
        let norm = if tick % 8 == 0 { 6 * MS } else { 4 * MS };
        scene.send([on_host("norm", EventType::Op, Phase::Decode, norm)]);
        scene.decode(1, 1, if tick < 40 { 4 } else { 12 });
    }
    let service = scene.service();
    let changed = |ops: &Value, change: &str| {
        let ops = ops.as_array().unwrap().iter();
        let known = ops.filter(|op| !op[change].is_null());
        Vec::from_iter(known.map(|op| op["op"].as_str().unwrap().to_owned()))
    };
    let table = &service["span"]["phases"][0]["tables"][0]["ops"];
    assert_eq!(changed(table, "seconds"), ["down_proj", "softmax", "norm"]);
    assert_eq!(changed(table, "change"), ["down_proj", "softmax"]);
    assert_eq!(
        changed(&service["incident"]["ops"], "change_seconds"),
        ["down_proj", "softmax"]
    );
}

#[test]
fn time_per_step_keeps_the_clocks_apart_and_gives_the_device_first() {
    let scene = Scene::new();
    for _ in 0..4 {
        let gemm = op("gemm", Clock::Device, 3 * MS);
        scene.send([step(), gemm.clone(), gemm]);
        scene.send([
            op("gemm", Clock::Host, MS),
            op("norm", Clock::Device, 2 * MS),
        ]);
    }

    let tables = scene.tables();
    let gemm = &tables[0]["ops"][0];
    assert_eq!(tables[0]["clock"], "device");
    assert_eq!((&gemm["op"], &gemm["calls"]), (&json!("gemm"), &json!(2.0)));
    assert_near(&gemm["seconds"], 0.006, 1e-6);
    assert_near(&gemm["share"], 0.3, 1e-6);
    assert_near(&tables[0]["unattributed"]["seconds"], 0.012, 1e-6);
    assert_near(&tables[1]["ops"][0]["seconds"], 0.001, 1e-6);
}

#[test]
fn time_per_step_is_the_mean_gpus_whether_one_worker_drives_them_or_four() {
    for steps in [1, 4] {
        let scene = Scene::new();
        scene.send(vec![step(); steps]);
        for index in 0..4 {
            let gpu = || Device::from(Gpu::Index(index));
            let mut gemm = op("gemm", Clock::Device, 2 * index * MS);
            *gemm.device_mut().unwrap() = gpu();
            let fed = Event::Count(Counter::GpuSteps(gpu(), Phase::Decode), 1);
            let time = Counter::GpuStepNanos(gpu(), Phase::Decode);
            scene.send([gemm, fed, Event::Count(time, 20_000_000)]);
        }
        let answer = scene.ask(json!({"by_gpu": true}));
        let device = &answer["service"]["span"]["phases"][0]["tables"][0];
        assert_near(&device["ops"][0]["seconds"], 0.003, 1e-6);
        assert_near(&device["ops"][0]["gpus"][3][1]["seconds"], 0.006, 1e-6);
        assert_near(&device["unattributed"]["share"], 0.85, 1e-6);
        assert_eq!(device["gpus"], 4);
    }
}

#[test]
fn modules_have_a_table_of_their_own_and_are_divided_by_the_sampled_steps() {
    let scene = Scene::new();
    for _ in 0..8 {
        scene.send([
            step(),
            on_host("forward", EventType::Op, Phase::Decode, 16 * MS),
        ]);
    }
    let sampled = Event::Count(Counter::SampledSteps(EventType::Module, Phase::Decode), 1);
    scene.send([
        sampled,
        on_host("attn", EventType::Module, Phase::Decode, 5 * MS),
    ]);

    let tables = scene.tables();
    assert_eq!(tables[0]["ops"].as_array().unwrap().len(), 1);
    assert_near(&tables[0]["unattributed"]["share"], 0.2, 1e-6);
    assert_eq!(tables[1]["layer"], "model");
    assert_eq!(tables[1]["sampled_steps"], 1);
    assert_near(&tables[1]["ops"][0]["share"], 0.25, 1e-6);
}

#[test]
fn steps_without_a_phase_keep_their_ops_and_get_no_request_or_start_up() {
    let scene = Scene::new();
    let step = Latency::Step(Phase::None, BatchClass::One);
    scene.send([Event::Latency(step, (20 * MS).into())]);
    for (name, ms) in [("forward", 16), ("llm_request", 19), ("warm_up", 4000)] {
        scene.send([on_host(name, EventType::Op, Phase::None, ms * MS)]);
    }

    let ops = &scene.tables()[0]["ops"];
    assert_eq!(ops.as_array().unwrap().len(), 1);
    assert_eq!(ops[0]["op"], "forward");
}

#[test]
fn a_copy_that_both_clocks_saw_counts_once_and_copies_can_be_split_by_gpu() {
    let upload = |gpu, clock, bytes| {
        let mut key = OpKey::new("upload", EventType::H2d, Gpu::Index(gpu));
        let mut call = Call::new(MS);
        (key.clock, call.bytes) = (clock, Some(bytes));
        Event::Op(key, call)
    };
    let scene = Scene::new();
    scene.send([Clock::Host, Clock::Device].map(|clock| upload(0, clock, 3000)));
    scene.send([upload(1, Clock::Host, 1000)]);

    let rows = |by_gpu| {
        scene.ask(json!({"by_gpu": by_gpu}))["service"]["span"]["transfers"]["rows"].take()
    };
    assert_eq!(rows(false)[0]["bytes"], 4000.0);
    assert_near(&rows(false)[0]["bandwidth"], 2e6, 1e-6);
    assert_eq!(
        json!([rows(true)[1]["gpu"], rows(true)[1]["bytes"]]),
        json!(["1", 1000.0])
    );
}

#[test]
fn five_thousand_ops_give_a_small_answer_that_still_adds_up_and_any_can_be_found() {
    let scene = Scene::new();
    let ops = (0..5000).map(|number| op(&format!("op{number}"), Clock::Device, MS));
    scene.send(ops.chain([step()]));

    assert!(scene.ask(json!({})).to_string().len() < 5000);
    let table = &scene.tables()[0];
    assert_eq!(table["others"]["ops"], 4988);
    assert_near(&table["others"]["seconds"], 4.988, 1e-6);
    assert_near(&table["overlap"]["seconds"], 4.98, 1e-6);
    assert_eq!(table["unattributed"], Value::Null);
    assert!(
        scene
            .ask(json!({"search": " OP4999"}))
            .to_string()
            .contains("op4999")
    );
}

#[test]
fn the_page_opens_on_a_service_that_works_and_a_dead_one_leads_to_its_successor() {
    let mut scene = Scene::new();
    let [old, new, other] = [
        chat().with_version("1"),
        chat().with_version("2"),
        chat().with_model("m"),
    ];
    let ops = ["a", "b", "c"].map(|name| op(name, Clock::Host, MS));
    scene.store.record(&old, &ops, scene.now);
    scene.tick();
    scene.tick();
    scene.store.record(&new, &ops[..2], scene.now);
    scene.store.record(&other, &ops[..1], scene.now + MS);

    assert_eq!(scene.service()["id"], services::id(&new));
    let dead = scene.ask(json!({"service": services::id(&old)}))["service"].take();
    assert_eq!(dead["state"], "silent");
    assert_eq!(dead["successor"]["id"], services::id(&new));
    assert_eq!(scene.ask(json!({"service": "0"}))["service"], Value::Null);
}

#[test]
fn a_service_lists_its_own_slow_steps_and_counts_those_that_it_does_not() {
    let scene = Scene::new();
    let step = |id| SlowStep {
        id,
        ..SlowStep::default()
    };
    receive(&scene.store, &chat().with_version("2"), step(1000));
    (1..=40).for_each(|id| receive(&scene.store, &chat(), step(id)));

    let slow =
        |of| scene.ask(json!({"service": services::id(&of)}))["service"]["slow_steps"].take();
    assert_eq!(
        slow(chat().with_version("2"))["steps"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let own = slow(chat());
    let count = |key: &str| own[key].as_u64().unwrap();
    assert_eq!(own["steps"].as_array().unwrap().len(), 6);
    assert_eq!(6 + count("unlisted") + count("not_kept"), 40);
}

#[test]
fn a_timeline_puts_an_event_below_the_one_around_it() {
    let event = |name: &str, start: u64, end| StepEvent {
        name: name.into(),
        op: None,
        thread: None,
        end_unix_nanos: end,
        duration_nanos: end - start,
    };
    let timeline = slow_steps::timeline(&SlowStep {
        events: vec![
            event("inner", 0, 4),
            event("outer", 0, 6),
            event("next", 6, 9),
        ],
        left_out: 7,
        ..SlowStep::default()
    });
    let bars = timeline["bars"].as_array().unwrap().iter();
    let lanes = Value::from_iter(bars.map(|bar| json!([bar["name"], bar["lane"]])));
    assert_eq!(lanes, json!([["outer", 0], ["inner", 1], ["next", 0]]));
    assert_eq!(timeline["left_out"], 7);
}

#[test]
fn busy_time_meets_its_gpu_by_uuid_and_a_missing_reading_stays_absent() {
    let mut scene = Scene::new();
    scene.store.add_health(|| {
        let reading = |index: &str, celsius| {
            Reading::new(&catalogue::CARD_TEMPERATURE, SystemTime::now(), celsius)
                .with("gpu", index)
                .with("gpu_uuid", format!("GPU-{index}"))
                .with("hw.id", index)
        };
        vec![reading("0", 40.0), reading("1", 70.0), reading("1", 61.0)]
    });
    for _ in 0..5 {
        let device = Device::new(Gpu::Index(0), Some("GPU-1".into()));
        scene.send([Event::Count(Counter::BusyNanos(device), 8_000_000_000)]);
        scene.tick();
    }

    let gpus = scene.ask(json!({}))["gpus"].take();
    assert_near(&gpus[1]["busy"], 0.8, 1e-3);
    let shown = |at: usize| json!([gpus[at]["celsius"], gpus[at]["watts"]]);
    assert_eq!(
        json!([gpus[0]["busy"], shown(0), shown(1)]),
        json!([null, [40.0, null], [70.0, null]])
    );
}

#[test]
fn sampled_kernels_and_busy_time_are_divided_by_the_sampled_time() {
    let mut scene = Scene::new();
    let gpu = || Device::from(Gpu::Index(0));
    scene.send([
        Event::Level(Gauge::Capture(CaptureState::Sampled), 2.0),
        Event::Level(Gauge::CaptureDuty, 0.02),
        Event::Count(Counter::GpuSampledNanos(gpu()), 200_000_000),
        Event::Count(Counter::BusyNanos(gpu()), 150_000_000),
        op("gemm", Clock::Device, 30 * MS),
        tokens(1),
    ]);
    scene.send(vec![step(); 100]);
    scene.tick();

    assert_eq!(
        scene.service()["capture"],
        "GPU capture: 2 sampled, duty 2.00%"
    );
    assert_near(&scene.tables()[0]["ops"][0]["seconds"], 0.015, 1e-3);
    assert_near(&scene.ask(json!({}))["gpus"][0]["busy"], 0.75, 1e-6);
}

#[test]
fn a_tick_at_a_new_load_does_not_raise_the_expected_latency() {
    let mut scene = Scene::new();
    scene.decode(24, 8, 4);
    scene.decode(4, 8, 32);
    scene.decode(1, 7, 32);
    let present = scene.service()["present"].take();
    assert_near(&present["latency"], 0.060, 0.02);
    assert_near(&present["expected"], 0.032, 0.03);
}
