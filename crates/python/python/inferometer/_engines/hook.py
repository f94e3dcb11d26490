"""Watches an engine's methods without ever raising into it."""

import functools
import logging
from collections.abc import Callable
from weakref import WeakMethod

import inferometer
from inferometer import _native

_log = logging.getLogger("inferometer")

Observer = Callable[..., object]


class Hook:
    """The observers that record one thing. At the first error they are all turned off for good."""

    def __init__(self, name: str, records: str) -> None:
        self.is_on = True
        self._reason = f"{name}_hook_failed"
        self._records = records
        self._clean_ups: list[WeakMethod[Callable[[], object]]] = []

    def started(self, clean_up: Callable[[], object] | None = None) -> None:
        """Creates the counter of failures, so that its first rise shows in a rate.

        `clean_up` is a method to call at a failure. It does not keep its object alive, since that
        may hold a model's weights.
        """
        _native.count_drops(self._reason, 0)
        if clean_up is not None:
            self._clean_ups.append(WeakMethod(clean_up))

    def run(self, observer: Observer, *args: object) -> None:
        if self.is_on:
            try:
                observer(*args)
            except Exception as error:
                self.turn_off(error)

    def wrap(
        self,
        owner: object,
        name: str,
        *,
        before: Observer | None = None,
        after: Observer | None = None,
    ) -> None:
        """Has `before` called with a method's arguments, and `after` with its result and them."""
        method = getattr(owner, name)
        observed = functools.update_wrapper(_native.Observed(self, method, before, after), method)
        if isinstance(owner, type):
            # A native callable on a class is not bound to `self`, so a Python function wraps it.
            setattr(owner, name, functools.wraps(method)(lambda *a, **k: observed(*a, **k)))
        else:
            setattr(owner, name, observed)

    def turn_off(self, error: Exception) -> None:
        if not self.is_on:
            return
        self.is_on = False
        # The message of an error in a hook on requests could quote a prompt or an id.
        is_about_code = isinstance(error, AttributeError | ImportError | TypeError)
        cause = f"{type(error).__name__}: {error}" if is_about_code else type(error).__name__
        _log.warning(
            "inferometer no longer records %s in this process (%s); the engine serves on",
            self._records,
            cause,
        )
        for finish in (inferometer.start, *filter(None, (weak() for weak in self._clean_ups))):
            try:
                finish()
            except Exception:
                _log.debug("a hook could not clean up", exc_info=True)
        _native.count_drops(self._reason, 1)
