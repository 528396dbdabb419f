"""The scores that only guard files of format 1 hold. Nothing calibrates them now, so they never change."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vla_guard.core.actions import AXES, Array, axis_names
from vla_guard.core.errors import InputError
from vla_guard.core.space import MAX_DOF
from vla_guard.core.step import Vector
from vla_guard.core.tasks import task_key
from vla_guard.core.verdict import AlarmKind
from vla_guard.scoring.scorer import Explanation, Scorer, leading, positive

MAX_PARTS = 16
# These bound a step's cost, however many episodes were calibrated on.
MAX_PATHS, MAX_POINTS = 40, 4096
# The distance is the mean over this many nearest successes.
NEIGHBOURS = 2
# So many steps are compared with the paths at once, to stay in the CPU's cache.
BLOCK = 24
STORED = np.dtype("<f2")
# The share of the newest value in a running mean.
RECENCY = 0.25
# Past this many steps, a value's share in the running mean is below float64's precision.
_MEMORY = RECENCY * (1 - RECENCY) ** np.arange(130)


def travel_axes(dof: int) -> int:
    """A 7-axis action's rotations are left out, as they add only noise. The last axis is the gripper."""
    return 3 if dof == len(AXES) else dof - 1


def feature_names(dof: int) -> list[str]:
    axes = axis_names(dof)[: travel_axes(dof)]
    by_axis = [f"{quantity} along {axis}" for quantity in ("position", "speed") for axis in axes]
    return [*by_axis, "gripper state", "number of grasps", "timing"]


class Motion:
    """Describes each step by where the commands so far have led. It streams the features of `describe`."""

    def __init__(self, dof: int) -> None:
        self.steps = 0
        self._position = self._speed = [0.0] * travel_axes(dof)
        self._grip, self._flips, self._was_open = 0.0, 0, True

    def advance(self, action: Vector) -> Vector:
        self._position = [total + move for total, move in zip(self._position, action)]
        self._speed = [mean + RECENCY * (move - mean) for mean, move in zip(self._speed, action)]
        self._grip += RECENCY * (action[-1] + 1 - self._grip)
        is_open = action[-1] < 0
        self._flips += self.steps > 0 and is_open != self._was_open
        self._was_open = is_open
        self.steps += 1
        return [*self._position, *self._speed, self._grip, self._flips, self.steps]


def describe(actions: Array) -> Array:
    """(steps, features), in the order of `feature_names`."""
    moves, grip = actions[:, : travel_axes(actions.shape[1])], actions[:, -1]
    flips = np.cumsum(np.diff(grip < 0, prepend=grip[0] < 0))
    means = [running_mean(column) for column in (*moves.T, grip + 1)]
    return np.column_stack([moves.cumsum(axis=0), *means, flips, np.arange(1, len(actions) + 1)])


def running_mean(values: Array) -> Array:
    return np.convolve(values, _MEMORY)[: len(values)]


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
        text = f"the arm has left the paths that succeeded at this task, mostly in {where}"
        return Explanation(text, 1, AlarmKind.OFF_ROUTE)

    def settings(self) -> dict[str, Any]:
        tasks = {key: {"head_start": p.head_start, "paths": p.stored} for key, p in self.tasks.items()}
        return {"dof": self.dof, "weights": self.weights[:-1].tolist(), "tasks": tasks}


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
        text, _, kind = Explanation(*part.explain())
        return Explanation(f"{part.kind}: {text}", max(self._steps_high[leader], 1), kind)

    def settings(self) -> dict[str, Any]:
        return {"scales": self.scales, "parts": self.parts}

    def _start(self) -> None:
        self._scores = [0.0] * len(self.parts)
        self._steps_high = [0] * len(self.parts)
