"""Reads what the plugin has sent to the exporter, and what vLLM has counted itself."""

import json
import os
import time
import urllib.request
from collections.abc import Iterable
from typing import Any

import inferometer
import prometheus_client
from prometheus_client.parser import text_string_to_metric_families

# Ignores `http_proxy`, which has no business with loopback.
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Metrics:
    def __init__(self, families: Iterable[prometheus_client.Metric], **labels: str) -> None:
        samples = (sample for family in families for sample in family.samples)
        self.samples = [sample for sample in samples if labels.items() <= sample.labels.items()]

    def __call__(self, name: str, **labels: str) -> float | None:
        """The sum over the series that have `labels`, if there are any."""
        values = [
            sample.value
            for sample in self.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


def _get(path: str) -> str:
    deadline = time.monotonic() + 60
    while inferometer.is_enabled() and not inferometer.flush():
        assert time.monotonic() < deadline, "the exporter takes no batch"
    with _opener.open(f"http://{os.environ['EXPORTER_ADDRESS']}{path}", timeout=30) as response:
        return str(response.read().decode())


def ours(model: str) -> Metrics:
    return Metrics(text_string_to_metric_families(_get("/metrics")), gen_ai_request_model=model)


def theirs(model: str) -> Metrics:
    return Metrics(prometheus_client.REGISTRY.collect(), model_name=model)


def slow_steps() -> list[dict[str, Any]]:
    return list(json.loads(_get("/slow-steps"))["slow_steps"])
