"""Pushes the ranges with which vLLM, SGLang and TensorRT-LLM mark a step."""

import nvtx


def forward(number: int) -> None:
    with nvtx.annotate(f"aten::mm, seq = {number}, op_id = {number}"):
        pass


for number in range(50):
    with nvtx.annotate("gpu_model_runner: forward"):
        forward(number)
    with nvtx.annotate("scheduler.run_batch"), nvtx.annotate("step[DECODE bs=32]"):
        forward(number)
    for context, generation in [(2, 0), (0, 31), (1, 31)]:
        name = f"[Executor] _forward_step {number}: {context} ctx reqs, {generation} gen reqs"
        with nvtx.annotate(name, domain="TensorRT-LLM"):
            forward(number)
