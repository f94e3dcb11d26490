"""Follows every counter from scrape to scrape, and adds up what it gains before it expires."""

import io
import urllib.request
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, message_factory, proto  # type: ignore[import-untyped]
from programs import open_url

# The one format that has start times.
PROTOBUF = (
    "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"
)

# The fields of Prometheus's `metrics.proto` that are read here, each with its number and type.
SCHEMA = {
    "Family": {"name": (1, "string"), "metrics": (4, "repeated Metric")},
    "Metric": {
        "labels": (1, "repeated Label"),
        "counter": (3, "Counter"),
        "histogram": (7, "Histogram"),
    },
    "Label": {"name": (1, "string"), "value": (2, "string")},
    "Counter": {"value": (1, "double"), "start": (3, "bytes")},
    "Histogram": {"value": (1, "uint64"), "start": (15, "bytes")},
}

# The label by which each of these is added up. Overflow series keep their event type.
ACCOUNTS = {
    "inferometer_op_duration_seconds": ("calls", "event_type"),
    "inferometer_tokens_total": ("tokens", "service_name"),
    "inferometer_exporter_accepted_total": ("accepted", "source"),
    "inferometer_exporter_dropped_total": ("dropped", "reason"),
    "inferometer_recorder_dropped_total": ("dropped", "reason"),
    "inferometer_judge_steps_total": ("judge", "status"),
    "inferometer_exporter_overflowed_total": ("overflowed", ""),
    "inferometer_exporter_push_failures_total": ("push failures", ""),
}


class Series(NamedTuple):
    """One life of a counter or a histogram. When it starts again, it is another series."""

    metric: str
    labels: tuple[tuple[str, str], ...]
    start: bytes


class Audit:
    def __init__(self) -> None:
        self.gains: Counter[tuple[str, str]] = Counter()
        self.falls: list[str] = []
        self.scrapes = 0
        self.expired = 0
        self._last: Mapping[Series, float] = {}

    def take(self, scrape: Mapping[Series, float]) -> None:
        for series, value in scrape.items():
            gain = value - self._last.get(series, 0)
            if gain < 0:
                self.falls.append(f"{series.metric}{dict(series.labels)} fell by {-gain:g}")
            if gain and series.metric in ACCOUNTS:
                account, label = ACCOUNTS[series.metric]
                self.gains[account, dict(series.labels).get(label, "")] += int(gain)
        self.expired += len(self._last.keys() - scrape.keys())
        self.scrapes += 1
        self._last = scrape

    def of(self, account: str) -> Counter[str]:
        return Counter({key: gain for (name, key), gain in self.gains.items() if name == account})


def scrape(address: str) -> dict[Series, float]:
    """The counters, and the count of each histogram."""
    request = urllib.request.Request(f"http://{address}/metrics", headers={"Accept": PROTOBUF})
    with open_url(request) as response:
        return dict(_series(io.BytesIO(response.read())))


def _series(page: io.BytesIO) -> Iterator[tuple[Series, float]]:
    while family := proto.parse_length_prefixed(_Family, page):
        name = family.name
        for metric in family.metrics:
            for kind in ("counter", "histogram"):
                if metric.HasField(kind):
                    point = getattr(metric, kind)
                    labels = tuple((label.name, label.value) for label in metric.labels)
                    yield Series(name, labels, point.start), point.value


def _family_class() -> Any:  # noqa: ANN401
    file = descriptor_pb2.FileDescriptorProto(name="scrape.proto")
    for message, fields in SCHEMA.items():
        add = file.message_type.add(name=message).field.add
        for name, (number, declared) in fields.items():
            repeated, _, kind = declared.rpartition(" ")
            typed = {"type_name": kind} if kind in SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            add(name=name, number=number, label=f"LABEL_{repeated or 'optional'}".upper(), **typed)
    return message_factory.GetMessages([file])["Family"]


_Family = _family_class()
