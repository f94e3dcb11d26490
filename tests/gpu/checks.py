"""The checks on short programs. Each runs its own, and yields its findings as it has them."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from decoding import read_trace
from rig import Rig
from series import BYTES, CALLS, DROPPED, SECONDS, STEPS
from verdicts import Finding, Scrape, between, exactly, judge, within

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
    return against_profiler(rig, "eager", "--graphs=whole")


def nodes(rig: Rig, card: Card) -> Iterator[Finding]:
    return against_profiler(rig, "graph", "--graphs=nodes")


def graphs(rig: Rig, card: Card) -> Iterator[Finding]:
    made = rig.run(
        "graphs", rig.captured(rig.workload("graph"), "--graphs=whole", "--capture=api,sync")
    )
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
    report = rig.run("cudarc", rig.captured(example, "--graphs=whole"), env)["report"]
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
    # Recent GPUs give their limits as margins, such as -2, which must not pass for temperatures.
    (rig.logs / "nvidia-smi.txt").write_text(
        rig.output("nvidia-smi", "--query", f"--id={card.uuid}")
    )
    for kind in ("high.degraded", "high.critical"):
        limit = ours.values("hw_temperature_limit_celsius", hw_limit_type=kind)
        yield between(f"temperature limit {kind}", limit, [70, 115], slack=0)
