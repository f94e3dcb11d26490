"""Stalled steps of real programs: the demo, and an unmodified NVTX client."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from backends import Prometheus
from exporters import Demo, Serve
from programs import get

TINY_MODEL = Path(__file__).parents[2] / "crates/demo/tests/tiny"


def test_an_exemplar_in_prometheus_downloads_the_stalled_step(launcher):
    flags = ["--slow-steps", "--stall-every=30", "--requests=1", "--max-tokens=40"]
    # Only the stall reaches this floor, however busy the machine is.
    floor = {"INFEROMETER_SLOW_STEP_FLOOR": "900ms"}
    demo = Demo(launcher, f"--model={TINY_MODEL}", "--random-weights", *flags, env=floor)
    prometheus = Prometheus(launcher, demo.address)

    found = set()
    for job in ("openmetrics", "protobuf"):
        for histogram in ("step_duration", "inter_token_latency"):
            series = f'{{__name__=~"inferometer_{histogram}_seconds(_bucket)?",job="{job}"}}'
            prometheus.program.wait_for(series, partial(prometheus.exemplars, series))
            for labels, seconds in prometheus.exemplars(series):
                assert seconds >= 1
                found.add(labels["trace_id"])

    [trace_id] = found
    trace = json.loads(get(f"http://{demo.address}/slow-steps/{trace_id}.json"))
    longest = max((event for event in trace if event["ph"] == "X"), key=lambda event: event["dur"])
    assert longest["name"] == "lm_head"
    assert longest["dur"] >= 1e6


@pytest.mark.parametrize("around", ["an ordinary range", "ProfilerStep#1"])
def test_a_variable_traces_a_program_under_inferometer_run(own_launcher, around):
    exporter = Serve(own_launcher)
    env = {
        **os.environ,
        "INFEROMETER_ENDPOINT": exporter.otlp_http,
        "INFEROMETER_SLOW_STEPS": "on",
        "INFEROMETER_SLOW_STEP_FLOOR": "900ms",
    }
    client = Path(__file__).with_name("nvtx_clients") / "stall.py"
    command = ["inferometer", "run", "--", sys.executable, str(client), around]
    subprocess.run(command, env=env, check=True)

    [step] = json.loads(get(f"http://{exporter.address}/slow-steps"))["slow_steps"]
    assert (step["phase"], step["batch_size"], step["top_op"]) == ("decode", 32, "all_reduce")
    assert step["events"] == 2
