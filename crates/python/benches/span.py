"""Times a span beside prometheus_client's timer and the OpenTelemetry SDK's histogram and span.

Exits with 1 if a span costs more than a third of the timer, or if anything timed was not counted.
"""

import argparse
import asyncio
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import inferometer
import prometheus_client
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import HistogramDataPoint, InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

TARGET = 1 / 3

Loop = Callable[[int], None]


@dataclass
class Case:
    name: str
    loop: Loop
    counted: Callable[[], float]
    #: The case whose time this one's is a share of, and whether that share has a target.
    peer: "Case | None" = None
    has_target: bool = True
    calls_per_round: int = 20_000
    nanos: list[float] = field(default_factory=list)

    def run_round(self) -> None:
        start = time.thread_time_ns()
        self.loop(self.calls_per_round)
        self.nanos.append((time.thread_time_ns() - start) / self.calls_per_round)


def in_a_task(loop: Loop) -> Loop:
    async def task(calls: int) -> None:
        loop(calls)

    return lambda calls: asyncio.run(task(calls))


def calling(function: Callable[[], None]) -> Loop:
    def loop(calls: int) -> None:
        for _ in range(calls):
            function()

    return loop


def prometheus_case(name: str, wrap: Callable[[Loop], Loop] = lambda loop: loop) -> Case:
    registry = prometheus_client.CollectorRegistry()
    child = prometheus_client.Histogram("op", "", ["op"], registry=registry).labels("sample")

    def loop(calls: int) -> None:
        for _ in range(calls):
            with child.time():
                pass

    def counted() -> float:
        return registry.get_sample_value("op_count", {"op": "sample"}) or 0

    return Case(name, wrap(loop), counted)


def calls_of(op: str) -> Callable[[], float]:
    return lambda: sum(r["count"] for r in inferometer.report().to_dict()["ops"] if r["op"] == op)


def inferometer_cases() -> list[Case]:
    timer = prometheus_case("prometheus_client: Histogram.time()")
    timer_in_a_task = prometheus_case("prometheus_client: the same in a task", in_a_task)
    op = inferometer.Op("resolved")

    def by_name(name: str) -> Loop:
        def loop(calls: int) -> None:
            for _ in range(calls):
                with inferometer.span(name):
                    pass

        return loop

    def resolved(calls: int) -> None:
        for _ in range(calls):
            with op.span():
                pass

    decorated = calling(inferometer.span("decorated")(lambda: None))
    task = in_a_task(by_name("task"))
    return [
        timer,
        Case('with inferometer.span("sample")', by_name("sample"), calls_of("sample"), timer),
        Case("with op.span()", resolved, calls_of("resolved"), timer),
        Case("a decorated function, with its call", decorated, calls_of("decorated"), timer, False),
        timer_in_a_task,
        Case("with inferometer.span(…) in a task", task, calls_of("task"), timer_in_a_task),
    ]


def otel_histogram_case() -> Case:
    reader = InMemoryMetricReader()
    histogram = MeterProvider([reader]).get_meter("bench").create_histogram("op")
    attributes = {"op": "sample"}

    def loop(calls: int) -> None:
        for _ in range(calls):
            start = time.perf_counter()
            histogram.record(time.perf_counter() - start, attributes)

    def counted() -> float:
        data = reader.get_metrics_data()
        assert data is not None
        point = data.resource_metrics[0].scope_metrics[0].metrics[0].data.data_points[0]
        assert isinstance(point, HistogramDataPoint)
        return point.count

    return Case("OpenTelemetry SDK: a timed histogram", loop, counted, calls_per_round=4000)


def otel_span_case() -> Case:
    class Count(SpanProcessor):
        spans = 0

        def on_end(self, span: ReadableSpan) -> None:
            self.spans += 1

    provider, count = TracerProvider(), Count()
    provider.add_span_processor(count)
    tracer = provider.get_tracer("bench")

    def loop(calls: int) -> None:
        for _ in range(calls):
            with tracer.start_as_current_span("sample"):
                pass

    name = "OpenTelemetry SDK: a span, not exported"
    return Case(name, loop, lambda: count.spans, calls_per_round=1000)


def judge(cases: Sequence[Case]) -> list[str]:
    """Prints the table, and returns the misses."""
    misses = []
    print(f"{'':42}{'ns of CPU':>10}{'of the timer':>14}")
    for case in cases:
        share = ""
        if case.peer:
            # Rounds that ran side by side met the same machine.
            pairs = zip(case.nanos, case.peer.nanos, strict=True)
            ratio = statistics.median(own / peer for own, peer in pairs)
            share = f"{ratio:.2f}"
            if case.has_target and ratio > TARGET:
                misses.append(f"{case.name} costs {share} of the timer; the target is a third")
        print(f"{case.name:42}{statistics.median(case.nanos):10.0f}{share:>14}")
        timed = len(case.nanos) * case.calls_per_round
        if case.counted() != timed:
            misses.append(f"{case.name} counted {case.counted():.0f} of {timed} calls")
    return misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds

    inferometer.enable()
    cases = [*inferometer_cases(), otel_histogram_case(), otel_span_case()]
    for turn in range(rounds):
        for case in reversed(cases) if turn % 2 else cases:
            case.run_round()
    print(f"Python {sys.version.split()[0]}, the median of {rounds} rounds")
    misses = judge(cases)
    for miss in misses:
        print(f"missed: {miss}", file=sys.stderr)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
