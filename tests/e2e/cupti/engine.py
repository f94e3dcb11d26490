"""An engine on the stand-in GPU. Each argument is something to do, in order."""

import ctypes
import os
import sys
from collections.abc import Callable

import nvtx

PREFILL = "execute_context_2(64)_generation_0(0)"
DECODE = "execute_context_0(0)_generation_2(2)"


def gpu() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ["STAND_IN_CUPTI"])


def init() -> None:
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0


def generate() -> None:
    """All of the work finishes in the last decode step."""
    gpu().load_weights()
    with nvtx.annotate(PREFILL):
        gpu().prefill()
    for step in range(5):
        with nvtx.annotate(DECODE):
            gpu().decode()
            if step == 4:
                gpu().synchronize()


def step(name: str = DECODE) -> None:
    with nvtx.annotate(name):
        pass


def fork() -> None:
    if (child := os.fork()) == 0:
        step()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0


def other_profiler() -> None:
    print("other profiler:", gpu().cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), None, None))


ACTIONS: dict[str, Callable[[], object]] = {
    "load": gpu,
    "runtime": lambda: ctypes.CDLL(os.environ["STAND_IN_RUNTIME"]),
    "init": init,
    "generate": generate,
    "step": step,
    "step_without_phase": lambda: step("gpu_model_runner: forward"),
    "fork": fork,
    "other_profiler": other_profiler,
    "wait": lambda: sys.stdin.read(),
    "_exit": lambda: os._exit(0),
}

for action in sys.argv[1:]:
    name, *numbers = action.split()
    (ACTIONS.get(name) or getattr(gpu(), name))(*map(int, numbers))
