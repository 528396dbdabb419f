"""A linear probe on the model's own features, for policies whose failures show there first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Trajectory, Vector
from vla_guard.scoring.scorer import Explanation, Scorer, positive
from vla_guard.scoring.smoothing import newest_share, running_mean

FEATURES = "features"
# As a share of a typical success.
MEMORY = 0.1


class FeatureScorer(Scorer):
    """A running mean of  direction . features - offset.

    Args:
        direction: Shape (features,). `fit` sets it to the failures' mean less the successes', over each
            feature's variance.
        offset: Puts an average step of a success at zero.
        memory: In steps.
    """

    kind = "features"
    signals = (FEATURES,)

    def __init__(self, direction: Sequence[float] = (), offset: float = 0.0, memory: float = 1.0) -> None:
        self.direction, self.offset = np.array(direction, dtype=float), float(offset)
        if self.direction.ndim != 1 or not np.isfinite([*self.direction, offset]).all():
            raise InputError("A probe's direction and offset must be numbers.")
        self.memory = positive("memory", memory)
        self._share = newest_share(memory)
        self.reset()

    def fit(self, trajectories: Sequence[Trajectory], space: ActionSpace) -> "FeatureScorer":
        steps = float(np.median([len(each) for each in trajectories if each.success]))
        # Later steps would teach only what a timer knows.
        early = [each.signals[FEATURES][: round(steps)] for each in trajectories]
        means = np.array([rows.mean(axis=0) for rows in early])
        variances = np.mean([rows.var(axis=0) for rows in early], axis=0) + means.var(axis=0)
        is_success = np.array([each.success for each in trajectories])
        usual = means[is_success].mean(axis=0)
        shift = 0 * usual if is_success.all() else means[~is_success].mean(axis=0) - usual
        direction = shift / np.maximum(variances, 1e-12)
        return FeatureScorer(direction.tolist(), float(direction @ usual), MEMORY * steps)

    def reset(self) -> None:
        self._mean = 0.0

    def advance(self, action: Vector, entropy: Vector | None, **signals: Array) -> float:
        self._mean += self._share * (float(self.direction @ signals[FEATURES]) - self.offset - self._mean)
        return self._mean

    def trace(self, actions: Array, entropy: Array | None, **signals: Array) -> Array:
        return running_mean(signals[FEATURES] @ self.direction - self.offset, self._share)

    def explain(self) -> Explanation:
        return Explanation("the model's features look like those of its failures")

    def settings(self) -> dict[str, Any]:
        return {"direction": self.direction.tolist(), "offset": self.offset, "memory": self.memory}
