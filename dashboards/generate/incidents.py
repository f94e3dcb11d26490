"""What the exporter makes of a service's speed at equal load, and the incidents that it found."""

from panels import DASHED, Annotation, Query, graph, number, ranking
from promql import (
    IN_MODEL,
    IN_SERVICE,
    NODE,
    NODE_NAME,
    NOW,
    RANGE,
    SERVICE,
    SERVICE_NAME,
    STEP,
    rate,
    ratio,
    select,
    share,
    total,
)

OBSERVED = "inferometer_judge_observed_seconds_total"
EXPECTED = "inferometer_judge_expected_seconds_total"
STEPS = "inferometer_judge_steps_total"
JUDGED = 'status="judged"'
OPEN = select("inferometer_incident_open", IN_SERVICE)
CHANGE = select("inferometer_incident_change_ratio", IN_SERVICE)
CAUSE = "signal, cause, op, gpu"

NOT_LEARNT = "Needs three minutes of traffic at this load"


def summed(counter: str, *matchers: str, over: str = NOW) -> str:
    return total(SERVICE, rate(counter, IN_SERVICE, *matchers, over=over))


def per_judged_step(counter: str) -> str:
    return ratio(summed(counter, over=STEP), summed(STEPS, JUDGED, over=STEP))


# A pushed gauge lingers after its last sample, so it must be as fresh as one that is always sent.
OPEN_CHANGE = (
    f"{CHANGE} and timestamp({CHANGE})"
    f" >= ignoring ({CAUSE}, previous_version) group_left () timestamp({OPEN})"
)

AT_EQUAL_LOAD = number(
    "Slowdown at equal load",
    "How much longer the last five minutes' steps took than the same work usually does.",
    "percentunit",
    Query(f"{ratio(summed(OBSERVED), summed(EXPECTED))} - 1", SERVICE_NAME),
    empty=NOT_LEARNT,
    limits=(0.05, 0.1),
)

SHARE_JUDGED = number(
    "Steps judged",
    "The share of the last five minutes' steps whose load was familiar. The rest are learnt from,"
    " and can raise no alert.",
    "percentunit",
    Query(share(summed(STEPS, JUDGED), summed(STEPS)), SERVICE_NAME),
    empty="No steps or requests",
)

OBSERVED_AND_EXPECTED = graph(
    "Observed and expected step time",
    "The mean time of the judged steps, and what the exporter expects of their load. Load moves"
    " both lines, and a slowdown parts them.",
    "s",
    Query(per_judged_step(OBSERVED), f"observed: {SERVICE_NAME}"),
    Query(per_judged_step(EXPECTED), f"expected: {SERVICE_NAME}"),
    empty=NOT_LEARNT,
).override_by_query("B", [DASHED])

OPEN_INCIDENTS = number(
    "Open incidents",
    "Incidents of every kind, added up over the replicas: slower, load, waste and stalled.",
    "short",
    Query(total(SERVICE, OPEN), SERVICE_NAME),
    empty="No steps or requests",
    limits=(1, 2),
)

CAUSES = ranking(
    "Open incidents by cause",
    "The size of each open incident on its worst replica. A stall has no size, and is not here.",
    "percentunit",
    Query(
        f"max by ({SERVICE}, kind, {CAUSE}) ({OPEN_CHANGE})",
        "{{kind}} {{signal}}, {{cause}} {{op}} {{gpu}}: " + SERVICE_NAME,
    ),
    empty="No incident is open.",
)


def _marks(name: str, color: str, kinds: str) -> Annotation:
    """A stall has no size, and so no series with a cause."""
    is_open = select("inferometer_incident_open", IN_SERVICE, f'kind=~"{kinds}"') + " > 0"
    labels = f"{SERVICE}, kind"
    with_cause = (
        f"group by ({labels}, cause, op, gpu, previous_version)"
        f" (({OPEN_CHANGE}) and on ({labels}) {is_open})"
    )
    query = f"{with_cause} or on ({labels}) group by ({labels}) ({is_open})"
    return Annotation(name, color, Query(query, "{{kind}}: {{cause}} {{op}} {{gpu}}"), SERVICE_NAME)


ANNOTATIONS = [
    _marks("Slower or stalled", "red", "slower|stalled"),
    _marks("Load or waste", "orange", "load|waste"),
]

LOAD_CLASS = f"{SERVICE}, hardware, phase, tokens, context"
NO_CLASSES = "Needs steps with a shape, as from an engine's plugin."


def _against_all(group: str, over: str) -> str:
    """Each group's time, against what its steps cost the whole service in the time `over`."""
    time, steps = (f"inferometer_load_class_{name}_total" for name in ("time_seconds", "steps"))
    cost = ratio(*(total(LOAD_CLASS, rate(of, IN_MODEL, over=over)) for of in (time, steps)))
    own_time, own_steps = (
        total(f"{LOAD_CLASS}, {group}", rate(of, IN_SERVICE, over=NOW)) for of in (time, steps)
    )
    expected = f"{own_steps} * on ({LOAD_CLASS}) group_left () ({cost})"
    by = f"{SERVICE}, {group}"
    return f"{ratio(total(by, own_time), total(by, expected))} - 1"


AT_EQUAL_LOAD_BY = [
    graph(
        "Versions at equal load",
        "How much longer each version's steps take than the same steps do on all versions, over the"
        " whole time range. The gap between two lines is the difference between their versions.",
        "percentunit",
        Query(_against_all("service_version", RANGE), SERVICE_NAME + " {{service_version}}"),
        empty=NO_CLASSES,
    ),
    graph(
        "Replicas at equal load",
        "How much longer each replica's steps take than the same steps do on all replicas at that"
        " time. One line apart from the rest is a fault of its node or pod.",
        "percentunit",
        Query(
            _against_all(f"{NODE}, k8s_pod_name", NOW),
            NODE_NAME + " {{k8s_pod_name}}: " + SERVICE_NAME,
        ),
        empty=NO_CLASSES,
    ),
]
