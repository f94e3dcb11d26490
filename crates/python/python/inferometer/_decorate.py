"""Wraps a function in a span. A coroutine or generator stays one, since frameworks check that."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from inferometer._native import Span

Function = Callable[..., Any]


def decorate(span: Span, function: Any, is_step: bool) -> Any:  # noqa: ANN401
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(span, function.__func__, is_step))
    if not callable(function) or inspect.isclass(function):
        raise TypeError(f"a span decorates a function or a method, not {function!r}")

    def is_a(kind: Callable[[Any], bool]) -> bool:
        return kind(function) or kind(type(function).__call__)

    if is_a(inspect.iscoroutinefunction):
        wrap = _coroutine
    elif is_a(inspect.isasyncgenfunction):
        wrap = _async_generator
    elif is_a(inspect.isgeneratorfunction):
        wrap = _generator
    else:
        wrap = _plain
    if is_step and wrap in (_generator, _async_generator):
        raise TypeError(
            "a step cannot decorate a generator, whose consumer would get its phase; "
            "put `with inferometer.step(...)` between the yields"
        )
    # A callable object's attributes are its state, of which a copy would go stale.
    updated = functools.WRAPPER_UPDATES if inspect.isroutine(function) else ()
    return functools.update_wrapper(wrap(span, function), function, updated=updated)


def _plain(span: Span, function: Function) -> Function:
    def timed(*args: object, **kwargs: object) -> object:
        with span:
            return function(*args, **kwargs)

    return timed


def _coroutine(span: Span, function: Function) -> Function:
    async def timed(*args: object, **kwargs: object) -> object:
        with span._suspendable():
            return await function(*args, **kwargs)

    return timed


def _generator(span: Span, function: Function) -> Function:
    def timed(*args: object, **kwargs: object) -> Generator[object, object, object]:
        with span._suspendable():
            return (yield from function(*args, **kwargs))

    return timed


def _async_generator(span: Span, function: Function) -> Function:
    # What `yield from` does, which async generators lack.
    async def timed(*args: object, **kwargs: object) -> AsyncGenerator[object, object]:
        with span._suspendable():
            inner = function(*args, **kwargs)
            resume = inner.asend(None)
            while True:
                try:
                    item = await resume
                except StopAsyncIteration:
                    return
                try:
                    sent = yield item
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as thrown:
                    resume = inner.athrow(thrown)
                else:
                    resume = inner.asend(sent)

    return timed
