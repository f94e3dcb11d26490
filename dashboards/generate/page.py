"""Builds a dashboard from rows of panels, and adds the filters and links that all share."""

from collections.abc import Mapping, Sequence
from itertools import count

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model
from panels import DATA_SOURCE, Annotation, Panel
from promql import IN_NODE, NODE, select

TAG = "inferometer"
COLUMNS = 24

# Panels side by side, in equal widths.
Line = Sequence[Panel]

_ANY_WORK = (
    '__name__=~"inferometer_op_duration_seconds_count|inferometer_tokens_total'
    '|gen_ai_server_request_duration_seconds_count"'
)
_ANY_GPU = '__name__=~"inferometer_op_duration_seconds_count|hw_gpu_memory_limit_bytes"'


def page(
    uid: str,
    title: str,
    text: str,
    rows: Mapping[str, Sequence[Line]],
    annotations: Sequence[Annotation] = (),
) -> model.Dashboard:
    others = (
        dashboard.DashboardLink("inferometer")
        .type(model.DashboardLinkType.DASHBOARDS)
        .tags([TAG])
        .keep_time(True)
        .include_vars(True)
    )
    # The SDK's default would hide the links in a menu.
    others.build().placement = None  # type: ignore[assignment]
    board = (
        dashboard.Dashboard(f"inferometer / {title}")
        .uid(f"inferometer-{uid}")
        .description(text)
        .tags([TAG])
        .time("now-3h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
    )
    for variable in _filters():
        board.with_variable(variable)
    board.with_variable(_earlier())

    ids = count(1)
    for heading, lines in rows.items():
        board.with_row(dashboard.Row(heading).id(next(ids)))
        for line in lines:
            for panel in line:
                board.with_panel(panel.id(next(ids)).span(COLUMNS // len(line)))
    built = board.build()
    built.annotations = model.AnnotationContainer(list_val=list(annotations))
    return built


def _filters() -> list[dashboard.QueryVariable]:
    exporters = f"group by ({NODE}) (last_over_time(inferometer_build_info[$__range]))"
    nodes = (
        f'label_replace(label_replace({exporters}, "node", "$1", "service_instance_id", "(.+)"),'
        ' "node", "$1", "instance", "(.+)")'
    )
    of_service = select("", _ANY_WORK, 'service_name=~"$service"')
    return [
        _filter("service", "Service", f"label_values({select('', _ANY_WORK)}, service_name)"),
        _filter("model", "Model", f"label_values({of_service}, gen_ai_request_model)"),
        _filter("node", "Node", f"query_result(group by (node) ({nodes}))").regex(
            '/node="([^"]+)"/'
        ),
        _filter("gpu", "GPU", f"label_values({select('', _ANY_GPU, IN_NODE)}, gpu)").description(
            "The index on the node; none is work on the host. Requests and steps have no GPU."
        ),
    ]


def _filter(name: str, label: str, query: str) -> dashboard.QueryVariable:
    # Grafana escapes regex characters in a value only if the variable allows several values.
    return (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(DATA_SOURCE)
        .query(query)
        .definition(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
        .multi(True)
        .include_all(True)
        # With this value, choosing All also matches series that lack the label.
        .all_value(".*")
        .current(model.VariableOption(text=["All"], value=["$__all"]))
    )


def _earlier() -> dashboard.CustomVariable:
    choices = ["15m", "1h", "6h", "1d", "1w"]
    options = [model.VariableOption(choice == "1h", choice, choice) for choice in choices]
    return (
        dashboard.CustomVariable("earlier")
        .label("Compare with")
        .description("How far back the panels that show a change look.")
        .values(",".join(choices))
        .options(options)
        .current(next(option for option in options if option.selected))
    )
