"""These tests need the `inferometer` package installed, and its command on PATH."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import inferometer
import pytest
from served import Exporter


@pytest.fixture(autouse=True)
def _fresh_recorder() -> None:
    inferometer.enable()
    inferometer.reset()


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{probe.getsockname()[1]}" for probe in probes]


@pytest.fixture
def exporter(tmp_path: Path) -> Iterator[Exporter]:
    """A real `inferometer serve`."""
    listen, otlp = _free_addresses(2)
    ours = ("OTEL_", "INFEROMETER_", "NVTX_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    command = ["inferometer", "serve", "--listen", listen, "--otlp-http", otlp, "--otlp-grpc=off"]
    with subprocess.Popen(command, env=env) as process:
        try:
            exporter = Exporter(listen, {**env, "INFEROMETER_ENDPOINT": f"http://{otlp}"}, tmp_path)
            deadline = time.monotonic() + 60
            while not exporter.is_ready():
                assert process.poll() is None, "inferometer serve exited"
                assert time.monotonic() < deadline, "inferometer serve never became ready"
                time.sleep(0.02)
            yield exporter
        finally:
            process.kill()
