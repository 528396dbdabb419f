"""Steers the arm back along its own path, no faster than the policy moved it.

Distances here are in margins: 1 is as far as the arm may be from where it has been.
"""

import math

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.handoff.retry_trail import NoRetry, Trail
from vla_guard.supervisor import Command

# The default margin: metres for a hand, and for targets a share of the range that each axis has covered.
HAND_MARGIN, TARGET_MARGIN = 0.05, 0.1
# In margins: the corners that are cut, and how far a new attempt starts from the first.
SHORTCUT, OFFSET = 0.6, 0.85
# In margins: how near its goal the arm must come for a new attempt, and for a grasp.
ROUGHLY, EXACTLY = 0.12, 0.05
# In margins: a hand that has covered less along an axis has not shown how that axis moves it.
LEAST_MOTION = 0.2
# A delta asks for this share of the distance that is left. More would overshoot on an arm that lags.
RESPONSE = 0.25
# The arm is blocked when this many measurements in a row bring it no nearer by this many margins.
PATIENCE, LEAST_PROGRESS = 15, 0.02
# Where a hand starts each new attempt. On the demo policy, a higher start rescued the most.
HAND_OFFSETS = np.array([(0, 0, 1), (-1, 0, 0), (1, 0, 0), (0, 1, 0), (0, -1, 0)])


class Blocked(NoRetry):
    """The arm has stopped getting nearer."""


class WayBack:
    """The path of one episode up to an alarm, and the commands that retrace it.

    Args:
        trail: It must have a leg. It goes on measuring the arm, but the path is fixed now.
        margin: As for `Retry`.

    Attributes:
        path: The position before each action and after the last, shape (steps + 1, axes).
        index: The point of the path that the arm has got back to.

    Raises:
        NoRetry: If the arm has not moved, or it is not known how to move it.
    """

    def __init__(self, trail: Trail, margin: float | None) -> None:
        self._trail = trail
        steps = trail.policy_steps()
        self._fastest = np.abs(steps).max(axis=0, initial=0)
        self._top_speed = np.linalg.norm(steps, axis=1).max(initial=0)
        covered = np.ptp([trail.legs[0].start] + [leg.end for leg in trail.legs], axis=0)
        if trail.has_targets:
            # A target can jump further in one step than the arm ever went.
            measured = [np.abs(leg.end - leg.start) / len(leg.actions) for leg in trail.legs if leg.by_policy]
            self._fastest = np.minimum(self._fastest, np.max(measured, axis=0, initial=0) if measured else 0)
            self._margin = np.full(len(covered), margin) if margin else TARGET_MARGIN * covered
            self._steered = self._fastest > 0
        else:
            self._margin = np.full(3, margin or HAND_MARGIN)
            self._steered = (covered > LEAST_MOTION * self._margin) & (self._fastest > 0)
        if not self._steered.any():
            raise NoRetry("no retry, as the arm has not moved")
        self._gain = 1.0 if trail.has_targets else trail.gain(self._steered)
        # How far a joint may be from its target. One jump of the policy's must not widen that.
        brisk_step = np.quantile(np.abs(steps).max(axis=1), 0.9)
        self._largest_lag = max(TARGET_MARGIN * covered.max(), 2 * brisk_step)
        slack = self._largest_lag if trail.has_targets else self._margin.max()
        if trail.largest_unexplained_move(self._gain) > slack:
            raise NoRetry("no retry, as something else has moved the arm")
        self.path = trail.path(self._gain)
        self.index = len(self.path) - 1
        self.aim_at(self.index)

    def distance(self, difference: Array) -> Array:
        """The length in margins of each difference between positions, shape (..., axes)."""
        return np.linalg.norm(difference[..., self._steered] / self._margin[self._steered], axis=-1)

    def aim_at(self, index: int, tolerance: float = ROUGHLY) -> None:
        """Head for the path's point `index`, which the arm has not got back past."""
        self._goal_index, self._goal, self._tolerance = index, self.path[index], tolerance
        self._nearest, self._stalled = math.inf, 0

    def aim_part_way(self, share: float) -> None:
        """Head for the latest point that is `share` as far from here as the furthest is."""
        distances = self.distance(self.path[: self.index + 1] - self.path[self.index])
        self.aim_at(int(np.flatnonzero(distances >= min(share, 1) * distances.max())[-1]))

    def aim_beside_start(self, variation: int) -> None:
        """Head for a place near the path's start, and another for each `variation` from 0 on."""
        self.aim_at(0)
        if self._trail.has_targets:
            direction = np.random.default_rng(variation).normal(size=len(self._goal))
            goal = self._goal + OFFSET * self._margin * direction / np.linalg.norm(direction)
            # Past the range that it has covered, a joint might meet its limit.
            self._goal = goal.clip(self.path.min(axis=0), self.path.max(axis=0))
        else:
            self._goal = self._goal + OFFSET * self._margin * HAND_OFFSETS[variation % len(HAND_OFFSETS)]

    def command(self, hold: Array) -> Command | None:
        """The next move towards the goal, or None once the arm is there.

        Args:
            hold: The action that changes nothing, shape (dof,).

        Raises:
            NoRetry: If the arm has left its path or is blocked.
        """
        trail, measured = self._trail, self._trail.position
        assert measured is not None
        # Targets are moved along the path, and the arm follows them. Deltas start from where the hand is.
        here = hold[trail.axes] if trail.has_targets else measured
        if not trail.has_targets and self._distance_from_path(measured) > 1:
            raise NoRetry("the retry stopped, as the arm left its path")
        aim = self._next_point(here)
        left = float(self.distance(aim - here))
        self._check_progress(left)
        if np.abs(measured - here)[self._steered].max() > self._largest_lag:
            return Command()
        if aim is self._goal and left < self._tolerance:
            return None
        return self._move(np.where(self._steered, aim - here, 0))

    def _next_point(self, here: Array) -> Array:
        """The point before the earliest that is close by, which skips every loop that the policy made."""
        distances = self.distance(self.path[self._goal_index : self.index + 1] - here)
        close_by = self._goal_index + np.flatnonzero(distances < SHORTCUT)
        if len(close_by) and close_by[0] < self.index:
            self.index, self._nearest = int(close_by[0]), math.inf
        return self._goal if self.index == self._goal_index else self.path[self.index - 1]

    def _check_progress(self, left: float) -> None:
        self._stalled += 1
        if left < self._nearest - LEAST_PROGRESS:
            self._nearest, self._stalled = left, 0
        if self._stalled >= PATIENCE:
            raise Blocked("the retry stopped, as the arm is blocked")

    def _move(self, error: Array) -> Command:
        """A move straight along `error`, shape (axes,), at most as fast as the policy's fastest."""
        trail, whole_way = self._trail, error / self._gain
        steps = max(
            1 if trail.has_targets else 1 / RESPONSE,
            np.linalg.norm(whole_way) / self._top_speed,
            *np.abs(whole_way[self._steered]) / self._fastest[self._steered],
        )
        action = np.zeros(trail.space.dof)
        action[trail.axes] = whole_way / steps
        return Command(motion=action[trail.space.motion_axes], steps=int(steps))

    def _distance_from_path(self, position: Array) -> float:
        """From the nearest of the straight pieces between the path's points, for a hand."""
        starts, pieces = self.path[:-1], np.diff(self.path, axis=0)
        lengths = (pieces**2).sum(axis=1)
        along = ((position - starts) * pieces).sum(axis=1) / np.where(lengths > 0, lengths, 1)
        nearest = starts + along.clip(0, 1)[:, None] * pieces
        return float(np.linalg.norm((position - nearest) / self._margin, axis=1).min())
