"""Starts sending, and flushes where Python ends a process without the C library's exit handlers."""

import atexit
import contextlib
import functools
import multiprocessing
import multiprocessing.util
import os
import signal
import sys

from inferometer import _native

os.register_at_fork(after_in_child=_native.forget_parent)


def start(
    service: str | None = None, *, version: str | None = None, model: str | None = None
) -> None:
    """Turns recording on, and sends the totals to `inferometer serve` each second and at exit.

    They go to `INFEROMETER_ENDPOINT`, by default `http://127.0.0.1:4318`. `OTEL_SERVICE_NAME` and
    `OTEL_RESOURCE_ATTRIBUTES` overrule the arguments. A forked child goes on sending, and a spawned
    one must call this itself.
    """
    _native.start(service, version, model)
    _watch_exits()
    # A spawned child imports the main module before it knows its parent, under this flag.
    is_being_spawned = getattr(multiprocessing.current_process(), "_inheriting", False)
    if is_being_spawned or multiprocessing.parent_process() is not None:
        _watch_worker(os.getpid())


@functools.cache
def _watch_exits() -> None:
    atexit.register(_flush_if_interrupted)
    multiprocessing.util.register_after_fork(_native, _watch_new_worker)


def _flush_if_interrupted() -> None:
    # After an uncaught KeyboardInterrupt, Python ends itself with SIGINT.
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _native.flush()


def _watch_new_worker(_: object) -> None:
    # multiprocessing has just cleared its finalizers.
    _watch_worker.cache_clear()
    _watch_worker(os.getpid())


@functools.cache
def _watch_worker(_pid: int) -> None:
    # A worker runs these before `os._exit`, the lowest priority last.
    multiprocessing.util.Finalize(None, _native.flush, exitpriority=-sys.maxsize)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        # With no thread or descriptor to spare, the worker only loses its last second.
        with contextlib.suppress(OSError):
            _native.flush_on_sigterm()
