"""What a soak left behind, and the checks that it must pass."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from .audit import Audit
from .backend import SLOW_STEPS

MIB = 1 << 20

# Each kind of sender has an event type of its own, which tells its calls apart even in overflow.
EVENT_TYPES = {
    "gRPC spans": "kernel",
    "HTTP spans": "graph",
    "the steady worker": "op",
    "workers that exit": "sync",
    "killed workers": "api",
}


class Usage(NamedTuple):
    memory: float
    threads: float
    files: float


class Kill(NamedTuple):
    """The calls of one killed worker: how many were counted, and the bounds from its book."""

    counted: int
    least: int
    most: int


@dataclass
class Evidence:
    # A short soak ends before the exporter's memory has settled.
    is_short: bool
    # From the senders' own books.
    calls: Counter[str] = field(default_factory=Counter)
    bad_spans: int = 0
    tokens: int = 0
    slow_steps: int = 0
    kills: list[Kill] = field(default_factory=list)
    # From the exporter and its back end.
    audit: Audit = field(default_factory=Audit)
    stored: Counter[str] = field(default_factory=Counter)
    # What each program used after the warm-up, once a second.
    usage: dict[str, list[Usage]] = field(default_factory=lambda: defaultdict(list))
    # How often each other thing was done.
    deeds: Counter[str] = field(default_factory=Counter)


class Check(NamedTuple):
    name: str
    passed: bool
    figures: str


def checks(evidence: Evidence) -> list[Check]:
    growth = 1.25 if evidence.is_short else 1.1
    flat = [check for item in evidence.usage.items() for check in _flat(*item, growth)]
    return [*flat, *_counted(evidence), *_pushed(evidence), _exercised(evidence)]


def _flat(program: str, usage: list[Usage], growth: float) -> list[Check]:
    """Compares the medians of the first third and the last, which a passing peak does not move."""
    third = len(usage) // 3
    early, late = (
        Usage(*map(median, zip(*part, strict=True))) for part in (usage[:third], usage[-third:])
    )
    peak = Usage(*map(max, zip(*usage, strict=True)))
    allowed = Usage(
        memory=early.memory * growth + MIB / 2, threads=early.threads + 2, files=early.files + 4
    )
    return [
        Check(
            f"{program}: flat {name}",
            late[i] <= allowed[i],
            f"{early[i] / unit:.1f} to {late[i] / unit:.1f}{suffix}, peak {peak[i] / unit:.1f}",
        )
        for i, (name, unit, suffix) in enumerate(
            [("memory", MIB, " MiB"), ("threads", 1, ""), ("files", 1, "")]
        )
    ]


def _equal(name: str, sent: int, found: int) -> Check:
    return Check(name, sent == found, f"{found:,} of {sent:,}")


def _counted(evidence: Evidence) -> list[Check]:
    audit, kills = evidence.audit, evidence.kills
    calls, tokens = audit.of("calls"), audit.of("tokens")
    dropped = audit.of("dropped")
    other_drops = {
        reason: count
        for reason, count in dropped.items()
        if reason != "bad_attribute" and not reason.startswith("slow_step_")
    }
    spans = evidence.calls["gRPC spans"] + evidence.calls["HTTP spans"]
    astray = [kill for kill in kills if not kill.least <= kill.counted <= kill.most]
    return [
        Check(
            "no counter falls",
            not audit.falls,
            "; ".join(audit.falls[:3]) or f"in {audit.scrapes:,} scrapes",
        ),
        *(
            _equal(f"counted: {sender}", sent, calls[EVENT_TYPES[sender]])
            for sender, sent in evidence.calls.items()
        ),
        Check(
            "counted: killed workers, but for a second",
            not astray,
            f"{len(kills) - len(astray)} of {len(kills)} {astray[:3] or ''}".strip(),
        ),
        _equal("counted: tokens", evidence.tokens, tokens.total() - tokens["killed"]),
        _equal("reported accepted: good spans", spans, audit.of("accepted")["spans"]),
        _equal("reported dropped: bad spans", evidence.bad_spans, dropped["bad_attribute"]),
        Check("reported dropped: nothing else", not other_drops, str(other_drops or "")),
    ]


def slow_steps_settled(evidence: Evidence) -> int:
    """Those at the back end, and those reported as dropped."""
    drops = evidence.audit.of("dropped").items()
    dropped = sum(count for reason, count in drops if reason.startswith("slow_step_"))
    return evidence.stored[SLOW_STEPS] + dropped


def _pushed(evidence: Evidence) -> list[Check]:
    calls = {**evidence.calls, "killed workers": sum(kill.counted for kill in evidence.kills)}
    traced, settled = evidence.stored[SLOW_STEPS], slow_steps_settled(evidence)
    # A trace counts as dropped too if the back end is killed between storing it and saying so.
    twice = settled - evidence.slow_steps
    return [
        *(
            _equal(f"pushed: {sender}", sent, evidence.stored[EVENT_TYPES[sender]])
            for sender, sent in calls.items()
        ),
        Check(
            "pushed or reported dropped: slow steps",
            0 <= twice <= evidence.deeds["kills of the back end"],
            f"{traced:,} + {settled - traced:,} of {evidence.slow_steps:,}",
        ),
    ]


def _exercised(evidence: Evidence) -> Check:
    """A soak in which one of these never happened has not shown what it claims."""
    deeds = {
        **evidence.deeds,
        "kills of workers": len(evidence.kills),
        "failed pushes": evidence.audit.of("push failures").total(),
        "overflowed events": evidence.audit.of("overflowed").total(),
        "steps or requests for the judge": evidence.audit.of("judge").total(),
        "expired series": evidence.audit.expired,
    }
    figures = ", ".join(f"{count:,} {deed}" for deed, count in deeds.items())
    return Check("every load ran", all(deeds.values()), figures)
