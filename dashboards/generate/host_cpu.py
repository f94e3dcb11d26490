"""The row of the token latency dashboard that shows whether a service gets enough CPU."""

from page import Line
from panels import Query, graph
from promql import IN_SERVICE, SERVICE, SERVICE_NAME, rate, total

RECORDER = "Needs the recorder or `inferometer run`, on Linux."


def _worst_pod(counter: str) -> Query:
    rises = rate(f"inferometer_host_cpu_{counter}_seconds_total", IN_SERVICE)
    return Query(f"max by ({SERVICE}) ({rises})", SERVICE_NAME)


_TIME = total(f"cpu_mode, {SERVICE}", rate("inferometer_host_cpu_time_seconds_total", IN_SERVICE))

HOST_CPU: Line = [
    graph(
        "CPU time",
        "Cores that a service's recorded processes use, in their own code and in the kernel.",
        "suffix: cores",
        Query(_TIME, "{{cpu_mode}}: " + SERVICE_NAME),
        empty=RECORDER,
    ),
    graph(
        "Wait for a core",
        "Threads that are ready to run and have no core, on average, in the worst pod.",
        "suffix: threads",
        _worst_pod("wait"),
        empty=RECORDER,
    ),
    graph(
        "CPU throttling",
        "Cores that a cgroup's CPU limit holds back, on average, in the worst pod.",
        "suffix: cores",
        _worst_pod("throttled"),
        empty="Needs the recorder or `inferometer run`, and a cgroup with a CPU controller.",
    ),
    graph(
        "Threads at a whole core",
        "Processes in which one thread uses a whole core, on average, in the worst pod."
        " More cores do not help such a thread.",
        "suffix: processes",
        _worst_pod("saturated"),
        empty=RECORDER,
    ),
]
