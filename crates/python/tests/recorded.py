"""Reads this process's report."""

from typing import Any

import inferometer

Row = dict[str, Any]


def report() -> Row:
    return inferometer.report().to_dict()


def ops() -> dict[tuple[str, str], Row]:
    """By name and phase."""
    return {(row["op"], row["phase"]): row for row in report()["ops"]}


def op(name: str, phase: str = "none") -> Row:
    return ops()[name, phase]


def counts() -> dict[tuple[str, str], int]:
    return {key: row["count"] for key, row in ops().items()}


def nested_seconds(row: Row) -> float:
    return float(row["total_seconds"] - row["self_seconds"])


def endings() -> tuple[int, int, int]:
    """How many requests ended, and how many of them failed and were cancelled."""
    row = report()["throughput"]
    return row["requests"], row["failed_requests"], row["cancelled_requests"]


def output_tokens() -> int:
    return int(report()["throughput"].get("output_tokens", 0))
