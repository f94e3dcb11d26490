"""The soak itself: one thread for each kind of load, all against one exporter."""

import itertools
import json
import re
import socket
import sys
import threading
import time
import urllib.request
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

from exporters import Serve
from programs import Launcher, Program, free_address, get, open_url
from senders import US, Span

from . import audit, backend, engine
from .verdict import EVENT_TYPES, Evidence, Kill, Usage, slow_steps_settled
from .workers import Worker

MAX_SERIES = 2000
# Far longer than from one scrape or push to the next, so that each sees a series before it goes.
TTL = 8
OUTAGE = TTL + 2
NAMES_PER_SERVICE = 150
STALLED_SCRAPERS = 8
FULL_WARM_UP = 300


class Soak:
    def __init__(self, launcher: Launcher, seconds: float) -> None:
        self._launcher, self._seconds = launcher, seconds
        self._journal = launcher.path("journal.jsonl")
        address = free_address()
        self._launch_backend = partial(
            launcher.start, sys.executable, backend.__file__, address, str(self._journal)
        )
        self._backend = self._start_backend()
        self._engine, self._proxy = engine.start(), free_address()
        self._exporter = Serve(
            launcher,
            f"--proxy={self._proxy}=http://127.0.0.1:{self._engine.server_port},service.name=proxied",
            f"--state-dir={launcher.path('state')}",
            f"--max-series={MAX_SERIES}",
            f"--series-ttl={TTL}s",
            env={
                "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}",
                # Only deltas keep what a series gained before it expired in an outage.
                "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta",
                "OTEL_METRIC_EXPORT_INTERVAL": "2s",
                "OTEL_METRIC_EXPORT_TIMEOUT": "1s",
            },
        )
        self._warm_up = min(FULL_WARM_UP, seconds * 2 / 3)
        self._found = Evidence(is_short=self._warm_up < FULL_WARM_UP)
        self._books = threading.Lock()
        self._stop = threading.Event()

    def run(self) -> Evidence:
        # A second early, so that the steady worker is measured only while it lives.
        end = time.monotonic() + self._seconds - 1
        steady = self._worker("the steady worker", "steady", self._seconds)
        loads: list[Callable[[], None]] = [
            partial(self._send_spans, "gRPC spans", "grpc"),
            partial(self._send_spans, "HTTP spans", "http"),
            partial(
                self._measure, {"exporter": self._exporter.program, "recorder": steady.program}
            ),
            self._let_workers_exit,
            self._kill_workers,
            self._kill_backend,
            self._scrape_each_second,
            self._scrape_slowly,
            self._stall_scrapes,
            self._poll_live_page,
            self._ask_through_proxy,
        ]
        with ThreadPoolExecutor(len(loads)) as pool:
            running = [pool.submit(load) for load in loads]
            try:
                for load in running:
                    load.add_done_callback(lambda _: self._stop.set())
                self._stop.wait(end - time.monotonic())
            finally:
                self._stop.set()
        for load in running:
            load.result()
        self._close_book("the steady worker", steady)
        self._engine.shutdown()
        self._scrape()
        self._await_backend()
        return self._found

    def _await_backend(self) -> None:
        """Its retries may be backing off for 30 s, and a trace's may go on for 10 s."""
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            time.sleep(1)
            self._scrape()
            self._found.stored = backend.stored(self._journal)
            has_traces = slow_steps_settled(self._found) >= self._found.slow_steps
            if has_traces and self._found.stored >= self._found.audit.of("calls"):
                return

    def _every(self, seconds: float) -> Iterator[int]:
        for turn in itertools.count():
            due = time.monotonic() + seconds
            yield turn
            if self._stop.wait(max(0, due - time.monotonic())):
                return

    def _did(self, deed: str) -> None:
        with self._books:
            self._found.deeds[deed] += 1

    def _send_spans(self, sender: str, transport: str) -> None:
        """A new service each second. Every other one has been there before, and has expired."""
        good = {"inferometer.event_type": EVENT_TYPES[sender]}
        bad = Span("bad", US, {"inferometer.clock": "sundial"})
        random = Random(sender)
        for turn in self._every(1):
            service = turn % (4 * TTL) if turn % 2 else turn
            spans = [
                Span(
                    f"model.{service % 1000}.layers.{layer}", random.randrange(1, 10**6) * US, good
                )
                for layer in range(NAMES_PER_SERVICE)
            ]
            encoding = "-gzip" if turn % 3 == 0 else ""
            with self._exporter.sender(
                transport + encoding, f"{transport}-{service}"
            ) as connection:
                connection.send([*spans, bad])
            with self._books:
                self._found.calls[sender] += len(spans)
                self._found.bad_spans += 1

    def _worker(self, sender: str, service: str, seconds: float, pod: str = "") -> Worker:
        env = {
            "INFEROMETER_ENDPOINT": f"http://{self._exporter.otlp_http}",
            "INFEROMETER_SLOW_STEPS": "off" if service == "killed" else "on",
            "OTEL_SERVICE_NAME": service,
            "OTEL_RESOURCE_ATTRIBUTES": f"k8s.pod.name={pod or service}",
        }
        with self._books:
            return Worker(self._launcher, seconds, f"work{pod}", EVENT_TYPES[sender], env)

    def _close_book(self, sender: str, worker: Worker) -> None:
        totals = worker.finish()
        with self._books:
            self._found.calls[sender] += totals.calls
            self._found.tokens += totals.tokens
            self._found.slow_steps += totals.slow_steps

    def _let_workers_exit(self) -> None:
        random = Random("exits")
        for turn in self._every(0):
            seconds = random.uniform(0.1, 3)
            worker = self._worker("workers that exit", "exiting", seconds, f"-{turn}")
            self._close_book("workers that exit", worker)
            self._did("exits of workers")

    def _kill_workers(self) -> None:
        """One at a time, so that each is held to its own book."""
        random = Random("kills")
        for _ in self._every(0):
            worker = self._worker("killed workers", "killed", 60)
            worker.program.wait_for("a first request", worker.book)
            time.sleep(random.uniform(1.5, 3.5))
            least, most = worker.kill()
            # For a batch that was on its way. A pause of the machine uses up only one of these.
            for _ in range(50):
                time.sleep(0.01)
            counted = self._scrape()[EVENT_TYPES["killed workers"]]
            earlier = sum(kill.counted for kill in self._found.kills)
            self._found.kills.append(Kill(counted - earlier, least, most))

    def _start_backend(self) -> Program:
        program = self._launch_backend()
        program.wait_for_line("listening")
        return program

    def _kill_backend(self) -> None:
        self._stop.wait(3)
        for _ in self._every(60):
            self._backend.kill()
            self._did("kills of the back end")
            self._stop.wait(OUTAGE)
            self._backend = self._start_backend()

    def _scrape(self) -> Counter[str]:
        """The calls so far. The lock keeps the scrapes of two threads in order."""
        with self._books:
            self._found.audit.take(audit.scrape(self._exporter.address))
            return self._found.audit.of("calls")

    def _scrape_each_second(self) -> None:
        for _ in self._every(1):
            self._scrape()

    def _scrape_slowly(self) -> None:
        for _ in self._every(1):
            page = bytearray()
            with open_url(f"http://{self._exporter.address}/metrics") as response:
                while part := response.read(1 << 16):
                    page += part
                    self._stop.wait(0.1)
            assert b"\ninferometer_exporter_series " in page, "a slow scraper's page was cut short"
            self._did("slow scrapes")

    def _stall_scrapes(self) -> None:
        """In a full soak each outlasts the exporter's patience. In a short one each hangs up."""
        host, port = self._exporter.address.split(":")
        stalled: deque[socket.socket] = deque()
        for _ in self._every(min(5, self._seconds / 40)):
            stalled.append(scraper := socket.socket())
            scraper.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            scraper.connect((host, int(port)))
            scraper.sendall(b"GET /metrics HTTP/1.1\r\nHost: soak\r\n\r\n")
            if len(stalled) > STALLED_SCRAPERS:
                stalled.popleft().close()
            self._did("stalled scrapes")
        for scraper in stalled:
            scraper.close()

    def _poll_live_page(self) -> None:
        """As the page does, for someone who now and then picks another service."""
        root, shown, random = f"http://{self._exporter.address}", "", Random("page")
        for turn in self._every(1):
            services = json.loads(get(f"{root}/live/data?range=86400{shown}"))["services"]
            if services and turn % 10 == 0:
                shown = f"&service={random.choice(services)['id']}"
            if turn % 3 == 0:
                steps = json.loads(get(f"{root}/slow-steps"))["slow_steps"]
                for step in steps[:1]:
                    json.loads(get(f"{root}/slow-steps/{step['id']}.json"))
            self._did("polls of the live page")

    def _ask_through_proxy(self) -> None:
        request = urllib.request.Request(
            f"http://{self._proxy}/v1/completions",
            json.dumps({"model": "steady", "stream": True}).encode(),
            {"Content-Type": "application/json"},
        )
        for _ in self._every(0.5):
            assert get(request).endswith("[DONE]\n\n"), "a reply was cut short"
            with self._books:
                self._found.tokens += engine.PROMPT_TOKENS + engine.REPLY_TOKENS
            self._did("proxied requests")

    def _measure(self, programs: dict[str, Program]) -> None:
        self._stop.wait(self._warm_up)
        for _ in self._every(1):
            for name, program in programs.items():
                self._found.usage[name].append(_usage(program.pid))


def _usage(pid: int) -> Usage:
    """Memory leaves out the pages of the binary, which come and go with the page cache."""
    process = Path(f"/proc/{pid}")
    status = dict(re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text()))
    files = len(list((process / "fd").iterdir()))
    return Usage(int(status["RssAnon"]) << 10, int(status["Threads"]), files)
