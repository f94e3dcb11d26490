"""An OTLP/HTTP back end that loses nothing when it is killed, unlike a real one.

As a program, `backend.py ADDRESS JOURNAL` adds a line to the journal before it answers a request.
"""

import hashlib
import json
import sys
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

SLOW_STEPS = "slow steps"


def stored(journal: Path) -> Counter[str]:
    """Op calls by event type, and slow steps. A request that came twice counts once."""
    whole_lines = journal.read_text().split("\n")[:-1]
    requests = dict(map(json.loads, whole_lines))
    return sum(map(Counter, requests.values()), Counter())


def _calls(body: bytes) -> Counter[str]:
    calls: Counter[str] = Counter()
    for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
        for metric in (metric for scope in resource.scope_metrics for metric in scope.metrics):
            if metric.name == "inferometer.op.duration":
                for point in metric.histogram.data_points:
                    label = next(label for label in point.attributes if label.key == "event_type")
                    calls[label.value.string_value] += point.count
    return calls


def _root_ids(body: bytes) -> list[str]:
    return [
        span.trace_id.hex()
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
        if not span.parent_span_id
    ]


def _serve(address: str, journal: Path) -> None:
    output = journal.open("ab", buffering=0)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/metrics":
                entries = [(hashlib.sha256(body).hexdigest(), dict(_calls(body)))]
            else:
                entries = [(trace, {SLOW_STEPS: 1}) for trace in _root_ids(body)]
            output.write("".join(f"{json.dumps(entry)}\n" for entry in entries).encode())
            self.send_response_only(200)
            self.send_header("Content-Type", "application/x-protobuf")
            self.send_header("Content-Length", "0")
            self.end_headers()

    host, port = address.split(":")
    server = ThreadingHTTPServer((host, int(port)), Handler)
    print("listening", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    _serve(sys.argv[1], Path(sys.argv[2]))
