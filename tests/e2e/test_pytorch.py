"""A trace that PyTorch records on the CPU, against PyTorch's own `key_averages()`."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from manual import DOCS, snippets

RECORD = Path(__file__).parent / "pytorch" / "record.py"

# PyTorch adds up microseconds as floats, and the trace has whole nanoseconds.
HALF_A_NANOSECOND = 0.0005


def output_of(*command):
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize(("name", "options"), [("trace.json", []), ("trace.json.gz", ["stacks"])])
def test_counts_and_times_agree_with_key_averages(tmp_path, name, options):
    trace = tmp_path / name
    expected = output_of("pytorch-python", RECORD, trace, *options)
    (report,) = output_of("inferometer", "report", "--format", "json", trace)["reports"]

    (steps,) = report["steps"]
    expected_steps = expected.pop("ProfilerStep*")
    assert steps["count"] == expected_steps["count"]
    assert steps["total_seconds"] * 1e6 == pytest.approx(
        expected_steps["total"], abs=HALF_A_NANOSECOND
    )

    found: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for op in report["ops"]:
        found[op["op"]]["count"] += op["count"]
        found[op["op"]]["total"] += op["total_seconds"] * 1e6
        found[op["op"]]["self"] += op["self_seconds"] * 1e6

    # PyTorch lists allocations outside any op as if they were one.
    expected.pop("[memory]", None)
    assert {"forward", "sample", "aten::addmm", "aten::sum"} <= expected.keys()
    assert found.keys() == expected.keys()
    if "stacks" in options:
        # PyTorch takes Python's frames out of a range's self time, and then lists them nowhere.
        for annotation in ("forward", "sample"):
            assert found[annotation].pop("self") > expected[annotation].pop("self")
    for op, totals in expected.items():
        assert found[op] == pytest.approx(totals, abs=HALF_A_NANOSECOND), op


def test_the_manuals_snippet_writes_a_trace_that_report_reads(tmp_path):
    [snippet] = snippets(DOCS / "find-a-cause.md", "python")
    subprocess.run(["pytorch-python", "-c", snippet], cwd=tmp_path, check=True)
    trace = tmp_path / "trace.json.gz"
    (report,) = output_of("inferometer", "report", "--format", "json", trace)["reports"]
    assert [op["count"] for op in report["ops"] if op["op"] == "aten::mm"] == [1]
