"""Whether live actions are in the same units as the calibration's.

In other units most successes would alarm, each for a reason that is not true.
These checks name the real cause, and look only for what no success ever did.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from vla_guard.core.actions import CLOSED, OPEN, Array
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import ARM_STATE, Signals, Vector

# How far beyond calibration's extremes a size must be. Mixed-up units differ by 10 times or more.
TOO_LARGE, TOO_SMALL = 5.0, 3.0
# A frozen policy repeats a few tiny commands, so only this many different ones show the scale of motion.
OPENING_COMMANDS = 20
# On the standard scale, where open to closed is 2: how far a gripper may be from where it has been.
GRIP_MARGIN = 0.8
# A gripper that has been told to open for so many steps is at least this share of its widest.
STEPS_TO_OPEN, WHEN_OPEN = 15, 0.6

_CONVERT = "convert the actions, or calibrate on them"


@dataclass(frozen=True)
class ActionProfile:
    """The extremes of the calibration episodes, in the user's units unless said otherwise.

    Attributes:
        largest_motion: The largest command on any motion axis.
        least_opening: The smallest, over episodes, of the largest of the first 20 different commands.
        first_grips: For each gripper, its lowest and highest first command on the standard scale.
        grips: The same over all steps.
        largest_state: For each signal of the arm's state, its largest value.
    """

    largest_motion: float
    least_opening: float
    first_grips: list[tuple[float, float]]
    grips: list[tuple[float, float]]
    largest_state: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, space: ActionSpace, episodes: Sequence[tuple[Array, Signals]]) -> "ActionProfile":
        """From each episode's actions, shape (steps, dof), and its signals."""
        motions = [actions[:, space.motion_axes] for actions, _ in episodes]
        openings = [opening for opening in map(_opening, motions) if opening is not None]
        grips = [space.standardise(actions)[:, space.gripper_axes] for actions, _ in episodes]
        largest_state: dict[str, float] = {}
        for _, signals in episodes:
            for name in signals.keys() & ARM_STATE:
                largest = float(np.nanmax(np.abs(signals[name]), initial=0))
                largest_state[name] = max(largest_state.get(name, 0.0), largest)
        return cls(
            largest_motion=max(float(np.abs(motion).max(initial=0)) for motion in motions),
            least_opening=min(openings, default=0.0),
            first_grips=_ranges(np.array([episode[0] for episode in grips])),
            grips=_ranges(np.concatenate(grips)),
            largest_state=dict(sorted(largest_state.items())),
        )

    def out_of_range(self, space: ActionSpace, action: Vector) -> str | None:
        """How `action` is far beyond anything in calibration, if it is."""
        for axis, name, (lowest, highest) in zip(space.gripper_axes, space.grippers, self.grips):
            # A gripper that calibration never saw close may still do so.
            lowest, highest = min(lowest, OPEN), max(highest, CLOSED)
            if not lowest - GRIP_MARGIN <= space.standard_grip(name, action[axis]) <= highest + GRIP_MARGIN:
                opened, closed = space.grippers[name]
                return (
                    f"the {name} command is {action[axis]:g}, unlike any in calibration, "
                    f"where {opened:g} is open and {closed:g} is closed; {_CONVERT}"
                )
        size = max([abs(action[axis]) for axis in space.motion_axes], default=0.0)
        if size > TOO_LARGE * self.largest_motion > 0:
            return (
                f"a motion command is {size:.3g} and calibration's largest was {self.largest_motion:.3g}, "
                f"so the units seem to differ; {_CONVERT}"
            )
        return None


class MismatchCheck:
    """Follows one episode, and says when it plainly does not fit `profile`.

    Args:
        signals: The signals that the guard reads. The units of others do not matter.
        from_start: False after a hand-back, when the steps to come are no episode's opening.
    """

    def __init__(self, profile: ActionProfile, signals: Collection[str], from_start: bool = True) -> None:
        self._profile = profile
        self._state_limits = {
            name: TOO_LARGE * largest
            for name, largest in profile.largest_state.items()
            if name in signals and largest
        }
        self._first_step = True
        # None once the gripper's width has been checked, or cannot be.
        self._steps_open: int | None = 0 if from_start and "gripper_width" in self._state_limits else None
        # None once a command has shown that the motion is large enough.
        self._small_commands: set[tuple[float, ...]] | None = set() if from_start else None

    def advance(self, space: ActionSpace, action: Vector, standard: Vector, signals: Signals) -> str | None:
        """The mismatch, if this step shows one. `standard` is `action` as the scores read it."""
        mismatch = self._profile.out_of_range(space, action) or self._check_opening(space, action)
        if self._first_step:
            self._first_step = False
            mismatch = mismatch or self._check_state(signals)
        return mismatch or self._check_width(space, standard, signals)

    def _check_opening(self, space: ActionSpace, action: Vector) -> str | None:
        """Whether an episode's first commands are all far smaller than calibration's."""
        if self._small_commands is None:
            return None
        profile = self._profile
        motion = [action[axis] for axis in space.motion_axes]
        size = max(map(abs, motion), default=0.0)
        if size * TOO_SMALL >= profile.least_opening:
            self._small_commands = None
            return None
        self._small_commands.add(tuple(motion))
        if len(self._small_commands) < OPENING_COMMANDS:
            return None
        self._small_commands = None
        return (
            f"the motion commands stay under {profile.least_opening / TOO_SMALL:.3g} where calibration's "
            f"reach {profile.largest_motion:.3g}, so the units seem to differ; {_CONVERT}"
        )

    def _check_width(self, space: ActionSpace, standard: Vector, signals: Signals) -> str | None:
        """One finger's travel, or the sum of two opposite joints, is often passed for the width."""
        if self._steps_open is None:
            return None
        width, widest = signals["gripper_width"].max(), self._profile.largest_state["gripper_width"]
        told_to_open = space.gripper_axes and all(standard[axis] < -0.9 for axis in space.gripper_axes)
        if not told_to_open or width >= WHEN_OPEN * widest:
            self._steps_open = None
            return None
        self._steps_open += 1
        if self._steps_open < STEPS_TO_OPEN:
            return None
        self._steps_open = None
        return (
            f"gripper_width is {width:.3g} for an open gripper, and reached {widest:.3g} in calibration; "
            "pass the whole gap between the fingers"
        )

    def _check_state(self, signals: Signals) -> str | None:
        for name, limit in self._state_limits.items():
            size = np.abs(signals[name]).max()
            if size > limit:
                return (
                    f"{name} is {size:.3g} and calibration's largest was {limit / TOO_LARGE:.3g}, "
                    "so the units seem to differ"
                )
        return None


def _opening(motion: Array) -> float | None:
    """The largest of an episode's first different commands, or None if it has too few."""
    different: set[tuple[float, ...]] = set()
    for step, command in enumerate(motion):
        different.add(tuple(command))
        if len(different) == OPENING_COMMANDS:
            return float(np.abs(motion[: step + 1]).max())
    return None


def _ranges(grips: Array) -> list[tuple[float, float]]:
    return list(zip(grips.min(axis=0).tolist(), grips.max(axis=0).tolist()))
