"""Where does the time of a step go, what grew, and how are the cards?"""

from collections.abc import Callable

from page import page
from panels import DASHED, Panel, Query, graph, ranking
from promql import (
    EARLIER,
    GPU,
    GPU_NAME,
    IN_GPU,
    IN_NODE,
    IN_SERVICE,
    NOW,
    RANGE,
    SERVICE,
    SERVICE_NAME,
    STEP,
    largest,
    mean,
    quantile,
    rate,
    ratio,
    select,
    total,
)

CALLS = "inferometer_op_duration_seconds"
SELF = "inferometer_op_self_seconds_total"
STEPS = "inferometer_step_duration_seconds"
GPU_STEPS = "inferometer_gpu_steps_total"
SAMPLED_STEPS = "inferometer_steps_sampled_total"
DECODE = 'phase="decode"'
NO_PHASE = 'phase="none"'
# Modules are timed on some steps only, and their time is also in the ops around them.
MODULE, NOT_MODULE = 'event_type="module"', 'event_type!="module"'
CARD = f'hw_type="gpu", {IN_NODE}, gpu=~"$gpu"'

OP = f"{SERVICE}, clock, op"
OP_NAME = "{{op}} ({{clock}}): " + SERVICE_NAME

NO_STEPS = "Needs steps from the recorder. For spans, see Time by op below."
PHASELESS = (
    " Where steps have no phase, as SGLang's under inferometer run, all ops and steps count,"
    " prefill included."
)
NO_MODULES = "Needs the vLLM plugin, and a model that runs eagerly."
NO_GPU_WORK = "Needs kernels or copies timed on the GPU."
NO_CARDS = "Needs device readings from the node's exporter."


def in_steps(by: str, metric: str, *matchers: str, over: str) -> str:
    """The rate in decode steps, or with no phase for a service whose steps have none.

    In a service with decode steps, an op with no phase ran outside them.
    """
    phases = (DECODE, NO_PHASE)
    decode, plain = (total(by, rate(metric, *matchers, phase, over=over)) for phase in phases)
    decode_steps, plain_steps = (
        total(SERVICE, rate(f"{STEPS}_count", IN_SERVICE, phase, over=over)) for phase in phases
    )
    return f"({decode} or ({plain} and on ({SERVICE}) ({plain_steps} unless {decode_steps})))"


def steps(over: str) -> str:
    return f"({in_steps(SERVICE, f'{STEPS}_count', IN_SERVICE, over=over)} > 0)"


def per_step(*matchers: str, over: str = STEP) -> str:
    """Where each rank marks its own steps, the chosen GPUs may have only some of the service's.

    Work on no GPU is that of all ranks, whichever GPUs are chosen with it.
    """
    on_gpus, on_none = (
        in_steps(OP, SELF, IN_GPU, NOT_MODULE, gpu, *matchers, over=over)
        for gpu in ('gpu!="none"', 'gpu="none"')
    )
    decode, plain = (
        total(SERVICE, rate(GPU_STEPS, IN_GPU, phase, over=over)) for phase in (DECODE, NO_PHASE)
    )
    fed = f'label_replace({decode} > 0 or {plain} > 0, "of", "gpus", "", "")'
    per = f"/ on ({SERVICE}) group_left ()"
    gpus = f"{on_gpus} {per} min without (of) ({steps(over)} or {fed})"
    host = f'label_replace({on_none} {per} {steps(over)}, "of", "host", "", "")'
    return total(OP, f"{gpus} or {host}")


def per_sampled_step(over: str = STEP) -> str:
    seconds = total(OP, rate(SELF, IN_GPU, MODULE, DECODE, over=over))
    sampled = total(SERVICE, rate(SAMPLED_STEPS, IN_SERVICE, MODULE, DECODE, over=over))
    return f"({seconds} / on ({SERVICE}) group_left () ({sampled} > 0))"


def growth(of: Callable[[str], str]) -> str:
    now, then = of(NOW), of(EARLIER)
    # An op that is new grew by all of its time, but not one of a service that had none timed.
    return f"{now} - ({then} or (0 * {now} and on ({SERVICE}) {then}))"


