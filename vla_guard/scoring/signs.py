"""Signs: single measurements that raise the alarm alone, once they pass anything that successes did.

T is the median length of a success, and mean(x, m) is a running mean of x that forgets in m * T steps.
A jaw's opening runs from 0 (shut) to 1 (open). A jaw *grips* while it stays wider than it is told to be.

    expected     the opening that the jaw should have because of an object, or 0:
                   after it has gripped, and until it is told to open: its opening in that grip
                   before its first grip: what the nearest successes hold here, or have held by now
                   otherwise: what the nearest successes hold here
    shortfall    max(0.75 * expected - max(measured opening, commanded opening) - 0.03, 0) / (0.75 * expected)
    empty_hold   mean(shortfall, 0.025)
    empty_carry  mean(shortfall * the arm's speed over its usual speed, 0.025)
    jam          the largest, over joints, of |mean(target - measured - lag * velocity, 0.015)| / unit

The two grasp signs differ for a policy whose successes sometimes miss and grasp again on the spot. Those
are empty for a while too, but they never carry nothing away.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import TARGET, Signals, Trajectory, Vector
from vla_guard.scoring.scorer import positive
from vla_guard.scoring.smoothing import newest_share, running_mean

GRASP_SIGNS, JAM = ("empty_hold", "empty_carry"), "jam"
SIGNS = (*GRASP_SIGNS, JAM)
# As shares of T.
GRASP_MEMORY, JAM_MEMORY = 0.025, 0.015
# Two openings that are closer than this are the same, to a cheap servo.
JAW_TOLERANCE = 0.03
# Objects differ, and soft ones give. Down to this share of the expected opening, a jaw is not empty.
NARROWEST_SHARE = 0.75
# A jaw that is told to close, and stays this much wider, has something in it.
GRIP_GAP = 0.1
# A gripping jaw is within this share of its recent mean, where a closing one is not.
STEADY = 0.1
# A joint's unit of error is at least this share of the arm's spread.
SMALLEST_UNIT = 0.02


@dataclass(frozen=True)
class Jaws:
    """Where each gripper's opening is measured. Each list has an entry for each gripper.

    Attributes:
        signal: The signal's name.
        columns: The places in that signal.
        shut: The reading of a jaw that is shut on nothing.
        opened: The reading of an open jaw.
    """

    signal: str
    columns: list[int]
    shut: list[float]
    opened: list[float]

    def __post_init__(self) -> None:
        if not len(self.columns) == len(self.shut) == len(self.opened):
            raise InputError("The jaws need a column, a shut reading and an open reading for each gripper.")
        for shut, opened in zip(self.shut, self.opened):
            positive("A jaw's travel", abs(opened - shut))

    def openings(self, readings: Array) -> Array:
        """From the signal's rows, shape (steps, size), the openings, shape (steps, grippers)."""
        return (readings[:, self.columns] - self.shut) / np.subtract(self.opened, self.shut)


@dataclass(frozen=True)
class Servos:
    """How closely the joints of successes follow their targets. Each list has an entry for each joint.

    Attributes:
        signal: The name of the signal that measures the joints.
        names: The joints' names.
        axes: Their places in an action, and in that signal.
        lags: How many steps a moving joint trails its target by.
        units: The error that is left, beyond the lag, at the worst moment of a typical success.
        memory: Of the errors' running mean, in steps.
    """

    signal: str
    names: list[str]
    axes: list[int]
    lags: list[float]
    units: list[float]
    memory: float

    def __post_init__(self) -> None:
        sizes = {len(each) for each in (self.names, self.axes, self.lags, self.units)}
        if len(sizes) > 1 or not self.axes or not np.isfinite(self.lags).all():
            raise InputError("The servos need a name, an axis, a finite lag and a unit for each joint.")
        for value in (*self.units, self.memory):
            positive("A servo's unit or memory", value)

    @classmethod
    def of(
        cls, successes: Sequence[Trajectory], space: ActionSpace, axes: list[int], steps: float
    ) -> "Servos":
        """Fit each joint's lag by least squares. `space` must name its feedback, and `steps` is T."""
        signal, memory = str(space.feedback), JAM_MEMORY * steps
        motions = [_gaps_and_velocities(success, signal, axes, memory) for success in successes]
        gaps, velocities = np.concatenate(motions, axis=-1)
        lags = (gaps * velocities).sum(axis=1) / np.maximum((velocities**2).sum(axis=1), 1e-30)
        worst_errors = [np.abs(gap - lags[:, None] * velocity).max(axis=1) for gap, velocity in motions]
        places = np.concatenate([success.signals[signal][:, axes] for success in successes])
        smallest = SMALLEST_UNIT * np.sqrt(places.var(axis=0).sum()) + 1e-9
        units = np.maximum(np.median(worst_errors, axis=0), smallest)
        return cls(signal, [space.names[axis] for axis in axes], axes, lags.tolist(), units.tolist(), memory)

    def jam(self, trajectory: Trajectory) -> Array:
        """The sign at every step, shape (steps,)."""
        gaps, velocities = _gaps_and_velocities(trajectory, self.signal, self.axes, self.memory)
        return (np.abs(gaps.T - self.lags * velocities.T) / self.units).max(axis=1)


