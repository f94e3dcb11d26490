//! Spans and steps as a profiler sees them.

use inferometer_recorder::{self as recorder, EventType, Gpu, Op, Phase, Step, span};

use crate::{add_profiler, in_child};

fn assert_profiler_sees(expected: &[&str], test: impl FnOnce()) {
    if let Some(calls) = in_child(add_profiler, test) {
        let calls = calls.replace("push inferometer:", "");
        let calls = calls.replace("pop inferometer", "end");
        assert_eq!(calls.lines().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn spans_nest_in_steps_and_still_count_once() {
    let once = ["step[DECODE bs=32]", "layer", "mlp", "end", "end", "end"];
    assert_profiler_sees(&once.repeat(2), || {
        assert!(recorder::emit_nvtx());
        for _ in 0..2 {
            let _step = Step::start(Phase::Decode, 32);
            let _layer = span!("layer");
            let _mlp = span!("mlp");
        }
        let counts = recorder::report()
            .ops
            .into_iter()
            .map(|op| op.duration.count);
        assert_eq!(counts.collect::<Vec<_>>(), [2, 2]);
    });
}

#[test]
fn a_step_is_named_by_its_phase() {
    let names = ["step[PREFILL bs=2]", "step[MIXED bs=2]", "step"];
    assert_profiler_sees(names.map(|name| [name, "end"]).as_flattened(), || {
        recorder::emit_nvtx();
        for phase in [Phase::Prefill, Phase::Mixed, Phase::None] {
            drop(Step::start(phase, 2));
        }
    });
}

#[test]
fn a_range_that_outlives_an_earlier_one_is_split() {
    assert_profiler_sees(&["a", "b", "end", "end", "b", "end"], || {
        recorder::emit_nvtx();
        recorder::begin("a");
        recorder::begin("b");
        recorder::end("a");
        recorder::end("b");
    });
}

#[test]
fn only_ranges_that_were_begun_are_ended() {
    assert_profiler_sees(&["open", "end"], || {
        let early = span!("early");
        recorder::emit_nvtx();
        let op = Op::new("open", EventType::Op, Gpu::None);
        let open = op.start();
        drop((early, op.start_owned()));
        recorder::disable();
        drop((op.start(), open));
    });
}

#[test]
fn nothing_is_emitted_unless_it_is_asked_for() {
    assert_profiler_sees(&[], || drop((Step::start(Phase::Decode, 1), span!("a"))));
}

#[test]
fn a_tool_that_cannot_be_loaded_costs_one_line() {
    let stderr = in_child(
        |folder, command| _ = command.env("NVTX_INJECTION64_PATH", folder.join("absent.so")),
        || {
            assert!(!recorder::emit_nvtx() && !recorder::emit_nvtx());
            drop(span!("a"));
            assert_eq!(recorder::report().ops[0].duration.count, 1);
        },
    );
    if let Some(stderr) = stderr {
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        assert!(stderr.contains("absent.so"), "{stderr}");
    }
}
