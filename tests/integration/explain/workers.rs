//! Several recording processes that feed one exporter, as ranks or replicas do.

use std::process::{self, Command};
use std::{env, fs, path::Path, time::Duration};

use inferometer_recorder::{self as recorder, Clock, EventLog, EventType, Gpu, Op, Phase, Step};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::trace::{assert_says, causes, micros};
use crate::binary::{self, Serve, inferometer};

/// What one process records. Times are in microseconds.
#[derive(Clone, Serialize, Deserialize)]
struct Worker {
    gpus: Vec<Option<u32>>,
    clock: Clock,
    phase: Phase,
    steps: u32,
    marks_steps: bool,
    /// What `norm` takes more on the last of its GPUs, and what its step takes more.
    slower_norm: u64,
    longer_step: u64,
    /// What the even steps and the odd ones wait on top of that.
    waits: [u64; 2],
}

impl Worker {
    fn on(gpu: u32) -> Self {
        Self {
            gpus: vec![Some(gpu)],
            clock: Clock::Device,
            phase: Phase::Decode,
            steps: 200,
            marks_steps: true,
            slower_norm: 0,
            longer_step: 0,
            waits: [0; 2],
        }
    }

    fn work(&self) {
        for wait in self.waits.iter().cycle().take(self.steps as usize) {
            recorder::internal::set_phase(self.phase);
            for gpu in &self.gpus {
                let more = self.slower_norm * u64::from(Some(gpu) == self.gpus.last());
                for (name, micros) in [("gemm", 6000), ("norm", 1000 + more)] {
                    let op = Op::new(name, EventType::Kernel, gpu.map_or(Gpu::None, Gpu::Index));
                    (op.with_clock(self.clock)).record(Duration::from_micros(micros));
                }
            }
            if self.marks_steps {
                let length = Duration::from_micros(8000 + self.longer_step + wait);
                Step::record(self.phase, 8, length);
            }
        }
    }

    fn run(&self, variable: &str, value: &str) {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]);
        command.env_clear().env("OTEL_SERVICE_NAME", "chat");
        command.env("WORKER", serde_json::to_string(self).unwrap());
        let output = command.env(variable, value).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

/// In a worker, which runs the same test again, this records and exits.
fn work_if_worker() {
    let Ok(worker) = env::var("WORKER") else {
        return;
    };
    let worker: Worker = serde_json::from_str(&worker).unwrap();
    if let Ok(path) = env::var("LOG") {
        recorder::enable();
        let log = EventLog::to_file(path).unwrap();
        worker.work();
        log.close().unwrap();
    } else {
        recorder::start();
        worker.work();
        // A flush gives up after half a second, which a busy machine can take.
        assert!((0..240).any(|_| recorder::flush()));
    }
    process::exit(0);
}

fn exporter(workers: &[Worker]) -> Serve {
    work_if_worker();
    let exporter = Serve::start(&[], &[]);
    for worker in workers {
        worker.run("INFEROMETER_ENDPOINT", &exporter.http().to_string());
    }
    exporter
}

fn report(source: &str) -> Value {
    binary::json(&mut inferometer(&["report", "--format=json", source]))
}

/// A saved report of `workers` against a live one, after `change` has been made to each.
fn explain(workers: &[Worker], change: impl Fn(usize, &mut Worker)) -> Value {
    let mut changed = workers.to_vec();
    (changed.iter_mut().enumerate()).for_each(|(rank, worker)| change(rank, worker));
    let exporters = [exporter(workers), exporter(&changed)];
    let [base, current] = exporters.each_ref().map(|of| of.address.to_string());
    let saved = tempfile::NamedTempFile::new().unwrap();
    fs::write(&saved, report(&base).to_string()).unwrap();
    let mut command = inferometer(&["explain", "--format=json"]);
    binary::json(command.arg(saved.path()).arg(current))
}

fn four(change: impl Fn(u32, &mut Worker)) -> Vec<Worker> {
    let worker = |gpu| {
        let mut worker = Worker::on(gpu);
        change(gpu, &mut worker);
        worker
    };
    (0..4).map(worker).collect()
}

/// All ranks wait for the one that has slowed.
fn slow_rank(slow: usize) -> impl Fn(usize, &mut Worker) {
    move |rank, worker| {
        worker.slower_norm = if rank == slow { 2000 } else { 0 };
        worker.longer_step = 2000;
    }
}

fn slow_replica(slow: usize) -> impl Fn(usize, &mut Worker) {
    move |replica, worker| {
        if replica == slow {
            (worker.slower_norm, worker.longer_step) = (2000, 2000);
        }
    }
}

fn slow_all(_: usize, worker: &mut Worker) {
    (worker.slower_norm, worker.longer_step) = (2000, 2000);
}

/// The whole microseconds that a step spends in `gemm`, by GPU.
fn gemm_per_step(report: &Value) -> Vec<Option<f64>> {
    let ops = report["reports"][0]["ops"].as_array().unwrap();
    let mut rows = Vec::from_iter(ops.iter().filter(|row| row["op"] == "gemm"));
    rows.sort_by_key(|row| row["gpu"].as_str());
    let micros = |row: &&Value| Some((row["seconds_per_step"].as_f64()? * 1e6).round());
    rows.iter().map(micros).collect()
}

#[track_caller]
fn assert_notes(explanation: &Value, words: &str) {
    let notes = explanation["notes"].to_string();
    assert!(notes.contains(words), "{notes}");
}

#[test]
fn an_op_on_one_of_four_ranks_is_slower_by_what_was_planted() {
    for phase in [Phase::Decode, Phase::None] {
        let explanation = explain(&four(|_, rank| rank.phase = phase), slow_rank(3));
        assert_eq!(causes(&explanation), ["norm, kernel, 3, 2000"]);
        assert_eq!(micros(&explanation).round(), 2000.0);
        assert_says(&explanation, "GPU 3 straggles");
        assert_says(&explanation, "the others wait for it");
    }
}

