"""A step described by where the commands so far have led, for the path score of format 1."""

import numpy as np

from vla_guard.core.actions import AXES, Array, axis_names
from vla_guard.core.step import Vector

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
    """Streams the features that `describe` gives for a whole episode."""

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
