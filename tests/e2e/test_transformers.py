"""The wheel with PyTorch and transformers: the example on a real model, and tests/pytorch."""

import json
import subprocess

import pytest
from exporters import GENERATION_TIMEOUT, Serve
from manual import snippets
from wheels import CHECKOUT, new_venv

LAYERS = 30  # In the config.json of SmolLM2-135M-Instruct.


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    return new_venv(tmp_path_factory.mktemp("venv"), pytorch=True)


def test_the_examples_tokens_are_exact_on_the_wheels_own_exporter(
    venv, own_launcher, tmp_path, monkeypatch
):
    exporter = Serve(own_launcher, env={"PATH": str(venv)})
    monkeypatch.setenv("INFEROMETER_ENDPOINT", exporter.otlp_http)
    example = [venv / "python", CHECKOUT / "crates/python/examples/generate.py", "--save-ids=ids"]
    printed = subprocess.check_output(example, cwd=tmp_path, text=True, timeout=GENERATION_TIMEOUT)
    assert "Paris" in printed

    ids = json.loads((tmp_path / "ids").read_text())
    prompts = [sum(mask) for mask in ids["attention_mask"]]
    answers = [a.index(ids["eos"]) + 1 if ids["eos"] in a else len(a) for a in ids["answers"]]
    # Without padding on both sides, the shapes alone would give the counts.
    assert len(set(prompts)) > 1
    assert len(set(answers)) > 1

    total = exporter.total
    assert total("inferometer_tokens_total", 'type="input"') == sum(prompts)
    assert total("inferometer_tokens_total", 'type="output"') == sum(answers)
    assert total("gen_ai_server_request_duration_seconds_count") == 3
    assert total("gen_ai_server_time_to_first_token_seconds_count") == 3
    assert total("inferometer_inter_token_latency_seconds_count") == sum(answers) - 3
    assert total("inferometer_step_duration_seconds_count", 'phase="prefill"') == 1
    assert total("inferometer_step_duration_seconds_count", 'phase="decode"') == max(answers) - 1
    width, decodes = len(ids["attention_mask"][0]), range(max(answers) - 1)
    assert total("inferometer_step_prefill_tokens_total") == 3 * width
    assert total("inferometer_step_decode_context_total") == sum(3 * (width + n) for n in decodes)
    attention = total("inferometer_op_duration_seconds_count", 'op="LlamaAttention"')
    assert attention == LAYERS * max(answers)
    assert total("inferometer_recorder_dropped_total") == 0


def test_the_manuals_snippet_records_a_model(venv, own_launcher, monkeypatch):
    exporter = Serve(own_launcher, env={"PATH": str(venv)})
    monkeypatch.setenv("INFEROMETER_ENDPOINT", exporter.otlp_http)
    [snippet] = [
        it for it in snippets(CHECKOUT / "crates/python/README.md", "python") if "torch" in it
    ]
    program = f"import torch\nmodel = torch.nn.Linear(2, 2)\n{snippet}model(torch.ones(2))"
    subprocess.run([venv / "python", "-c", program], check=True)
    assert exporter.total("inferometer_op_duration_seconds_count", 'op="Linear"') == 1


def test_instrument_passes_its_own_tests_from_the_wheel(venv, tmp_path):
    tests = [venv / "python", "-m", "pytest", "--quiet", CHECKOUT / "tests/pytorch"]
    subprocess.run(tests, cwd=tmp_path, check=True, timeout=900)
