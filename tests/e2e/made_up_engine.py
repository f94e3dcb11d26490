"""Records fixed figures through the calls that the vLLM plugin uses, until it is killed."""

import time

import inferometer
from inferometer import Op, _native

inferometer.start()
shape = _native.Shape(0, 0, 0, 4, 800)
parts = [(Op("schedule"), 0.001, 0.009), (Op("forward"), 0.006, 0.002)]
down_proj = _native.TimedCall(Op("down_proj", "module"), time.sleep)
_native.set_levels(3, 0.4)

while True:
    _native.begin_sampled_step(shape)
    down_proj(0.001)
    for _ in range(16):
        shape.record_step(0.010, parts)
    for _ in range(4):
        with inferometer.request("chat", "vllm", input_tokens=200) as request:
            for _ in range(3):
                request.token()
    inferometer.request("chat", "vllm").fail("cancelled")
    _native.count("preemptions", 1)
    _native.count("prefix_cache_queried", 800)
    _native.count("prefix_cache_hit", 200)
    _native.count("drafted", 4)
    _native.count("accepted", 3)
    time.sleep(0.02)
