"""Spans for the modules of a PyTorch model, and token metrics for transformers' `generate`.

import inferometer.torch

inferometer.start()
inferometer.torch.instrument(model)
"""

import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from torch._dynamo.eval_frame import skip_code
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from inferometer import Op

__all__ = ["instrument", "uninstrument"]

_Model = TypeVar("_Model")

# Nothing is kept on the model. Hooks would be copied and pickled with it, miss a
# KeyboardInterrupt, and turn off the fused path of `nn.TransformerEncoderLayer`.
# The keys are ids, since a module need not be hashable.
_ops: dict[int, Op] = {}
_generators: set[int] = set()
_finalizers: "dict[int, weakref.finalize[[int], Module]]" = {}

_lock = threading.Lock()
_calls_are_wrapped = False


def instrument(model: _Model, *, modules: bool = True) -> _Model:
    """Records `model`, a `torch.nn.Module` or a transformers pipeline, and returns it.

    Each call of one of its modules is a span, named after the module's class, unless `modules` is
    false. Each `generate` gives steps, requests, token latencies and token counts. Calling this
    again takes in the modules that were added since, and counts nothing twice.
    """
    with _lock:
        parts = _parts(model)
        if modules:
            _wrap_calls()
        for part in parts:
            key = id(part)
            if key not in _finalizers:
                _finalizers[key] = weakref.finalize(part, _forget, key)
                _finalizers[key].atexit = False
            if modules:
                _ops[key] = Op(type(part).__name__)
            else:
                _ops.pop(key, None)
            if _generates(part):
                from inferometer import _transformers

                _transformers.watch(_generators)
                _generators.add(key)
    return model


def uninstrument(model: object) -> None:
    """Stops recording `model`, including modules that it shares with another."""
    with _lock:
        for part in _parts(model):
            if finalizer := _finalizers.get(id(part)):
                finalizer()


def _parts(model: object) -> list[Module]:
    root = model if isinstance(model, Module) else getattr(model, "model", None)
    if not isinstance(root, Module):
        raise TypeError(
            f"expected a torch.nn.Module or a transformers pipeline, not {type(model).__name__}"
        )
    return list(root.modules())


def _generates(module: Module) -> bool:
    # If nothing has imported it, this is no model of transformers, which may not be installed.
    generation = sys.modules.get("transformers.generation.utils")
    return generation is not None and isinstance(module, generation.GenerationMixin)


def _forget(key: int) -> None:
    _ops.pop(key, None)
    _generators.discard(key)
    del _finalizers[key]


def _wrap_calls() -> None:
    """Wraps `Module.__call__` once. It is never undone, since another library may wrap it again."""
    global _calls_are_wrapped
    if _calls_are_wrapped:
        return
    call: Callable[..., Any] = Module.__call__

    # PyTorch's profiler finds the module of this frame under the name `self`.
    def __call__(self: Module, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if is_dynamo_compiling():
            return call(self, *args, **kwargs)
        op = _ops.get(id(self))
        if op is None:
            return call(self, *args, **kwargs)
        with op.span():
            return call(self, *args, **kwargs)

    # Within a graph, torch.compile traces the first branch. Between graphs it would compile this
    # frame anew for each type of module, until it hit its limit and gave up on the model.
    skip_code(__call__.__code__)
    Module.__call__ = __call__
    _calls_are_wrapped = True
