"""Spans, ops, steps and stages, one call at a time."""

import asyncio
import functools
import inspect
import json
import math
import time

import inferometer
import pytest
import recorded
from inferometer import Op, span, stage, step


def test_a_span_takes_its_steps_phase_and_leaves_nested_spans_out_of_its_self_time():
    with step("Decode", 8), stage("forward"), span("outer"), span("inner", "kernel", gpu=1):
        time.sleep(0.01)
    with span("outer"):
        pass

    inner, report = recorded.op("inner", "decode"), recorded.report()
    assert (inner["event_type"], inner["gpu"], inner["clock"]) == ("kernel", "1", "host")
    assert inner["total_seconds"] > 0.009
    nested = recorded.nested_seconds(recorded.op("outer", "decode"))
    assert nested == pytest.approx(inner["total_seconds"], abs=1e-9)
    assert recorded.op("outer")["count"] == 1
    assert [(s["phase"], s["mean_batch"], s["count"]) for s in report["steps"]] == [
        ("decode", 8, 1)
    ]
    assert [(s["stage"], s["count"]) for s in report["stages"]] == [("forward", 1)]


def test_a_shape_gives_a_step_its_phase_and_batch_and_reaches_the_exporter(exporter):
    exporter.run("""
        import inferometer
        inferometer.start()
        with inferometer.step(decode_sequences=8, decode_context=2400) as step:
            with inferometer.span("inside"):
                pass
            step.set_shape(
                decode_sequences=8, decode_context=2400, decode_positions=32, decode_tokens=19
            )
        with inferometer.step(prefill_sequences=1, prefill_tokens=512, decode_sequences=2):
            pass
    """)
    assert exporter.calls("inside", phase="decode") == 1
    for field, phase, total in [
        ("decode_context", "decode", 2400),
        ("decode_positions", "decode", 32),
        ("decode_tokens", "decode", 19),
        ("prefill_tokens", "mixed", 512),
        ("sequences", "mixed", 3),
    ]:
        assert exporter.total(f"inferometer_step_{field}_total", phase=phase) == total


def test_a_step_with_nothing_or_a_misspelt_field_is_refused():
    with pytest.raises(TypeError, match="a phase or a shape"):
        step()
    with pytest.raises((TypeError, ValueError), match="decode_sequences"):
        step(decode_sequence=1)


def test_an_op_counts_what_was_measured_elsewhere():
    copy, pool = Op("copy", "h2d", 0, clock="device", memory="pinned"), Op("pool", "alloc", 0)
    with step("prefill"):
        copy.transfer(4000, 0.002)
    copy.record(0.5)
    copy.error()
    pool.allocate(300)
    pool.free(100)

    report = recorded.report()
    assert recorded.op("copy", "prefill")["total_seconds"] == 0.002
    assert (recorded.op("copy")["total_seconds"], recorded.op("copy")["errors"]) == (0.5, 1)
    [transfer], [gpu] = report["transfers"], report["gpus"]
    assert (transfer["bytes"], transfer["memory"], transfer["clock"]) == (4000, "pinned", "device")
    assert (gpu["memory_in_use_bytes"], gpu["memory_peak_bytes"]) == (200, 300)


def test_a_spans_bytes_are_given_before_or_within_it():
    with span("copy", event_type="d2h", bytes=10):
        pass
    with span("copy", event_type="d2h") as copy:
        copy.set_bytes(5)
    assert [(row["count"], row["bytes"]) for row in recorded.report()["transfers"]] == [(2, 15)]


def test_an_exception_is_an_error_and_passes_through_untouched():
    error = KeyError("x")
    with pytest.raises(KeyError) as raised, step("decode"), span("fails"):
        raise error
    with pytest.raises(KeyboardInterrupt), span("interrupted"):
        raise KeyboardInterrupt
    assert raised.value is error
    assert error.__context__ is None
    assert recorded.op("fails", "decode")["errors"] == 1
    assert not recorded.op("interrupted").get("errors")


def test_begin_and_end_pair_up_and_the_unpaired_are_counted_as_drops():
    hook = span("layer")
    hook.begin()
    hook.begin()
    hook.end()
    hook.end()
    hook.end()
    step("decode").begin()
    with span("after"):
        pass
    assert recorded.counts() == {("layer", "none"): 2, ("after", "none"): 1}
    assert recorded.report()["dropped"] == {"unmatched_end": 1, "unmatched_begin": 1}


def test_a_pass_counts_if_recording_was_on_when_it_began():
    shared = span("op")
    with shared:
        inferometer.disable()
        with shared, step("decode"):
            assert not inferometer.is_enabled()
            inferometer.enable()
        assert recorded.counts() == {}
    assert recorded.counts() == {("op", "none"): 1}
    assert recorded.report()["steps"] == []


