"""Marks steps as SGLang does, and stalls in one of them."""

import time

import nvtx

for number in range(40):
    with nvtx.annotate("step[DECODE bs=32]"):
        with nvtx.annotate("attention"):
            pass
        with nvtx.annotate("all_reduce"):
            time.sleep(1 if number == 30 else 0)
