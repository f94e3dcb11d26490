"""The programs under test: the demo, and `inferometer serve`."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from programs import Launcher, Program, free_address, get
from senders import Sender

# The first run downloads the model.
GENERATION_TIMEOUT = 900


class Exporter:
    address: str
    program: Program

    def metrics(self) -> str:
        return get(f"http://{self.address}/metrics")

    def total(self, metric: str, label: str = "") -> float:
        """The sum over the series of `metric` that have `label`, written as `name="value"`."""
        samples = re.findall(rf"^{metric}(\{{.*\}})? (\S+)$", self.metrics(), re.MULTILINE)
        return sum(float(value) for labels, value in samples if label in labels)

    def wait_for_total(self, metric: str, total: float, label: str = "") -> None:
        self.program.wait_for(f"{metric} to be {total}", lambda: self.total(metric, label) == total)


@dataclass(frozen=True)
class Totals:
    """The demo's own count of its work, which owes nothing to the recorder."""

    requests: int
    input_tokens: int
    output_tokens: int


class Demo(Exporter):
    def __init__(
        self, launcher: Launcher, *flags: str, env: Mapping[str, str] | None = None
    ) -> None:
        self.program = launcher.start("inferometer-demo", "--listen=127.0.0.1:0", *flags, env=env)
        self.address = self.program.wait_for_line(r"metrics: http://(\S+)/metrics")[1]

    def totals(self) -> Totals:
        """Waits until the demo has stopped generating."""
        line = self.program.wait_for_line("totals: (.*)", GENERATION_TIMEOUT)
        return Totals(**json.loads(line[1]))


class Serve(Exporter):
    def __init__(
        self, launcher: Launcher, *flags: str, env: Mapping[str, str] | None = None
    ) -> None:
        self.address = free_address()
        listen = f"--listen={self.address}"
        ingest = [
            f"{flag}={free_address()}"
            for flag in ("--otlp-grpc", "--otlp-http")
            if not any(given.split("=")[0] == flag for given in flags)
        ]
        self._launch = partial(
            launcher.start, "inferometer", "serve", listen, *ingest, *flags, env=env
        )
        self.start()

    def start(self) -> None:
        """After a kill, it comes back on the same ports."""
        self.program = self._launch()
        self.program.wait_for_line(r".* serving https?://\S+/metrics")

    def sender(
        self, transport: str, service: str, resource: Mapping[str, str] | None = None
    ) -> Sender:
        return Sender(transport, self.otlp_address(transport), service, resource)

    def otlp_address(self, transport: str) -> str:
        return self.otlp_grpc if transport.startswith("grpc") else self.otlp_http

    @property
    def otlp_grpc(self) -> str:
        return self.program.wait_for_line(r".* taking OTLP/gRPC on (\S+)")[1]

    @property
    def otlp_http(self) -> str:
        return self.program.wait_for_line(r".* taking OTLP/HTTP on (\S+)")[1]
