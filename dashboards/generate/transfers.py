"""The transfers dashboard: the volume and bandwidth of copies to, from and between GPUs."""

from page import page
from panels import Panel, Query, graph, number, ranking
from promql import (
    GPU,
    GPU_NAME,
    IN_GPU,
    IN_SERVICE,
    NOW,
    SERVICE,
    SERVICE_NAME,
    STEP,
    rate,
    ratio,
    share,
    total,
)

BYTES = "inferometer_transfer_bytes_total"
DIRECTIONS = {
    "h2d": "from the host to a GPU",
    "d2h": "from a GPU to the host",
    "d2d": "within a GPU",
    "p2p": "from one GPU to another",
}
ANY = "|".join(DIRECTIONS)
NO_COPIES = "No such copies. They come from the recorder, or from spans with inferometer.bytes."

_DETAIL = "op, clock, phase, memory, peer_gpu, gpu_uuid"


def copies(metric: str, kinds: str, *matchers: str, over: str = STEP) -> str:
    """Counts a copy once if both the host and the GPU timed it, as `inferometer report` does.

    A host-timed series is dropped if the same pod has a device-timed one for that direction and
    GPU. A host-timed series with `gpu="none"` is dropped if any GPU has one.
    """
    kind = f'event_type=~"{kinds}"'
    device, host = (
        rate(metric, IN_GPU, kind, f'clock="{clock}"', *matchers, over=over)
        for clock in ("device", "host")
    )
    seen = rate(BYTES, IN_SERVICE, kind, 'clock="device"', over=over) + " > 0"
    anywhere = f'label_replace(group without ({_DETAIL}, gpu) ({seen}), "gpu", "none", "", "")'
    return f"({device} or ({host} unless ignoring ({_DETAIL}) ({seen} or {anywhere})))"


def bytes_per(part: str, by: str, kinds: str) -> str:
    """Bytes per second of copying (`sum`) or per copy (`count`), for ops that report bytes."""
    moved = copies(BYTES, kinds)
    calls = rate(f"inferometer_op_duration_seconds_{part}", IN_GPU, f'event_type=~"{kinds}"')
    return ratio(total(by, moved), total(by, f"{calls} and ignoring (memory, peer_gpu) {moved}"))


def pageable_share(by: str) -> str:
    pageable, known = (
        total(by, copies(BYTES, "h2d|d2h", memory))
        for memory in ('memory="pageable"', 'memory!=""')
    )
    return share(pageable, known)


def throughput_now(kind: str) -> Panel:
    return number(
        f"{kind.upper()} now",
        f"Bytes copied {DIRECTIONS[kind]} each second, over the last five minutes and all the"
        " chosen GPUs.",
        "Bps",
        Query(f"sum({copies(BYTES, kind, over=NOW)})", kind.upper()),
        empty="None recorded",
    )


def throughput(kind: str) -> Panel:
    return graph(
        f"{kind.upper()} throughput",
        f"Bytes copied {DIRECTIONS[kind]} in each second of wall time. A copy that both clocks saw"
        " counts once.",
        "Bps",
        Query(total(GPU, copies(BYTES, kind)), GPU_NAME),
        empty=NO_COPIES,
    )


def bandwidth(kind: str) -> Panel:
    return graph(
        f"{kind.upper()} bandwidth while copying",
        f"Bytes copied {DIRECTIONS[kind]} for each second spent copying. It falls with smaller"
        " copies, pageable memory or a degraded link. The host's clock overstates it for"
        " asynchronous copies.",
        "Bps",
        Query(bytes_per("sum", f"{GPU}, clock", kind), GPU_NAME + " ({{clock}} clock)"),
        empty=NO_COPIES,
    )


BY_DIRECTION = f"{SERVICE}, event_type"
DIRECTION_NAME = SERVICE_NAME + " {{event_type}}"

DASHBOARD = page(
    "transfers",
    "Transfers",
    "How much is copied to, from and between GPUs, and how fast?",
    {
        "How much is being copied?": [
            [throughput_now(kind) for kind in DIRECTIONS],
            [throughput("h2d"), throughput("d2h")],
            [throughput("d2d"), throughput("p2p")],
        ],
        "How fast is a copy?": [
            [bandwidth("h2d"), bandwidth("d2h")],
            [bandwidth("d2d"), bandwidth("p2p")],
        ],
        "What is being copied?": [
            [
                graph(
                    "Mean size of a copy",
                    "Small copies are bound by latency and cannot fill a link, so batch them.",
                    "decbytes",
                    Query(bytes_per("count", BY_DIRECTION, ANY), DIRECTION_NAME),
                    empty=NO_COPIES,
                ),
                graph(
                    "Pageable share",
                    "The share of H2D and D2H bytes in pageable memory, among those whose kind of"
                    " memory is known. The driver stages these, so they are slower than pinned"
                    " ones.",
                    "percentunit",
                    Query(pageable_share(BY_DIRECTION), DIRECTION_NAME),
                    empty="No copy reported its kind of memory.",
                ).max(1),
                ranking(
                    "Top ops by bytes",
                    "The ops that copied most in the time range, host-to-host copies included.",
                    "Bps",
                    Query(
                        total(
                            f"{BY_DIRECTION}, op", copies(BYTES, f"{ANY}|h2h", over="[$__range]")
                        ),
                        "{{op}}: " + DIRECTION_NAME,
                    ),
                    empty=NO_COPIES,
                ),
            ]
        ],
    },
)
