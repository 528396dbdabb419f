"""An action of the tests' tiny OpenVLA checkpoint, guarded. The baseline is unguarded, and decodes
as the official class does: transformers' generate, batch 1, all vision blocks, logits at every position."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from scripts.benchmark.timing import compare, interleaved
from vla_guard import Guard, WindowScorer, action_entropy, openvla, to_executed
from vla_guard.openvla.model import OpenVLA
from vla_guard.openvla.stock import StockOpenVLA


def random_inputs(rows: int, seed: int, device: str) -> tuple[list[list[int]], torch.Tensor]:
    """Random prompts of LIBERO's lengths, and pixel values of shape (rows, 6, 224, 224)."""
    generator = torch.Generator().manual_seed(seed)
    lengths = [34 - (seed + row) % 12 for row in range(rows)]
    prompts = [torch.randint(3, 29000, (length,), generator=generator).tolist() for length in lengths]
    return prompts, torch.randn(rows, 6, 224, 224, generator=generator).to(device, torch.bfloat16)


def compare_with_stock(model: OpenVLA, batch_size: int) -> None:
    """Print the time for one action, alone and in a batch."""
    key, device = next(iter(model.norm_stats)), str(model.device)
    prompts, pixels = random_inputs(batch_size, 0, device)
    pixels = pixels.to(model.dtype)
    one: dict[str, Any] = {
        "input_ids": torch.tensor(prompts[:1], device=device),
        "pixel_values": pixels[:1],
        "unnorm_key": key,
    }
    guards = [Guard(WindowScorer(60, 0.9), np.inf) for _ in prompts]
    # The same inputs over and over would make every guess right.
    model.drafter = None
    stock, policy = StockOpenVLA(model), guards[0].wrap(model)

    def batch() -> None:
        for guard, ids, logits in zip(guards, *model.decode(prompts, pixels)[:2]):
            action = model.tokens.decode(ids, model.get_action_stats(key))
            guard.update(to_executed(action), action_entropy(logits))

    baseline, alone, together = interleaved(
        lambda: stock.predict_action(**one), lambda: policy.predict_action(**one), batch
    )
    compare("one action, not speculating", alone, baseline)
    compare(f"an action in a batch of {batch_size}", together / batch_size, baseline)


def run() -> None:
    if not (reference := os.environ.get("VLA_GUARD_REFERENCE")):
        print("- not run: set VLA_GUARD_REFERENCE")
        return
    model = openvla.load(Path(reference, "openvla-golden", "tiny-openvla"), "cpu")
    for threads in (os.cpu_count() or 1, 1):
        torch.set_num_threads(threads)
        print(f"Threads for each side: {threads}")
        compare_with_stock(model, 16)
