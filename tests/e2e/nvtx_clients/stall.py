"""Marks steps as SGLang does, within the range that its argument names, and stalls in one."""

import sys
import time

import nvtx

with nvtx.annotate(sys.argv[1]):
    for number in range(40):
        with nvtx.annotate("step[DECODE bs=32]"):
            with nvtx.annotate("attention"):
                pass
            with nvtx.annotate("all_reduce"):
                time.sleep(1 if number == 30 else 0)
