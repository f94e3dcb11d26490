"""A slow upgrade pages through the real exporter, rules, Prometheus and Alertmanager."""

import re
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from backends import VictoriaMetrics
from browser import chromium
from exporters import Serve
from grafana import View
from manual import ROOT
from notifications import alertmanager
from playwright.sync_api import expect
from programs import get
from rules import RULES, RulingPrometheus
from wheels import new_venv

ALERT = "TokenLatencyRegression"


@pytest.mark.waiting
def test_a_slower_version_pages_with_its_op_though_the_exporter_restarted_too(
    own_launcher, request
):
    webhook = alertmanager(own_launcher, request)
    python = new_venv(own_launcher.path("venv")) / "python"
    serve = Serve(own_launcher, f"--state-dir={own_launcher.path('state')}")
    prometheus = RulingPrometheus(own_launcher, serve.address, webhook.alertmanager)

    def start_engine(version, down_proj):
        script = Path(__file__).with_name("sleeping_engine.py")
        env = {"INFEROMETER_ENDPOINT": f"http://{serve.otlp_http}"}
        return own_launcher.start(str(python), str(script), version, str(down_proj), env=env)

    def wait_for(what, probe):
        def rarely():
            time.sleep(2)
            return probe()

        return engine.wait_for(what, rarely, timeout=420)

    engine = start_engine("1.0", down_proj=0.05)
    wait_for("judged steps", lambda: serve.total("inferometer_judge_steps_total", '"judged"'))
    engine.kill()
    assert serve.program.stop() == 0
    assert webhook.pages() == []

    # The mean step goes from 120 ms to 240.
    serve.start()
    engine = start_engine("2.0", down_proj=0.17)
    page = wait_for("a page", webhook.pages)[0]

    assert page["status"] == "firing"
    assert (page["labels"]["alertname"], page["labels"]["service_name"]) == (ALERT, "chat")
    summary = re.fullmatch(
        rf"Tokens of chat \(sleeper\) take (\d+)% longer at the same load on {serve.address},"
        r" since version 2\.0 replaced 1\.0\. Most of the added time is in down_proj\.",
        page["annotations"]["summary"],
    )
    assert summary, page
    assert 70 < int(summary[1]) < 130
    assert "down_proj" in get(page["annotations"]["incident_url"])
    command = page["annotations"]["description"].partition("run: ")[2]
    assert "down_proj" in subprocess.check_output(["sh", "-c", command], text=True)
    assert page["annotations"]["runbook_url"].startswith("http://localhost:9464/docs/alerts.md#")
    assert "Evaluating rule failed" not in prometheus.program.log()

    now, name = int(time.time()), "chat sleeper"
    view = View(prometheus, now - 4, now, {"__rate_interval": "1m"})
    assert view.last("Slowdown at equal load")[name] > 0.4
    assert view.last("Open incidents")[name] >= 1
    assert view.last("Open incidents by cause")[f"slower step, op down_proj : {name}"] > 0.7
    times = view.last("Observed and expected step time")
    assert times[f"observed: {name}"] - times[f"expected: {name}"] == pytest.approx(0.12, rel=0.3)
    assert view.annotations("Slower or stalled") == ["slower: op down_proj"]

    with chromium() as browser:
        tab = browser.new_page()
        tab.goto(page["annotations"]["incident_url"])
        expect(tab.locator("#verdict")).to_contain_text(re.compile("Version 2.0 is .* down_proj"))
        expect(tab).to_have_title(re.compile("^Slower · chat"))
        expect(tab.locator("#why tr", has_text="down_proj")).to_contain_text(
            re.compile(r"\+\d+ ms")
        )
        expect(tab.locator("#ops tbody tr").first).to_have_class("cause")
        expect(tab.locator("#ops .cause")).to_contain_text(re.compile(r"down_proj.*\+1\d\d ms"))
        expect(tab.locator("#ops")).to_contain_text("at equal load")
        expect(tab.locator("#cost")).to_be_visible()
        mean, expected = (
            float(it.split()[0]) for it in tab.locator("#latency dd").all_inner_texts()
        )
        assert mean - expected == pytest.approx(120, rel=0.3)

        # The incident outlives its engine and the exporter, though the history does not.
        engine.kill()
        assert serve.program.stop() == 0
        serve.start()
        tab.reload()
        expect(tab.locator("#verdict")).to_contain_text("Slower, ended")
        expect(tab.locator("#ops")).to_contain_text("no history of this time")
        expect(tab.locator("#ops .cause")).to_contain_text("down_proj")
        expect(tab.locator("#incidents li")).not_to_have_count(0)


def test_victoria_metrics_takes_every_rule_but_those_for_native_histograms(own_launcher):
    *groups, last = yaml.safe_load(RULES.read_text())["groups"]
    assert last["name"] == "inferometer-native-histograms"
    backend = VictoriaMetrics(own_launcher)
    for group in groups:
        for rule in group["rules"]:
            # It raises if the query is refused.
            backend.query(rule["expr"])


def test_each_alert_points_to_its_own_runbook_which_the_exporter_serves(own_launcher):
    rules = RULES.read_text()
    alerts = re.findall(r"- alert: (\w+)", rules)
    runbooks = re.findall(r"^### (\w+)$", (ROOT / "docs/alerts.md").read_text(), re.MULTILINE)
    assert ALERT in alerts
    assert sorted(runbooks) == sorted(alerts)
    anchors = re.findall(r"runbook_url: '\{\{.*\}\}/alerts\.md#(\w+)'", rules)
    assert anchors == [alert.lower() for alert in alerts]
    page = get(f"http://{Serve(own_launcher).address}/docs/alerts.md")
    assert [anchor for anchor in anchors if f'id="{anchor}"' not in page] == []