def largest_per_step(clock: str) -> Query:
    on_clock = f'clock="{clock}"'
    top = f"topk(15, {in_steps(OP, SELF, IN_GPU, NOT_MODULE, on_clock, over=RANGE)})"
    return Query(f"{per_step(on_clock)} and {top}", "{{op}}: " + SERVICE_NAME)


def rest_of_step(ops: Query) -> Query:
    """Ops that run side by side can add up to more than the step, and then nothing is left."""
    step = f"{in_steps(SERVICE, f'{STEPS}_sum', IN_SERVICE, over=STEP)} / {steps(STEP)}"
    rest = f"clamp_min({step} - {total(SERVICE, ops.expr)}, 0)"
    return Query(rest, f"rest of the step: {SERVICE_NAME}")


def time_by_op(clock: str, empty: str) -> Panel:
    series = (f"{CALLS}_sum", IN_GPU, NOT_MODULE, f'clock="{clock}"')
    return graph(
        f"Time by op, {clock} clock",
        "Seconds in each of the 15 busiest ops for each second of wall time, in every phase. An op"
        " includes those nested in it, and concurrent calls add up. Every span is an op.",
        "s",
        Query(
            f"{total(OP, rate(*series))} and {largest(15, OP, *series)}", "{{op}}: " + SERVICE_NAME
        ),
        empty=empty,
    )


def reading(metric: str) -> str:
    return f"max by ({GPU}) ({select(metric, CARD)})"


def allocations(metric: str, name: str) -> Query:
    series = total(f"{SERVICE}, {GPU}", select(f"inferometer_memory_{metric}_bytes", IN_GPU))
    return Query(series, f"{name}: {SERVICE_NAME} {GPU_NAME}")


# Each process counts its own busy time, and those that share a card can overlap.
BUSY = f"clamp_max({total(GPU, rate('inferometer_gpu_busy_seconds_total', IN_GPU))}, 1)"