def held_openings(openings: Array, grips: Array) -> Array:
    """What one jaw of a success holds at each step: the opening that an object stops it at, or 0.

    A closing jaw also trails its command for a moment, so each such stretch gets its narrowest opening.

    Args:
        openings: Measured, shape (steps,).
        grips: The commands, from 0 (open) to 1 (closed), shape (steps,).
    """
    is_stopped = (openings > 1 - grips + JAW_TOLERANCE) & (grips > 0.5)
    starts = np.flatnonzero(np.diff(is_stopped, prepend=not is_stopped[0]))
    narrowest = np.minimum.reduceat(openings, starts)
    return is_stopped * np.repeat(narrowest, np.diff(starts, append=len(openings)))


def grasp_signs(held: Array, openings: Array, grips: Array, speed: Array, steps: float) -> Array:
    """empty_hold and empty_carry for whole episodes, shape (2, episodes, steps).

    Args:
        held: As in `RouteMatch`, shape (2 * grippers, episodes, steps).
        openings: Measured, shape (grippers, episodes, steps).
        grips: The commands, from 0 (open) to 1 (closed), in the same shape.
        speed: Over the usual one, shape (episodes, steps).
        steps: T.
    """
    share, now = newest_share(GRASP_MEMORY * steps), np.arange(openings.shape[-1])
    commanded = 1 - grips

    def latest(is_so: Array) -> Array:
        """At each step, the latest step at which it was so, or -1."""
        return np.maximum.accumulate(np.where(is_so, now, -1), axis=-1)

    gap = np.where(commanded < 0.5, openings - commanded, 0)
    steps_stopped = now - latest(gap <= JAW_TOLERANCE)
    is_steady = np.abs(openings - running_mean(openings, share)) < STEADY * openings
    held_here, held_by_now = np.split(held, 2)
    is_object = (gap > GRIP_GAP) | ((held_here > GRIP_GAP) & (2 * openings > held_here))
    gripped_at = latest((steps_stopped > _steps_to_grip(steps)) & is_steady & is_object)
    grip_width = np.take_along_axis(openings, gripped_at, axis=-1)
    still_gripping = gripped_at > latest(commanded + JAW_TOLERANCE >= grip_width)
    expected = np.select([gripped_at < 0, still_gripping], [held_by_now, grip_width], held_here)

    least = NARROWEST_SHARE * expected
    missing = np.maximum(least - np.maximum(openings, commanded) - JAW_TOLERANCE, 0)
    shortfall = (missing / np.maximum(least, JAW_TOLERANCE)).max(axis=0)
    return running_mean(np.array([shortfall, shortfall * speed]), share)


