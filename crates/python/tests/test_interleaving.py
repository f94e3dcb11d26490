"""Self times and phases among threads, tasks and generators."""

import asyncio
import random
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import pytest
import recorded
from inferometer import Op, span, step


@dataclass
class Block:
    """A span with a name of its own, perhaps in a step, around blocks and pauses (`None`)."""

    name: str
    step: str | None
    body: list["Block | None"] = field(default_factory=list)

    def pauses(self) -> bool:
        return any(part is None or part.pauses() for part in self.body)

    def walk(self, phase: str = "none") -> Iterator[tuple["Block", str]]:
        phase = self.step or phase
        yield self, phase
        for part in filter(None, self.body):
            yield from part.walk(phase)


def program(rng: random.Random, name: str, depth: int = 4) -> Block:
    block = Block(name, rng.choice([None, None, None, "prefill", "decode", "mixed"]))
    for at in range(rng.randint(1, 3) if depth else 0):
        block.body.append(None if rng.random() < 0.2 else program(rng, f"{name}.{at}", depth - 1))
    return block


def play(block: Block) -> Iterator[None]:
    with step(block.step) if block.step else nullcontext(), span(block.name):
        for part in block.body:
            yield from [None] if part is None else play(part)


def assert_times_add_up(programs: list[Block], pauses_break_spans: bool) -> None:
    rows = recorded.ops()
    blocks = [found for root in programs for found in root.walk()]
    assert recorded.counts() == {(block.name, phase): 1 for block, phase in blocks}
    by_name = {name: row for (name, _), row in rows.items()}
    for block, _ in blocks:
        row = by_name[block.name]
        if pauses_break_spans and block.pauses():
            assert "self_seconds" not in row
        else:
            nested = sum(by_name[part.name]["total_seconds"] for part in block.body if part)
            assert recorded.nested_seconds(row) == pytest.approx(nested, abs=1e-7)


@pytest.mark.parametrize("seed", range(20))
def test_a_task_has_its_own_phase_and_self_time_wherever_it_did_not_wait(seed):
    rng = random.Random(seed)
    programs = [program(rng, f"task{number}") for number in range(5)]

    async def task(root):
        for _ in play(root):
            for _ in range(rng.randint(1, 3)):
                await asyncio.sleep(0)

    async def main():
        with step("prefill"):
            await asyncio.gather(*map(task, programs))

    asyncio.run(main())
    assert_times_add_up(programs, pauses_break_spans=True)


@pytest.mark.parametrize("seed", range(10))
def test_a_thread_has_its_own_phase_and_self_time(seed):
    rng = random.Random(seed)
    programs = [program(rng, f"thread{number}") for number in range(4)]
    with step("prefill"), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda root: [threading.Event().wait(1e-4) for _ in play(root)], programs))
    assert_times_add_up(programs, pauses_break_spans=False)


@pytest.mark.parametrize("seed", range(20))
def test_generators_that_take_turns_never_claim_time_twice_or_leave_a_phase_behind(seed):
    rng = random.Random(seed)
    programs = [program(rng, f"generator{number}") for number in range(4)]
    running = [play(root) for root in programs]
    with span("all"):
        while running:
            chosen = rng.choice(running)
            if next(chosen, "ended") == "ended":
                running.remove(chosen)
    with span("after"):
        pass

    rows = recorded.ops()
    del rows["after", "none"]
    names = ["all", *(block.name for root in programs for block, _ in root.walk())]
    assert Counter(name for name, _ in rows) == Counter(names)
    claimed = sum(row.get("self_seconds", 0) for row in rows.values())
    assert claimed == pytest.approx(rows["all", "none"]["total_seconds"], abs=1e-7)


def test_spans_that_overlap_in_part_have_no_self_time():
    first, second = span("first").begin(), span("second").begin()
    first.end()
    second.end()
    assert [row.get("self_seconds") for row in recorded.ops().values()] == [None, None]


def test_a_span_in_a_contextmanager_nests_the_callers_block():
    @contextmanager
    def layer():
        with step("decode"), span("layer"):
            yield

    with layer(), span("body"):
        pass
    body = recorded.op("body", "decode")["total_seconds"]
    assert recorded.nested_seconds(recorded.op("layer", "decode")) == pytest.approx(body, abs=1e-9)


def test_a_block_that_another_task_ends_has_self_time_only_within_one_turn():
    def handed_over(name):
        with span(name):
            yield

    async def advance(generator):
        next(generator, None)

    async def main():
        soon, late = handed_over("soon"), handed_over("late")
        await asyncio.gather(advance(soon), advance(soon))
        for _ in range(2):
            await asyncio.create_task(advance(late))

    asyncio.run(main())
    assert recorded.op("soon")["self_seconds"] == recorded.op("soon")["total_seconds"]
    assert "self_seconds" not in recorded.op("late")


def test_what_is_left_on_another_thread_counts_once_and_frees_the_first():
    with span("outer"), ThreadPoolExecutor(1) as pool:
        for open_one in [step("decode").begin(), span("moved").begin()]:
            pool.submit(open_one.end).result()
        Op("after").record(1)
    assert recorded.counts() == {("moved", "decode"): 1, ("after", "none"): 1, ("outer", "none"): 1}
    assert "self_seconds" not in recorded.op("moved", "decode")
    assert recorded.nested_seconds(recorded.op("outer")) == 0


def test_one_span_object_serves_many_threads_at_once():
    shared = span("shared")

    def work(phase):
        with step(phase):
            for _ in range(5000):
                with shared, shared:
                    if phase == "prefill":
                        shared.fail()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, ["prefill", "decode"] * 2))
    finally:
        sys.setswitchinterval(interval)
    assert recorded.counts() == {("shared", "prefill"): 20000, ("shared", "decode"): 20000}
    assert recorded.op("shared", "prefill")["errors"] == 10000
    assert not recorded.op("shared", "decode").get("errors")


def test_one_span_object_gives_each_task_its_own_pass():
    shared = span("shared")

    @step("decode")
    async def failing():
        with shared:
            await asyncio.sleep(0)
            raise OSError

    async def waiting():
        with shared:
            await asyncio.sleep(0.01)

    async def main():
        await asyncio.gather(waiting(), failing(), waiting(), return_exceptions=True)

    asyncio.run(main())
    assert recorded.op("shared", "decode")["errors"] == 1
    assert recorded.op("shared")["count"] == 2
    assert recorded.op("shared")["min_seconds"] > 0.009


def test_a_step_that_a_finished_task_left_open_reaches_no_later_task():
    async def begin():
        return step("decode").begin()

    async def record():
        Op("later").record(1)

    async def main():
        left_open = await asyncio.create_task(begin())
        for _ in range(50):
            await asyncio.create_task(record())
        left_open.end()

    asyncio.run(main())
    assert recorded.counts() == {("later", "none"): 50}
