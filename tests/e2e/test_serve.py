"""`inferometer serve` before anything has been sent to it."""

from backends import SCRAPE_FORMATS, Prometheus, promtool_findings
from exporters import Serve


def test_promtool_finds_nothing(launcher):
    metrics = Serve(launcher).metrics()
    assert "# TYPE inferometer_" in metrics
    assert promtool_findings(metrics) == ""


def test_prometheus_reads_the_same_metrics_from_every_format(launcher):
    prometheus = Prometheus(launcher, Serve(launcher).address)
    prometheus.wait_for_scrape()
    protobuf, openmetrics, text = (
        {series["__name__"] for series in prometheus.series(f'{{job="{job}"}}')}
        for job in SCRAPE_FORMATS
    )
    assert any(name.startswith("inferometer_") for name in text)
    assert protobuf == openmetrics == text


def test_sigterm_is_a_clean_exit(launcher):
    assert Serve(launcher).program.stop() == 0
