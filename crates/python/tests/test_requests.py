"""Requests, and the streams that feed them."""

import asyncio
import time
from collections.abc import AsyncIterable, Iterable

import pytest
import recorded
from inferometer import request, stream

FINISHED, FAILED, CANCELLED = (1, 0, 0), (1, 1, 0), (1, 0, 1)


def test_a_request_counts_its_tokens_and_ends_once():
    with request("chat", "engine", input_tokens=12) as chat:
        chat.token()
        chat.token(3)
        chat.finish()
        chat.token()
        chat.fail("late")
    report = recorded.report()
    assert (report["throughput"]["input_tokens"], recorded.output_tokens()) == (12, 4)
    assert (report["time_to_first_token"]["count"], report["inter_token_latency"]["count"]) == (
        1,
        3,
    )
    assert recorded.endings() == FINISHED


def test_a_stream_gives_the_wait_for_its_first_item_and_the_gaps_after_it():
    def generate():
        for pause in [0.05, 0.01, 0.01]:
            time.sleep(pause)
            yield pause

    start = time.perf_counter()
    assert list(stream(generate())) == [0.05, 0.01, 0.01]
    elapsed, report = time.perf_counter() - start, recorded.report()
    first, gaps = report["time_to_first_token"], report["inter_token_latency"]
    assert first["total_seconds"] > 0.049
    assert (gaps["count"], gaps["min_seconds"] > 0.009) == (2, True)
    assert first["total_seconds"] + gaps["total_seconds"] < elapsed * 1.01
    assert recorded.endings() == FINISHED


def test_an_item_may_hold_any_number_of_tokens():
    assert list(request().stream([[], [1, 2], [3]], count=len)) == [[], [1, 2], [3]]
    assert (recorded.output_tokens(), recorded.endings()) == (3, FINISHED)


def test_a_stream_passes_on_send_throw_and_the_return_value():
    def echo():
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"
        return "done"

    tokens = stream(echo())
    assert [next(tokens), tokens.send(2), tokens.throw(KeyError())] == [1, 2, "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(tokens)
    assert (recorded.output_tokens(), recorded.endings()) == (3, FINISHED)


def test_what_is_thrown_into_a_plain_iterator_comes_out_again():
    with pytest.raises(OSError, match="disk"):
        stream([1, 2]).throw(OSError("disk"))
    assert recorded.endings() == FAILED


def test_a_stream_that_raises_has_failed():
    with pytest.raises(ZeroDivisionError):
        list(stream(1 / x for x in [1, 0]))
    assert (recorded.output_tokens(), recorded.endings()) == (1, FAILED)


@pytest.mark.parametrize("items_taken", [0, 1])
@pytest.mark.parametrize("is_closed", [False, True])
def test_a_stream_that_is_closed_or_dropped_is_cancelled(items_taken, is_closed):
    source = (x for x in range(5))
    tokens = stream(source)
    for _ in range(items_taken):
        next(tokens)
    if is_closed:
        tokens.close()
        assert list(source) == []
    else:
        del tokens
    assert (recorded.output_tokens(), recorded.endings()) == (items_taken, CANCELLED)


def test_a_stream_is_iterable_in_the_ways_of_its_source_and_has_its_attributes():
    class Both(list[int]):
        model = "small"

        def __aiter__(self):
            return numbers()

    assert not isinstance(stream([]), AsyncIterable)
    assert not isinstance(stream(numbers()), Iterable)
    assert stream(Both()).model == "small"
    assert list(request().stream(Both([7]))) == [7]
    assert asyncio.run(collect(stream(Both()))) == [0, 1, 2]


async def numbers(then=None):
    for number in range(3):
        await asyncio.sleep(0)
        yield number
    if then:
        await then()


async def collect(tokens):
    return [token async for token in tokens]


def test_interleaved_async_streams_are_each_a_request():
    async def main():
        return await asyncio.gather(*(collect(stream(numbers())) for _ in range(20)))

    assert asyncio.run(main()) == [[0, 1, 2]] * 20
    assert (recorded.output_tokens(), recorded.endings()) == (60, (20, 0, 0))
    assert recorded.report()["inter_token_latency"]["count"] == 40


def test_an_async_stream_whose_task_is_cancelled_is_cancelled():
    async def main():
        async def hang_up():
            task.cancel()
            await asyncio.sleep(60)

        tokens = stream(numbers(then=hang_up))
        task = asyncio.create_task(collect(tokens))
        await asyncio.wait([task])
        assert task.cancelled()
        assert (recorded.output_tokens(), recorded.endings()) == (3, CANCELLED)

    asyncio.run(main())


def test_an_async_stream_passes_on_aclose_and_athrow():
    async def main():
        source = numbers()
        closed, failing = stream(source), stream(numbers())
        assert [await closed.asend(None), await anext(failing)] == [0, 0]
        await closed.aclose()
        assert (await collect(source), recorded.endings()) == ([], CANCELLED)
        with pytest.raises(OSError, match="disk"):
            await failing.athrow(OSError("disk"))
        assert recorded.endings() == (2, 1, 1)

    asyncio.run(main())
