"""Forks a rank for each stand-in GPU, which marks its steps with the Python package.

The arguments are each rank's steps. A step has one kernel, of 700 µs.
"""

import ctypes
import multiprocessing
import os
import sys
from multiprocessing.synchronize import Event

import inferometer


def rank(gpu: int, steps: int, done: Event) -> None:
    cupti = ctypes.CDLL(os.environ["STAND_IN_CUPTI"])
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    for _ in range(steps):
        with inferometer.step("decode", 8):
            cupti.launch_on(gpu, 700)
    done.wait()


inferometer.start(model=os.environ.get("MODEL"))
forking = multiprocessing.get_context("fork")
done = forking.Event()
for gpu, steps in enumerate(map(int, sys.argv[1:])):
    forking.Process(target=rank, args=(gpu, steps, done)).start()
sys.stdin.read()
done.set()