DASHBOARD = page(
    "ops",
    "Ops and GPUs",
    "Where does the time of a step go, what grew, and how are the cards?",
    {
        "What made a step slower?": [
            [
                ranking(
                    "Ops that grew most since $earlier ago",
                    "Self time for each decode step over the last five minutes, less the same"
                    " figure earlier. Larger batches make every op grow, so check the batch size."
                    + PHASELESS,
                    "s",
                    Query(growth(lambda over: per_step(over=over)), OP_NAME),
                    empty="Needs steps from the recorder, now and then. For spans, see Time by op.",
                ),
                graph(
                    "Step time",
                    "The mean time of one pass of the engine, by phase and size of batch.",
                    "s",
                    Query(
                        mean(STEPS, f"{SERVICE}, phase, batch", IN_SERVICE),
                        "{{phase}}, batch {{batch}}: " + SERVICE_NAME,
                    ),
                    empty=NO_STEPS,
                ),
            ],
            [
                graph(
                    "Step time, p99",
                    "The time that 99% of steps stay under. A dot is a slow step with a trace.",
                    "s",
                    Query(
                        quantile(0.99, STEPS, f"{SERVICE}, phase", IN_SERVICE),
                        "{{phase}}: " + SERVICE_NAME,
                        exemplars=True,
                    ),
                    empty=NO_STEPS,
                ),
                graph(
                    "Batch size",
                    "The mean number of sequences in a decode step. It stays empty for SGLang"
                    " under inferometer run, whose steps tell no batch.",
                    "short",
                    Query(
                        ratio(
                            total(
                                SERVICE,
                                rate("inferometer_step_sequences_total", IN_SERVICE, DECODE),
                            ),
                            total(
                                SERVICE,
                                rate(f"{STEPS}_count", IN_SERVICE, DECODE, 'batch!="unknown"'),
                            ),
                        ),
                        SERVICE_NAME,
                    ),
                    empty="Needs decode steps that tell their batch.",
                ),
            ],
            [
                graph(
                    "GPU time per step, by op",
                    "Self time of the 15 largest kernels, graphs and copies on the chosen GPUs,"
                    " divided by the decode steps of the workers that use them." + PHASELESS,
                    "s",
                    largest_per_step("device"),
                    empty="Needs steps, and work timed on the GPU.",
                ),
                graph(
                    "Host time per step, by op",
                    "Self time of the 15 largest ops on the host in a decode step. With the rest"
                    " of the step, they add up to its mean time. GPU time overlaps them."
                    + PHASELESS,
                    "s",
                    largest_per_step("host"),
                    rest_of_step(largest_per_step("host")),
                    empty=NO_STEPS,
                ).override_by_query("B", [DASHED]),
            ],
        ],
        "Inside the model": [
            [
                ranking(
                    "Modules that grew most since $earlier ago",
                    "Self time for each sampled decode step over the last five minutes, less the"
                    " same figure earlier.",
                    "s",
                    Query(growth(per_sampled_step), "{{op}}: " + SERVICE_NAME),
                    empty=NO_MODULES,
                ),
                graph(
                    "Time per step, by module",
                    "Self time of the model's modules over all layers, on the decode steps that"
                    " were sampled. It is host time, and is also in the parts of the step above.",
                    "s",
                    Query(per_sampled_step(), "{{op}}: " + SERVICE_NAME),
                    empty=NO_MODULES,
                ),
            ]
        ],
        "All ops": [
            [
                time_by_op("device", NO_GPU_WORK),
                time_by_op("host", "No ops or spans."),
                graph(
                    "Failed calls",
                    "Calls that failed each second, by op.",
                    "ops",
                    Query(total(OP, rate("inferometer_op_errors_total", IN_GPU)) + " > 0", OP_NAME),
                    empty="No call failed.",
                ),
            ]
        ],
        "Are the GPUs kept busy?": [
            [
                graph(
                    "GPU busy",
                    "The share of time in which a GPU ran a kernel, graph, copy or memset of the"
                    " chosen services.",
                    "percentunit",
                    Query(BUSY, GPU_NAME),
                    empty=NO_GPU_WORK,
                ).max(1),
                graph(
                    "GPU idle",
                    "The rest of the time. Idle time under load means that the GPU waits for the"
                    " host.",
                    "percentunit",
                    Query(f"1 - {BUSY}", GPU_NAME),
                    empty=NO_GPU_WORK,
                ).max(1),
                graph(
                    "Memory allocated",
                    "Bytes that the services allocated and have not freed, and the most at once."
                    " GPU none is the host's memory.",
                    "bytes",
                    allocations("in_use", "in use"),
                    allocations("peak", "peak"),
                    empty="Needs allocations from the recorder.",
                ),
            ]
        ],
        "The cards, whichever service uses them": [
            [
                graph(
                    "Card utilization",
                    "The driver's own figure for the share of time in which the card was at work.",
                    "percentunit",
                    Query(reading("hw_gpu_utilization_ratio"), GPU_NAME),
                    empty=NO_CARDS,
                ).max(1),
                graph(
                    "Card memory",
                    "The card's memory that all processes hold, and its capacity. Engines reserve"
                    " most of it for the KV cache at start-up.",
                    "bytes",
                    Query(reading("hw_gpu_memory_usage_bytes"), f"used: {GPU_NAME}"),
                    Query(reading("hw_gpu_memory_limit_bytes"), f"capacity: {GPU_NAME}"),
                    empty=NO_CARDS,
                ),
            ],
            [
                graph(
                    "Power",
                    "What the card draws. A flat top under load suggests its power limit.",
                    "watt",
                    Query(reading("hw_power_watts"), GPU_NAME),
                    empty=NO_CARDS,
                ),
                graph(
                    "Temperature",
                    "The card's hottest sensor. A card that is too hot lowers its clocks.",
                    "celsius",
                    Query(reading("hw_temperature_celsius"), GPU_NAME),
                    empty=NO_CARDS,
                ),
            ],
        ],
    },
)
