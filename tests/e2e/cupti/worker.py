"""A program with the Python package on the stand-in GPU. Each argument is something to do."""

import ctypes
import os
import sys
import time

import inferometer
from inferometer import _native

CUPTI = ctypes.CDLL(os.environ["STAND_IN_CUPTI"])


def enable() -> None:
    inferometer.enable()


def start() -> None:
    inferometer.start(model="llama")


def init() -> None:
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0


def launch() -> None:
    CUPTI.launch_on(1, 700)


def steps() -> None:
    for _ in range(10):
        with inferometer.step("decode", 8):
            launch()


def steps_for_a_scheduler() -> None:
    """Makes the calls that the plugin makes in vLLM's worker."""
    shape = _native.Shape(0, 0, 0, 8, 800)
    for _ in range(10):
        _native.show_step(shape)
        launch()
        _native.show_step(None)
        shape.record_worker_step(0.001)


def flush_library() -> None:
    """Waits for the library to release the records that it holds back, and has it send them."""
    time.sleep(2)
    ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).inferometer_flush()


def await_report() -> None:
    def kernels() -> list[str]:
        ops = inferometer.report().to_dict()["ops"]
        return [f"{op['op']} {op['phase']} {op['count']}" for op in ops]

    while kernels() != ["norm decode 10"]:
        time.sleep(0.1)
    print(*kernels())


def _exit() -> None:
    os._exit(0)


for action in sys.argv[1:]:
    globals()[action]()
