//! The judge within a store, with the clock passed in.

use std::fs;
use std::path::Path;

use inferometer_analysis::judge::{Baseline, Kind};
use inferometer_model::{
    BatchClass, Call, Clock, Counter, Device, Event, EventType, Gpu, Latency, OpKey, Phase,
    Reading, StepShape, TimedStep, Value, catalogue,
};

use super::*;
use crate::store::{Limits, Store};

/// An exporter with one engine, which decodes 8 sequences on two GPUs in steps of 20 ms.
struct Node {
    store: Store,
    identity: Identity,
    now: SystemTime,
    model: &'static str,
    throttled: [bool; 2],
    /// The milliseconds that `gemm` takes on each GPU. The faster one waits in a collective.
    gemm: [f64; 2],
    /// Whether both GPUs call themselves GPU 0, as in two containers.
    shares_index: bool,
    random: fastrand::Rng,
}

impl Node {
    fn new(state: Option<&Path>, version: &str) -> Self {
        let store = Store::default();
        (state.into_iter()).for_each(|path| store.judging.keep_in(StateDir::open(path.into())));
        Self {
            store,
            identity: Identity::default()
                .with_service("chat")
                .with_version(version),
            now: SystemTime::now(),
            model: "H100",
            throttled: [false; 2],
            gemm: [8.0; 2],
            shares_index: false,
            random: fastrand::Rng::with_seed(1),
        }
    }

    fn run(&mut self, seconds: u32) {
        for _ in 0..seconds / 10 {
            let events = Vec::from_iter((0..40).flat_map(|_| self.step()));
            self.store.record(&self.identity, events, self.now);
            self.tick();
        }
    }

    fn step(&mut self) -> Vec<Event> {
        let noise = 0.99 + 0.02 * self.random.f64();
        let time = |millis: f64| Duration::from_secs_f64(noise * millis / 1e3);
        let slowest = self.gemm[0].max(self.gemm[1]);
        let (shape, duration) = (
            StepShape::default().with_decode(8, 4000),
            time(12.0 + slowest),
        );
        let mut events = vec![
            Event::Step(TimedStep::new(shape, duration)),
            Event::Latency(
                Latency::Step(Phase::Decode, BatchClass::of(8)),
                duration.into(),
            ),
        ];
        for (gpu, gemm) in (0..).zip(self.gemm) {
            let waiting = 1.0 + slowest - gemm;
            for (name, millis) in [
                ("gemm", gemm),
                ("attention", 10.0),
                ("ncclDevKernel_AllReduce", waiting),
            ] {
                let index = Gpu::Index(if self.shares_index { 0 } else { gpu });
                let mut key = OpKey::new(name, EventType::Kernel, index);
                (key.clock, key.phase) = (Clock::Device, Phase::Decode);
                key.device.uuid = Some(format!("GPU-{gpu}").into());
                events.push(Event::Op(key, Call::new(time(millis))));
            }
        }
        events
    }

    /// A tick of 40 steps, of which tracing makes the first `sampled` half as long again. Only
    /// GPU 0 copies.
    fn run_sampled_tick(&mut self, sampled: u32) {
        let mut events = Vec::new();
        for at in 0..40 {
            for event in self.step() {
                match event {
                    Event::Step(mut step) if at < sampled => {
                        (step.duration, step.is_sampled) = (step.duration * 3 / 2, true);
                        let nanos = step.duration.as_nanos() as u64;
                        for gpu in 0..2 {
                            let on =
                                Device::new(Gpu::Index(gpu), Some(format!("GPU-{gpu}").into()));
                            events.extend([
                                Event::Count(
                                    Counter::GpuSampledSteps(on.clone(), Phase::Decode),
                                    1,
                                ),
                                Event::Count(
                                    Counter::GpuSampledStepNanos(on.clone(), Phase::Decode),
                                    nanos,
                                ),
                                Event::Count(Counter::GpuSampledNanos(on), nanos),
                            ]);
                        }
                        events.push(Event::Step(step));
                    }
                    Event::Op(..) if at >= sampled => {}
                    event => events.push(event),
                }
            }
        }
        let mut copy = OpKey::new("Memcpy DtoH", EventType::D2h, Gpu::Index(0));
        (copy.clock, copy.phase) = (Clock::Device, Phase::Decode);
        copy.device.uuid = Some("GPU-0".into());
        events.push(Event::Op(copy, Call::new(Duration::from_micros(5))));
        self.store.record(&self.identity, events, self.now);
        self.tick();
    }

