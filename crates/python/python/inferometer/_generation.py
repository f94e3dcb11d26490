"""The steps, requests and tokens of a batch, from tensors that may still be on a device."""

from collections import deque
from contextlib import ExitStack

import torch

from inferometer import Request, request, step


class _Readback:
    """A small tensor that is copied to the host without waiting for its CUDA device."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor.to("cpu", non_blocking=True) if tensor.is_cuda else tensor
        self._copied = (
            torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
        )

    def has_arrived(self) -> bool:
        return self._copied is None or bool(self._copied.query())

    def values(self) -> list[int]:
        if self._copied is not None:
            self._copied.synchronize()
        values: list[int] = self._tensor.flatten().tolist()
        return values


class Generation:
    """Starts a request for each sequence that will be returned, and the prefill step."""

    def __init__(self, prompts: int, sequences: int, beams: int) -> None:
        self._prompts = prompts
        self._sequences = sequences
        self._searches = beams > 1
        self._batch_size = prompts * max(sequences, beams)
        self._open: dict[int, Request] = {
            row: request("text_completion", "transformers") for row in range(prompts * sequences)
        }
        self._prompt_lengths: _Readback | None = None
        self._verdicts: deque[tuple[int, _Readback]] = deque()
        self._beam_lengths: _Readback | None = None
        self._steps = 0
        self._step_has_tokens = False
        self._step = ExitStack()
        self._prefill = self._step.enter_context(step("prefill", self._batch_size))
        self._context = 0

    def prefill(self, tokens: int, cached: int, context: int) -> None:
        """Each row computes `tokens` after `cached` ones, and then has a `context` to decode from.

        Padding is computed too, and so it counts.
        """
        rows = self._batch_size
        self._prefill.set_shape(
            prefill_sequences=rows, prefill_tokens=rows * tokens, prefill_context=rows * cached
        )
        # The newest token is not yet in the cache when a step begins.
        self._context = context - 1

    def read(self, lengths: torch.Tensor) -> None:
        """Takes the prompts' lengths: one for them all, or one or more in a row for each."""
        self._prompt_lengths = _Readback(lengths)

    def extend(self, tokens: int, done: torch.Tensor) -> None:
        """Each row has grown by `tokens`. In a row that had already finished, they are padding."""
        self._step_has_tokens = True
        self._context += tokens
        if not self._searches:
            self._verdicts.append((tokens, _Readback(done)))

    def rank(self, origins: torch.Tensor) -> None:
        """Takes the best finished beams so far, in which a position without a token is -1."""
        self._beam_lengths = _Readback((origins[:, : self._sequences] >= 0).sum(dim=-1))

    def next_step(self, goes_on: bool) -> None:
        """The loop has just waited for the device to say whether it goes on."""
        if not self._step_has_tokens:
            return
        self._step_has_tokens = False
        self._steps += 1
        self._count(wait=False)
        if self._searches and self._steps == 1:
            for waiting in self._open.values():
                waiting.token()
        self._step.close()
        if goes_on:
            rows = self._batch_size
            decode = step(decode_sequences=rows, decode_context=rows * self._context)
            self._step.enter_context(decode)

    def end(self, error: BaseException | None) -> None:
        self._step.close()
        try:
            self._count(wait=error is None)
            if error is None and self._beam_lengths is not None:
                for row, length in enumerate(self._beam_lengths.values()):
                    self._open[row].token(max(length - 1, 0))
        finally:
            for ended in self._open.values():
                ended.__exit__(None if error is None else type(error), error, None)

    def _count(self, *, wait: bool) -> None:
        if self._prompt_lengths is not None:
            if not (wait or self._prompt_lengths.has_arrived()):
                return
            lengths = self._prompt_lengths.values()
            self._prompt_lengths = None
            for prompt in range(self._prompts):
                length = lengths[prompt * len(lengths) // self._prompts]
                self._open[prompt * self._sequences].input_tokens(length)
        while self._verdicts and (wait or self._verdicts[0][1].has_arrived()):
            tokens, verdict = self._verdicts.popleft()
            done = verdict.values()
            for row, running in list(self._open.items()):
                running.token(tokens)
                if done[row]:
                    self._open.pop(row).finish()
