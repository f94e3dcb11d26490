"""The OpenTelemetry Collector as a back end, read through the log of its debug exporter."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from time import time_ns
from typing import NamedTuple

from programs import Launcher, Program, free_address

POINT = re.compile(
    r"DataPoints #\d+\n(?:Data point attributes:\n(?P<attributes>(?: +-> .*\n)*))?"
    r"StartTimestamp: (?P<start>.*)\nTimestamp: (?P<time>.*)\n(?:Value|Count): (?P<value>.*)\n"
)


class Point(NamedTuple):
    """A number, or a histogram's count. Times are nanoseconds of Unix time."""

    type: str
    temporality: str
    start: int
    time: int
    value: float


class Collector:
    """Takes OTLP over gRPC."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._address = launcher, free_address()
        self._lives: list[Program] = []
        self._config = launcher.path("otelcol.yaml")
        config = {
            "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": self._address}}}},
            "exporters": {"debug": {"verbosity": "detailed", "use_internal_logger": False}},
            "service": {
                "telemetry": {"metrics": {"level": "none"}},
                "pipelines": {"metrics": {"receivers": ["otlp"], "exporters": ["debug"]}},
            },
        }
        self._config.write_text(json.dumps(config))
        self.start()

    def start(self) -> None:
        """After a kill, it comes back on the same port."""
        self.program = self._launcher.start("otelcol", f"--config=file:{self._config}")
        self._lives.append(self.program)
        self.program.wait_for_line(".*Everything is ready.*")

    def push_settings(self) -> Mapping[str, str]:
        """The variables that make a program push here."""
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{self._address}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        }

    def points(self, name: str, **attributes: str) -> list[Point]:
        """Each point of a metric that it has ever taken with these attributes, oldest first."""
        wanted = [f"-> {key}: Str({value})\n" for key, value in attributes.items()]
        log = "\n".join(life.log() for life in self._lives)
        return [
            Point(
                _field(metric, "DataType"),
                _field(metric, "AggregationTemporality"),
                _nanoseconds(point["start"]),
                _nanoseconds(point["time"]),
                float(point["value"]),
            )
            for metric in log.split("Metric #")
            if _field(metric, "Name") == name
            for point in POINT.finditer(metric)
            if all(line in (point["attributes"] or "") for line in wanted)
        ]

    def wait_for_push(self) -> None:
        """Returns when a push that was collected after this call has been acknowledged."""
        now = time_ns()

        def is_followed() -> bool:
            times = {point.time for point in self.points("inferometer.build_info")}
            return sum(time > now for time in times) >= 2

        self.program.wait_for("two new pushes", is_followed)


def _field(metric: str, name: str) -> str:
    found = re.search(f"-> {name}: (.*)", metric)
    return found[1] if found else ""


def _nanoseconds(text: str) -> int:
    """Reads a time as Go prints it: `2026-01-02 03:04:05.6789 +0000 UTC`."""
    whole, _, fraction = text.removesuffix(" +0000 UTC").partition(".")
    seconds = int(datetime.fromisoformat(whole).replace(tzinfo=UTC).timestamp())
    return seconds * 10**9 + int(fraction.ljust(9, "0"))