class _Jaw:
    """One jaw in one episode. `steps` is T.

    Attributes:
        grip_width: Its opening in the present grip, or 0 if it has been told to open since.
    """

    def __init__(self, column: int, shut: float, opened: float, steps: float) -> None:
        self.grip_width = 0.0
        self._column, self._shut, self._travel = column, shut, opened - shut
        self._share, self._steps_to_grip = newest_share(GRASP_MEMORY * steps), _steps_to_grip(steps)
        self._has_gripped = False
        self._mean_opening, self._steps_stopped = 0.0, 0

    def shortfall(self, readings: Array, commanded: float, held_here: float, held_by_now: float) -> float:
        """Take in one more step."""
        opening = (readings.item(self._column) - self._shut) / self._travel
        self._mean_opening += self._share * (opening - self._mean_opening)
        gap = opening - commanded if commanded < 0.5 else 0.0
        self._steps_stopped = self._steps_stopped + 1 if gap > JAW_TOLERANCE else 0
        is_steady = abs(opening - self._mean_opening) < STEADY * opening
        # A light grip leaves hardly a gap, so it counts only where successes hold something.
        is_object = gap > GRIP_GAP or GRIP_GAP < held_here < 2 * opening
        if self._steps_stopped > self._steps_to_grip and is_steady and is_object:
            self.grip_width, self._has_gripped = opening, True
        elif commanded + JAW_TOLERANCE >= self.grip_width:
            self.grip_width = 0.0
        expected = self.grip_width or (held_here if self._has_gripped else held_by_now)
        least = NARROWEST_SHARE * expected
        missing = least - max(opening, commanded) - JAW_TOLERANCE
        return missing / max(least, JAW_TOLERANCE) if missing > 0 else 0.0


class GraspTracker:
    """Gives, one step at a time, what `grasp_signs` gives for whole episodes. `steps` is T.

    Attributes:
        empty_since: The step at which a jaw last became empty where it should not be.
        dropped: Whether that jaw had been gripping.
    """

    def __init__(self, jaws: Jaws, steps: float) -> None:
        self.empty_hold = self.empty_carry = 0.0
        self.empty_since, self.dropped = 0, False
        self._signal = jaws.signal
        self._jaws = [_Jaw(*scale, steps) for scale in zip(jaws.columns, jaws.shut, jaws.opened)]
        self._share = newest_share(GRASP_MEMORY * steps)
        self._shortfall = 0.0

    def advance(self, step: int, held: Vector, grips: Vector, speed: float, signals: Signals) -> None:
        """Take in the step with the number `step`. The other arguments are as for `grasp_signs`."""
        worst = 0.0
        for index, jaw in enumerate(self._jaws):
            held_by_now = held[len(grips) + index]
            shortfall = jaw.shortfall(signals[self._signal], 1 - grips[index], held[index], held_by_now)
            if shortfall > worst:
                worst = shortfall
                if not self._shortfall:
                    self.empty_since, self.dropped = step, jaw.grip_width > 0
        self._shortfall = worst
        self.empty_hold += self._share * (worst - self.empty_hold)
        self.empty_carry += self._share * (worst * speed - self.empty_carry)


class JamTracker:
    """Gives, one step at a time, what `Servos.jam` gives for a whole episode."""

    def __init__(self, servos: Servos) -> None:
        self.jam = 0.0
        self._servos = servos
        self._share = newest_share(servos.memory)
        self._before: Vector = []
        self._errors = [0.0] * len(servos.axes)

    def advance(self, signals: Signals) -> None:
        """Take in one more step."""
        servos = self._servos
        targets, measured = signals[TARGET].tolist(), signals[servos.signal].tolist()
        before = self._before or measured
        for joint, (axis, lag, unit) in enumerate(zip(servos.axes, servos.lags, servos.units)):
            error = targets[axis] - measured[axis] - lag * (measured[axis] - before[axis])
            self._errors[joint] += self._share * (error / unit - self._errors[joint])
        self._before = measured
        self.jam = max(map(abs, self._errors))

    def worst_joint(self) -> str:
        """The name of the joint that is furthest from its target."""
        return self._servos.names[int(np.abs(self._errors).argmax())]


def _steps_to_grip(steps: float) -> float:
    """How long a jaw must be stopped to count as gripping. One that only starts to close is stopped too."""
    return max(2 * GRASP_MEMORY * steps, 3)


def _gaps_and_velocities(trajectory: Trajectory, signal: str, axes: list[int], memory: float) -> Array:
    """Running means of target - measured and of the measured velocity, shape (2, joints, steps)."""
    measured = trajectory.signals[signal][:, axes].T
    gaps = trajectory.signals[TARGET][:, axes].T - measured
    velocities = np.diff(measured, prepend=measured[:, :1])
    return running_mean(np.array([gaps, velocities]), newest_share(memory))
