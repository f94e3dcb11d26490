"""Runs tests/vllm from the wheel, on the oldest vLLM that the plugin supports and the newest."""

import os
import re
import subprocess
from pathlib import Path
from shutil import which

import pytest
from exporters import Serve
from manual import DOCS
from wheels import CHECKOUT, new_vllm_venv

RELEASES = Path(which("vllm-python") or "").with_name("vllm-releases")


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    return new_vllm_venv(tmp_path_factory.mktemp("venv"))


@pytest.mark.parametrize("release", ["oldest", "newest"])
def test_the_plugin_passes_its_own_tests_on_a_release_that_the_manual_names(
    release, venv, own_launcher, tmp_path
):
    [installed] = (RELEASES / release).glob("vllm-*.dist-info")
    version = re.findall(r"\d+\.\d+", installed.name)[0]
    supported = re.findall(r"vLLM (\S+) to (\d+\.\d+)", (DOCS / "engines.md").read_text())[0]
    assert version == supported[release == "newest"]

    exporter = Serve(own_launcher)
    env = os.environ | {
        "PYTHONPATH": str(RELEASES / release),
        "INFEROMETER_ENDPOINT": exporter.otlp_http,
        "EXPORTER_ADDRESS": exporter.address,
    }
    tests = [venv / "python", "-m", "pytest", "--quiet", CHECKOUT / "tests/vllm"]
    subprocess.run(tests, cwd=tmp_path, env=env, check=True, timeout=900)


def test_without_an_endpoint_the_plugin_changes_nothing(venv):
    program = """
import os, sys
from importlib.metadata import entry_points
[plugin] = entry_points(group="vllm.general_plugins", name="inferometer")
variables = dict(os.environ)
plugin.load()()
assert "vllm" not in sys.modules and os.environ == variables
assert len(os.listdir("/proc/self/task")) == 1 and not sys.modules["inferometer"].is_enabled()
"""
    subprocess.run([venv / "python", "-c", program], check=True)
