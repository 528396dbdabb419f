"""Oscillation and repeated grasps, from the actions alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.step import Vector
from vla_guard.scoring.window import WindowScorer


class FlipScorer(WindowScorer):
    """Sign changes per step over the last `window` steps, each axis weighted by `beta`."""

    kind = "flips"
    needs_entropy = False
    symptom = "the commands keep reversing"

    def __init__(self, window: int, beta: Sequence[float] | None = None) -> None:
        super().__init__(window, alpha=1.0, beta=beta)

    def advance(self, action: Vector, entropy: Vector | None) -> float:
        return super().advance(action, [1.0] * len(action))

    def trace(self, actions: Array, entropy: Array | None) -> Array:
        return super().trace(actions, np.ones_like(actions))

    def settings(self) -> dict[str, Any]:
        return {"window": self.window, "beta": self.beta}
