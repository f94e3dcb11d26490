"""A Llama-shaped transformer on random weights, which decodes eagerly or as a CUDA graph."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn import functional

BATCH, CONTEXT, PROMPT = 8, 512, 128


@contextmanager
def step(device: str, phase: str) -> Iterator[None]:
    """Marks a step as SGLang does. PyTorch for the CPU has no NVTX."""
    if device == "cpu":
        yield
    else:
        with torch.cuda.nvtx.range(f"step[{phase} bs={BATCH}]"):
            yield


class Decoder:
    """Has 1.2 billion weights on a GPU, and next to none on a CPU."""

    def __init__(self, device: str) -> None:
        is_gpu = device == "cuda"
        layers, hidden, vocabulary = (16, 2048, 32_000) if is_gpu else (2, 128, 100)
        dtype = torch.float16 if is_gpu else torch.float32
        torch.manual_seed(0)

        def weight(rows: int, columns: int) -> torch.Tensor:
            return torch.randn(rows, columns, device=device, dtype=dtype) / columns**0.5

        self.device, self.hidden, self.heads = device, hidden, hidden // 64
        self.embeddings = weight(vocabulary, hidden)
        self.head = weight(vocabulary, hidden)
        shapes = [
            (3 * hidden, hidden),
            (hidden, hidden),
            (8 * hidden, hidden),
            (hidden, 4 * hidden),
        ]
        self.layers = [[weight(*shape) for shape in shapes] for _ in range(layers)]
        self.cache = torch.zeros(
            layers, 2, BATCH, self.heads, CONTEXT, 64, device=device, dtype=dtype
        )
        self.slots = torch.arange(CONTEXT, device=device)
        self.prompt = torch.randint(vocabulary, (BATCH, PROMPT), device=device)
        # A graph reads and writes the same addresses on every replay.
        self.tokens = self.prompt[:, -1:].clone()
        self.position = torch.full((1,), PROMPT, device=device)
        self.graph: torch.cuda.CUDAGraph | None = None

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> None:
        x = functional.embedding(tokens, self.embeddings)
        mask = self.slots[None, :] <= positions[:, None]
        for (qkv, out, gate_up, down), (keys, values) in zip(self.layers, self.cache, strict=True):
            heads = functional.linear(self.norm(x), qkv).view(BATCH, -1, 3, self.heads, 64)
            q, k, v = heads.permute(2, 0, 3, 1, 4)
            keys.index_copy_(2, positions, k)
            values.index_copy_(2, positions, v)
            mixed = functional.scaled_dot_product_attention(q, keys, values, attn_mask=mask)
            x = x + functional.linear(mixed.transpose(1, 2).flatten(2), out)
            gate, up = functional.linear(self.norm(x), gate_up).chunk(2, dim=-1)
            x = x + functional.linear(functional.silu(gate) * up, down)
        self.tokens.copy_(functional.linear(self.norm(x[:, -1:]), self.head).argmax(-1))

    def norm(self, x: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, (self.hidden,), eps=1e-5)

    def advance(self) -> None:
        self.forward(self.tokens, self.position)
        self.position.add_(1).remainder_(CONTEXT)

    def prefill(self) -> None:
        with step(self.device, "PREFILL"):
            self.forward(self.prompt, self.slots[:PROMPT])
            self.tokens.tolist()

    def capture(self) -> None:
        if self.device == "cpu":
            return
        # Libraries allocate on first use of a stream, which a capture must not see.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.advance()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.advance()

    def decode(self, mode: str) -> None:
        """One token for each sequence, read back as a server would."""
        with step(self.device, "DECODE"):
            if mode == "graph" and self.graph is not None:
                self.graph.replay()
            else:
                self.advance()
            self.tokens.tolist()
