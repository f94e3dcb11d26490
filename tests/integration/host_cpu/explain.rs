//! What `explain` makes of the host's counters in saved reports.

use std::time::{Duration, UNIX_EPOCH};

use inferometer_analysis::report::Report;
use inferometer_model::{
    BatchClass, Call, Clock, Counter, Event, EventType, Gpu, HostCpu, Latency, OpKey, Phase, Totals,
};
use serde_json::Value;

use crate::binary::inferometer;

const STEPS: u64 = 1000;

/// Milliseconds for each decode step.
#[derive(Clone, Copy)]
struct Run {
    step: u64,
    kernel: Option<u64>,
    wait: u64,
    throttled: u64,
    saturated: u64,
}

const CALM: Run = Run {
    step: 10,
    kernel: Some(9),
    wait: 1,
    throttled: 0,
    saturated: 0,
};

fn report(run: Run) -> Report {
    let mut totals = Totals::default();
    let mut record = |event| totals.record(event, UNIX_EPOCH);
    let mut gemm = OpKey::new("gemm", EventType::Kernel, Gpu::Index(0));
    (gemm.clock, gemm.phase) = (Clock::Device, Phase::Decode);
    for _ in 0..STEPS {
        let step = Latency::Step(Phase::Decode, BatchClass::One);
        record(Event::Latency(step, Duration::from_millis(run.step).into()));
        if let Some(kernel) = run.kernel.map(Duration::from_millis) {
            record(Event::Op(gemm.clone(), Call::new(kernel)));
        }
    }
    for (key, each) in [
        (HostCpu::Wait, run.wait),
        (HostCpu::Throttled, run.throttled),
        (HostCpu::Saturated, run.saturated),
    ] {
        record(Event::Count(
            Counter::HostCpu(key),
            each * STEPS * 1_000_000,
        ));
    }
    Report::new(&totals, Some(Duration::from_millis(run.step * STEPS)))
}

/// The texts of the findings, each of which is in the verdict.
fn findings(base: Run, current: Run) -> Vec<String> {
    let files = [base, current].map(|run| {
        let file = tempfile::NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &report(run)).unwrap();
        file
    });
    let mut explain = inferometer(&["explain", "--format=json"]);
    let output = explain.args(files.iter().map(|file| file.path())).output();
    let found: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let texts = found["findings"].as_array().unwrap().iter();
    let texts = Vec::from_iter(texts.map(|finding| finding["text"].as_str().unwrap().to_owned()));
    let verdict = found["verdict"].as_str().unwrap();
    assert!(texts.iter().all(|text| verdict.contains(text)), "{verdict}");
    texts
}

#[test]
fn what_grew_with_the_idle_time_or_with_a_step_that_has_no_device_time_is_named() {
    for kernel in [Some(9), None] {
        let calm = Run { kernel, ..CALM };
        let slow = Run { step: 14, ..calm };
        assert_eq!(findings(calm, slow), [""; 0]);
        assert_eq!(
            findings(calm, Run { wait: 5, ..slow }),
            ["the process waited 4.00 ms more a step for a core"]
        );
        assert_eq!(
            findings(
                calm,
                Run {
                    throttled: 3,
                    ..slow
                }
            ),
            ["its cgroup was throttled 3.00 ms more a step"]
        );
        assert_eq!(
            findings(
                calm,
                Run {
                    saturated: 14,
                    ..slow
                }
            ),
            ["one thread of the process is using a whole core"]
        );
    }
}

#[test]
fn the_host_is_not_blamed_for_a_slower_kernel_or_where_no_time_was_lost() {
    let starved = Run {
        wait: 9,
        throttled: 9,
        saturated: 14,
        ..CALM
    };
    assert_eq!(findings(CALM, starved), [""; 0]);
    let slower_kernel = Run {
        step: 14,
        kernel: Some(13),
        ..starved
    };
    assert_eq!(findings(CALM, slower_kernel), [""; 0]);
}

#[test]
fn a_report_prints_the_time_and_the_cores_that_it_comes_to() {
    let text = report(CALM).to_string();
    let row = text
        .lines()
        .find_map(|line| line.strip_prefix("waiting for a core"));
    let cells = Vec::from_iter(row.unwrap().split_whitespace());
    assert_eq!(cells, ["1.00", "s", "0.10"]);
}
