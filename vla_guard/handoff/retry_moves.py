"""The moves of one retry: see to the gripper, finish a grasp that was given up, and back off."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.handoff.retry_path import EXACTLY, Blocked, WayBack
from vla_guard.handoff.retry_trail import NoRetry, Trail
from vla_guard.supervisor import Command, Request, Situation

# Fingers are at rest once their gap changes by less than this share of `empty_width` in a step.
AT_REST = 0.15
# The least and the most measurements to wait for them.
LEAST_WAIT, MOST_WAIT = 3, 30
# An arm that may hold something goes this share of the way back at first, and as much more each time.
CARRY_BACK = 0.25


class Grasp(NamedTuple):
    """Where on the path the policy gave up a grasp, and the command that had closed the gripper."""

    place: int
    command: float


class RetryMoves:
    """The retries of one episode.

    Args:
        situation: The episode's first.
        margin: As for `Retry`.
        empty_width: As for `Retry`.

    Attributes:
        measured_at: The step of the latest measurement.
    """

    def __init__(self, situation: Situation, margin: float | None, empty_width: float | None) -> None:
        space = situation.space
        self.measured_at = -1
        self._now = situation
        self._trail = Trail(space)
        self._margin = margin
        # Only one gripper that keeps its command is ever opened or closed.
        is_simple = len(space.grippers) == 1 and not space.relative_grippers
        self._empty_width = empty_width if is_simple else None
        self._fresh_starts = self._carries = 0

    def measure(self, situation: Situation) -> None:
        """Take the measurement of a new step."""
        self._now, self.measured_at = situation, situation.step
        self._trail.extend(situation)

    def commands(self) -> Iterator[Command]:
        """One retry, as a command for each measurement from this one on.

        Raises:
            NoRetry: At any command, if the retry cannot go on.
        """
        if not self._trail.legs:
            signal = self._trail.signal
            cause = f"{signal} is not measured" if self._trail.position is None else "the arm has not moved"
            raise NoRetry(f"no retry, as {cause}")
        way = WayBack(self._trail, self._margin)
        grasp = self._given_up_grasp(way)
        yield Command(Request.RETRY)

        yield from self._open_if_empty()
        if grasp and not self._is_closed():
            yield from self._finish(grasp, way)
        if self._may_hold():
            # Lifting what it holds, or retreating with it, is enough to change what the policy sees.
            self._carries += 1
            way.aim_part_way(CARRY_BACK * self._carries)
            yield from self._follow(way)
            # What the fingers had only pinched has slipped out by now.
            yield from self._open_if_empty()
        if not self._may_hold():
            way.aim_beside_start(self._fresh_starts)
            self._fresh_starts += 1
            yield from self._follow(way)
        yield Command(Request.HAND_BACK)

    def _follow(self, way: WayBack) -> Iterator[Command]:
        while command := way.command(self._hold()):
            yield command

    def _given_up_grasp(self, way: WayBack) -> Grasp | None:
        """The attempt's first grasp, if the policy opened again before it had carried anything away."""
        if self._empty_width is None or self._gap() is None:
            return None
        space, by_policy = self._now.space, self._trail.by_policy()
        grips = self._trail.actions()[:, space.gripper_axes[0]]
        closed = next(iter(space.grippers.values())).standardise(grips) > 0
        # The attempt is the last unbroken run of the policy's steps.
        attempt_start = np.flatnonzero(np.diff(by_policy.astype(int), prepend=0) == 1)[-1]
        changes = attempt_start + 1 + np.flatnonzero(np.diff(closed[attempt_start:]))
        changes = changes[1:] if closed[attempt_start] else changes
        if len(changes) < 2:
            return None
        closing, opening = changes[:2]
        if way.distance(way.path[closing : opening + 1] - way.path[closing]).max() > 1:
            return None
        return Grasp(int(opening), float(grips[opening - 1]))

    def _finish(self, grasp: Grasp, way: WayBack) -> Iterator[Command]:
        """Close the gripper where the policy did, and this time wait for the fingers to meet something."""
        yield from self._wait_for_fingers()
        way.aim_at(grasp.place, EXACTLY)
        try:
            yield from self._follow(way)
        except Blocked:
            return
        yield Command(grip=grasp.command)
        yield from self._open_if_empty()

    def _open_if_empty(self) -> Iterator[Command]:
        """Put a closed gripper back as it was at the episode's start, if it is measured to be empty."""
        if not self._is_closed():
            return
        yield from self._wait_for_fingers()
        if self._is_closed() and self._is_empty():
            yield Command(grip=float(self._trail.legs[0].actions[0, self._now.space.gripper_axes[0]]))

    def _wait_for_fingers(self) -> Iterator[Command]:
        if self._empty_width is None:
            return
        before = math.inf
        for waited in range(MOST_WAIT):
            gap = self._gap()
            if gap is None or (waited >= LEAST_WAIT and abs(gap - before) < AT_REST * self._empty_width):
                return
            before = gap
            yield Command()

    def _is_closed(self) -> bool:
        """Whether any gripper may be closed. A relative gripper's last command does not say."""
        space = self._now.space
        return bool(space.relative_grippers) or any(space.closed(self._hold()).values())

    def _may_hold(self) -> bool:
        return self._is_closed() and not self._is_empty()

    def _is_empty(self) -> bool:
        gap = self._gap()
        return gap is not None and self._empty_width is not None and gap <= self._empty_width

    def _gap(self) -> float | None:
        """How far the one gripper is from shut, by `gripper_width` or else by the space's feedback."""
        space, signals = self._now.space, self._now.signals
        if self._empty_width is None:
            return None
        if len(signals.get("gripper_width", ())) == 1:
            gap = signals["gripper_width"][0]
        elif len(signals.get(space.feedback or "", ())) == space.dof:
            (gripper,) = space.grippers.values()
            gap = signals[str(space.feedback)][space.gripper_axes[0]] - gripper.closed
        else:
            return None
        return abs(float(gap)) if math.isfinite(gap) else None

    def _hold(self) -> Array:
        if self._trail.position is None:
            raise NoRetry(f"the retry stopped, as {self._trail.signal} is no longer measured")
        if not self._trail.legs:
            raise NoRetry("the retry stopped, as something else may have moved the arm")
        if self._now.hold is None:
            raise NoRetry("the retry stopped, as nothing is known to hold the arm")
        return self._now.hold
