"""Runs programs that send to an exporter, and reads its scrape."""

import subprocess
import sys
import textwrap
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

# Ignores `http_proxy`, which has no business with loopback.
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Exporter:
    address: str
    env: dict[str, str]
    folder: Path

    def get(self, path: str) -> str:
        with _opener.open(f"http://{self.address}{path}", timeout=30) as response:
            return str(response.read().decode())

    def is_ready(self) -> bool:
        try:
            self.get("/readyz")
        except OSError:
            return False
        return True

    def total(self, name: str, **labels: str) -> float:
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics"))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def calls(self, op: str, **labels: str) -> float:
        return self.total("inferometer_op_duration_seconds_count", op=op, **labels)

    def run(
        self, program: str, *arguments: str, under: Sequence[str] = (), status: int = 0
    ) -> subprocess.CompletedProcess[str]:
        path = self.folder / "program.py"
        path.write_text(textwrap.dedent(program))
        command = [*under, sys.executable, str(path), *arguments]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done