    /// The steps that the judge has taken in.
    fn steps_seen(&self) -> f64 {
        let by_status = self.series(&catalogue::JUDGE_STEPS).into_iter();
        by_status.map(|(_, steps)| steps).sum()
    }

    fn tick(&mut self) {
        self.now += Duration::from_secs(10);
        let mut snapshot = Snapshot::clone(&self.store.snapshot());
        snapshot.taken = self.now;
        for (gpu, is_throttled) in self.throttled.into_iter().enumerate() {
            let of_gpu = |metric, value| {
                (Reading::new(metric, self.now, value).with("gpu", gpu.to_string()))
                    .with("gpu_uuid", format!("GPU-{gpu}"))
            };
            snapshot.readings.extend([
                of_gpu(&catalogue::CARD_INFO, 1.0).with("hw.model", self.model),
                of_gpu(&catalogue::CARD_THROTTLED, is_throttled.into()).with("reason", "thermal"),
            ]);
        }
        let waiting = self.store.services.lock().settle();
        self.store
            .judging
            .tick(&snapshot, waiting, |identity| *identity == self.identity);
    }

    fn stop(self) {
        self.store.judging.finish(self.now);
    }

    fn incidents(&self) -> Vec<Incident> {
        self.store.judging.incidents().incidents
    }

    /// The series of a metric as their own labels' values, and their value.
    fn series(&self, metric: &catalogue::Metric) -> Vec<(String, f64)> {
        let snapshot = self.store.snapshot();
        let families = snapshot
            .families()
            .into_iter()
            .filter(|of| of.metric == metric);
        Vec::from_iter(families.flat_map(|family| family.points).map(|point| {
            let own = point
                .labels()
                .filter(|(name, _)| metric.labels.contains(name));
            let Value::Number(value) = point.value else {
                panic!("{} is a histogram", metric.name);
            };
            (Vec::from_iter(own.map(|(_, value)| value)).join(" "), value)
        }))
    }
}

fn learnt(state: Option<&Path>) -> Node {
    let mut node = Node::new(state, "1");
    node.run(200);
    node
}

#[test]
fn a_slowed_kernel_opens_an_incident_with_its_series_and_recovery_ends_it() {
    let mut node = learnt(None);
    node.gemm = [12.0; 2];
    node.run(130);
    let [(labels, change)] = node.series(&catalogue::INCIDENT_CHANGE).try_into().unwrap();
    assert_eq!(
        (&*labels, (change * 100.0).round()),
        ("slower step op gemm", 20.0)
    );
    let id = node.incidents()[0].id as f64;
    assert_eq!(
        node.series(&catalogue::INCIDENT_ID),
        [("slower step".into(), id)]
    );
    assert_eq!(
        node.series(&catalogue::INCIDENT_OPEN)[0],
        ("slower".into(), 1.0)
    );
    // Of 15 ticks that were judged, 13 were slow.
    let [observed, expected] =
        [&catalogue::JUDGE_OBSERVED, &catalogue::JUDGE_EXPECTED].map(|of| node.series(of)[0].1);
    assert!((observed / expected - (1.0 + 0.2 * 13.0 / 15.0)).abs() < 0.005);

    node.gemm = [8.0; 2];
    node.run(130);
    let [incident] = node.incidents().try_into().unwrap();
    assert_eq!((incident.end.unwrap() - incident.start).round(), 130.0);
    assert_eq!(node.series(&catalogue::INCIDENT_CHANGE), []);
    assert_eq!(
        node.series(&catalogue::INCIDENT_OPEN)[0],
        ("slower".into(), 0.0)
    );
}

