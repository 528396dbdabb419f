"""Where the arm has been in this episode, and what that shows of how commands move it."""

import math
from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import is_usable
from vla_guard.supervisor import Control, Situation

# An endless episode forgets its trail after this many measurements, and begins another.
MAX_LEGS = 20_000
# An arm smooths its commands and lags behind them. So sums over `WINDOW` steps are compared, `LAG` apart.
WINDOW, LAG = 5, 2
# How well an axis's measured motion must correlate with its commands. Recorded LIBERO episodes reach
# 0.7 or more, and about 0 or less if their positions are mirrored or turned by a right angle.
LEAST_CORRELATION = 0.6


class NoRetry(Exception):
    """A retry cannot start, or cannot go on. The message says why, and becomes the episode's ending."""


class Leg(NamedTuple):
    """The actions, shape (steps, dof), that took the arm from one measured position to the next."""

    start: Array
    end: Array
    actions: Array
    by_policy: bool


def check_space(space: ActionSpace) -> None:
    """Raise `InputError` if an arm of this action space can never be retried."""
    if space.target_axes and space.feedback is None:
        raise InputError(
            "Retrying an arm of targets takes a measured position. Name the signal that measures the "
            'targets in the action space, as in feedback="joints".'
        )
    if not space.target_axes and len(space.motion_axes) < 3:
        raise InputError(
            f"Retrying an arm of deltas takes three axes that move the hand, and {space} has fewer."
        )


class Trail:
    """The arm's measured positions so far, with no gap in them.

    Attributes:
        signal: What measures the arm: the space's feedback for targets, and `position` for deltas.
        axes: The axes of an action that a retry steers. For deltas, these are taken to be the first three,
            until `gain` has tested that.
        position: The latest measurement of those axes, shape (axes,), or None if there is none.
        legs: The oldest first.
    """

    def __init__(self, space: ActionSpace) -> None:
        check_space(space)
        self.space = space
        self.has_targets = bool(space.target_axes)
        self.signal = str(space.feedback) if self.has_targets else "position"
        self.axes = space.target_axes or space.motion_axes[:3]
        self.position: Array | None = None
        self.legs: list[Leg] = []
        self._step = -1

    def extend(self, situation: Situation) -> None:
        """Add the step's measurement. If a step went unmeasured, the trail begins again here."""
        start, end, executed = self.position, self._read(situation), situation.executed
        is_next = executed is not None and self._step + len(executed.actions) == situation.step
        if executed and is_next and start is not None and end is not None and len(self.legs) < MAX_LEGS:
            self.legs.append(Leg(start, end, executed.actions, executed.control is Control.AUTONOMOUS))
        else:
            self.legs = []
        self.position, self._step = end, situation.step

    def actions(self) -> Array:
        """Every action on the trail, shape (steps, dof)."""
        return np.concatenate([leg.actions for leg in self.legs])

    def by_policy(self) -> Array:
        """Whether the policy chose each action, shape (steps,)."""
        return np.concatenate([np.full(len(leg.actions), leg.by_policy) for leg in self.legs])

    def path(self, gain: float) -> Array:
        """The position before each action and after the last, shape (steps + 1, axes).

        Nothing is measured within a chunk. There the path has the shape of the commands, bent so that it
        ends at the next measurement.
        """
        points = [self.legs[0].start[None]]
        for start, end, actions, _ in self.legs:
            commands = actions[:, self.axes]
            commanded = commands if self.has_targets else start + gain * np.cumsum(commands, axis=0)
            progress = np.arange(1, len(actions) + 1)[:, None] / len(actions)
            points.append(commanded + progress * (end - commanded[-1]))
        return np.concatenate(points)

    def policy_steps(self) -> Array:
        """How far the policy told each axis to move at each of its steps, shape (steps, axes)."""
        commands, by_policy = self.actions()[:, self.axes], self.by_policy()
        if not self.has_targets:
            return commands[by_policy]
        return np.diff(commands, axis=0)[by_policy[1:] & by_policy[:-1]]

    def gain(self, moved: Array) -> float:
        """For deltas, the metres that the hand moves in one step for a command of 1.

        Args:
            moved: Whether the hand has moved along each axis, shape (3,). Only those axes are tested.

        Raises:
            NoRetry: If the hand has not moved as the first three motion axes told it to.
        """
        positions = np.array([self.legs[0].start] + [leg.end for leg in self.legs])
        totals = np.cumsum([np.zeros(3)] + [leg.actions[:, self.axes].sum(axis=0) for leg in self.legs], 0)
        chunk = len(self.legs[0].actions)
        span, lag = math.ceil(WINDOW / chunk), LAG // chunk
        positions, totals = positions[lag:], totals[: len(totals) - lag]
        moves, commands = positions[span:] - positions[:-span], totals[span:] - totals[:-span]
        # Only a command's direction is compared, since a hand that presses on a table moves less than told.
        sizes = np.linalg.norm(commands, axis=1, keepdims=True)
        directions = commands / np.where(sizes > 0, sizes, 1)
        expected = directions * np.linalg.norm(moves, axis=1, keepdims=True)
        agreement = (moves * expected).sum(axis=0)
        at_best = np.linalg.norm(moves, axis=0) * np.linalg.norm(expected, axis=0)
        along_commands = (moves * commands).sum()
        if len(moves) < 2 or along_commands <= 0 or (agreement <= LEAST_CORRELATION * at_best)[moved].any():
            raise NoRetry("no retry, as the episode has not shown that the hand moves as it is told")
        # Weighted by motion, so that pressing on something does not make the arm seem slow.
        return float((moves**2).sum() / along_commands)

    def largest_unexplained_move(self, gain: float) -> float:
        """The furthest that an axis went in one leg beyond what it was told, as when a client homes the arm.

        The arm took an unknown way there, which no retry can follow.
        """
        largest, recent = 0.0, np.empty((0, len(self.axes)))
        for start, end, actions, _ in self.legs:
            # An arm that lags is still obeying earlier commands.
            recent = np.vstack([recent[-WINDOW:], actions[:, self.axes]])
            if self.has_targets:
                told = np.vstack([start, recent])
                beyond = end - end.clip(told.min(axis=0), told.max(axis=0))
            else:
                beyond = np.maximum(np.abs(end - start) - gain * len(actions) * np.abs(recent).max(axis=0), 0)
            largest = max(largest, float(np.abs(beyond).max()))
        return largest

    def _read(self, situation: Situation) -> Array | None:
        values = situation.signals.get(self.signal)
        size = self.space.dof if self.has_targets else 3
        if values is None or len(values) != size or not is_usable(values.tolist()):
            return None
        return values[self.axes] if self.has_targets else values
