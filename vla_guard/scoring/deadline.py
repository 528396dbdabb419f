"""A last line of defence, so that no score is blind for ever."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import Trajectory, Vector
from vla_guard.scoring.scorer import Explanation, Scorer, positive

# A policy that is handed back after the deadline gets this share of the whole time once more.
EXTENSION = 0.5


class DeadlineScorer(Scorer):
    """Another score, which past the deadline is at least  level + max(|level|, 1) * overtime / steps.

    Args:
        parts: The other score, alone in a list.
        steps: How many an episode may take.
        level: The guard's threshold, so that the first step of overtime alarms.
    """

    kind = "deadline"

    def __init__(self, parts: Sequence[Scorer], steps: int, level: float) -> None:
        if len(parts) != 1 or not math.isfinite(level):
            raise InputError("A deadline takes one score, and a finite level.")
        (self.inner,) = parts
        self.steps, self.level = int(positive("steps", steps)), float(level)
        self.dof, self.signals = self.inner.dof, self.inner.signals
        self.needs_entropy = self.inner.needs_entropy
        self._start()

    def reset(self) -> None:
        self.inner.reset()
        self._start()

    def for_task(self, key: str | None) -> "DeadlineScorer":
        return DeadlineScorer([self.inner.for_task(key)], self.steps, self.level)

    def resume(self, elapsed_steps: int) -> None:
        """The clock runs on across a hand-back, as a benchmark's step limit does."""
        self.inner.resume(elapsed_steps)
        self._elapsed = elapsed_steps
        if elapsed_steps >= self.steps:
            self._deadline = elapsed_steps + math.ceil(EXTENSION * self.steps)

    def advance(self, action: Vector, entropy: Vector | None, **signals: Array) -> float:
        score = self.inner.advance(action, entropy, **signals)
        self._elapsed += 1
        if self._elapsed <= self._deadline:
            return score
        self._only_late = score <= self.level
        # With the score first, max keeps a NaN.
        return max(score, self._floor(self._elapsed - self._deadline))

    def trace(self, actions: Array, entropy: Array | None, **signals: Array) -> Array:
        scores = np.array(self.inner.trace(actions, entropy, **signals), dtype=float)
        overtime = scores[self.steps :]
        np.maximum(overtime, self._floor(np.arange(1, len(overtime) + 1)), out=overtime)
        return scores

    def evidence(self, trajectory: Trajectory) -> dict[str, Array]:
        pieces = self.inner.evidence(trajectory)
        if len(trajectory) > self.steps:
            pieces["overtime"] = self.score(trajectory) - self.inner.score(trajectory)
        return pieces

    def explain(self) -> Explanation:
        if self._only_late:
            return Explanation(
                f"the attempt has taken {self._elapsed} steps, which is longer than any success"
            )
        return self.inner.explain()

    def settings(self) -> dict[str, Any]:
        return {"steps": self.steps, "level": self.level, "parts": [self.inner]}

    def _start(self) -> None:
        self._elapsed, self._deadline, self._only_late = 0, self.steps, False

    def _floor(self, overtime: Any) -> Any:
        return self.level + max(abs(self.level), 1.0) * overtime / self.steps