#[test]
fn a_verdict_is_the_same_however_steps_are_split_between_scrapes() {
    // At three times the usual, each tick's first step looks like a pause.
    for (gemm, change) in [(12.0, 0.2), (48.0, 2.0)] {
        let [whole, split] = [40, 1].map(|steps| {
            let mut node = learnt(None);
            node.gemm = [gemm; 2];
            for _ in 0..18 {
                for _ in 0..40 / steps {
                    let events = Vec::from_iter((0..steps).flat_map(|_| node.step()));
                    node.store.record(&node.identity, events, node.now);
                    node.store.current();
                }
                node.tick();
            }
            node.incidents().remove(0)
        });
        assert_eq!(whole.verdict, split.verdict);
        assert_eq!(whole.op.as_deref(), Some("gemm"), "{}", whole.verdict);
        assert!((whole.change.unwrap() / change - 1.0).abs() < 0.02);
    }
}

#[test]
fn one_slow_gpu_is_named_rather_than_the_collective_that_waits_for_it() {
    for (is_throttled, expected) in [
        (false, "slower step gpu 1"),
        (true, "slower step throttling 1"),
    ] {
        let mut node = learnt(None);
        (node.gemm[1], node.throttled[1]) = (12.0, is_throttled);
        node.run(130);
        assert_eq!(node.series(&catalogue::INCIDENT_CHANGE)[0].0, expected);
    }
}

#[test]
fn what_was_learnt_outlives_the_exporter_and_so_does_an_incident() {
    let state = tempfile::tempdir().unwrap();
    learnt(Some(state.path())).stop();

    let mut upgraded = Node::new(Some(state.path()), "2");
    upgraded.gemm = [11.0; 2];
    upgraded.run(130);
    let [open] = upgraded.incidents().try_into().unwrap();
    assert!(
        open.verdict.starts_with("Version 2 is 15."),
        "{}",
        open.verdict
    );
    upgraded.stop();

    let [kept] = Node::new(Some(state.path()), "2")
        .incidents()
        .try_into()
        .unwrap();
    assert_eq!((kept.id, &kept.verdict), (open.id, &open.verdict));
    assert!(kept.end.is_some() && kept.ops.len() == 3);
}

#[test]
fn a_state_folder_of_version_1_opens_whole() {
    let (samples, state) = (
        Path::new("tests/data/state-v1"),
        tempfile::tempdir().unwrap(),
    );
    let [baseline, incident] = ["baselines", "incidents"].map(|folder| {
        let sample = fs::read_dir(samples.join(folder)).unwrap().next();
        let sample = sample.unwrap().unwrap();
        fs::create_dir(state.path().join(folder)).unwrap();
        let copy = state.path().join(folder).join(sample.file_name());
        fs::copy(sample.path(), copy).unwrap();
        serde_json::from_slice::<serde_json::Value>(&fs::read(sample.path()).unwrap()).unwrap()
    });
    let read: Baseline = serde_json::from_value(baseline["baseline"].clone()).unwrap();
    assert_keeps(&serde_json::to_value(read).unwrap(), &baseline["baseline"]);

    let mut upgraded = Node::new(Some(state.path()), "3");
    let past = serde_json::to_value(upgraded.incidents()).unwrap();
    assert_keeps(&past, &incident["incidents"]);
    // This is less time than it takes to learn.
    upgraded.gemm = [11.0; 2];
    upgraded.run(130);
    let open = upgraded.incidents().into_iter().find(|of| of.end.is_none());
    assert!(open.unwrap().verdict.contains("`gemm`"));
}

