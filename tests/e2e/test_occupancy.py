"""The occupancy in `inferometer report`, against NVIDIA's own calculator."""

import json
import math
import os
import random
import subprocess
from pathlib import Path

import pytest

KIB = 1024

# Threads and KiB of shared memory per SM. Both sides are given the same, so that what is compared
# is the rules, which follow from the compute capability alone.
GPUS = {
    (7, 0): (2048, 96),
    (7, 2): (2048, 96),
    (7, 5): (1024, 64),
    (8, 0): (2048, 164),
    (8, 6): (1536, 100),
    (8, 7): (1536, 164),
    (8, 8): (1536, 100),
    (8, 9): (1536, 100),
    (9, 0): (2048, 228),
    (10, 0): (2048, 228),
    (10, 1): (1536, 228),
    (10, 3): (2048, 228),
    (10, 7): (1024, 328),
    (11, 0): (1536, 228),
    (12, 0): (1536, 100),
    (12, 1): (1536, 100),
}
LAUNCHES = 2000

# The bits of the calculator's `cudaOccLimitingFactor`.
FACTORS = {"warps": 1, "registers": 2, "shared_memory": 4, "blocks": 8}


@pytest.fixture(scope="module")
def calculator(tmp_path_factory):
    folders = (Path(folder, "cuda-include") for folder in os.get_exec_path())
    headers = next((folder for folder in folders if folder.is_dir()), None)
    assert headers, "put the folder that `scripts/testbed cuda-headers` prints on PATH"
    program = tmp_path_factory.mktemp("occupancy") / "calculator"
    source = Path(__file__).with_name("occupancy.cpp")
    subprocess.run(["c++", f"-I{headers}", source, "-o", program], check=True)

    def calculate(rows):
        text = "".join(" ".join(map(str, row)) + "\n" for row in rows)
        output = subprocess.run([program], input=text, capture_output=True, text=True, check=True)
        return [tuple(map(int, line.split())) for line in output.stdout.splitlines()]

    return calculate


def launches(most_memory):
    """Threads, registers and shared memory, often just beside the edge of an allocation."""
    rng = random.Random(most_memory)
    for _ in range(LAUNCHES):
        edge = (most_memory + KIB) // rng.randint(1, 32) - rng.choice([0, KIB, 2 * KIB])
        memory = rng.choice([0, rng.randint(0, most_memory), edge + rng.randint(-256, 256)])
        threads = rng.choice([32, 64, 128, 256, rng.randint(1, 1056)])
        yield threads, rng.randint(0, rng.choice([40, 255])), max(memory, 0)


def reported(path, gpu, launches):
    major, minor, sm_threads, sm_memory, optin = gpu
    properties = {
        "id": 0,
        "name": "NVIDIA GPU",
        "computeMajor": major,
        "computeMinor": minor,
        "warpSize": 32,
        "maxThreadsPerBlock": 1024,
        "maxThreadsPerMultiprocessor": sm_threads,
        "regsPerBlock": 65536,
        "regsPerMultiprocessor": 65536,
        "sharedMemPerBlock": 48 * KIB,
        "sharedMemPerBlockOptin": optin,
        "sharedMemPerMultiprocessor": sm_memory,
    }
    events = [
        {"ph": "X", "cat": "kernel", "name": f"k{at}", "pid": 0, "tid": 7, "ts": at, "dur": 1}
        | {
            "args": {
                "device": 0,
                "grid": [1, 1, 1],
                "block": [threads, 1, 1],
                "registers per thread": registers,
                "shared memory": memory,
            }
        }
        for at, (threads, registers, memory) in enumerate(launches)
    ]
    path.write_text(json.dumps({"deviceProperties": [properties], "traceEvents": events}))
    report = json.loads(subprocess.check_output(["inferometer", "report", "--format=json", path]))
    rows = {op["op"]: op["launches"][0] for op in report["reports"][0]["ops"]}
    return [rows[event["name"]] for event in events]


@pytest.mark.parametrize("capability", GPUS, ids=str)
def test_occupancy_and_its_limit_are_those_of_nvidias_calculator(calculator, tmp_path, capability):
    sm_threads, sm_kib = GPUS[capability]
    optin_kib = sm_kib if capability < (8, 0) else sm_kib - 1
    gpu = (*capability, sm_threads, sm_kib * KIB, optin_kib * KIB)
    cases = list(launches(optin_kib * KIB))
    expected = calculator(gpu + case for case in cases)
    rows = reported(tmp_path / "trace.json", gpu, cases)

    for case, (blocks, factors), row in zip(cases, expected, rows, strict=True):
        assert blocks >= 0, case
        if blocks == 0:
            assert "occupancy" not in row, case
            assert "does not fit" in row["no_occupancy"], case
        else:
            ratio = blocks * math.ceil(case[0] / 32) / (sm_threads / 32)
            assert row["occupancy"] == pytest.approx(ratio), case
            assert FACTORS[row["limited_by"]] & factors, case
    assert {row.get("limited_by") for row in rows} == {None, *FACTORS}
    assert any(
        case[2] > 48 * KIB and "occupancy" in row for case, row in zip(cases, rows, strict=True)
    )


def test_an_architecture_that_the_calculator_does_not_know_gets_no_number(calculator, tmp_path):
    gpu, launch = (13, 0, 2048, 228 * KIB, 227 * KIB), (128, 32, 0)
    assert calculator([gpu + launch]) == [(-1, 0)]
    [row] = reported(tmp_path / "trace.json", gpu, [launch])
    assert "occupancy" not in row
    assert "13.0" in row["no_occupancy"]
