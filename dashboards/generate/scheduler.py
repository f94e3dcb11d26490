"""The rows of the token latency dashboard on the queue, the caches and speculative decoding."""

from page import Line
from panels import Query, graph
from promql import IN_SERVICE, SERVICE, SERVICE_NAME, rate, ratio, select, total

PLUGIN = "Needs an engine's plugin"


def _rate(counter: str) -> str:
    return total(SERVICE, rate(f"inferometer_{counter}_total", IN_SERVICE))


_WAITING = total(SERVICE, select("inferometer_requests_waiting", IN_SERVICE))
_KV_CACHE = f"max by ({SERVICE}) ({select('inferometer_kv_cache_usage_ratio', IN_SERVICE)})"
_HIT_RATE = ratio(_rate("prefix_cache_hit_tokens"), _rate("prefix_cache_queried_tokens"))
_ACCEPTED = ratio(_rate("speculation_accepted_tokens"), _rate("speculation_drafted_tokens"))

SCHEDULER: list[Line] = [
    [
        graph(
            "Waiting requests",
            "Requests that wait for a place in the batch. A queue that lasts delays first tokens.",
            "short",
            Query(_WAITING, SERVICE_NAME),
            empty=f"{PLUGIN}.",
        ),
        graph(
            "KV cache use",
            "The share of the KV cache that requests hold, in the fullest pod. Near 100%, requests"
            " wait or are preempted.",
            "percentunit",
            Query(_KV_CACHE, SERVICE_NAME),
            empty=f"{PLUGIN}.",
        ).max(1),
        graph(
            "Preemptions",
            "Sequences each second that lost their KV cache, and must compute it again.",
            "suffix: sequences/s",
            Query(_rate("preemptions"), SERVICE_NAME),
            empty=f"{PLUGIN}.",
        ),
    ],
    [
        graph(
            "Prefix cache hit rate",
            "The share of prompt tokens that were found in the prefix cache, and so not computed.",
            "percentunit",
            Query(_HIT_RATE, SERVICE_NAME),
            empty=f"{PLUGIN}, prefix caching, and requests.",
        ).max(1),
        graph(
            "Accepted drafts",
            "The share of the tokens proposed by speculative decoding that the model accepted.",
            "percentunit",
            Query(_ACCEPTED, SERVICE_NAME),
            empty=f"{PLUGIN}, speculative decoding, and requests.",
        ).max(1),
    ],
]
