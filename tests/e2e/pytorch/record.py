"""Profiles a small transformer on the CPU, and prints PyTorch's own totals as JSON.

Usage: record.py TRACE [stacks]
"""

import json
import sys

import torch

STEPS = 5


def main(trace: str, *options: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = torch.nn.Sequential(torch.nn.Embedding(100, 64), layer, torch.nn.Linear(64, 100))
    tokens = torch.randint(100, (2, 16))

    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU],
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=STEPS, repeat=1),
        record_shapes=True,
        profile_memory=True,
        with_stack="stacks" in options,
    ) as profiler:
        for _ in range(1 + STEPS):
            with torch.profiler.record_function("forward"):
                logits = model(tokens)
            with torch.profiler.record_function("sample"):
                torch.multinomial(logits[:, -1].softmax(-1), 1).tolist()
            logits.sum().backward()
            profiler.step()

    profiler.export_chrome_trace(trace)
    totals = {
        row.key: {"count": row.count, "total": row.cpu_time_total, "self": row.self_cpu_time_total}
        for row in profiler.key_averages()
    }
    json.dump(totals, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
