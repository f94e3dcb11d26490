"""The token latency dashboard: whether tokens got slower, for which version or node, and why."""

from collections.abc import Callable

from host_cpu import HOST_CPU
from incidents import (
    ANNOTATIONS,
    AT_EQUAL_LOAD,
    AT_EQUAL_LOAD_BY,
    CAUSES,
    OBSERVED_AND_EXPECTED,
    OPEN_INCIDENTS,
    SHARE_JUDGED,
)
from page import Line, page
from panels import Panel, Query, graph, heat_map, number
from promql import (
    EARLIER,
    IN_MODEL,
    IN_SERVICE,
    NODE,
    NODE_NAME,
    NOW,
    SERVICE,
    SERVICE_NAME,
    mean,
    quantile,
    rate,
    ratio,
    select,
    total,
)
from scheduler import SCHEDULER

FIRST_TOKEN = "gen_ai_server_time_to_first_token_seconds"
INTER_TOKEN = "inferometer_inter_token_latency_seconds"
PER_TOKEN = "gen_ai_server_time_per_output_token_seconds"
REQUESTS = "gen_ai_server_request_duration_seconds"
LENGTHS = "inferometer_request_tokens"
STAGES = "inferometer_stage_duration_seconds"
TOKENS = "inferometer_tokens_total"

NO_TOKENS = "No tokens timed"
NO_RULES = "Needs the rules of alerts.yaml"
FALLBACK = " It is inter-token latency where a service records it, and else time per output token."


def token_latency(of: Callable[[str], str]) -> str:
    """Inter-token latency, or time per output token for a service that only sends spans."""
    return f"({of(INTER_TOKEN)}) or ({of(PER_TOKEN)})"


def mean_now(histogram: str) -> str:
    return mean(histogram, SERVICE, IN_SERVICE, over=NOW)


def change(histogram: str) -> str:
    then = mean(histogram, SERVICE, IN_SERVICE, over=EARLIER)
    return f"({mean_now(histogram)}) / ({then} > 0) - 1"


def p99_now(histogram: str) -> str:
    return quantile(0.99, histogram, SERVICE, IN_SERVICE, over=NOW)


def mean_by(labels: str) -> str:
    return token_latency(lambda histogram: mean(histogram, f"{SERVICE}, {labels}", IN_SERVICE))


def recorded(rule: str) -> str:
    """A series recorded by alerts.yaml. It covers all nodes, so the node filter does not apply."""
    return f"max by ({SERVICE}) ({select(f'inferometer:{rule}', IN_MODEL)})"


def distribution(title: str, histogram: str, text: str, empty: str = NO_TOKENS) -> Line:
    percentiles = [
        Query(
            quantile(rank / 100, histogram, SERVICE, IN_SERVICE),
            f"p{rank}: {SERVICE_NAME}",
            # Grafana fetches exemplars only for the first query on a histogram.
            exemplars=rank == 99,
        )
        for rank in (99, 90, 50)
    ]

    def buckets(*matchers: str) -> str:
        return total("le", rate(f"{histogram}_bucket", IN_SERVICE, *matchers))

    return [
        graph(title, f"{text} A dot is an exemplar of a trace.", "s", *percentiles, empty=empty),
        heat_map(
            f"{title}, distribution",
            f"{text} Observations a second in each bucket, for the chosen services together."
            " Clients' views are left out where an engine gives its own.",
            " or ".join([buckets('inferometer_role!="client"'), buckets()]),
            empty,
        ),
    ]


def requests(*matchers: str) -> str:
    return total(SERVICE, rate(f"{REQUESTS}_count", IN_SERVICE, *matchers))


IN_FLIGHT = total(SERVICE, select("inferometer_requests_in_flight", IN_SERVICE))
CANCELLED = requests('error_type="cancelled"')
ERRORS = requests('error_type!=""', 'error_type!="cancelled"')
# The recorder sees every outcome. vLLM sends a span only for a request that it finished.
SEES_CANCELLED = f"{IN_FLIGHT} or {CANCELLED}"
SEES_ERRORS = IN_FLIGHT + " or " + requests('gen_ai_provider_name!="vllm"')


def failed(name: str, part: str, seen_by: str) -> Query:
    """No series exists before the first failure. Shows 0 only if the source reports failures."""
    shares = ratio(f"({part} or 0 * ({seen_by}))", requests())
    return Query(shares, f"{name}: {SERVICE_NAME}")


def lengths(title: str, text: str, kind: str) -> Panel:
    of_kind = (LENGTHS, SERVICE, IN_SERVICE, f'type="{kind}"')
    return graph(
        title,
        f"{text} The p99 is estimated from buckets that double in size.",
        "suffix: tokens",
        Query(mean(*of_kind), f"mean: {SERVICE_NAME}"),
        Query(quantile(0.99, *of_kind), f"p99: {SERVICE_NAME}"),
        empty="No tokens counted",
    )


def tokens(kind: str) -> Query:
    return Query(total(SERVICE, rate(TOKENS, IN_SERVICE, f'type="{kind}"')), SERVICE_NAME)


def as_stage(name: str, histogram: str) -> str:
    seconds = total(SERVICE, rate(f"{histogram}_sum", IN_SERVICE))
    return f'label_replace({seconds}, "stage", "{name}", "", "")'


# A plugin records no stages, but its tokens tell these two.
STAGE_TIME = (
    f"({total(f'{SERVICE}, stage', rate(f'{STAGES}_sum', IN_SERVICE))} or on ({SERVICE})"
    f" ({as_stage('until the first token', FIRST_TOKEN)} or {as_stage('decode', INTER_TOKEN)}))"
)
STAGE_SHARES = f"{STAGE_TIME} / on ({SERVICE}) group_left () ({total(SERVICE, STAGE_TIME)} > 0)"

