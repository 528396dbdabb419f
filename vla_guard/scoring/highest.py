"""Several scores under one threshold, as guard files of format 1 hold them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import Vector
from vla_guard.scoring.scorer import Explanation, Scorer, positive

MAX_PARTS = 16


class HighestScorer(Scorer):
    """The highest of `parts`, each divided by its entry in `scales`.

    A scale is the part's peak in a typical success, so 1 is ordinary for all of them.
    """

    kind = "highest"
    _steps_high: list[int]

    def __init__(self, parts: Sequence[Scorer], scales: Sequence[float]) -> None:
        if not 1 <= len(parts) <= MAX_PARTS or len(parts) != len(scales):
            raise InputError(f"A combined score takes 1 to {MAX_PARTS} parts, and a scale for each.")
        sizes = {part.dof for part in parts if part.dof}
        if len(sizes) > 1:
            raise InputError(f"The parts of a score disagree on the number of axes: {sorted(sizes)}.")
        self.parts = list(parts)
        self.scales = [positive("A scale", scale) for scale in scales]
        self.dof = min(sizes, default=None)
        self.needs_entropy = any(part.needs_entropy for part in parts)
        self.signals = tuple(dict.fromkeys(name for part in parts for name in part.signals))
        self._start()

    def reset(self) -> None:
        for part in self.parts:
            part.reset()
        self._start()

    def for_task(self, key: str | None) -> Scorer:
        return HighestScorer([part.for_task(key) for part in self.parts], self.scales)

    def resume(self, elapsed_steps: int) -> None:
        for part in self.parts:
            part.resume(elapsed_steps)

    def advance(self, action: Vector, entropy: Vector | None, **signals: Array) -> float:
        self._scores = [
            part.advance(action, entropy, **part.select(signals)) / scale
            for part, scale in zip(self.parts, self.scales)
        ]
        self._steps_high = [
            steps + 1 if score > 1 else 0 for steps, score in zip(self._steps_high, self._scores)
        ]
        # Python's max would drop a NaN that does not come first.
        return math.nan if any(map(math.isnan, self._scores)) else max(self._scores)

    def trace(self, actions: Array, entropy: Array | None, **signals: Array) -> Array:
        traces = [part.trace(actions, entropy, **part.select(signals)) for part in self.parts]
        return np.max([trace / scale for trace, scale in zip(traces, self.scales)], axis=0)

    def explain(self) -> Explanation:
        leader = int(np.argmax(self._scores))
        part = self.parts[leader]
        return Explanation(f"{part.kind}: {part.explain().text}", max(self._steps_high[leader], 1))

    def settings(self) -> dict[str, Any]:
        return {"scales": self.scales, "parts": self.parts}

    def _start(self) -> None:
        self._scores = [0.0] * len(self.parts)
        self._steps_high = [0] * len(self.parts)
