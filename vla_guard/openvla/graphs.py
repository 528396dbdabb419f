"""CUDA graphs that share their working memory."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# `GraphPool.capture` or `uncaptured`: either returns a function that gives the same results as its argument.
Capture = Callable[[Callable[..., Any]], Callable[..., Any]]


def uncaptured(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


class GraphPool:
    """One block of memory for graphs that never run at once.

    PyTorch reuses a freed block only on the stream that it was allocated on, so all are captured on one
    stream. Nor can it join two small blocks, so the largest graph should be captured first.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.handle = torch.cuda.graph_pool_handle()
        self.stream = torch.cuda.Stream(device)

    def capture(self, function: Callable[..., Any]) -> "GraphedFunction":
        return GraphedFunction(function, self)


class GraphedFunction:
    """A function that is captured at its first call, and replayed from then on.

    Positional arguments are tensors of unchanging shapes. Keyword arguments must be the same objects in
    every call. The result is always the same object, and is valid until any graph of the pool next runs.
    """

    def __init__(self, function: Callable[..., Any], pool: GraphPool) -> None:
        self._function = function
        self._pool = pool
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []
        self._result: Any = None

    def __call__(self, *inputs: Tensor, **fixed: Any) -> Any:
        with torch.cuda.device(self._pool.device):
            if self._graph is None:
                self._graph = self._capture(inputs, fixed)
            for buffer, values in zip(self._inputs, inputs):
                buffer.copy_(values)
            self._graph.replay()
        return self._result

    def _capture(self, inputs: tuple[Tensor, ...], fixed: dict[str, Any]) -> "torch.cuda.CUDAGraph":
        self._inputs = [values.clone() for values in inputs]
        graph, stream = torch.cuda.CUDAGraph(), self._pool.stream
        stream.wait_stream(torch.cuda.current_stream())
        # torch.cuda.graph alone would leave its stream current if the capture failed.
        with torch.cuda.stream(stream):
            # Compilation and the libraries' first-call set-up must be over before the capture begins.
            self._function(*self._inputs, **fixed)
            # An old graph that was collected during the capture would break it.
            gc.collect()
            # Other threads, such as a server's, may go on using the GPU meanwhile.
            with torch.cuda.graph(graph, self._pool.handle, stream, capture_error_mode="thread_local"):
                self._result = self._function(*self._inputs, **fixed)
        torch.cuda.current_stream().wait_stream(stream)
        return graph