#[test]
fn a_slow_replica_has_its_whole_slowdown_and_moves_the_mean_by_its_share_of_the_steps() {
    let replicas = four(|gpu, replica| replica.steps = 100 * (gpu + 1));
    let explanation = explain(&replicas, slow_replica(3));
    assert_eq!(causes(&explanation), ["norm, kernel, 3, 2000"]);
    assert_eq!(micros(&explanation).round(), 800.0);
    assert_notes(&explanation, "GPU 3 works in 40% of the steps");
}

#[test]
fn the_idle_time_of_a_replica_with_few_steps_is_judged_by_those_few() {
    let replicas = four(|gpu, replica| {
        replica.steps = if gpu == 3 { 3 } else { 2000 };
        replica.waits = [0, 4000];
    });
    let by_chance = explain(&replicas, |_, replica| replica.waits.reverse());
    assert_eq!(causes(&by_chance), [""; 0]);
    let stalled = explain(&replicas, |at, replica| {
        replica.longer_step = if at == 3 { 20_000 } else { 0 };
    });
    assert_eq!(causes(&stalled), ["idle, idle, 3, 20000"]);
}

#[test]
fn one_worker_that_drives_four_gpus_feeds_each_with_all_its_steps() {
    let mut worker = Worker::on(0);
    worker.gpus = (0..4).map(Some).collect();
    let explanation = explain(&[worker], slow_all);
    assert_eq!(causes(&explanation), ["norm, kernel, 3, 2000"]);
    assert_eq!(micros(&explanation).round(), 2000.0);
}

#[test]
fn workers_that_share_a_gpu_feed_it_with_the_steps_of_both() {
    let pairs = four(|gpu, worker| worker.gpus = vec![Some(gpu / 2)]);
    let explanation = explain(&pairs, |at, worker| {
        if at >= 2 {
            slow_all(at, worker);
        }
    });
    assert_eq!(causes(&explanation), ["norm, kernel, 1, 2000"]);
}

#[test]
fn an_op_that_the_host_times_for_a_gpu_is_per_step_of_that_gpu() {
    let replicas = four(|_, replica| replica.clock = Clock::Host);
    let explanation = explain(&replicas, slow_replica(3));
    assert_eq!(causes(&explanation), ["norm, kernel, 3, 2000"]);

    // Side by side, four slowdowns lengthen a step by one.
    let explanation = explain(&replicas, slow_all);
    assert_eq!(causes(&explanation).len(), 4);
    let parts = explanation["parts"].as_array().unwrap();
    assert_eq!(parts.iter().map(micros).sum::<f64>().round(), 2000.0);
}

#[test]
fn an_op_on_no_gpu_is_a_mean_over_all_workers() {
    let workers = four(|_, worker| (worker.gpus, worker.clock) = (vec![None], Clock::Host));
    let all = explain(&workers, slow_all);
    assert_eq!(causes(&all), ["norm, kernel, none, 2000"]);
    let one = explain(&workers, slow_replica(3));
    assert_eq!(causes(&one), ["norm, kernel, none, 500"]);
}

#[test]
fn the_gpus_of_ranks_that_mark_no_steps_are_named_and_get_no_figure() {
    for phase in [Phase::Decode, Phase::None] {
        let ranks = four(|gpu, rank| {
            rank.marks_steps = gpu == 0;
            rank.phase = if gpu == 0 { phase } else { Phase::None };
        });
        let explanation = explain(&ranks, slow_all);
        assert_eq!(causes(&explanation), ["norm, kernel, 0, 2000"]);
        assert_notes(&explanation, "No step fed GPUs 1, 2, 3,");

        let exporter = exporter(&ranks);
        let report = report(&exporter.address.to_string());
        assert_eq!(gemm_per_step(&report), [Some(6000.0), None, None, None]);
    }
}

#[test]
fn where_only_a_process_without_a_gpu_marks_steps_each_is_said_to_count_for_every_gpu() {
    let mut workers = four(|_, rank| rank.marks_steps = false);
    workers.push(Worker {
        gpus: Vec::new(),
        ..Worker::on(0)
    });
    let explanation = explain(&workers, slow_rank(3));
    assert_eq!(causes(&explanation), ["norm, kernel, 3, 2000"]);
    assert_notes(&explanation, "every step is taken to feed every GPU");
}

#[test]
fn a_live_report_and_a_scrape_count_each_gpus_own_steps() {
    let exporter = exporter(&four(|gpu, replica| replica.steps = 100 * (gpu + 1)));
    let report = report(&exporter.address.to_string());
    assert_eq!(gemm_per_step(&report), [Some(6000.0); 4]);

    let scrape = crate::scraper::get(exporter.address, "/metrics", &[]).text();
    let of_gpu_3 = |name| {
        let start = format!("inferometer_gpu_{name}_total{{gpu=\"3\",phase=\"decode\"");
        crate::scraper::value(&scrape, &start)
    };
    assert_eq!(of_gpu_3("steps"), Some(400.0));
    assert_eq!(of_gpu_3("step_time_seconds"), Some(3.2));
}

#[test]
fn the_event_logs_of_four_ranks_count_each_gpus_own_steps() {
    work_if_worker();
    let folder = tempfile::tempdir().unwrap();
    let text = |path: &Path| path.display().to_string();
    for (rank, worker) in four(|_, _| ()).iter().enumerate() {
        worker.run("LOG", &text(&folder.path().join(format!("{rank}.jsonl"))));
    }
    assert_eq!(
        gemm_per_step(&report(&text(folder.path()))),
        [Some(6000.0); 4]
    );
}
