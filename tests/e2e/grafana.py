"""Stands in for Grafana: fills in a dashboard's variables, and makes its requests of a back end."""

import json
import re
import urllib.error
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from backends import Backend, Labels
from programs import get

FOLDER = Path(__file__).parents[2] / "dashboards"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
PANELS = {
    panel["title"]: panel
    for dashboard in DASHBOARDS.values()
    for panel in dashboard["panels"]
    if panel["type"] != "row"
}
VARIABLES = {
    variable["name"]: variable for variable in DASHBOARDS["token-latency"]["templating"]["list"]
}


class Series(NamedTuple):
    labels: Labels
    legend: str
    values: list[float]


@dataclass(frozen=True)
class View:
    """A time range and a choice of filters. A filter that is not chosen is at All."""

    backend: Backend
    start: int
    end: int
    durations: Mapping[str, str]
    chosen: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def choose(self, **chosen: str | Sequence[str]) -> "View":
        lists = {name: [one] if isinstance(one, str) else one for name, one in chosen.items()}
        return replace(self, chosen={**self.chosen, **lists})

    def queries(self, title: str) -> Iterator[list[Series]]:
        """The result of each of a panel's queries."""
        for target in PANELS[title]["targets"]:
            query = self._fill(target["expr"])
            if target["instant"]:
                reply = self._get("query", query=query, time=self.end)
            else:
                reply = self._get("query_range", query=query, step=2, **self._range())
            yield [_series(result, target["legendFormat"]) for result in reply["result"]]

    def last(self, title: str) -> dict[str, float]:
        """The last value of each line of a panel, by its legend."""
        return {line.legend: line.values[-1] for lines in self.queries(title) for line in lines}

    def annotations(self, name: str) -> list[str]:
        """The titles of the marks that the token latency dashboard draws."""
        [query] = [
            it for it in DASHBOARDS["token-latency"]["annotations"]["list"] if it["name"] == name
        ]
        reply = self._get("query_range", query=self._fill(query["expr"]), step=2, **self._range())
        return [_series(result, query["titleFormat"]).legend for result in reply["result"]]

    def exemplars(self, title: str) -> list[Labels]:
        return [
            exemplar["labels"]
            for target in PANELS[title]["targets"]
            if target["exemplar"]
            for series in self._get(
                "query_exemplars", query=self._fill(target["expr"]), **self._range()
            )
            for exemplar in series["exemplars"]
        ]

    def options(self, name: str) -> set[str]:
        """What a filter offers."""
        query = self._fill(VARIABLES[name]["query"])
        if call := re.fullmatch(r"label_values\((.+), (\w+)\)", query):
            match = {"match[]": call[1]}
            return set(self._get(f"label/{call[2]}/values", **match, **self._range()))
        call = re.fullmatch(r"query_result\((.+)\)", query)
        assert call, query
        lines = [
            ", ".join(f'{label}="{value}"' for label, value in result["metric"].items())
            for result in self._get("query", query=call[1], time=self.end)["result"]
        ]
        return set(re.findall(VARIABLES[name]["regex"].strip("/"), "\n".join(lines)))

    def _range(self) -> dict[str, int]:
        return {"start": self.start, "end": self.end}

    def _fill(self, query: str) -> str:
        return re.sub(
            r"\$([a-z_]+)|\$\{(\w+)\}", lambda name: self._value(name[1] or name[2]), query
        )

    def _value(self, name: str) -> str:
        if name == "__range":
            return f"{self.end - self.start}s"
        if name in self.durations:
            return self.durations[name]
        variable = VARIABLES[name]
        if name not in self.chosen:
            return str(variable["allValue"])
        values = self.chosen[name]
        if variable["multi"] or variable["includeAll"]:
            values = [re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", value) for value in values]
        return values[0] if len(values) == 1 else f"({'|'.join(values)})"

    def _get(self, path: str, **parameters: object) -> Any:  # noqa: ANN401
        try:
            reply = json.loads(get(f"{self.backend.url}/api/v1/{path}?{urlencode(parameters)}"))
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from None
        assert not reply.get("warnings"), parameters
        return reply["data"]


def _series(result: dict[str, Any], legend: str) -> Series:
    labels = result["metric"]
    name = re.sub(r"\{\{(\w+)\}\}", lambda label: labels.get(label[1], ""), legend)
    samples = result.get("values") or [result["value"]]
    return Series(labels, " ".join(name.split()), [float(value) for _, value in samples])
