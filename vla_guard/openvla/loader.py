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
    speculate: bool = True,
) -> OpenVLA:
    """Load an official checkpoint, given as a Hub id or a folder, without running any code from it.

    Args:
        checkpoint: A Hub id such as "openvla/openvla-7b", or a folder.
        device: "cuda", "cuda:N" or "cpu".
        dtype: By default bfloat16 on CUDA, float16 on cards before Ampere, and float32 on the CPU.
        fast: With False, decoding goes through transformers' own Llama forward pass, and nothing is
            compiled or captured.
        speculate: Whether a lone action's tokens are guessed from the actions before, and verified
            several to a pass. With False, even the rounding of a result is independent of earlier calls.

    Raises:
        InputError: The checkpoint is not a whole, plain OpenVLA.
        SetupError: This machine cannot run it. Either comes before the weights are downloaded, if it can.
    """
    with needs_extra("model"):
        from vla_guard.openvla.checkpoint import load_checkpoint

    return load_checkpoint(checkpoint, device, dtype, fast, speculate)
