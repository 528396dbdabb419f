"""Distance from the paths of a task's successes, as guard files of format 1 hold it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import MAX_DOF
from vla_guard.core.step import Vector
from vla_guard.core.tasks import task_key
from vla_guard.scoring.motion import RECENCY, Motion, describe, feature_names, running_mean
from vla_guard.scoring.scorer import Explanation, Scorer, leading, positive

# These bound a step's cost, however many episodes were calibrated on.
MAX_PATHS, MAX_POINTS = 40, 4096
# The distance is the mean over this many nearest successes.
NEIGHBOURS = 2
# So many steps are compared with the paths at once, to stay in the CPU's cache.
BLOCK = 24
STORED = np.dtype("<f2")


class Paths:
    """One task's successes, laid out so that a matrix product gives every squared distance.

    Each path is the bytes of a (points, features) array of weighted features. Successes drift apart
    like a random walk, so distance at step t is divided by sqrt(t + `head_start`).
    """

    def __init__(self, width: int, paths: Sequence[bytes], head_start: float) -> None:
        self.stored, self.head_start = list(paths), positive("head_start", head_start)
        arrays = [np.frombuffer(path, STORED).reshape(-1, width) for path in paths]
        lengths = [len(array) for array in arrays]
        if not NEIGHBOURS <= len(paths) <= MAX_PATHS or not min(lengths) or sum(lengths) > MAX_POINTS:
            raise InputError(f"A task takes {NEIGHBOURS} to {MAX_PATHS} paths of {MAX_POINTS} points in all.")
        self.points = np.concatenate(arrays).astype(np.float64)
        if not np.isfinite(self.points).all():
            raise InputError("A stored path holds a NaN or an infinity.")
        self._starts = np.cumsum([0, *lengths[:-1]])
        self._matrix = np.ascontiguousarray(np.vstack([-2 * self.points.T, (self.points**2).sum(axis=1)]))

    def distance(self, features: Array) -> Array:
        """From each row to the nearest points of the closest paths. Rows end in a constant 1."""
        squares = np.minimum.reduceat(features @ self._matrix, self._starts, axis=-1)
        squares.sort()
        closest = squares[..., :NEIGHBOURS] + (features * features).sum(axis=-1, keepdims=True) - 1
        return np.sqrt(np.abs(closest)).sum(axis=-1) / NEIGHBOURS


class PathScorer(Scorer):
    """A running mean of the distance from the task's successful paths. Choose the task with `for_task`."""

    kind = "path"
    dof: int

    def __init__(self, dof: int, weights: Sequence[float], tasks: Mapping[str, Mapping[str, Any]]) -> None:
        if not 1 <= dof <= MAX_DOF or len(weights) != len(feature_names(dof)):
            raise InputError(f"The path score takes 1 to {MAX_DOF} axes, and a weight for each feature.")
        self.dof = dof
        self.weights = np.array([*(positive("A weight", weight) for weight in weights), 1.0])
        self.tasks = {task_key(task): Paths(len(weights), **fields) for task, fields in tasks.items()}
        self._key: str | None = None
        self.reset()

    def reset(self) -> None:
        self._motion = Motion(self.dof)
        self._mean = 0.0

    def for_task(self, key: str | None) -> "PathScorer":
        if key not in self.tasks:
            raise InputError(f"The path score has no successes of the task {key!r}.")
        scorer = super().for_task(key)
        assert isinstance(scorer, PathScorer)
        scorer._key = key
        return scorer

    @property
    def _paths(self) -> Paths:
        if self._key is None:
            raise InputError("The path score needs a task: call for_task first.")
        return self.tasks[self._key]

    def advance(self, action: Vector, entropy: Vector | None) -> float:
        paths = self._paths
        self._features = self.weights * [*self._motion.advance(action), 1.0]
        self._mean += RECENCY * (float(paths.distance(self._features)) - self._mean)
        return self._mean / math.sqrt(self._motion.steps + paths.head_start)

    def trace(self, actions: Array, entropy: Array | None) -> Array:
        paths, steps = self._paths, len(actions)
        features = self.weights * np.column_stack([describe(actions), np.ones(steps)])
        distances = [paths.distance(features[start : start + BLOCK]) for start in range(0, steps, BLOCK)]
        return running_mean(np.concatenate(distances)) / np.sqrt(np.arange(1, steps + 1) + paths.head_start)

    def explain(self) -> Explanation:
        gaps = (self._paths.points - self._features[:-1]) ** 2
        where = leading(feature_names(self.dof), gaps[gaps.sum(axis=1).argmin()])
        return Explanation(f"the arm has left the paths that succeeded at this task, mostly in {where}", 1)

    def settings(self) -> dict[str, Any]:
        tasks = {key: {"head_start": p.head_start, "paths": p.stored} for key, p in self.tasks.items()}
        return {"dof": self.dof, "weights": self.weights[:-1].tolist(), "tasks": tasks}
