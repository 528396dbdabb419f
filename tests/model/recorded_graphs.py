"""CUDA graphs on a CPU: what is captured is replayed on the same tensors, with no Python in between."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vla_guard.openvla.decoding import run_layer

# A real capture fails on a read to the host, and on a copy of Python's values to the device.
FORBIDDEN = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default)


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        copies_from_host = operation is torch.ops.aten.lift_fresh.default and args[0].ndim > 0
        if operation in FORBIDDEN or copies_from_host:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operation(*args, **(kwargs or {}))
        self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, result in self.operations:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs))):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def install(monkeypatch):
    """Returns the list of captures so far, each as (pool, stream)."""
    captures = []

    @contextmanager
    def capture(graph, pool, stream, capture_error_mode):
        captures.append((pool, stream))
        with graph:
            yield

    def stream(device=None):
        return SimpleNamespace(wait_stream=lambda other: None)

    replacements = {
        "CUDAGraph": RecordedGraph,
        "graph": capture,
        "graph_pool_handle": object,
        "Stream": stream,
        "current_stream": stream,
        "stream": nullcontext,
        "device": nullcontext,
    }
    cuda = SimpleNamespace(**replacements)
    monkeypatch.setattr("vla_guard.openvla.graphs.torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr("vla_guard.openvla.graphs.gc", SimpleNamespace(collect=lambda: None))
    monkeypatch.setattr("vla_guard.openvla.graphs.can_capture", lambda device: True)
    monkeypatch.setattr("vla_guard.openvla.fast._compiled_layer", lambda: run_layer)
    return captures
