"""Follows transformers' `generate` by looking at what its own methods return.

No argument and no result is changed, so streamers, criteria and processors work as they did. A
streamer of our own would not do: it makes `generate` wait for the device, and beams refuse it.
"""

import functools
import logging
import threading
from collections.abc import Callable, Container
from typing import Any

import torch
import transformers
from transformers import DynamicCache, GenerationMixin, StoppingCriteriaList

from inferometer._generation import Generation

_log = logging.getLogger("inferometer")

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class _Call:
    """One call of `generate`. Each method gets the result and arguments of the one it observes."""

    def __init__(self, model: GenerationMixin) -> None:
        self.model = model
        self.config: Any = None
        self.criteria: StoppingCriteriaList | None = None
        self.generation: Generation | None = None
        self.length: int | None = None

    def configured(self, result: Arguments, args: Arguments, kwargs: Keywords) -> None:
        if self.config is None:
            self.config = result[0]

    def got_inputs(self, result: Arguments, args: Arguments, kwargs: Keywords) -> None:
        if self.generation is None:
            self.generation = Generation(
                prompts=result[0].shape[0],
                sequences=self.config.num_return_sequences or 1,
                beams=self.config.num_beams or 1,
            )

    def prepared(self, result: object, args: Arguments, kwargs: Keywords) -> None:
        """By now `generate` has inferred the padding, and repeated the mask for each beam."""
        if self.generation is None or self.length is not None:
            return
        length = self.length = kwargs["input_ids_seq_length"]
        inputs, model_kwargs = kwargs["encoder_input_ids"], kwargs["model_kwargs"]
        if self.model.config.is_encoder_decoder:
            if inputs.is_floating_point() and model_kwargs.get("inputs_embeds") is None:
                self.generation.prefill(length, 0, length)
                return  # Sound and images have no tokens.
            width = inputs.shape[1]
            self.generation.prefill(width, 0, length)
        else:
            embeddings = model_kwargs.get("inputs_embeds")
            width = length if embeddings is None else embeddings.shape[1]
            cached = min(_cached_tokens(model_kwargs.get("past_key_values")), width)
            self.generation.prefill(width - cached, cached, width)
        mask = model_kwargs.get("attention_mask")
        padded = isinstance(mask, torch.Tensor) and mask.dim() == 2
        self.generation.read(mask.count_nonzero(dim=1) if padded else torch.tensor([width]))

    def got_criteria(self, result: StoppingCriteriaList, args: Arguments, kwargs: Keywords) -> None:
        if self.criteria is None:
            self.criteria = result

    def judged(self, done: torch.Tensor, args: Arguments, kwargs: Keywords) -> None:
        if self.generation is not None and self.length is not None:
            length = (args[0] if args else kwargs["input_ids"]).shape[1]
            self.generation.extend(length - self.length, done)
            self.length = length

    def ranked_beams(self, result: Arguments, args: Arguments, kwargs: Keywords) -> None:
        if self.generation is not None:
            # For each prompt, beam and position: the beam that the token came from, or -1.
            self.generation.rank(result[2])

    def looped(self, goes_on: bool, args: Arguments, kwargs: Keywords) -> None:
        if self.generation is not None:
            self.generation.next_step(goes_on)


def _cached_tokens(cache: object) -> int:
    """A static cache keeps its length on the device, and reading that would wait for it."""
    if isinstance(cache, DynamicCache):
        return int(cache.get_seq_length())
    return 0


Observer = Callable[[_Call, Any, Arguments, Keywords], None]

_OBSERVERS: list[tuple[type, str, Observer]] = [
    (GenerationMixin, "_prepare_generation_config", _Call.configured),
    (GenerationMixin, "_prepare_model_inputs", _Call.got_inputs),
    (GenerationMixin, "_get_logits_processor", _Call.prepared),
    (GenerationMixin, "_get_stopping_criteria", _Call.got_criteria),
    (GenerationMixin, "_update_finished_beams", _Call.ranked_beams),
    (GenerationMixin, "_has_unfinished_sequences", _Call.looped),
    (StoppingCriteriaList, "__call__", _Call.judged),
]


class _Thread(threading.local):
    call: _Call | None = None
    generating = False


_thread = _Thread()
_watching = False


def watch(models: Container[int]) -> None:
    """From now on, records `generate` for the models whose ids are in `models` at the time."""
    global _watching
    if _watching:
        return
    _watching = True
    if missing := [name for owner, name, _ in _OBSERVERS if not hasattr(owner, name)]:
        _warn(f"it lacks {', '.join(missing)}")
        return
    for owner, name, observer in _OBSERVERS:
        setattr(owner, name, _observed(getattr(owner, name), observer))
    GenerationMixin.generate = _recorded(GenerationMixin.generate, models)


def _recorded(generate: Callable[..., Any], models: Container[int]) -> Callable[..., Any]:
    @functools.wraps(generate)
    def recorded(self: GenerationMixin, *args: object, **kwargs: object) -> object:
        if id(self) not in models or torch.compiler.is_dynamo_compiling():
            return generate(self, *args, **kwargs)
        outer, nested = _thread.call, _thread.generating
        # A `generate` within another drafts tokens for it, and answers no request.
        call = None if nested else _Call(self)
        _thread.call, _thread.generating = call, True
        try:
            result = generate(self, *args, **kwargs)
        except BaseException as error:
            _end(call, error)
            raise
        finally:
            _thread.call, _thread.generating = outer, nested
        _end(call, None)
        return result

    return recorded


def _end(call: _Call | None, error: BaseException | None) -> None:
    if call is not None and call.generation is not None:
        try:
            call.generation.end(error)
        except Exception as fault:
            _warn(repr(fault))


def _observed(method: Callable[..., Any], observer: Observer) -> Callable[..., Any]:
    @functools.wraps(method)
    def observed(self: object, *args: object, **kwargs: object) -> object:
        result = method(self, *args, **kwargs)
        if torch.compiler.is_dynamo_compiling():
            return result
        call = _thread.call
        if call is not None and (self is call.model or self is call.criteria):
            try:
                observer(call, result, args, kwargs)
            except Exception as fault:
                # These methods are private, and a change to one must not cost anyone an answer.
                _thread.call = None
                _warn(repr(fault))
        return result

    return observed


@functools.cache
def _warn(cause: str) -> None:
    _log.warning(
        "inferometer cannot follow generate() in transformers %s (%s); "
        "count its tokens with inferometer.request()",
        transformers.__version__,
        cause,
    )
