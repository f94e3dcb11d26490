"""The alert rules on a real Prometheus, at sixty times their speed."""

import re
from pathlib import Path

from backends import ConfiguredPrometheus
from programs import Launcher

RULES = Path(__file__).parents[2] / "dashboards/alerts.yaml"

# A minute of the rules is a second of the test.
MILLISECONDS = {"s": 1000 / 60, "m": 1000, "h": 60 * 1000, "d": 24 * 60 * 1000}


def shortened(rules: str) -> str:
    """Scales each range, subquery step, offset and wait. Durations in names stay."""

    def scale(duration: re.Match[str]) -> str:
        parts = re.findall(r"(\d+)([smhd])", duration[0])
        return f"{sum(int(count) * MILLISECONDS[unit] for count, unit in parts):.0f}ms"

    return re.sub(r"\b(\d+[smhd])+\b", scale, rules)


class RulingPrometheus(ConfiguredPrometheus):
    def __init__(self, launcher: Launcher, target: str, *alertmanagers: str) -> None:
        rules = launcher.path("alerts.yaml")
        rules.write_text(shortened(RULES.read_text()))
        settings = {
            "rule_files": [str(rules)],
            "scrape_configs": [{"job_name": "demo", "static_configs": [{"targets": [target]}]}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": alertmanagers}]}]},
        }
        super().__init__(launcher, settings, "--rules.alert.resend-delay=1s")
