"""Times the modules of an eager PyTorch model on a sample of steps."""

import random
from typing import Any

from inferometer import Op, _native

# Timing every module makes a step a few tenths of a millisecond longer.
MEAN_INTERVAL = 16


class ModuleSampler:
    """Between sampled steps the model is exactly as it was, and so costs nothing more."""

    def __init__(self, model: Any) -> None:  # noqa: ANN401
        # `Module.__call__` looks up `_call_impl`, which runs the module's hooks and its `forward`.
        self._calls = [
            (vars(module), _native.TimedCall(Op(_folded(path), "module"), module._call_impl))
            for path, module in model.named_modules()
            if path and "_call_impl" not in vars(module)
        ]
        # The engine seeds the shared generator, and must get the numbers that it expects.
        self._random = random.Random()
        self._steps_left: dict[str, int] = {}
        self._is_timing = False

    def begin_step(self, shape: _native.Shape) -> None:
        # The first step of a phase is often slow for reasons of its own, so the second is sampled.
        # After that the gaps vary, so that sampling cannot fall in step with the traffic.
        phase = shape.phase
        left = self._steps_left.get(phase, 2) - 1
        self._steps_left[phase] = left or self._random.randrange(1, 2 * MEAN_INTERVAL)
        if left == 0:
            self._is_timing = True
            _native.begin_sampled_step(shape)
            for attributes, timed in self._calls:
                attributes["_call_impl"] = timed

    def end_step(self) -> None:
        if self._is_timing:
            self._is_timing = False
            for attributes, _ in self._calls:
                attributes.pop("_call_impl", None)


def _folded(path: str) -> str:
    """`model.layers.7.mlp.down_proj` is `down_proj`, and `model.layers.7` is `layers`."""
    return next((name for name in reversed(path.split(".")) if not name.isdigit()), "layers")
