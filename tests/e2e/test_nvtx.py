"""Unmodified NVTX clients under `inferometer run`: NVIDIA's Python package, and its C headers."""

import os
import subprocess
import sys
from pathlib import Path
from shutil import which

import pytest
from exporters import Serve
from programs import free_address

CLIENTS = Path(__file__).with_name("nvtx_clients")
OPS = "inferometer_op_duration_seconds_count"
STEPS = "inferometer_step_duration_seconds_count"
DROPS = "inferometer_recorder_dropped_total"


@pytest.fixture
def exporter(own_launcher):
    return Serve(own_launcher)


def run(endpoint, *command):
    env = {**os.environ, "INFEROMETER_ENDPOINT": endpoint}
    command = ("inferometer", "run", "--", *command)
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def count(exporter, op):
    return exporter.total(OPS, f'op="{op}"')


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("parent", ["records", "idles"])
def test_workers_add_up_exactly_however_they_start_and_end(exporter, method, parent):
    done = run(exporter.otlp_http, sys.executable, CLIENTS / "workers.py", method, parent)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[0, 0, 0]\n", "")

    # Three processes and eight tasks of a pool, with 100 rounds each.
    for op in ("request *", "model:layer", "token", "queued"):
        assert count(exporter, op) == 1100, op
    assert count(exporter, "main") == (parent == "records")
    service = f'service_name="{Path(sys.executable).name}"'
    assert exporter.total(OPS, service) == 4400 + (parent == "records")
    assert exporter.total(DROPS) == 0


def test_the_engines_ranges_are_steps(exporter):
    assert run(exporter.otlp_http, sys.executable, CLIENTS / "engines.py").returncode == 0
    phases = ("none", "prefill", "decode", "mixed")
    assert [exporter.total(STEPS, f'phase="{phase}"') for phase in phases] == [50, 50, 100, 50]
    assert [exporter.total(OPS, f'phase="{phase}"') for phase in phases] == [50, 50, 100, 50]
    assert count(exporter, "aten::mm") == 250


def test_without_an_exporter_the_program_runs_and_one_line_says_so():
    done = run(free_address(), sys.executable, CLIENTS / "workers.py", "fork", "records")
    assert (done.returncode, done.stdout) == (0, "[0, 0, 0]\n")
    [line] = done.stderr.splitlines()
    assert "nothing is listening" in line


@pytest.fixture(scope="module", params=["-pie -fPIE -Wl,-z,now", "-no-pie", "-fno-plt"])
def c_client(request, tmp_path_factory):
    """Each way of linking keeps the address of `_exit` in another kind of place."""
    folders = (Path(folder, "nvtx") for folder in os.get_exec_path())
    header = next((path for folder in folders for path in folder.rglob("nvToolsExt.h")), None)
    assert header, "put the folder that `scripts/testbed nvtx` prints on PATH"
    folder = tmp_path_factory.mktemp("nvtx")
    cc = ["cc", "-Wall", "-Werror", f"-I{header.parents[1]}"]
    plugin = ["-shared", "-fPIC", f"{CLIENTS}/plugin.c", f"-o{folder}/plugin.so"]
    subprocess.run([*cc, *plugin], check=True)
    client = [*request.param.split(), CLIENTS / "client.c", "-o", folder / "client"]
    subprocess.run([*cc, *client, "-ldl", "-pthread"], check=True)
    return folder / "client", folder / "plugin.so"


def test_every_call_of_the_c_headers_is_counted(exporter, c_client):
    done = run(exporter.otlp_http, *c_client)
    assert (done.returncode, done.stderr) == (3, "")

    forms = ("ascii", "wïde", "ex", "dömain:ex", "dömain:registered", "dömain:rëgistered")
    expected = {f"{form} {call}": 1 for form in forms for call in ("mark", "push", "start")}
    expected |= {"dömain:plugin": 1, "across fork": 2, "child": 1, "unnamed": 2, "bad \ufffd": 1}
    assert {op: count(exporter, op) for op in expected} == expected
    assert exporter.total(OPS) == sum(expected.values())
    assert exporter.total(DROPS, 'reason="invalid_name"') == 3
    assert exporter.total(DROPS, 'reason="unmatched_end"') == 1
    assert exporter.total(DROPS) == 4
    # The client sleeps for 20 ms in this range.
    assert 0.02 <= exporter.total("inferometer_op_duration_seconds_sum", 'op="ascii push"') < 20


def test_the_injection_variable_works_without_run(exporter):
    env = {
        "INFEROMETER_ENDPOINT": exporter.otlp_http,
        "NVTX_INJECTION64_PATH": Path(which("inferometer") or "")
        .with_name("libinferometer_capture.so")
        .as_posix(),
    }
    subprocess.run([sys.executable, CLIENTS / "workers.py", "fork", "idles"], env=env, check=True)
    assert count(exporter, "token") == 1100
