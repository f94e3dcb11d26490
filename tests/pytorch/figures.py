"""Reads the recorder's report."""

from collections import Counter
from typing import Any

import inferometer


def report() -> dict[str, Any]:
    return inferometer.report().to_dict()


def ops() -> list[dict[str, Any]]:
    return [op for op in report()["ops"] if op["count"]]


def calls(phase: str | None = None) -> dict[str, int]:
    found: Counter[str] = Counter()
    for op in ops():
        if phase in (None, op["phase"]):
            found[op["op"]] += op["count"]
    return dict(found)


def count(latency: str) -> int:
    return int(report()[latency]["count"])


def steps() -> dict[str, tuple[int, float]]:
    """The number of steps of each phase, and their mean batch size."""
    return {step["phase"]: (step["count"], step["mean_batch"]) for step in report()["steps"]}


def tokens() -> tuple[int, int]:
    throughput = report()["throughput"]
    return throughput["input_tokens"], throughput["output_tokens"]
