"""`load`, apart from the code that it runs, so that naming it does not import torch."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from vla_guard.core.errors import needs_extra

if TYPE_CHECKING:
    import torch

    from vla_guard.openvla.model import OpenVLA


def load(
    checkpoint: str | Path,
    device: str | torch.device = "cuda",
    dtype: str | torch.dtype | None = None,
    *,
    fast: bool = True,
) -> OpenVLA:
    """Load an official checkpoint, given as a Hub id or a folder, without running any code from it.

    `dtype` defaults to bfloat16 on CUDA and float32 on the CPU. With `fast=False`, decoding goes
    through transformers' own Llama forward pass and nothing is compiled or captured.
    """
    with needs_extra("model"):
        from vla_guard.openvla.checkpoint import load_checkpoint

    return load_checkpoint(checkpoint, device, dtype, fast)
