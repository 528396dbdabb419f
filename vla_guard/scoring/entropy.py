"""The entropy of a distribution over action bins."""

import math
from typing import Any

import numpy as np

from vla_guard.core.actions import Array

# exp() of this is still a normal float32, and the floor keeps a masked bin from giving 0 * -inf.
_FLOOR = -80.0


def action_entropy(logits: Any) -> Array:
    """Nats over the last axis of an array or a tensor of any precision. NaN logits give NaN.

    Args:
        logits: Shape (..., bins). Pass the action bins alone: for OpenVLA, `logits[..., 31744:32000]`.
    """
    if hasattr(logits, "detach"):
        logits = logits.detach() if logits.is_floating_point() else logits.float()
        nats = np.array(tensor_entropy(logits).tolist())
        if not math.isnan(np.add.reduce(nats, axis=None)):
            return nats[()]
        # A masked bin, or a real NaN. The arithmetic below tells them apart.
        logits = logits.double().cpu().numpy()
    values = np.asarray(logits)
    # Single precision is right to 1e-5 nats, and much faster.
    if values.dtype != np.float32:
        values = values.astype(np.float64)
    with np.errstate(invalid="ignore"):
        shifted = values - np.maximum.reduce(values, axis=-1, keepdims=True)
    weights = np.exp(np.maximum(shifted, _FLOOR, out=shifted))
    total = np.add.reduce(weights, axis=-1)
    return (np.log(total) - np.einsum("...i,...i", weights, shifted) / total).astype(np.float64)


def tensor_entropy(logits: Any) -> Any:
    """`action_entropy` in four kernels on a tensor's own device, except that a bin of -inf gives NaN."""
    if logits.element_size() < 4:
        logits = logits.float()
    return logits.softmax(-1).mul_(logits.log_softmax(-1)).sum(-1).neg_()
