"""Elapsed time: the baseline that every other score has to beat."""

from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.step import Vector
from vla_guard.core.verdict import AlarmKind
from vla_guard.scoring.scorer import Explanation, Scorer


class TimerScorer(Scorer):
    """The number of steps so far."""

    kind = "timer"

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._steps = 0

    def advance(self, action: Vector, entropy: Vector | None) -> float:
        self._steps += 1
        return float(self._steps)

    def trace(self, actions: Array, entropy: Array | None) -> Array:
        return np.arange(1.0, len(actions) + 1)

    def explain(self) -> Explanation:
        return Explanation(
            f"the attempt has taken {self._steps} steps, which is longer than successes do",
            1,
            AlarmKind.DEADLINE,
        )

    def settings(self) -> dict[str, Any]:
        return {}
