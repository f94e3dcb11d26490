"""Sends spans with Python's own OpenTelemetry SDK. Times are whole nanoseconds.

As a program, `senders.py TRANSPORT ADDRESS SERVICE` sends requests until it is killed.
"""

import itertools
import sys
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import grpc  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

US, MS, S = 10**3, 10**6, 10**9

# That of the SDK's batch processor.
BATCH = 512

TRANSPORTS = ["grpc", "grpc-gzip", "http", "http-gzip"]


@dataclass(frozen=True)
class Span:
    name: str
    duration: int
    attributes: Mapping[str, str | int | float] = field(default_factory=dict)
    failed: bool = False
    kind: SpanKind = SpanKind.INTERNAL
    scope: str = "e2e"


def vllm_request(
    first_token: int = 80 * MS,
    per_token: int = 11 * MS,
    input_tokens: int = 100,
    output_tokens: int = 10,
) -> Span:
    """The span that vLLM sends for a finished request, which spent a quarter of its wait queued."""
    queue, decode = first_token // 4, per_token * (output_tokens - 1)
    attributes: dict[str, str | int | float] = {
        "gen_ai.latency.time_to_first_token": first_token / S,
        "gen_ai.latency.e2e": (first_token + decode) / S,
        "gen_ai.latency.time_in_queue": queue / S,
        "gen_ai.latency.time_in_model_prefill": (first_token - queue) / S,
        "gen_ai.latency.time_in_model_decode": decode / S,
        "gen_ai.latency.time_in_model_inference": (first_token - queue + decode) / S,
        "gen_ai.usage.prompt_tokens": input_tokens,
        "gen_ai.usage.completion_tokens": output_tokens,
        "gen_ai.request.id": f"chatcmpl-{uuid.uuid4().hex}",
        "gen_ai.request.temperature": 0.7,
        "gen_ai.request.top_p": 1.0,
        "gen_ai.request.n": 1,
    }
    duration = first_token + decode
    return Span("llm_request", duration, attributes, kind=SpanKind.SERVER, scope="vllm.llm_engine")


class Sender:
    """One service's connection to an OTLP receiver."""

    def __init__(
        self, transport: str, address: str, service: str, resource: Mapping[str, str] | None = None
    ) -> None:
        self._exporter = _exporter(transport, address)
        self._finished = InMemorySpanExporter()
        self._provider = TracerProvider(
            resource=Resource.create({"service.name": service, **(resource or {})}),
            shutdown_on_exit=False,
        )
        self._provider.add_span_processor(SimpleSpanProcessor(self._finished))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exporter.shutdown()

    def send(self, spans: Iterable[Span]) -> list[ReadableSpan]:
        """Returns once every batch has been answered with success."""
        for span in spans:
            end = time.time_ns()
            started = self._provider.get_tracer(span.scope).start_span(
                span.name,
                kind=span.kind,
                attributes=span.attributes,
                start_time=end - span.duration,
            )
            if span.failed:
                started.set_status(StatusCode.ERROR)
            started.end(end)
        finished = list(self._finished.get_finished_spans())
        self._finished.clear()
        for start in range(0, len(finished), BATCH):
            result = self._exporter.export(finished[start : start + BATCH])
            assert result == SpanExportResult.SUCCESS
        return finished


def _exporter(transport: str, address: str) -> SpanExporter:
    assert transport in TRANSPORTS
    gzip = transport.endswith("-gzip")
    # Long enough for the SDK's retries to outlast a restart.
    timeout = 60
    if transport.startswith("grpc"):
        compression = grpc.Compression.Gzip if gzip else grpc.Compression.NoCompression
        return over_grpc.OTLPSpanExporter(
            f"http://{address}", compression=compression, timeout=timeout
        )
    return over_http.OTLPSpanExporter(
        f"http://{address}/v1/traces",
        compression=Compression.Gzip if gzip else Compression.NoCompression,
        timeout=timeout,
    )


if __name__ == "__main__":
    _, transport, address, service = sys.argv
    with Sender(transport, address, service) as sender:
        for batches in itertools.count(1):
            sender.send(vllm_request() for _ in range(BATCH))
            print(f"acknowledged {batches * BATCH}", flush=True)
