"""Device readings on real back ends, from made-up cards."""

import pytest
from backends import Prometheus, VictoriaMetrics, promtool_findings
from cards import amd_card, nvidia_card
from exporters import Serve

OF_CARDS = '{hw_type="gpu"}'
LAST_TO_COME = "inferometer_gpu_sm_occupancy_ratio"


@pytest.fixture(scope="module")
def victoria_metrics(launcher):
    return VictoriaMetrics(launcher)


@pytest.fixture(scope="module")
def serve(launcher, victoria_metrics):
    env = {**victoria_metrics.push_settings(), "OTEL_METRIC_EXPORT_INTERVAL": "1000"}
    flags = [amd_card(launcher), "--device-interval=1s"]
    serve = Serve(launcher, *flags, env=env | nvidia_card(launcher))
    serve.wait_for_total(LAST_TO_COME, 0.5)
    return serve


def test_promtool_has_nothing_against_the_readings(serve):
    assert promtool_findings(serve.metrics()) == ""


def test_pushed_readings_have_the_names_labels_and_values_of_scraped_ones(
    launcher, serve, victoria_metrics
):
    def readings(backend):
        backend.wait_for(LAST_TO_COME)
        of_target = ("job", "instance", "service_", "host_", "scope_", "telemetry_")
        return {
            frozenset(
                label for label in series["metric"].items() if not label[0].startswith(of_target)
            ): float(series["value"][1])
            for series in backend.query(OF_CARDS)
        }

    scraped = readings(Prometheus(launcher, serve.address))
    assert readings(victoria_metrics) == scraped
    assert len({dict(labels)["__name__"] for labels in scraped}) == 25, "every metric of a card"
