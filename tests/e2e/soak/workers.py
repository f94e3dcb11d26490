"""Runs crates/recorder/examples/soak_worker.rs, and reads its book."""

from typing import NamedTuple

from programs import Launcher

# A recorder sends each second, which is ten requests, and has two more to do it in. By the clock,
# a pause of the whole machine would count as time in which it could have sent.
UNSENT_REQUESTS = 12
# The ring behind slow-step traces takes its memory as it first fills, which is no leak.
RING_EVENTS = 262_144


class Entry(NamedTuple):
    """A worker's totals at the end of a request."""

    calls: int
    tokens: int
    slow_steps: int


class Worker:
    def __init__(
        self, launcher: Launcher, seconds: float, op: str, event_type: str, env: dict[str, str]
    ) -> None:
        first_calls = RING_EVENTS if env["OTEL_SERVICE_NAME"] == "steady" else 0
        arguments = map(str, (seconds, op, event_type, first_calls))
        self.program = launcher.start("soak_worker", *arguments, env=env)

    def book(self) -> list[Entry]:
        lines = (line.split() for line in self.program.log().splitlines())
        return [Entry(*map(int, words[1:])) for words in lines if words[0] == "book"]

    def finish(self) -> Entry:
        assert self.program.wait() == 0, self.program.log()[-1000:]
        return self.book()[-1]

    def kill(self) -> tuple[int, int]:
        """The least and the most calls that it can have sent."""
        self.program.kill()
        book = self.book()
        due = [entry.calls for entry in book[:-UNSENT_REQUESTS]]
        # The request under way is not in the book, and is as large as the first.
        return max(due, default=0), book[-1].calls + book[0].calls
