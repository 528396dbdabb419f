"""Runs `decode` the fastest way that agrees with the plain path on this machine."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vla_guard.openvla.decoding import Batch, decode, run_layer
from vla_guard.openvla.network import Network
from vla_guard.openvla.plain import decode_plainly
from vla_guard.policies.tokens import ActionTokens

Runner = Callable[[Batch], Tensor]

# Every LIBERO prompt fits one bucket, so a new instruction reuses the graph.
PROMPT_BUCKET = 48
# The largest error allowed in the logits, as a share of their spread. Half precision rounds
# differently once kernels are fused or rows are batched.
FULL_PRECISION_ERROR, HALF_PRECISION_ERROR = 1e-3, 0.15


class FastDecoder:
    """Tries each of `ways` in turn. No runner serves an action before it has matched the plain path."""

    def __init__(self, network: Network, tokens: ActionTokens, image_size: int) -> None:
        self.ways = ["compiled CUDA graph", "CUDA graph", "static cache"]
        self._network, self._tokens, self._image_size = network, tokens, image_size
        self._runners: dict[tuple[Any, ...], Runner | None] = {}
        self._compiled_layer: Callable[..., Tensor] | None = None
        self._pool: Any = None

    def __call__(self, prompts: list[list[int]], pixel_values: Tensor, dof: int) -> Tensor | None:
        """`decode`'s result, or None if no fast way works here."""
        head: Any = self._network.get_output_embeddings()
        rows, width = len(prompts), max(map(len, prompts))
        # A replayed graph runs no Python, so a user's hook on the head would silently stop firing.
        graphed = pixel_values.is_cuda and not head._forward_hooks
        if graphed:
            rows, width = padded_rows(rows), -(-width // PROMPT_BUCKET) * PROMPT_BUCKET
        # A graph holds the weights' addresses, which change when the model is moved or cast.
        key = (rows, width, dof, head.weight.data_ptr()) if graphed else (dof,)
        if key not in self._runners:
            shape = (rows, width) if graphed else (2, 12)
            self._runners[key] = self._first_that_agrees(*shape, dof, graphed)
        runner = self._runners[key]
        return runner(_pad(prompts, pixel_values, rows, width))[: len(prompts)] if runner else None

    def _first_that_agrees(self, rows: int, width: int, dof: int, graphed: bool) -> Runner | None:
        for way in [way for way in self.ways if graphed or "graph" not in way]:
            try:
                runner = self._build(way, rows, width, dof)
                self._check(runner, rows, width, dof)
                return runner
            except torch.cuda.OutOfMemoryError:
                raise
            except Exception as error:
                warnings.warn(f"Decoding by {way} is off, and a slower way is used: {error}", stacklevel=2)
                self.ways.remove(way)
        return None

    def _build(self, way: str, rows: int, width: int, dof: int) -> Runner:
        run = partial(decode, self._network, dof=dof, tokens=self._tokens)
        if "compiled" in way:
            # All layers share one compilation, which takes seconds where the whole model takes minutes.
            self._compiled_layer = self._compiled_layer or torch.compile(
                run_layer, fullgraph=True, dynamic=True
            )
            run = partial(run, layer_fn=self._compiled_layer)
        if "graph" not in way:
            return run
        # Graphs never run at once, so they can share their working memory.
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        return capture(run, _pad(*self._trial_inputs(rows, width, seed=0), rows, width), self._pool)

    def _check(self, runner: Runner, rows: int, width: int, dof: int) -> None:
        bins = self._tokens.bins
        prompts, pixel_values = self._trial_inputs(rows, width, seed=1)
        fast = runner(_pad(prompts, pixel_values, rows, width))[-1]
        # The plain path is fed the same tokens, or a near tie would send the two apart.
        chosen = iter(fast[:, bins].long()[:, None, None])
        plain = decode_plainly(
            self._network, prompts[-1], pixel_values[-1], dof, self._tokens, lambda logits: next(chosen)
        )
        error = float((fast - plain)[:, :bins].square().mean().sqrt() / plain[:, :bins].std())
        if not error <= (HALF_PRECISION_ERROR if pixel_values.itemsize == 2 else FULL_PRECISION_ERROR):
            raise ArithmeticError(f"its logits are {error:.1%} off the plain path's")

    def _trial_inputs(self, rows: int, width: int, seed: int) -> tuple[list[list[int]], Tensor]:
        generator = torch.Generator().manual_seed(seed)
        prompts = torch.randint(self._tokens.end, (rows, width - 5), generator=generator).tolist()
        pixel_values = torch.randn(rows, 6, self._image_size, self._image_size, generator=generator)
        return prompts, pixel_values.to(self._network.projector.fc1.weight)


def padded_rows(rows: int) -> int:
    """The batch size that serves `rows`. Each size costs a capture, and each spare row a prefill."""
    return 1 << (rows - 1).bit_length() if rows <= 8 else -(-rows // 4) * 4


def _pad(prompts: list[list[int]], pixel_values: Tensor, rows: int, width: int) -> Batch:
    spare = rows - len(prompts)
    prompts = prompts + prompts[:1] * spare
    input_ids = torch.tensor([prompt + [0] * (width - len(prompt)) for prompt in prompts])
    lengths = torch.tensor([len(prompt) for prompt in prompts])
    if spare:
        pixel_values = torch.cat([pixel_values, pixel_values[:1].expand(spare, -1, -1, -1)])
    return Batch(input_ids.to(pixel_values.device), lengths.to(pixel_values.device), pixel_values)


def capture(run: Runner, inputs: Batch, pool: Any) -> Runner:
    """`run` as one CUDA graph over the buffers in `inputs`."""
    device = inputs.pixel_values.device
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        # Compilation and the libraries' first-call set-up must be over before the capture begins.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run(inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
            output = run(inputs)

    def replay(batch: Batch) -> Tensor:
        with torch.cuda.device(device):
            for buffer, values in zip(inputs, batch):
                buffer.copy_(values)
            graph.replay()
            return output.clone()

    return replay
