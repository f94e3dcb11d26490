"""Records where an inference server's time goes, cheaply enough to leave on.

import inferometer

inferometer.start()
with inferometer.step("decode", batch_size=8), inferometer.span("sample"):
    ...
print(inferometer.report())
"""

from inferometer._native import (
    Op,
    Report,
    Request,
    Span,
    __version__,
    disable,
    enable,
    flush,
    is_enabled,
    report,
    request,
    reset,
    span,
    stage,
    step,
    trace_slow_steps,
)
from inferometer._process import start
from inferometer._stream import AsyncStream, Stream, stream

__all__ = [
    "AsyncStream",
    "Op",
    "Report",
    "Request",
    "Span",
    "Stream",
    "__version__",
    "disable",
    "enable",
    "flush",
    "is_enabled",
    "report",
    "request",
    "reset",
    "span",
    "stage",
    "start",
    "step",
    "stream",
    "trace_slow_steps",
]
