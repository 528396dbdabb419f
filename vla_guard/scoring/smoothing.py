"""Exponential running means, for one step at a time and for whole episodes."""

import math

import numpy as np

from vla_guard.core.actions import Array

# A mean that forgets faster than this is the latest value, to within 1%.
SHORTEST_MEMORY = 0.2
# exp() of this, times any usable value, is still far from overflowing.
_LARGEST_EXPONENT = 500.0


def newest_share(memory: float) -> float:
    """The weight r in `mean += r * (value - mean)` that forgets a value by 1/e in `memory` steps."""
    return -math.expm1(-1 / max(memory, SHORTEST_MEMORY))


def running_mean(values: Array, share: float) -> Array:
    """`mean += share * (value - mean)` along the last axis, starting from zero.

    The recursion is a cumulative sum of values that are first blown up by the decay that they will
    suffer. It is taken in blocks short enough for that not to overflow.
    """
    decay = -math.log1p(-share)
    steps = values.shape[-1]
    block = max(min(steps, int(_LARGEST_EXPONENT / decay)), 1)
    growth = np.exp(decay * np.arange(1, block + 1))
    means = np.empty(values.shape)
    for start in range(0, steps, block):
        part = means[..., start : start + block]
        scale = growth[: part.shape[-1]]
        np.multiply(values[..., start : start + block], share * scale, out=part)
        if start:
            part[..., 0] += means[..., start - 1]
        np.cumsum(part, axis=-1, out=part)
        part /= scale
    return means
