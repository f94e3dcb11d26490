"""The real model, scraped by Prometheus and pushing to VictoriaMetrics."""

import pytest
from backends import SCRAPE_FORMATS, Prometheus, Store, VictoriaMetrics, promtool_findings
from exporters import Demo

REQUESTS = 3

# From the model's published config.json and safetensors header.
LAYERS = 30
PARAMETERS = 134_515_008
KV_FLOATS_PER_TOKEN = LAYERS * 2 * 3 * 64


def identities(store):
    selector = f'{{{store.matcher},__name__=~".+",__name__!~"up|scrape_.+"}}'
    return {identity(series) for series in store.backend.series(selector)}


def identity(series):
    """A series' name and labels, less those that say which exporter it came from."""
    labels = {
        name: float(value) if name == "le" else value
        for name, value in sorted(series.items())
        if name not in ("job", "instance", "service_instance_id")
        and (name, value) != ("service_name", "inferometer")
    }
    return str(labels)


@pytest.fixture(scope="module")
def victoria_metrics(launcher):
    return VictoriaMetrics(launcher)


@pytest.fixture(scope="module")
def demo(launcher, victoria_metrics):
    env = {**victoria_metrics.push_settings(), "OTEL_METRIC_EXPORT_INTERVAL": "1000"}
    return Demo(launcher, f"--requests={REQUESTS}", "--max-tokens=24", env=env)


@pytest.fixture(scope="module")
def prometheus(launcher, demo):
    prometheus = Prometheus(launcher, demo.address)
    demo.totals()
    prometheus.wait_for_scrape()
    return prometheus


@pytest.fixture(scope="module")
def totals(demo):
    return demo.totals()


@pytest.fixture(scope="module")
def stores(prometheus, victoria_metrics):
    victoria_metrics.wait_for_push()
    scraped = {job: Store(prometheus, f'job="{job}"') for job in SCRAPE_FORMATS}
    return {**scraped, "otlp": Store(victoria_metrics, 'job=""')}


@pytest.fixture(params=[*SCRAPE_FORMATS, "otlp"])
def store(request, stores):
    return stores[request.param]


def test_the_model_answers_sensibly(demo, totals):
    assert totals.requests == REQUESTS
    assert "The capital of France is Paris" in demo.program.log()


def test_every_token_is_counted(store, totals):
    assert store.total("inferometer_tokens_total", 'type="output"') == totals.output_tokens
    assert store.total("inferometer_tokens_total", 'type="input"') == totals.input_tokens


def test_each_request_has_one_first_token_and_each_later_token_a_gap(store, totals):
    gaps = totals.output_tokens - REQUESTS
    assert store.total("gen_ai_server_time_to_first_token_seconds_count") == REQUESTS
    assert store.total("gen_ai_server_request_duration_seconds_count") == REQUESTS
    assert store.total("inferometer_inter_token_latency_seconds_count") == gaps
    assert store.total("inferometer_inter_token_latency_seconds_bucket", 'le="+Inf"') == gaps
    assert store.total("inferometer_requests_in_flight") == 0


def test_the_steps_shapes_hold_every_prompt_token_and_every_later_token(store, totals):
    assert store.total("inferometer_step_prefill_tokens_total") == totals.input_tokens
    later_tokens = totals.output_tokens - totals.requests
    assert store.total("inferometer_step_decode_sequences_total") == later_tokens


def test_an_op_is_timed_in_each_layer_of_each_step(store, totals):
    def calls(phase):
        count = "inferometer_op_duration_seconds_count"
        return store.total(count, 'op="down_proj"', f'phase="{phase}"')

    assert calls("prefill") == LAYERS * REQUESTS
    assert calls("decode") == LAYERS * (totals.output_tokens - REQUESTS)


def test_the_bytes_copied_are_those_of_the_weights_and_the_cache(store, totals):
    def copied(op):
        return store.total("inferometer_transfer_bytes_total", f'op="{op}"', 'event_type="h2h"')

    # The last token of a reply is never fed back.
    cached_tokens = totals.input_tokens + totals.output_tokens - REQUESTS
    bfloat16, float32 = 2, 4
    assert copied("load_weights") == PARAMETERS * bfloat16
    assert copied("kv_cache_append") == cached_tokens * KV_FLOATS_PER_TOKEN * float32
    assert store.total("inferometer_memory_in_use_bytes") == PARAMETERS * float32


def test_nothing_pretends_to_be_a_gpu(prometheus):
    places = prometheus.series("count by (gpu, clock) (inferometer_op_duration_seconds_count)")
    assert places == [{"gpu": "none", "clock": "host"}]


def test_native_histograms_hold_every_token(prometheus, totals):
    gaps = 'inferometer_inter_token_latency_seconds{job="protobuf"}'
    [native] = prometheus.native_histograms(gaps)
    assert sum(bucket.observations for bucket in native.buckets) == totals.output_tokens - REQUESTS

    first_tokens = 'gen_ai_server_time_to_first_token_seconds{job="protobuf"}'
    assert prometheus.value(f"histogram_count({first_tokens})") == REQUESTS


def test_native_buckets_lie_where_the_measured_times_are(prometheus):
    # Each time lies between the edges of its bucket, and the sum is kept apart from the buckets.
    natives = prometheus.native_histograms('inferometer_op_duration_seconds{job="protobuf"}')
    assert natives
    for native in natives:
        least = sum(bucket.lower * bucket.observations for bucket in native.buckets)
        most = sum(bucket.upper * bucket.observations for bucket in native.buckets)
        assert least <= native.sum <= most, native.labels


def test_scraped_and_pushed_series_have_the_same_names_and_labels(stores):
    scraped = identities(stores["text"])
    assert scraped
    assert identities(stores["openmetrics"]) == scraped
    assert identities(stores["otlp"]) == scraped


def test_promtool_finds_nothing(demo, totals):
    metrics = demo.metrics()
    assert "inferometer_op_duration_seconds_bucket{" in metrics
    assert promtool_findings(metrics) == ""


def test_the_last_flush_delivers_a_run_shorter_than_the_push_interval(launcher):
    backend = VictoriaMetrics(launcher)
    env = {**backend.push_settings(), "OTEL_METRIC_EXPORT_INTERVAL": "3600000"}
    demo = Demo(launcher, "--random-weights", "--requests=1", "--max-tokens=4", env=env)
    tokens = demo.totals().output_tokens

    assert demo.program.stop() == 0
    backend.wait_for(f'inferometer_tokens_total{{type="output"}} == {tokens}')
