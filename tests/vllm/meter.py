"""Times the plugin's hooks from outside, for `bench.py`. The meter's own clock reads count too."""

import functools
from collections.abc import Callable
from time import perf_counter
from typing import Any

from inferometer import _native
from inferometer._engines.hook import Hook

Function = Callable[..., Any]


def overhead_of(
    wrap: Callable[[Function], Function], inner: Function, spent: Callable[[float], object]
) -> Function:
    """`wrap(inner)`, which tells `spent` how much longer than `inner` each call took."""
    inside = 0.0

    def timed_inner(*args: object, **kwargs: object) -> object:
        nonlocal inside
        start = perf_counter()
        result = inner(*args, **kwargs)
        inside = perf_counter() - start
        return result

    wrapped = wrap(timed_inner)

    @functools.wraps(inner)
    def timed(*args: object, **kwargs: object) -> object:
        start = perf_counter()
        result = wrapped(*args, **kwargs)
        spent(perf_counter() - start - inside)
        return result

    return timed


def install(account: Callable[[str], Callable[[float], object]]) -> None:
    """Meters the hooks and the modules' timers of the engines that are made from now on.

    `account` gives the function that takes the seconds spent around a method of that name.
    """
    wrap_method, timed_call = Hook.wrap, _native.TimedCall

    def metered_wrap(hook: Hook, owner: object, name: str, **observers: Any) -> None:  # noqa: ANN401
        def wrap(method: Function) -> Function:
            setattr(owner, name, method)
            wrap_method(hook, owner, name, **observers)
            return getattr(owner, name)

        setattr(owner, name, overhead_of(wrap, getattr(owner, name), account(name)))

    spent = account("modules")
    Hook.wrap = metered_wrap
    _native.TimedCall = lambda op, call: overhead_of(functools.partial(timed_call, op), call, spent)
