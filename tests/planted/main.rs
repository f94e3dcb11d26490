//! `explain` on real recordings, with seeded regressions of known size and with noise alone.
//!
//! `INFEROMETER_CORPUS=FOLDER cargo test --test planted -- --nocapture` lists every case.
//! `PLANTED_SEED` plants other ones.

#[path = "../binary/mod.rs"]
mod binary;
mod faults;
mod trace;

use std::path::{Path, PathBuf};
use std::{env, fs};

use fastrand::Rng;
use serde_json::Value;

use faults::{Cause, Planted};
use trace::{Kind, Trace};

const ALEXNET: &str = "kineto/a100_alexnet.json.gz";
const BERT: &str = "kineto/h100_bert_small.json.gz";
const QWEN: &str = "kineto/h100_qwen.json.gz";
const QWEN_AMD: &str = "kineto/mi300_qwen.json.gz";
const VLLM: &str = "kineto/mi300_vllm_decode_graph.json.gz";
const TRAINING: &str = "kineto/rank0_of_128.json.gz";
const TWO_GPUS: &str = "nsight/h100_2gpu_1s.sqlite";

#[derive(Clone, Copy, Debug)]
enum Fault {
    SlowKernel,
    SlowKernelInPlace,
    ExtraCopies,
    MoreLaunches,
    HostStall,
    SlowGpu,
    SlowRank,
    HeavierBatch,
}

const PLAN: [(&str, &[Fault]); 7] = {
    use Fault::*;
    [
        (
            ALEXNET,
            &[
                SlowKernel,
                SlowKernelInPlace,
                ExtraCopies,
                MoreLaunches,
                HostStall,
            ],
        ),
        (
            BERT,
            &[
                SlowKernel,
                SlowKernelInPlace,
                ExtraCopies,
                MoreLaunches,
                HostStall,
                SlowRank,
            ],
        ),
        (
            QWEN,
            &[
                SlowKernel,
                SlowKernel,
                SlowKernelInPlace,
                MoreLaunches,
                HostStall,
                SlowRank,
            ],
        ),
        (
            QWEN_AMD,
            &[
                SlowKernel,
                SlowKernel,
                SlowKernelInPlace,
                MoreLaunches,
                HostStall,
            ],
        ),
        (
            VLLM,
            &[
                SlowKernel,
                SlowKernel,
                ExtraCopies,
                MoreLaunches,
                HostStall,
                SlowRank,
                HeavierBatch,
                HeavierBatch,
            ],
        ),
        (
            TRAINING,
            &[
                SlowKernel,
                SlowKernelInPlace,
                ExtraCopies,
                MoreLaunches,
                HostStall,
                HeavierBatch,
            ],
        ),
        (
            TWO_GPUS,
            &[
                SlowKernel,
                SlowKernel,
                ExtraCopies,
                MoreLaunches,
                SlowGpu,
                SlowGpu,
            ],
        ),
    ]
};

fn recording(name: &str) -> Trace {
    let corpus = env::var_os("INFEROMETER_CORPUS");
    let corpus = corpus.expect("INFEROMETER_CORPUS names the folder of recordings");
    Trace::read(Path::new(&corpus).join(name))
}

