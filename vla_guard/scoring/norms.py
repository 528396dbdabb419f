"""What is usual in a policy's successes. Evidence is measured against it, and so has no units."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import MAX_DOF, ActionSpace
from vla_guard.core.step import TARGET, Trajectory
from vla_guard.scoring.scorer import positive

WIDTH = "gripper_width"
# Fingers closer than this share of their opening hold nothing. On a Panda it is 2.8 mm: a bowl's rim is 4.
EMPTY_SHARE = 0.035
# Of a travel of 2. Less is a gripper that stays put, and its noise must not be magnified.
SMALLEST_GRIP_RANGE = 0.3
ROTATION_NAMES = ("roll", "pitch", "yaw", "rx", "ry", "rz", "qw", "qx", "qy", "qz", "wx", "wy", "wz")


def travel_axes(space: ActionSpace) -> list[int]:
    """The motion axes, without a hand's rotations, which are in other units and add mostly noise.

    "left_roll" is a rotation only beside a "left_x". A joint named "wrist_roll" moves the arm as any other.
    """
    names = [name.lower() for name in space.names]

    def is_rotation(name: str) -> bool:
        hands = (name.removesuffix(ending) for ending in ROTATION_NAMES if name.endswith(ending))
        return any(f"{hand}x" in names for hand in hands)

    return [axis for axis in space.motion_axes if not is_rotation(names[axis])]


class Batch(NamedTuple):
    """Episodes side by side, each padded with its last step. The last two axes are (episodes, steps).

    Attributes:
        moves: The commands on the travel axes.
        grips: For each gripper, from 0 (open) to 1 (closed).
        places: Where the arm is: the measured state, or else the sum of the moves.
        empty: Whether a gripper is shut on nothing.
        entropy: The mean over the action's axes. Zero if not recorded.
        lengths: Of the episodes, shape (episodes,).
    """

    moves: Array
    grips: Array
    places: Array
    empty: Array
    entropy: Array
    lengths: Array

    @property
    def played(self) -> Array:
        """False in the padding, shape (episodes, steps)."""
        return np.arange(self.moves.shape[-1]) < self.lengths[:, None]


@dataclass(frozen=True)
class Norms:
    """How to read a step, and what the successes' steps are like.

    Attributes:
        dof: The number of axes in an action.
        travel_axes: Those that carry the arm from place to place.
        gripper_axes: Those that work a gripper.
        grip_ranges: For each gripper, its most open and most closed command, on the scale from -1 to 1.
        state: The signal that says where the arm is, or None to add up the commands.
        steps: The median length of a success.
        command: The mean size of a move.
        change: The mean difference between one move and the next.
        speed: The mean distance that the state covers in a step.
        empty_widths: For each measured gripper, the width under which it is shut on nothing.
        entropy: The mean entropy of an axis in nats, or None if there are no entropies.
    """

    dof: int
    travel_axes: list[int]
    gripper_axes: list[int]
    grip_ranges: list[list[float]]
    state: str | None = None
    steps: float = 1.0
    command: float = 1.0
    change: float = 1.0
    speed: float = 1.0
    empty_widths: list[float] = field(default_factory=list)
    entropy: float | None = None

    def __post_init__(self) -> None:
        axes = [*self.travel_axes, *self.gripper_axes]
        if not 1 <= self.dof <= MAX_DOF or not all(
            type(axis) is int and 0 <= axis < self.dof for axis in axes
        ):
            raise InputError(f"The axes {axes} are not those of an action with {self.dof}.")
        if len(self.grip_ranges) != len(self.gripper_axes):
            raise InputError("grip_ranges must hold a range for each gripper.")
        for opened, closed in self.grip_ranges:
            positive("A gripper's range", closed - opened)
        if not np.isfinite(self.empty_widths).all():
            raise InputError(f"empty_widths must be numbers, not {self.empty_widths}.")
        for name in ("steps", "command", "change", "speed"):
            positive(name, getattr(self, name))
        if self.entropy is not None:
            positive("entropy", self.entropy)

    @classmethod
    def of(cls, successes: Sequence[Trajectory], space: ActionSpace, state: str | None) -> "Norms":
        """The norms of `successes`, with gripper widths and entropies if all of them have those."""
        axes = travel_axes(space)
        lengths = np.array([len(success) for success in successes])
        actions = np.concatenate([success.actions for success in successes]).T
        moves = actions[axes]
        # The step from one episode's end to the next one's start is no step.
        within = np.ones(lengths.sum() - 1, dtype=bool)
        within[lengths.cumsum()[:-1] - 1] = False
        command = speed = _mean_size(magnitude(moves))
        if state:
            places = np.concatenate([success.signals[state] for success in successes]).T
            speed = _mean_size(magnitude(np.diff(places[axes] if state == TARGET else places))[within])
        entropies = [success.entropy for success in successes if success.entropy is not None]
        return cls(
            dof=space.dof,
            travel_axes=axes,
            gripper_axes=list(space.gripper_axes),
            grip_ranges=[_grip_range(actions[axis]) for axis in space.gripper_axes],
            state=state,
            steps=float(np.median(lengths)),
            command=command,
            change=_mean_size(magnitude(np.diff(moves))[within]),
            speed=speed,
            empty_widths=_empty_widths(successes),
            entropy=_mean_size(np.concatenate(entropies)) if len(entropies) == len(successes) else None,
        )

    def batch(self, trajectories: Sequence[Trajectory]) -> Batch:
        """The episodes as this reads them."""
        lengths = np.array([len(trajectory) for trajectory in trajectories])
        starts = lengths.cumsum() - lengths
        rows = starts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)

        def side_by_side(tables: list[Array], columns: list[int] | slice = slice(None)) -> Array:
            return np.concatenate(tables).T[columns].take(rows, axis=1)

        actions = [trajectory.actions for trajectory in trajectories]
        moves = side_by_side(actions, self.travel_axes)
        opened, closed = np.reshape(self.grip_ranges, (-1, 2)).T[..., None, None]
        grips = ((side_by_side(actions, self.gripper_axes) - opened) / (closed - opened)).clip(0, 1)
        if self.state:
            states = [trajectory.signals[self.state] for trajectory in trajectories]
            places = side_by_side(states, self.travel_axes if self.state == TARGET else slice(None))
        else:
            places = moves.cumsum(axis=-1)
        empty = entropy = np.zeros(rows.shape)
        if self.empty_widths:
            widths = side_by_side([trajectory.signals[WIDTH] for trajectory in trajectories])
            empty = (widths < np.reshape(self.empty_widths, (-1, 1, 1))).any(axis=0).astype(float)
        if self.entropy:
            tables = [trajectory.entropy for trajectory in trajectories if trajectory.entropy is not None]
            entropy = np.concatenate(tables).mean(axis=1)[rows]
        return Batch(moves, grips, places, empty, entropy, lengths)


def magnitude(vectors: Array) -> Array:
    """The length of each vector along the first axis."""
    return np.sqrt(np.einsum("i...,i...->...", vectors, vectors))


def _mean_size(sizes: Array) -> float:
    """Where nothing ever moves, any unit will do."""
    mean = float(sizes.mean()) if sizes.size else 0.0
    return mean if mean > 1e-9 else 1.0


def _grip_range(commands: Array) -> list[float]:
    """A real gripper is often worked over only a part of its travel."""
    opened, closed = np.quantile(commands, [0.02, 0.98]).tolist()
    return [opened, closed] if closed - opened > SMALLEST_GRIP_RANGE else [-1.0, 1.0]


def _empty_widths(successes: Sequence[Trajectory]) -> list[float]:
    if not all(WIDTH in success.signals for success in successes):
        return []
    narrowest = np.array([success.signals[WIDTH].min(axis=0) for success in successes])
    widest = np.max([success.signals[WIDTH].max(axis=0) for success in successes], axis=0)
    limits = EMPTY_SHARE * widest
    # A gripper that most successes shut, to push with it or to pinch cloth, is never judged empty.
    is_habit = (narrowest < limits).mean(axis=0) > 0.5
    return np.where(is_habit, -np.abs(widest) - 1, limits).tolist()
