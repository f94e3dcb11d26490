"""The checks. Each runs its own programs and yields its findings as it has them."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rig import Process, Rig
from verdicts import Finding, Scrape, between, exactly, judge, kernels_in, overhead, within

CALLS = "inferometer_op_duration_seconds_count"
SECONDS = "inferometer_op_duration_seconds_sum"
BYTES = "inferometer_transfer_bytes_total"
STEPS = "inferometer_step_duration_seconds_count"
DROPPED = "inferometer_recorder_dropped_total"
MIB = 1 << 20


@dataclass(frozen=True)
class Card:
    """What PyTorch says of the GPU that it uses."""

    torch: str
    name: str
    uuid: str
    # The folders of its libcupti.
    libraries: list[str]


def copies(rig: Rig, card: Card) -> Iterator[Finding]:
    made = rig.run("copies", rig.captured(rig.workload("copies")))
    ours = rig.series_of("copies")
    for kind in ("h2d", "d2h", "d2d"):
        got = ours.by("memory", BYTES, event_type=kind, clock="device")
        routes = sorted(made["bytes"].items())
        expected = {route.split()[1]: size for route, size in routes if route.startswith(kind)}
        yield exactly(f"{kind} bytes", got, expected)
    yield exactly("UUID", list(ours.by("gpu_uuid", BYTES)), [card.uuid])


def phases(rig: Rig, card: Card) -> Iterator[Finding]:
    made = rig.run("phases", rig.captured(rig.workload("phases")))
    ours = rig.series_of("phases")
    yield exactly("kernels", ours.by("phase", CALLS, event_type="kernel"), made["kernels"])
    yield exactly("steps", ours.by("phase", STEPS), made["steps"])


def read_trace(trace: Path) -> tuple[int, float]:
    return kernels_in(json.loads(trace.read_text())["traceEvents"])


def against_profiler(rig: Rig, mode: str, *flags: str) -> Iterator[Finding]:
    """The profiler runs before and after us, which shows how far two of its own runs differ."""
    traces = [rig.logs / f"{mode}-{when}.json" for when in ("before", "after")]
    rig.run(f"{mode}-profiled", rig.workload(mode, f"--trace={traces[0]}"))
    rig.run(mode, rig.captured(rig.workload(mode), *flags))
    rig.run(f"{mode}-profiled", rig.workload(mode, f"--trace={traces[1]}"))

    everything = rig.series_of(mode)
    ours = everything.where(event_type="kernel", clock="device")
    (count, before), (_, after) = map(read_trace, traces)
    yield Finding("note", "the profiler's two runs", f"{before:.6g} s and {after:.6g} s")
    yield within("kernels", ours.total(CALLS), count)
    yield within("their seconds", ours.total(SECONDS), (before + after) / 2)
    yield exactly("dropped", everything.by("reason", DROPPED), {})

    # Here our own reader gives the profiler's kernels their short names.
    report = rig.output(rig.inferometer, "report", "--format=prometheus", *map(str, traces))
    both_runs = Scrape.parse(report).by("op", SECONDS, event_type="kernel")
    for op in sorted(both_runs, key=both_runs.__getitem__, reverse=True)[:3]:
        yield within(f"seconds of {op[:50]}", ours.total(SECONDS, op=op), both_runs[op] / 2)


def kernels(rig: Rig, card: Card) -> Iterator[Finding]:
    return against_profiler(rig, "eager")


def nodes(rig: Rig, card: Card) -> Iterator[Finding]:
    return against_profiler(rig, "graph", "--graphs=nodes")


def graphs(rig: Rig, card: Card) -> Iterator[Finding]:
    made = rig.run("graphs", rig.captured(rig.workload("graph"), "--capture=api,sync"))
    ours = rig.series_of("graphs")
    launches = ours.by("phase", CALLS, event_type="graph")
    yield exactly("launches", launches, {"decode": made["steps"]})
    for kind in ("api", "sync"):
        calls = ours.total(CALLS, event_type=kind)
        yield judge(
            calls >= made["steps"], f"{kind} calls", f"{calls:.0f} in {made['steps']} steps"
        )


def cudarc(rig: Rig, card: Card) -> Iterator[Finding]:
    """The figures here are those of crates/recorder/examples/cudarc.rs."""
    example = [str(rig.binaries / "cudarc")]
    alone = rig.run("cudarc-alone", example)
    report = alone["report"]
    spins = {row["phase"]: row for row in report["ops"] if row["op"] == "spin"}
    yield within("a 2 ms kernel", spins["decode"]["mean_seconds"], 0.002)
    yield exactly("UUID", spins["decode"].get("gpu_uuid"), card.uuid)
    yield exactly("dropped", report.get("dropped"), {"graph_capture": 1})
    yield exactly("occupancy", alone["occupancy"], alone["occupancy_by_driver"])

    # The example has no libcupti of its own, so it borrows PyTorch's.
    folders = [*card.libraries, os.environ.get("LD_LIBRARY_PATH", "")]
    env = {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    report = rig.run("cudarc", rig.captured(example), env)["report"]
    cupti = rig.series_of("cudarc")
    spins = {row["phase"]: row for row in report["ops"] if row["op"] == "spin"}
    counts = {phase: row["count"] for phase, row in sorted(spins.items())}
    yield exactly("spans against CUPTI", counts, cupti.by("phase", CALLS, event_type="kernel"))
    for phase in ("prefill", "decode"):
        reference = cupti.total(SECONDS, event_type="kernel", phase=phase)
        yield within(f"{phase} seconds against CUPTI", spins[phase]["total_seconds"], reference)
    moved = {row["event_type"]: row["bytes"] for row in report["transfers"]}
    reference_bytes = {kind: cupti.total(BYTES, event_type=kind) for kind in ("h2d", "d2d", "d2h")}
    yield exactly("bytes against CUPTI", moved, reference_bytes)
    again = cupti.total(STEPS) + cupti.total(CALLS, event_type="op")
    yield exactly("ranges that capture counted again", again, 0)


# nvidia-smi's field, our metric with its labels, the factor between their units, and the slack.
READINGS: list[tuple[str, str, dict[str, str], float, float]] = [
    ("memory.total", "hw_gpu_memory_limit_bytes", {}, MIB, MIB),
    ("memory.used", "hw_gpu_memory_usage_bytes", {}, MIB, 16 * MIB),
    ("power.draw", "hw_power_watts", {}, 1, 10),
    ("enforced.power.limit", "inferometer_gpu_power_limit_watts", {}, 1, 1),
    ("temperature.gpu", "hw_temperature_celsius", {"hw_sensor_location": "die"}, 1, 2),
    ("clocks.sm", "inferometer_gpu_clock_hertz", {"clock_domain": "compute"}, 1e6, 50e6),
    ("clocks.mem", "inferometer_gpu_clock_hertz", {"clock_domain": "memory"}, 1e6, 50e6),
]


def compare_readings(ours: Scrape, rows: list[str]) -> Iterator[Finding]:
    """`rows` are nvidia-smi's lines of CSV, with the index before the fields of `READINGS`."""
    indices, *columns = zip(*(row.strip().split(", ") for row in rows), strict=True)
    yield exactly("index", list(ours.by("gpu", "hw_gpu_memory_limit_bytes")), [indices[0]])
    for (name, metric, labels, factor, slack), column in zip(READINGS, columns, strict=True):
        got = ours.values(metric, **labels)
        if column[0].startswith(("[", "N/A")):
            yield exactly(f"{name}, which nvidia-smi lacks", got, [])
        else:
            yield between(name, got, [float(text) * factor for text in column], slack)