/// `now` may have gained fields, and has lost none.
fn assert_keeps(now: &serde_json::Value, stored: &serde_json::Value) {
    use serde_json::Value::{Array, Number, Object};
    match stored {
        Object(fields) => (fields.iter()).for_each(|(key, field)| assert_keeps(&now[key], field)),
        Array(items) => (items.iter().enumerate()).for_each(|(at, of)| assert_keeps(&now[at], of)),
        Number(number) => {
            let (now, stored) = (now.as_f64().unwrap(), number.as_f64().unwrap());
            assert!(
                (now - stored).abs() <= 1e-6 * stored.abs(),
                "{now} {stored}"
            );
        }
        _ => assert_eq!(now, stored),
    }
}

#[test]
fn an_exporter_that_is_killed_has_stored_nearly_all_that_it_learnt() {
    let state = tempfile::tempdir().unwrap();
    drop(learnt(Some(state.path())));
    let mut next = Node::new(Some(state.path()), "2");
    next.gemm = [11.0; 2];
    next.run(150);
    assert_eq!(next.incidents().len(), 1);
}

#[test]
fn a_new_pod_starts_from_its_predecessor_without_any_state_folder() {
    let mut node = learnt(None);
    node.identity = node.identity.with("k8s.pod.name", "chat-2");
    node.gemm = [11.0; 2];
    node.run(130);
    let [incident] = node.incidents().try_into().unwrap();
    assert_eq!(
        (incident.kind, incident.previous_version),
        (Kind::Slower, None)
    );
}

#[test]
fn other_gpus_models_and_namespaces_are_learnt_apart() {
    let state = tempfile::tempdir().unwrap();
    learnt(Some(state.path())).stop();
    let changes: [fn(&mut Node); 3] = [
        |node| node.model = "A100",
        |node| node.identity = node.identity.clone().with_model("larger"),
        |node| node.identity = node.identity.clone().with(Identity::NAMESPACE, "staging"),
    ];
    for change in changes {
        let mut other = Node::new(Some(state.path()), "1");
        change(&mut other);
        other.gemm = [20.0; 2];
        other.run(300);
        assert_eq!(other.incidents(), []);
    }
    assert_eq!(
        fs::read_dir(state.path().join("baselines"))
            .unwrap()
            .count(),
        4
    );
}

#[test]
fn a_damaged_baseline_is_learnt_again() {
    let state = tempfile::tempdir().unwrap();
    learnt(Some(state.path())).stop();
    let mut files = fs::read_dir(state.path().join("baselines")).unwrap();
    let path = files.next().unwrap().unwrap().path();
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() / 2]).unwrap();

    let node = learnt(Some(state.path()));
    assert_eq!(
        node.series(&catalogue::JUDGE_STEPS)[2],
        ("learning".into(), 18.0 * 40.0 - 1.0)
    );
    assert!(serde_json::from_slice::<serde_json::Value>(&fs::read(path).unwrap()).is_ok());
}

#[test]
fn old_incidents_make_room_and_files_of_others_stay() {
    let state = tempfile::tempdir().unwrap();
    let mut node = learnt(Some(state.path()));
    let folder = state.path().join("incidents");
    fs::create_dir(&folder).unwrap();
    for name in (0..MAX_INCIDENTS)
        .map(|id| format!("{id}.json"))
        .chain(["notes.json".into()])
    {
        let file = fs::File::create(folder.join(name)).unwrap();
        file.set_modified(UNIX_EPOCH).unwrap();
    }
    node.gemm = [12.0; 2];
    node.run(130);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), MAX_INCIDENTS + 1);
    let id = node.incidents()[0].id;
    assert!(folder.join(format!("{id}.json")).exists() && folder.join("notes.json").exists());
}

