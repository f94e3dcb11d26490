"""Starts sending, in this process and in those that it forks."""

import os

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
