"""What the dashboards' queries make of written series."""

import json
import re
import subprocess
import time

import pytest
from grafana import PANELS, View
from history import History


def breakdown(counter, rise, service, clock="device", phase="decode", layer="step", **labels):
    """A written series. crates/analysis/tests/counters.rs tests which of them an exporter has."""
    labels |= {"service_name": service, "clock": clock, "phase": phase, "layer": layer}
    return rising(f"inferometer_breakdown_{counter}_total", rise, **labels)


def test_time_per_step_covers_steps_without_a_phase_and_no_op_outside_decode_steps(tmp_path):
    series = [
        breakdown("steps", 10, "vllm", phase="none"),
        breakdown("op_seconds", 30, "vllm", phase="none", op="gemm"),
        breakdown("steps", 10, "phased"),
        breakdown("steps", 50, "phased", phase="mixed"),
        breakdown("op_seconds", 20, "phased", op="gemm"),
        breakdown("op_seconds", 500, "phased", phase="mixed", op="gemm"),
        # Enough to crowd the others out of the 15 largest.
        *(breakdown("op_seconds", 900, "phased", phase="mixed", op=f"op{n}") for n in range(15)),
    ]
    assert_gemm_per_step(tmp_path, series, {"vllm": 3, "phased": 2})


def assert_gemm_per_step(tmp_path, series, by_service, gpus=".*"):
    expected = {
        f'service_name="{service}", op="gemm", clock="device"': seconds
        for service, seconds in by_service.items()
    }
    assert_queries(tmp_path, "GPU time per step, by op", series, expected, gpus=gpus)


def assert_queries(tmp_path, title, series, *by_labels, gpus=".*"):
    """Checks what each of a panel's queries makes of ten minutes of written series."""
    checks = []
    for target, expected in zip(PANELS[title]["targets"], by_labels, strict=True):
        query = re.sub(r"\$__\w+", "5m", target["expr"])
        query = re.sub(r"\$gpu|\$\{gpu\}", gpus, query)
        query = re.sub(r"\$\{?\w+\}?", ".*", query)
        samples = [{"labels": f"{{{key}}}", "value": value} for key, value in expected.items()]
        checks.append({"expr": f"round({query}, 0.01)", "eval_time": "10m", "exp_samples": samples})
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)


def rising(metric, rise, **labels):
    matchers = ", ".join(f'{name}="{value}"' for name, value in labels.items())
    return {"series": f"{metric}{{{matchers}}}", "values": f"0+{rise}x10"}


def test_a_steps_parts_add_up_to_it_and_its_modules_are_divided_by_sampled_steps(tmp_path):
    def op(name, rise, **labels):
        return breakdown("op_seconds", rise, "vllm", "host", op=name, gpu="none", **labels)

    # Of 32 decode steps of 10 s, two are sampled.
    step_time = "inferometer_breakdown_step_time_seconds_total"
    series = [
        breakdown("steps", 32, "vllm", "host"),
        rising(step_time, 320, service_name="vllm", phase="decode"),
        breakdown("steps", 2, "vllm", "host", layer="model"),
        op("forward", 32 * 7),
        op("sample", 32 * 2),
        op("down_proj", 2 * 4, layer="model"),
        breakdown("steps", 32, "vllm", "device", gpu="0"),
        breakdown("steps", 16, "vllm", "host", "mixed"),
        rising(step_time, 900, service_name="vllm", phase="mixed"),
        breakdown("steps", 1, "vllm", "host", "mixed", "model"),
        op("down_proj", 50, phase="mixed", layer="model"),
    ]
    vllm = 'service_name="vllm"'
    parts = {f'{vllm}, clock="host", op="forward"': 7, f'{vllm}, clock="host", op="sample"': 2}
    assert_queries(tmp_path, "Host time per step, by op", series, parts, {vllm: 1})
    modules = {f'{vllm}, clock="host", op="down_proj"': 4}
    assert_queries(tmp_path, "Time per step, by module", series, modules)


def test_kernels_and_busy_time_are_the_same_at_any_duty_and_absent_without_a_sample(tmp_path):
    series = []
    for gpu, seconds in enumerate([None, 60, 18, 1.2, 0]):
        on = {"service_name": f"s{gpu}", "gpu": gpu}
        op = {"clock": "device", "phase": "decode", **on}
        traced = 60 if seconds is None else seconds
        time_of = "inferometer_op_duration_seconds_sum"
        series += [
            rising("inferometer_gpu_busy_seconds_total", 0.8 * traced, **on),
            rising(time_of, 0.7 * traced, op="gemm", event_type="kernel", **op),
            rising(time_of, 6, op="copy", event_type="h2d", **op),
        ]
        if seconds is not None:
            series.append(rising("inferometer_gpu_sampled_seconds_total", seconds, **on))

    assert_queries(tmp_path, "GPU busy", series, {f'gpu="{gpu}"': 0.8 for gpu in range(4)})
    assert_queries(tmp_path, "GPU idle", series, {f'gpu="{gpu}"': 0.2 for gpu in range(4)})
    ops = {
        f'service_name="s{gpu}", clock="device", op="{op}"': seconds
        for op, seconds, gpus in [("gemm", 0.7, 4), ("copy", 0.1, 5)]
        for gpu in range(gpus)
    }
    assert_queries(tmp_path, "Time by op, device clock", series, ops)


