"""vLLM's own engine, scheduler, executor and output processor around a stand-in for its worker.

That needs no accelerator, so any release runs here, and with asynchronous scheduling too.
"""

# ruff: noqa: ANN401

import itertools
import json
import os
import pickle
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import vllm.platforms
from vllm.platforms.interface import Platform, PlatformEnum

BLOCK_SIZE = 16
LAYERS = 3
TOKEN = 7
ATTENTION = {"block_size": BLOCK_SIZE, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}


class NoAccelerator(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dist_backend = "gloo"

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return 1 << 30

    @classmethod
    def import_kernels(cls) -> None:
        """They may have been built for another CPU."""


vllm.platforms._current_platform = NoAccelerator()
os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
# A busy machine's own pauses would use up the rate at which slow steps are traced.
os.environ["INFEROMETER_SLOW_STEP_FLOOR"] = "400ms"

from vllm import EngineArgs, LLMEngine, SamplingParams  # noqa: E402
from vllm.v1 import kv_cache_interface, outputs  # noqa: E402
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager  # noqa: E402
from vllm.v1.worker import worker_base  # noqa: E402


class Layer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.down_proj = torch.nn.Identity(), torch.nn.Identity()

    def forward(self, hidden: object) -> object:
        return self.down_proj(self.norm(hidden))


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(Layer() for _ in range(LAYERS))

    def forward(self, hidden: object) -> object:
        for layer in self.layers:
            hidden = layer(hidden)
        return hidden


class StillOnDevice(outputs.AsyncModelRunnerOutput):
    def __init__(self, result: outputs.ModelRunnerOutput, ready_at: float) -> None:
        self._model_runner_output, self._ready_at = result, ready_at

    def get_output(self) -> outputs.ModelRunnerOutput:
        time.sleep(max(self._ready_at - time.monotonic(), 0))
        # A worker in another process would have sent it this way.
        return pickle.loads(pickle.dumps(self._model_runner_output))

    def get_kv_connector_output(self) -> None:
        return None


class Runner:
    """Answers every request with `TOKEN`, and keeps its own books of each step's shape."""

    def __init__(self, *, is_async: bool) -> None:
        self.model = Model()
        self.shapes: list[dict[str, int]] = []
        #: The tokens that each request had when it first came.
        self.cached: dict[str, int] = {}
        #: The seconds that a step takes, by its shape.
        self.cost: Callable[[dict[str, int]], float] = lambda _: 0.0
        #: How many of its drafts each sequence gets accepted, in turn.
        self.accepts = itertools.cycle([0, 1, 3, 2, 3])
        self._is_async = is_async
        self._sampled_ids: set[str] = set()
        self._busy_until = 0.0
        self._lengths: dict[str, int] = {}
        self._sampled: dict[str, list[int]] = {}

    def get_model(self) -> Model:
        return self.model

    def execute_model(self, scheduler_output: Any) -> outputs.ModelRunnerOutput | None:
        if not scheduler_output.num_scheduled_tokens:
            return outputs.EMPTY_MODEL_RUNNER_OUTPUT
        self._sampled = self._run(scheduler_output)
        self._model_forward()
        return None

    def _run(self, batch: Any) -> dict[str, list[int]]:
        known = batch.scheduled_cached_reqs
        contexts = dict(zip(known.req_ids, known.num_computed_tokens, strict=True))
        for new in batch.scheduled_new_reqs:
            contexts[new.req_id] = new.num_computed_tokens
            self.cached.setdefault(new.req_id, new.num_computed_tokens)
            self._lengths.setdefault(new.req_id, len(new.prompt_token_ids))
        shape = dict.fromkeys(SHAPE, 0)
        sampled = {}
        for id_, tokens in batch.num_scheduled_tokens.items():
            drafts = len(batch.scheduled_spec_decode_tokens.get(id_, ()))
            context, length = contexts[id_], self._lengths[id_]
            if id_ in self._sampled_ids and id_ in known.req_ids and context >= length - 1:
                shape["decode_sequences"] += 1
                shape["decode_context"] += context
            else:
                shape["prefill_sequences"] += 1
                shape["prefill_tokens"] += tokens
                shape["prefill_context"] += context
            emitted = 1 + min(next(self.accepts), drafts) if context + tokens >= length else 0
            sampled[id_] = [TOKEN] * emitted
            self._lengths[id_] += emitted
            if emitted:
                self._sampled_ids.add(id_)
        self.shapes.append(shape)
        return sampled

    def _model_forward(self) -> None:
        self.model(None)
        seconds = self.cost(self.shapes[-1])
        self._busy_until = max(self._busy_until, time.monotonic()) + seconds
        if seconds and not self._is_async:
            time.sleep(seconds)

    def sample_tokens(self, grammar_output: object) -> object:
        ids = list(self._sampled)
        fields = {"req_ids": ids, "sampled_token_ids": list(self._sampled.values())}
        if "req_id_to_index" in outputs.ModelRunnerOutput.__dataclass_fields__:
            fields["req_id_to_index"] = {id_: row for row, id_ in enumerate(ids)}
        result = outputs.ModelRunnerOutput(**fields)
        return StillOnDevice(result, self._busy_until) if self._is_async else result

    def drafts(self, count: int) -> outputs.DraftTokenIds:
        ids = [id_ for id_, tokens in self._sampled.items() if tokens]
        return outputs.DraftTokenIds(ids, [[TOKEN] * count for _ in ids])


SHAPE = (
    "prefill_sequences",
    "prefill_tokens",
    "prefill_context",
    "decode_sequences",
    "decode_context",
)


class Worker(worker_base.WorkerBase):
    def init_device(self) -> None:
        self.model_runner = Runner(is_async=self.scheduler_config.async_scheduling)

    def load_model(self, **_: object) -> None:
        pass

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        """Newer releases ask for this and the next, and older ones for the spec."""
        spec = kv_cache_interface.AttentionSpec(**ATTENTION)
        return {"layers.0.attn": FullAttentionManager.layer_config(spec)}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def get_kv_cache_spec(self) -> dict[str, Any]:
        return {"layers.0.attn": kv_cache_interface.FullAttentionSpec(**ATTENTION)}

    def determine_available_memory(self) -> int:
        return 1 << 24

    def initialize_cache(self, *_: object, **__: object) -> None:
        pass

    def initialize_from_config(self, _config: object) -> None:
        pass

    def compile_or_warm_up_model(self) -> object:
        times = getattr(worker_base, "CompilationTimes", None)
        return times and times(0.0, 0.0)

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def reset_mm_cache(self) -> None:
        pass

    def execute_model(self, scheduler_output: object) -> object:
        return self.model_runner.execute_model(scheduler_output)

    def sample_tokens(self, grammar_output: object) -> object:
        return self.model_runner.sample_tokens(grammar_output)

    def take_draft_token_ids(self) -> object:
        return self.model_runner.drafts(self.vllm_config.speculative_config.num_speculative_tokens)


class Engine:
    _numbers = itertools.count()

    def __init__(self, **options: object) -> None:
        #: Each engine has its own, which tells its series from those of earlier ones.
        self.model = f"tiny, with=signs {os.getpid()}.{next(self._numbers)}"
        self._folder = tempfile.TemporaryDirectory()
        config = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "torch_dtype": "float32",
        }
        Path(self._folder.name, "config.json").write_text(json.dumps(config))
        defaults = {
            "model": self._folder.name,
            "served_model_name": self.model,
            "skip_tokenizer_init": True,
            "worker_cls": f"{__name__}.Worker",
            "block_size": BLOCK_SIZE,
            "max_model_len": 2048,
            "enforce_eager": True,
            "async_scheduling": False,
        }
        self.llm = LLMEngine.from_engine_args(EngineArgs(**(defaults | options)))
        self.core = self.llm.engine_core.engine_core
        self.runner: Runner = self.core.model_executor.driver_worker.worker.model_runner
        self._ids = itertools.count()

    def add(self, prompt: list[int], max_tokens: int, **sampling: object) -> str:
        id_ = f"cmpl-{next(self._ids)}"
        params = SamplingParams(max_tokens=max_tokens, detokenize=False, **sampling)
        self.llm.add_request(id_, {"prompt_token_ids": prompt}, params)
        return id_

    def is_busy(self) -> bool:
        return bool(self.core.scheduler.has_requests() or self.core.batch_queue)

    def step(self) -> None:
        if self.is_busy():
            self.llm.step()

    def drain(self) -> None:
        while self.is_busy():
            self.llm.step()
