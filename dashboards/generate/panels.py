"""The panel types. Each takes a title, a description, a unit and a text to show without data."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.builders import bargauge, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders.dashboard import FieldColor, ThresholdsConfig
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models.dashboard import (
    AnnotationQuery,
    DynamicConfigValue,
    FieldColorModeId,
    Threshold,
    ThresholdsMode,
)
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat, QueryEditorMode

DATA_SOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
DASHED = DynamicConfigValue("custom.lineStyle", common.LineStyle(fill="dash", dash=[10, 10]))

Panel = timeseries.Panel | stat.Panel | bargauge.Panel | heatmap.Panel
P = TypeVar("P", timeseries.Panel, stat.Panel, bargauge.Panel, heatmap.Panel)


class Query(NamedTuple):
    expr: str
    legend: str
    exemplars: bool = False


class Annotation(AnnotationQuery):
    """Marks the graphs wherever a query has a value. The SDK lacks these fields of Prometheus's."""

    def __init__(self, name: str, color: str, query: Query, text: str) -> None:
        super().__init__(name=name, datasource=DATA_SOURCE, enable=True, icon_color=color)
        self._own = {"expr": query.expr, "titleFormat": query.legend, "textFormat": text}

    def to_json(self) -> dict[str, object]:
        return {**super().to_json(), **self._own, "step": "30s"}


def graph(title: str, text: str, unit: str, *queries: Query, empty: str) -> timeseries.Panel:
    legend = (
        options.VizLegendOptions()
        .show_legend(True)
        .display_mode(common.LegendDisplayMode.TABLE)
        .placement(common.LegendPlacement.BOTTOM)
        .calcs(["mean", "max", "lastNotNull"])
        .sort_by("Mean")
        .sort_desc(True)
    )
    tooltip = (
        options.VizTooltipOptions()
        .mode(common.TooltipDisplayMode.MULTI)
        .sort(common.SortOrder.DESCENDING)
    )
    panel = _described(timeseries.Panel(), title, text, empty).unit(unit).height(9)
    panel.targets([target.range() for target in _targets(queries)])
    return panel.legend(legend).tooltip(tooltip).axis_soft_min(0).fill_opacity(5)


def number(
    title: str,
    text: str,
    unit: str,
    query: Query,
    empty: str,
    limits: tuple[float, float] | None = None,
) -> stat.Panel:
    """The value at the end of the time range, orange from the first limit and red from the second.

    It uses an instant query, so that a stopped service does not keep showing its last value.
    """
    steps = [Threshold(color="green" if limits else "text")]
    steps += [Threshold(*step) for step in zip(limits or (), ("orange", "red"), strict=False)]
    modes = common.BigValueTextMode
    return (
        _described(stat.Panel(), title, text, empty)
        .unit(unit)
        .height(5)
        .targets([target.instant() for target in _targets([query])])
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .text_mode(modes.VALUE_AND_NAME if "{{" in query.legend else modes.VALUE)
        .graph_mode(common.BigValueGraphMode.NONE)
        .color_mode(common.BigValueColorMode.VALUE)
        .thresholds(ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
    )


def ranking(title: str, text: str, unit: str, query: Query, empty: str) -> bargauge.Panel:
    """The ten largest values at the end of the time range."""
    top = query._replace(expr=f"sort_desc(topk(10, {query.expr}))")
    return (
        _described(bargauge.Panel(), title, text, empty)
        .unit(unit)
        .height(9)
        .min(0)
        # Without a display name, a bar gauge hides the name of its only series.
        .display_name("${__field.displayName}")
        .targets([target.instant() for target in _targets([top])])
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
        .color_scheme(FieldColor().mode(FieldColorModeId.FIXED).fixed_color("blue"))
    )


def heat_map(title: str, text: str, buckets: str, empty: str) -> heatmap.Panel:
    (target,) = _targets([Query(buckets, "{{le}}", exemplars=True)])
    colors = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64)
    return (
        _described(heatmap.Panel(), title, text, empty)
        .unit("s")
        .height(9)
        .max_data_points(120)
        .with_target(target.range().format(PromQueryFormat.HEATMAP))
        .calculate(False)
        .color(colors)
        .y_axis(heatmap.YAxisConfig().unit("s").axis_placement(common.AxisPlacement.LEFT))
        .cell_values(heatmap.CellValues().unit("cps"))
        .filter_values(heatmap.FilterValueRange().le(1e-9))
        .tooltip(heatmap.HeatmapTooltip().mode(common.TooltipDisplayMode.SINGLE))
        .exemplars_color("rgba(255,0,255,0.7)")
    )


def _described(panel: P, title: str, text: str, empty: str) -> P:
    return panel.title(title).description(text).datasource(DATA_SOURCE).no_value(empty)


def _targets(queries: Sequence[Query]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery()
        .ref_id(letter)
        .datasource(DATA_SOURCE)
        .editor_mode(QueryEditorMode.CODE)
        .expr(query.expr)
        .legend_format(query.legend)
        .exemplar(query.exemplars)
        for letter, query in zip(ascii_uppercase, queries, strict=False)
    ]