def test_captures_panels_show_its_states_its_mean_duty_and_its_worst_overhead(tmp_path):
    def gauge(name, value, pod, labels=""):
        series = f'inferometer_capture_{name}{{service_name="chat", k8s_pod_name="{pod}"{labels}}}'
        return {"series": series, "values": f"{value}x10"}

    series = [
        gauge("state", 2, "a", ', state="sampled"'),
        gauge("state", 0, "a", ', state="whole"'),
        gauge("state", 1, "b", ', state="sampled"'),
        gauge("state", 1, "b", ', state="stepped_aside"'),
        *(gauge("duty_ratio", duty, pod) for pod, duty in [("a", 0.02), ("b", 0.04)]),
        *(gauge("overhead_ratio", cost, pod) for pod, cost in [("a", 0.01), ("b", 0.05)]),
    ]
    chat = 'service_name="chat"'
    states = {f'{chat}, state="sampled"': 3, f'{chat}, state="stepped_aside"': 1}
    assert_queries(tmp_path, "Capture state", series, states)
    assert_queries(tmp_path, "Capture duty", series, {chat: 0.03})
    assert_queries(tmp_path, "Capture overhead", series, {chat: 0.05})


def test_observed_and_expected_time_are_of_the_judged_steps_alone(tmp_path):
    series = [
        rising("inferometer_judge_steps_total", 30, service_name="chat", status="judged"),
        rising("inferometer_judge_steps_total", 10, service_name="chat", status="unfamiliar"),
        rising("inferometer_judge_observed_seconds_total", 75, service_name="chat"),
        rising("inferometer_judge_expected_seconds_total", 60, service_name="chat"),
    ]
    chat = 'service_name="chat"'
    assert_queries(tmp_path, "Observed and expected step time", series, {chat: 2.5}, {chat: 2})
    assert_queries(tmp_path, "Slowdown at equal load", series, {chat: 0.25})
    assert_queries(tmp_path, "Steps judged", series, {chat: 0.75})


def test_versions_and_replicas_are_compared_class_by_class(tmp_path):
    # The new version is as fast at each load, though its mean step is longer. Node c is 50% slower.
    series = []
    for node, version, tokens, steps, each in [
        ("a", "old", 1, 90, 1),
        ("a", "old", 64, 10, 4),
        ("b", "new", 1, 10, 1),
        ("b", "new", 64, 90, 4),
        ("c", "odd", 1, 100, 1.5),
    ]:
        labels = {"instance": node, "service_version": version, "tokens": tokens}
        series.append(rising("inferometer_load_class_steps_total", steps, **labels))
        series.append(rising("inferometer_load_class_time_seconds_total", steps * each, **labels))
    # A step of one token costs 1.25 on the whole, and one of 64 costs 4.
    changes = [round(130 / 152.5 - 1, 2), round(370 / 372.5 - 1, 2), 0.2]
    for title, label, names in [
        ("Versions at equal load", "service_version", ["old", "new", "odd"]),
        ("Replicas at equal load", "instance", "abc"),
    ]:
        lines = {f'{label}="{name}"': change for name, change in zip(names, changes, strict=True)}
        assert_queries(tmp_path, title, series, lines)


def test_stage_shares_add_up_to_the_whole_though_stages_outlast_their_requests(tmp_path):
    stages = "inferometer_stage_duration_seconds_sum"
    series = [
        rising("gen_ai_server_request_duration_seconds_sum", 50, service_name="spans"),
        rising(stages, 75, service_name="spans", stage="decode"),
        rising(stages, 25, service_name="spans", stage="queue"),
        rising("gen_ai_server_time_to_first_token_seconds_sum", 25, service_name="spans"),
        rising("gen_ai_server_time_to_first_token_seconds_sum", 10, service_name="plugin"),
        rising("inferometer_inter_token_latency_seconds_sum", 40, service_name="plugin"),
    ]
    shares = {
        'service_name="spans", stage="decode"': 0.75,
        'service_name="spans", stage="queue"': 0.25,
        'service_name="plugin", stage="until the first token"': 0.2,
        'service_name="plugin", stage="decode"': 0.8,
    }
    assert_queries(tmp_path, "Stage shares", series, shares)


