"""The entropy of a distribution over action bins."""

from typing import Any

import numpy as np

from vla_guard.actions import Array

# exp() of this is still a normal float, and the floor keeps a masked bin from giving 0 * -inf.
_FLOOR = -700.0


def action_entropy(logits: Any) -> Array:
    """Nats over the last axis of an array or a tensor of any precision. NaN logits give NaN.

    Pass the 256 action bins alone, which for OpenVLA are `logits[..., 31744:32000]`.
    """
    if hasattr(logits, "detach"):
        logits = logits.detach().cpu().double()
    values = np.asarray(logits, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        shifted = np.maximum(values - values.max(axis=-1, keepdims=True), _FLOOR)
    weights = np.exp(shifted)
    total = weights.sum(axis=-1)
    return np.log(total) - (weights * shifted).sum(axis=-1) / total
