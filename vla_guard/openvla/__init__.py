"""OpenVLA, built from timm and transformers. Importing this package does not import torch; `load` does.

Loading goes through `checkpoint`, `hub` and `weights`. The policy is in `model`, and its layers in `network`.
It decodes through transformers (`plain`) or, once `self_check` has passed, by one of the modes in `fast`.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from vla_guard.core.errors import needs_extra

if TYPE_CHECKING:
    import torch

    from vla_guard.openvla.model import OpenVLA

__all__ = ["load"]


def load(
    checkpoint: str | Path,
    device: str | torch.device = "cuda",
    dtype: str | torch.dtype | None = None,
    *,
    fast: bool = True,
    speculate: bool = True,
) -> OpenVLA:
    """Load an OpenVLA checkpoint without running any code from it.

    Args:
        checkpoint: A Hugging Face Hub id such as "openvla/openvla-7b", or a folder.
        device: "cuda", "cuda:N" or "cpu".
        dtype: By default bfloat16 on CUDA, float16 on cards before Ampere, and float32 on the CPU.
        fast: Whether to use CUDA graphs and compiled layers. False leaves decoding to transformers.
        speculate: Whether to use speculative decoding for a single robot. It gives the tokens of greedy
            decoding, but its rounding depends on the earlier actions.

    Returns:
        A model with the official class's `predict_action`, its processor as `processor`, and `act` for
        batches.

    Raises:
        InputError: The checkpoint is incomplete, damaged or not plain OpenVLA.
        SetupError: This machine cannot run it.
    """
    with needs_extra("model"):
        from vla_guard.openvla.checkpoint import load_checkpoint

    return load_checkpoint(checkpoint, device, dtype, fast, speculate)