def test_a_heat_map_leaves_a_gateways_view_out_unless_it_is_the_only_one(tmp_path):
    buckets, title = "gen_ai_server_time_to_first_token_seconds_bucket", "Time to first token"
    gateway = rising(buckets, 120, le="1", service_name="gateway", inferometer_role="client")
    engine = rising(buckets, 60, le="1", service_name="engine")
    assert_queries(tmp_path, f"{title}, distribution", [gateway, engine], {'le="1"': 1})
    assert_queries(tmp_path, f"{title}, distribution", [gateway], {'le="1"': 2})


def test_a_pushed_cause_that_is_no_longer_sent_is_not_shown(tmp_path):
    def change(cause, values):
        labels = f'kind="slower", cause="{cause}"'
        return {"series": f"inferometer_incident_change_ratio{{{labels}}}", "values": values}

    series = [
        {"series": 'inferometer_incident_open{kind="slower"}', "values": "1x10"},
        change("unknown", "0.5x8"),
        change("cpu", "_x9 0.25x1"),
    ]
    expected = {'kind="slower", cause="cpu"': 0.25}
    assert_queries(tmp_path, "Open incidents by cause", series, expected)


def test_a_share_of_failed_requests_is_zero_only_where_a_failure_would_be_seen(tmp_path):
    def ended(service, provider, rise, error_type=""):
        labels = {"service_name": service, "gen_ai_provider_name": provider}
        metric = "gen_ai_server_request_duration_seconds_count"
        return rising(metric, rise, error_type=error_type, **labels)

    def named(**shares):
        return {f'service_name="{service}"': share for service, share in shares.items()}

    series = [
        ended("vllm_spans", "vllm", 10),
        ended("tgi_spans", "tgi", 10),
        ended("healthy", "vllm", 10),
        rising("inferometer_requests_in_flight", 0, service_name="healthy"),
        ended("failing", "vllm", 1),
        ended("failing", "vllm", 1, "engine_error"),
        ended("failing", "vllm", 2, "cancelled"),
    ]
    errors = named(tgi_spans=0, healthy=0, failing=0.25)
    assert_queries(tmp_path, "Failed requests", series, errors, named(healthy=0, failing=0.5))


@pytest.mark.parametrize(("gpus", "seconds"), [("1", 5), ("(0|1)", 4), (".*", 3)])
def test_time_per_step_is_a_mean_over_the_chosen_gpus(tmp_path, gpus, seconds):
    series = []
    for gpu, gemm in enumerate([30, 50, 10]):
        series.append(breakdown("steps", 10, "ranks", gpu=gpu))
        series.append(breakdown("op_seconds", gemm, "ranks", gpu=gpu, op="gemm"))
    assert_gemm_per_step(tmp_path, series, {"ranks": seconds}, gpus)


def test_work_on_no_gpu_is_shared_among_all_steps_whichever_gpus_are_chosen(tmp_path):
    # Each of four ranks has 10 steps of 10 s, and in each 3 s for its GPU and 2 s for none.
    step_time = "inferometer_breakdown_step_time_seconds_total"
    series = [
        breakdown("steps", 40, "ranks", "host"),
        rising(step_time, 400, service_name="ranks", phase="decode"),
        breakdown("op_seconds", 80, "ranks", "host", op="sample", gpu="none"),
        *(breakdown("steps", 10, "ranks", gpu=n) for n in range(4)),
        *(breakdown("op_seconds", 30, "ranks", "host", op="launch", gpu=n) for n in range(4)),
    ]
    ranks = 'service_name="ranks"'
    expected: dict[str, dict[str, float]] = {
        "none": {"sample": 2},
        "(1|none)": {"sample": 2, "launch": 0.75},
        ".*": {"sample": 2, "launch": 3},
    }
    for gpus, ops in expected.items():
        lines = {f'{ranks}, clock="host", op="{op}"': seconds for op, seconds in ops.items()}
        rest = {ranks: 10 - sum(ops.values())}
        assert_queries(tmp_path, "Host time per step, by op", series, lines, rest, gpus=gpus)


def test_pods_that_each_call_their_gpu_0_get_a_line_each(own_launcher):
    history = History(int(time.time()))
    for pod in range(4):
        labels = f'instance="node",service_name="chat",gpu="0",gpu_uuid="GPU-{pod}"'
        series = f"inferometer_gpu_busy_seconds_total{{{labels}}}"
        history.add_gauge(series, lambda age: (3600 - age) / 4)
    view = View(
        history.prometheus(own_launcher), history.end - 60, history.end, {"__rate_interval": "1m"}
    )
    lines = {f"node GPU 0 GPU-{pod}": 0.75 for pod in range(4)}
    assert view.last("GPU idle") == pytest.approx(lines)
