"""The 7B shape with random weights in bfloat16, guarded. The baseline is unguarded, and does what the
official class does with the same weights: transformers' generate, batch 1."""

import numpy as np
import torch

from scripts.benchmark.model import compare_with_stock
from scripts.benchmark.timing import interleaved, show
from scripts.random_openvla import random_openvla
from vla_guard import Guard, WindowScorer, action_entropy, to_executed
from vla_guard.openvla.model import OpenVLA

# A row's KV cache and activations, with room to spare.
BYTES_PER_ROW = 600 << 20


def measure(model: OpenVLA, batch_size: int) -> None:
    latency = compare_with_stock(model, batch_size)
    guard, logits = Guard(WindowScorer(60, 0.9), np.inf), np.ones((7, 256), dtype=np.float32)
    (cost,) = interleaved(lambda: guard.update(to_executed(np.ones(7)), action_entropy(logits)), number=1000)
    print(f"- the guard's share of a step: {show(cost)}, {cost / latency:.2%}")


def run() -> None:
    if not torch.cuda.is_available():
        print("- not run: there is no CUDA GPU")
        return
    model = random_openvla("cuda")
    measure(model, max(1, min(32, (model.free_gpu_memory() or 0) // BYTES_PER_ROW)))
    print(f"- on {torch.cuda.get_device_name()}, by {model.fast and model.fast.ways[0]}")
