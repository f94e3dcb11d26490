"""Times an engine's steps and their parts from its scheduler, which may run ahead of results."""

from collections import deque
from time import perf_counter

from inferometer import Op
from inferometer._native import Shape

# The seconds that a worker spent on a step, in the order of `WORKER_PARTS`. None is not measured.
WorkerParts = tuple[float | None, ...]

WORKER_PARTS = ("prepare_inputs", "forward", "sample")

# Far more than pipeline parallelism has in flight.
_MAX_PENDING = 256


class StepTimer:
    """A step runs from when it is scheduled until its result has been taken in.

    An engine that schedules ahead begins a step while the one before still runs. The step then
    starts at that one's result, so steps never overlap and idle time is in none of them.
    """

    def __init__(self) -> None:
        self._schedule, self._output = Op("schedule"), Op("output")
        self._worker_ops = [Op(name) for name in WORKER_PARTS]
        self._pending: deque[tuple[object, Shape, float, float]] = deque(maxlen=_MAX_PENDING)
        self._began_scheduling = self._began_output = self._last_result = 0.0

    def begin_scheduling(self, *_args: object, **_kwargs: object) -> None:
        self._began_scheduling = perf_counter()

    def scheduled(self, batch: object, shape: Shape) -> None:
        self._pending.append((batch, shape, self._began_scheduling, perf_counter()))

    def begin_output(self) -> None:
        self._began_output = perf_counter()

    def finish(self, batch: object, worker: WorkerParts, drafts: tuple[int, int] | None) -> None:
        """Records the step of `batch`, with its drafted and accepted tokens if it had any."""
        now = perf_counter()
        while self._pending:
            scheduled, shape, began, sent = self._pending.popleft()
            if scheduled is batch:
                break
        else:
            return
        seconds = now - max(began, self._last_result)
        self._last_result = now

        # A worker may be on another host, so only the lengths of its parts are known. In a trace
        # they stand in a row before the output.
        output = now - self._began_output
        left = output + sum(filter(None, worker))
        parts = [(self._schedule, sent - began, now - sent)]
        for op, part in zip(self._worker_ops, worker, strict=False):
            if part is not None:
                left -= part
                parts.append((op, part, left))
        parts.append((self._output, output, 0.0))
        (shape.with_drafts(*drafts) if drafts else shape).record_step(seconds, parts)