DASHBOARD = page(
    "token-latency",
    "Token latency",
    "Are tokens slower than they were, and for whom? Requests have no GPU to filter by.",
    {
        "Are tokens slower than they were?": [
            [
                AT_EQUAL_LOAD,
                SHARE_JUDGED,
                OPEN_INCIDENTS,
                number(
                    "Change since $earlier ago",
                    "Mean token latency over the last five minutes, against the same figure"
                    " earlier." + FALLBACK,
                    "percentunit",
                    Query(token_latency(change), SERVICE_NAME),
                    empty="No tokens now, or then",
                    limits=(0.1, 0.2),
                ),
            ],
            [OBSERVED_AND_EXPECTED, CAUSES],
            AT_EQUAL_LOAD_BY,
        ],
        "Is it the queue or the caches?": SCHEDULER,
        "What do users see?": [
            [
                number(
                    "Token latency now, p99",
                    "Over the last five minutes." + FALLBACK,
                    "s",
                    Query(token_latency(p99_now), SERVICE_NAME),
                    empty=NO_TOKENS,
                ),
                number(
                    "First token now, p99",
                    "From the start of a request to its first token, over the last five minutes.",
                    "s",
                    Query(p99_now(FIRST_TOKEN), SERVICE_NAME),
                    empty=NO_TOKENS,
                ),
                number(
                    "Output now",
                    "Tokens generated each second, over the last five minutes.",
                    "suffix: tokens/s",
                    Query(
                        total(SERVICE, rate(TOKENS, IN_SERVICE, 'type="output"', over=NOW)),
                        SERVICE_NAME,
                    ),
                    empty="No tokens counted",
                ),
                number(
                    "Objective",
                    "The share of requests that should get their first token within this time, as"
                    " alerts.yaml sets it.",
                    "percentunit",
                    Query("inferometer:objective:target", "first token within {{le}} s"),
                    empty=NO_RULES,
                ),
            ],
            [
                graph(
                    "Token latency",
                    "The five-minute mean, which follows load as well as speed." + FALLBACK,
                    "s",
                    Query(token_latency(mean_now), SERVICE_NAME),
                    empty=NO_TOKENS,
                ),
                graph(
                    "Objective burn",
                    "How fast slow first tokens spend the error budget, on all nodes. At 1 it lasts"
                    " exactly its period. The alerts fire at 14.4 over an hour and 6 over six.",
                    "suffix:x",
                    *(
                        Query(recorded(f"objective:burn_rate{span}"), f"{span}: {SERVICE_NAME}")
                        for span in ("5m", "1h", "6h")
                    ),
                    empty=NO_RULES,
                ).axis_soft_max(2),
            ],
        ],
        "For whom?": [
            [
                graph(
                    "Token latency by version",
                    "The mean for each service.version, to compare the two sides of a rollout."
                    + FALLBACK,
                    "s",
                    Query(mean_by("service_version"), SERVICE_NAME + " {{service_version}}"),
                    empty=NO_TOKENS,
                ),
                graph(
                    "Token latency by node",
                    "The mean on each node. One line apart from the rest is a node's fault."
                    + FALLBACK,
                    "s",
                    Query(mean_by(NODE), f"{NODE_NAME}: {SERVICE_NAME}"),
                    empty=NO_TOKENS,
                ),
                graph(
                    "Stage shares",
                    "Each stage's share of the time of all stages. Without stages, requests are"
                    " split at their first token.",
                    "percentunit",
                    Query(STAGE_SHARES, "{{stage}}: " + SERVICE_NAME),
                    empty=NO_TOKENS,
                ).max(1),
            ]
        ],
        "Percentiles": [
            distribution(
                "Time to first token",
                FIRST_TOKEN,
                "From the start of a request to its first token, queueing included.",
            ),
            distribution(
                "Inter-token latency",
                INTER_TOKEN,
                "From one token to the next, so it shows stalls.",
                empty="Needs a plugin, the proxy or the recorder. See Time per output token below.",
            ),
            distribution(
                "Time per output token",
                PER_TOKEN,
                "A request's mean time for each token after its first.",
            ),
        ],
        "Is it load?": [
            [
                graph(
                    "Output throughput",
                    "Tokens generated each second.",
                    "suffix: tokens/s",
                    tokens("output"),
                    empty="No tokens counted",
                ),
                graph(
                    "Input throughput",
                    "Prompt tokens read each second. Long prompts hold up other requests' tokens.",
                    "suffix: tokens/s",
                    tokens("input"),
                    empty="No tokens counted",
                ),
                graph(
                    "Requests",
                    "Requests that ended each second.",
                    "reqps",
                    Query(requests(), SERVICE_NAME),
                    empty="No request has ended.",
                ),
            ],
            [
                graph(
                    "Requests in flight",
                    "Requests that have started and not ended.",
                    "short",
                    Query(IN_FLIGHT, SERVICE_NAME),
                    empty="Needs a plugin, the proxy or the recorder. A span comes at the end.",
                ),
                graph(
                    "Failed requests",
                    "The shares of requests that ended in an error, and that a client gave up. A"
                    " line is left out where such requests cannot be seen, as in vLLM's spans.",
                    "percentunit",
                    failed("errors", ERRORS, SEES_ERRORS),
                    failed("cancelled", CANCELLED, SEES_CANCELLED),
                    empty="No requests, or only vLLM's spans: use its plugin or the recorder.",
                ),
            ],
            [
                lengths("Prompt length", "Tokens in the prompt of a successful request.", "input"),
                lengths("Reply length", "Tokens in the reply to a successful request.", "output"),
            ],
        ],
        "Is it the host's CPU?": [HOST_CPU],
    },
    ANNOTATIONS,
)