def readings(rig: Rig, card: Card) -> Iterator[Finding]:
    fields = ",".join(["index", *(reading[0] for reading in READINGS)])
    query = [
        "nvidia-smi",
        f"--id={card.uuid}",
        f"--query-gpu={fields}",
        "--format=csv,noheader,nounits",
    ]
    with rig.start("hold", rig.workload("hold")) as holder:
        holder.read()
        # The exporter serves its last poll, so the reference must span more than one interval.
        rows = []
        for _ in range(5):
            time.sleep(1)
            rows.append(rig.output(*query))
        ours = rig.scrape().where(gpu_uuid=card.uuid)
        rows.append(rig.output(*query))
        holder.finish()
    yield from compare_readings(ours, rows)


def second_profiler(rig: Rig, card: Card) -> Iterator[Finding]:
    """The program must survive, and one of the two must get its kernels."""
    trace = rig.logs / "second.json"
    rig.run("second", rig.captured(rig.workload("eager", f"--trace={trace}")))
    theirs, _ = read_trace(trace)
    ours = rig.series_of("second").total(CALLS, event_type="kernel")
    figures = f"capture got {ours:.0f} kernels, the PyTorch profiler {theirs}"
    yield judge(ours + theirs > 0, "the program ran to its end", figures)


MODES = ("eager", "graph")
PAIRS, BLOCK_SECONDS = 13, 0.5


def measure_pair(off: Process, on: Process, mode: str) -> tuple[tuple[float, float], int]:
    """The tokens a second of each, and the steps of `on`. The order cancels a steady drift."""
    sums = [Counter[str](), Counter[str]()]
    for side in (0, 1, 1, 0, 1, 0, 0, 1):
        sums[side].update((off, on)[side].ask(f"{mode} {BLOCK_SECONDS}"))
    rate_off, rate_on = (total["tokens"] / total["seconds"] for total in sums)
    return (rate_off, rate_on), sums[1]["steps"]


def cost(rig: Rig, card: Card) -> Iterator[Finding]:
    """Two processes differ by more than two moments of one, so each sample is a fresh pair."""
    rates: dict[str, list[tuple[float, float]]] = {mode: [] for mode in MODES}
    steps, longest, program = Counter[str](), 0.0, rig.workload("timed")
    while len(rates["eager"]) < PAIRS and rig.seconds_left() > 1.5 * longest + 5:
        start = time.monotonic()
        with rig.start("off", program) as off, rig.start("on", rig.captured(program)) as on:
            off.read()
            on.read()
            for mode in MODES:
                pair, taken = measure_pair(off, on, mode)
                rates[mode].append(pair)
                steps[mode] += taken
            off.finish()
            on.finish()
        longest = max(longest, time.monotonic() - start)
        (rig.logs / "cost.json").write_text(json.dumps(rates))
    for mode in MODES:
        yield overhead(mode, rates[mode])

    # Capture that did not run would cost nothing.
    ours = rig.series_of("on")
    for mode, kind in zip(MODES, ("kernel", "graph"), strict=True):
        calls = ours.total(CALLS, event_type=kind, phase="decode")
        yield judge(
            calls >= steps[mode] > 0, f"{kind}s captured", f"{calls:.0f} in {steps[mode]} steps"
        )
    yield exactly("dropped", ours.by("reason", DROPPED), {})


# `cost` takes what time is left, so it is last.
ALL = {
    check.__name__: check
    for check in (copies, phases, cudarc, readings, kernels, nodes, graphs, second_profiler, cost)
}