fn seeded() -> Rng {
    Rng::with_seed(env::var("PLANTED_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// Each side is one recording, or one for each rank.
fn explain(base: &[Trace], current: &[Trace]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let write = |(side, ranks): (&str, &[Trace])| -> PathBuf {
        let side = folder.path().join(side);
        fs::create_dir(&side).unwrap();
        for (rank, trace) in ranks.iter().enumerate() {
            trace.write(&side, &format!("rank{rank}"));
        }
        side
    };
    let sides = [("base", base), ("current", current)].map(write);
    binary::json(binary::inferometer(&["explain", "--format", "json"]).args(sides))
}

/// Both sides of a comparison. The current one has up to 2% of noise on every duration as well.
fn plant(fault: Fault, recorded: &Trace, rng: &mut Rng) -> (Vec<Trace>, Vec<Trace>, Planted) {
    let mut base = match fault {
        Fault::SlowRank => Vec::from_iter((0..4).map(|gpu| recorded.on_gpu(gpu))),
        _ => vec![recorded.clone()],
    };
    if matches!(fault, Fault::HeavierBatch) {
        base[0].set_batch(16);
    }
    let mut current = base.clone();
    current.iter_mut().for_each(|rank| rank.jitter(rng, 0.02));
    let trace = &mut current[0];
    let planted = match fault {
        Fault::SlowKernel => trace.slow_a_minor_kernel(rng, true),
        Fault::SlowKernelInPlace => trace.slow_a_minor_kernel(rng, false),
        Fault::ExtraCopies => trace.repeat(rng, Kind::Copy),
        Fault::MoreLaunches => trace.repeat(rng, Kind::Kernel),
        Fault::HostStall => trace.stall_the_host(rng),
        Fault::HeavierBatch => trace.grow_the_batch(rng, 16),
        Fault::SlowGpu | Fault::SlowRank => {
            let gpu = rng.u32(..current.len().max(2) as u32);
            let factor = 1.25 + rng.f64() / 2.0;
            let ranks = current.iter_mut().map(|rank| rank.slow_a_gpu(gpu, factor));
            Vec::from_iter(ranks.flatten()).remove(0)
        }
    };
    (base, current, planted)
}

/// The size that the explanation gives the planted cause, if it puts that cause first.
fn size_if_first(explanation: &Value, cause: &Cause) -> Option<f64> {
    let first = &explanation["causes"][0];
    let is_on = |part: &Value, gpu: &u32| part["gpu"].as_str() == Some(&gpu.to_string());
    let part = match cause {
        Cause::Op(op, event_type, gpu) => {
            let is_named = first["op"].as_str()?.starts_with(op);
            (is_named && first["event_type"] == *event_type && is_on(first, gpu)).then_some(first)
        }
        Cause::Idle => (first["event_type"] == "idle").then_some(first),
        Cause::Load => (first["event_type"] == "load").then_some(first),
        Cause::Straggler(gpu) => {
            let mut findings = explanation["findings"].as_array()?.iter();
            findings.find(|found| {
                found["kind"] == "straggler" && is_on(found, gpu) && is_on(first, gpu)
            })
        }
    };
    part?["change_seconds_per_step"].as_f64()
}

#[test]
fn a_planted_regression_comes_first_at_its_size() {
    let mut rng = seeded();
    let (mut cases, mut missed, mut missized) = (0, 0, 0);
    for (name, faults) in PLAN {
        let recorded = recording(name);
        for &fault in faults {
            let (base, current, planted) = plant(fault, &recorded, &mut rng.fork());
            let explanation = explain(&base, &current);
            let size = size_if_first(&explanation, &planted.cause);
            let error = size.map(|size| size / planted.seconds_per_step - 1.0);
            let is_right = error.is_some_and(|error| error.abs() <= 0.1);
            let result = error.map_or("missed".into(), |error| format!("{:+.1}%", error * 100.0));
            println!("{result:>7} {name} {fault:?}");
            if !is_right {
                println!(
                    "  {planted:?}\n  {}\n  {}",
                    explanation["verdict"], explanation["causes"][0]
                );
            }
            cases += 1;
            missed += usize::from(error.is_none());
            missized += usize::from(error.is_some() && !is_right);
        }
    }
    println!("{cases} regressions: {missed} not first, {missized} more than 10% off");
    assert!(missed * 20 <= cases && missized == 0);
}

#[test]
fn noise_alone_has_no_cause() {
    let mut rng = seeded();
    let (mut cases, mut blamed) = (0, 0);
    for (name, _) in PLAN {
        let recorded = recording(name);
        for (amount, in_place) in [0.02, 0.05, 0.1]
            .into_iter()
            .flat_map(|amount| [(amount, false), (amount, true)])
        {
            let [base, current] = [(); 2].map(|()| {
                let mut trace = recorded.clone();
                if in_place {
                    trace.jitter_in_place(&mut rng, amount);
                } else {
                    trace.jitter(&mut rng, amount);
                }
                trace
            });
            let mut current = [current];
            current[0].drift(&mut rng);
            let explanation = explain(&[base], &current);
            cases += 1;
            if explanation["causes"] != Value::Array(Vec::new()) {
                blamed += 1;
                println!(
                    "{name}, ±{amount}, in place {in_place}: {}",
                    explanation["causes"][0]
                );
            }
        }
    }
    println!("{cases} noise pairs: {blamed} with a cause");
    assert_eq!(blamed, 0);
}