@pytest.mark.parametrize("number", [-1, -(10**400), 10**400, 2**64, math.nan, math.inf, -0.5])
def test_a_number_out_of_range_is_left_out_and_does_not_raise(number):
    op = Op("op", "h2d", 0)
    op.record(number if number != 2**64 else 2.0**30)
    op.transfer(number, 1)
    op.allocate(number)
    op.free(number)
    with step("none", number), op.span(bytes=number) as copy:
        copy.set_bytes(number)
    with inferometer.request(input_tokens=number) as request:
        request.token(number)

    report = recorded.report()
    assert recorded.op("op")["count"] == 2
    assert (report["transfers"], recorded.output_tokens()) == ([], 0)
    assert sum(report["dropped"].values()) == 1


def test_any_text_is_a_name():
    for name in ["lone\ud800", "nul\0", "", "long" * 1000]:
        with span(name), stage(name), inferometer.request(name, name) as request:
            request.fail(name)
    assert sum(recorded.counts().values()) == 4
    assert "lone\ufffd" in str(inferometer.report())


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        ("span(3)", TypeError, "expected a str, not int"),
        ("span(print)", TypeError, "needs a name"),
        ("span('x', 'kernal')", ValueError, "kernal.* use one of: op, kernel"),
        ("span('x', gpu='cuda:0')", TypeError, "GPU's index"),
        ("span('x', gpu=-2)", ValueError, "-2 is no GPU"),
        ("span('x', bytes='4k')", TypeError, "expected a number, not str"),
        ("span('x')(int)", TypeError, "decorates a function"),
        ("step('decode')(lambda: (yield))", TypeError, "cannot decorate a generator"),
        ("step('decoding')", ValueError, "prefill, decode"),
        ("Op('x', clock='gpu')", ValueError, "host, device"),
        ("Op('x').record(None)", TypeError, "expected a number"),
        ("stream(3)", TypeError, "iterable, not int"),
        ("stream([], count=2)", TypeError, "count must be a function"),
        ("trace_slow_steps(floor=-1)", ValueError, "floor is -1"),
        ("start(service=1)", TypeError, "expected a str"),
    ],
)
def test_a_bad_argument_raises_where_it_is_given(call, kind, message):
    with pytest.raises(kind, match=message):
        eval(call, dict(vars(inferometer)))


def test_the_report_is_a_table_a_dict_and_json():
    Op("matmul").record(0.25)
    report = inferometer.report()
    assert "matmul" in str(report)
    assert json.loads(report.to_json()) == report.to_dict()
    assert report.to_dict()["inferometer_report"] == 1


def test_a_decorated_function_keeps_its_metadata_and_nests_in_itself():
    @span("factorial")
    def factorial(n: int) -> int:
        """Multiplies."""
        return 1 if n == 0 else n * factorial(n=n - 1)

    assert factorial(4) == 24
    assert (factorial.__name__, factorial.__doc__) == ("factorial", "Multiplies.")
    assert str(inspect.signature(factorial)) == "(n: int) -> int"
    row = recorded.op("factorial")
    assert row["count"] == 5
    assert row["self_seconds"] == pytest.approx(row["max_seconds"], abs=1e-9)


def test_methods_and_callable_objects_are_decorated_as_what_they_are():
    class Model:
        @span("static")
        @staticmethod
        def double(x):
            return 2 * x

        async def __call__(self, x):
            await asyncio.sleep(0.01)
            return x

    assert Model().double(2) == 4
    assert asyncio.run(span("object")(Model())(1)) == 1
    assert asyncio.run(span("object")(functools.partial(Model().__call__, 2))()) == 2
    assert recorded.op("object")["min_seconds"] > 0.009
    assert "self_seconds" not in recorded.op("object")


def test_a_decorated_generator_takes_send_and_throw_and_nests_nothing():
    @span("echo")
    def echo():
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"
        return "done"

    assert inspect.isgeneratorfunction(echo)
    first, closed, failing = echo(), echo(), echo()
    with span("consumer"):
        assert [next(first), first.send(2), first.throw(KeyError())] == [1, 2, "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(first)
    next(closed)
    closed.close()
    next(failing)
    with pytest.raises(OSError, match="disk"):
        failing.throw(OSError("disk"))
    assert (recorded.op("echo")["count"], recorded.op("echo")["errors"]) == (3, 1)
    assert "self_seconds" not in recorded.op("echo")
    assert recorded.nested_seconds(recorded.op("consumer")) == 0


def test_a_decorated_async_generator_takes_asend_athrow_and_aclose():
    cleaned = []

    @span("echo")
    async def echo():
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    async def main():
        first = echo()
        seen = [await anext(first), await first.asend(2), await first.athrow(KeyError())]
        assert seen == [1, 2, "caught"]
        await first.aclose()
        assert cleaned == [True]
        assert [item async for item in echo()] == [1, None]

    assert inspect.isasyncgenfunction(echo)
    asyncio.run(main())
    assert recorded.op("echo")["count"] == 2
    assert not recorded.op("echo").get("errors")