#[test]
fn a_replica_has_at_most_300_series_of_its_judge_whatever_its_load() {
    let node = learnt(None);
    let own = ("decode 8 3073-4096 2x H100".to_owned(), 800.0);
    assert_eq!(node.series(&catalogue::LOAD_CLASS_STEPS), [own]);
    for sequences in 1..500 {
        let step = |context| TimedStep {
            shape: StepShape::default().with_decode(sequences, sequences << context),
            duration: Duration::from_millis(20),
            is_sampled: false,
        };
        (node.store).record(&node.identity, (0..16).map(step).map(Event::Step), node.now);
    }
    let series = node.store.snapshot().services[0].readings.len();
    assert!((280..=300).contains(&series), "{series}");
}

#[test]
fn requests_that_wait_for_half_a_minute_without_a_step_are_a_stall() {
    let mut node = learnt(None);
    let hold = |node: &mut Node, requests, ticks| {
        (node.store).record(
            &node.identity,
            [Event::Level(Gauge::InFlight, requests)],
            node.now,
        );
        (0..ticks).for_each(|_| node.tick());
    };
    hold(&mut node, 0.0, 100);
    hold(&mut node, 3.0, 3);
    assert_eq!(node.incidents(), []);
    hold(&mut node, 3.0, 1);
    let [stall] = node.incidents().try_into().unwrap();
    assert_eq!(
        stall.verdict,
        "The engine has completed no step for 30 s, with 3 requests waiting."
    );
    node.run(10);
    assert!(node.incidents()[0].end.is_some());
}

#[test]
fn services_past_the_limit_get_no_judge() {
    let mut node = Node::new(None, "1");
    node.store = Store::new(Limits {
        max_series: 1000,
        ttl: None,
    });
    for pod in 0..300 {
        let identity = node.identity.clone().with("k8s.pod.name", &pod.to_string());
        let events = node.step();
        node.store.record(&identity, &events[..2], node.now);
    }
    node.store.current();
    assert_eq!(node.store.judging.live.lock().classes.len(), 80);
}

#[test]
fn sampled_steps_are_not_judged_or_compared_across_a_fleet() {
    let mut node = learnt(None);
    let in_classes = |node: &Node| node.series(&catalogue::LOAD_CLASS_STEPS)[0].1;
    let before = (node.steps_seen(), in_classes(&node));
    (0..30).for_each(|_| node.run_sampled_tick(12));
    assert!(node.incidents().is_empty(), "{:?}", node.incidents());
    let rises = (node.steps_seen() - before.0, in_classes(&node) - before.1);
    assert_eq!(rises, (30.0 * 28.0, 30.0 * 28.0));
}

#[test]
fn a_service_whose_steps_are_all_sampled_is_judged_by_those() {
    let mut node = Node::new(None, "1");
    // The 500 steps that capture traces at a program's start are left out.
    (0..13).for_each(|_| node.run_sampled_tick(40));
    assert_eq!(node.steps_seen(), 0.0);
    (0..30).for_each(|_| node.run_sampled_tick(40));
    node.gemm = [12.0; 2];
    (0..18).for_each(|_| node.run_sampled_tick(40));
    let kinds = Vec::from_iter(node.incidents().into_iter().map(|incident| incident.kind));
    assert_eq!(kinds, [Kind::Slower]);
}

#[test]
fn ticks_without_kernels_are_no_change_of_hardware() {
    let mut node = learnt(None);
    let before = node.steps_seen();
    node.run_sampled_tick(1);
    (0..20).for_each(|_| node.run_sampled_tick(0));
    let classes = node.series(&catalogue::LOAD_CLASS_STEPS);
    assert!(classes[0].0.ends_with("2x H100"), "{classes:?}");
    assert_eq!(node.steps_seen() - before, 21.0 * 40.0 - 1.0);
}

#[test]
fn of_two_gpus_with_one_index_the_slow_one_is_named_by_its_uuid() {
    let mut node = Node::new(None, "1");
    node.shares_index = true;
    node.run(600);
    node.gemm[1] = 12.0;
    node.run(180);
    let verdict = &node.store.judging.incidents().incidents[0].verdict;
    assert!(verdict.contains("GPU 00000001…"), "{verdict}");
}
