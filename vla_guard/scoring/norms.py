"""What is usual in a policy's successes. Evidence is measured against it, and so has no units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import MAX_DOF, ActionSpace
from vla_guard.core.step import TARGET, Trajectory
from vla_guard.scoring.scorer import positive
from vla_guard.scoring.signs import Jaws, Servos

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


def commands_places(space: ActionSpace) -> bool:
    """Whether an action says where the arm is to be, on every travel axis."""
    return space.absolute and set(travel_axes(space)) <= set(space.target_axes)


class Batch(NamedTuple):
    """Episodes side by side, each padded with its last step. The last two axes are (episodes, steps).

    Attributes:
        moves: The delta actions on the travel axes.
        grips: For each gripper, from 0 (open) to 1 (closed).
        places: Where the arm is: the measured state, or else the sum of the moves.
        empty: Whether a gripper is shut on nothing.
        openings: For each measured jaw, from 0 (shut) to 1 (open).
        jam: The sign of that name. Zero if the joints are not measured.
        entropy: The mean over the action's axes. Zero if not recorded.
        lengths: Of the episodes, shape (episodes,).
    """

    moves: Array
    grips: Array
    places: Array
    empty: Array
    openings: Array
    jam: Array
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
        state_axes: The columns of `state` that say where the arm is, or None for all.
        jaws: Where the grippers' openings are measured, if they are.
        servos: How the joints follow their targets, if that is measured.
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
    state_axes: list[int] | None = None
    jaws: Jaws | None = None
    servos: Servos | None = None

    def __post_init__(self) -> None:
        axes = [*self.travel_axes, *self.gripper_axes]
        if not 1 <= self.dof <= MAX_DOF or not all(
            type(axis) is int and 0 <= axis < self.dof for axis in axes
        ):
            raise InputError(f"The axes {axes} are not those of an action with {self.dof}.")
        if self.jaws and len(self.jaws.columns) != len(self.gripper_axes):
            raise InputError("jaws must describe each gripper.")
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
    def from_settings(cls, settings: Mapping[str, Any]) -> "Norms":
        """The inverse of `dataclasses.asdict`."""
        fields = dict(settings)
        for name, part in (("jaws", Jaws), ("servos", Servos)):
            fields[name] = fields.get(name) and part(**fields[name])
        if fields.get("state") == TARGET:
            # Format 2 left this unsaid.
            fields["state_axes"] = fields["travel_axes"]
        return cls(**fields)

    @classmethod
    def of(cls, successes: Sequence[Trajectory], space: ActionSpace, state: str | None) -> "Norms":
        """The norms of `successes`, with gripper widths and entropies if all of them have those.

        Args:
            state: The signal that says where the arm is. If it is the space's `feedback`, it also
                measures the jaws, and how the joints follow their targets.
        """
        axes = travel_axes(space)
        is_feedback = state is not None and state == space.feedback
        state_axes = axes if is_feedback or state == TARGET else None
        lengths = np.array([len(success) for success in successes])
        actions = np.concatenate([success.actions for success in successes]).T
        moves = actions[axes]
        # The step from one episode's end to the next one's start is no step.
        within = np.ones(lengths.sum() - 1, dtype=bool)
        within[lengths.cumsum()[:-1] - 1] = False
        command = speed = _mean_size(magnitude(moves))
        if state:
            places = np.concatenate([success.signals[state] for success in successes]).T
            speed = _mean_size(magnitude(np.diff(places if state_axes is None else places[axes]))[within])
        entropies = [success.entropy for success in successes if success.entropy is not None]
        grip_ranges = [_grip_range(actions[axis]) for axis in space.gripper_axes]
        steps = float(np.median(lengths))
        joints = [axis for axis in axes if axis in space.target_axes]
        jaws = _jaws_from_feedback(space, grip_ranges) if is_feedback else None
        return cls(
            dof=space.dof,
            travel_axes=axes,
            gripper_axes=list(space.gripper_axes),
            grip_ranges=grip_ranges,
            state=state,
            steps=steps,
            command=command,
            change=_mean_size(magnitude(np.diff(moves))[within]),
            speed=speed,
            empty_widths=_empty_widths(successes),
            entropy=_mean_size(np.concatenate(entropies)) if len(entropies) == len(successes) else None,
            state_axes=state_axes,
            jaws=jaws or _jaws_from_widths(successes, space),
            servos=Servos.of(successes, space, joints, steps) if is_feedback and joints else None,
        )

    def batch(self, trajectories: Sequence[Trajectory]) -> Batch:
        """The episodes side by side, with what these norms read of them."""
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
            places = side_by_side(states, slice(None) if self.state_axes is None else self.state_axes)
        else:
            places = moves.cumsum(axis=-1)
        empty = entropy = jam = np.zeros(rows.shape)
        openings = np.zeros((0, *rows.shape))
        if self.jaws:
            openings = side_by_side(
                [self.jaws.openings(each.signals[self.jaws.signal]) for each in trajectories]
            )
        if self.servos:
            jam = np.concatenate([self.servos.jam(trajectory) for trajectory in trajectories])[rows]
        if self.empty_widths:
            widths = side_by_side([trajectory.signals[WIDTH] for trajectory in trajectories])
            empty = (widths < np.reshape(self.empty_widths, (-1, 1, 1))).any(axis=0).astype(float)
        if self.entropy:
            tables = [trajectory.entropy for trajectory in trajectories if trajectory.entropy is not None]
            entropy = np.concatenate(tables).mean(axis=1)[rows]
        return Batch(moves, grips, places, empty, openings, jam, entropy, lengths)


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


def _jaws_from_feedback(space: ActionSpace, grip_ranges: list[list[float]]) -> Jaws | None:
    """Feedback is in the commands' units, so a jaw reads what it is told unless something stops it."""
    if not space.feedback or not space.grippers or space.relative_grippers:
        return None
    opened, shut = np.array(
        [jaw.command(np.array(ends)) for jaw, ends in zip(space.grippers.values(), grip_ranges)]
    ).T
    return Jaws(space.feedback, list(space.gripper_axes), shut.tolist(), opened.tolist())


def _jaws_from_widths(successes: Sequence[Trajectory], space: ActionSpace) -> Jaws | None:
    if not all(WIDTH in success.signals for success in successes):
        return None
    widest = np.max([success.signals[WIDTH].max(axis=0) for success in successes], axis=0)
    if len(widest) != len(space.grippers) or widest.min() < 1e-9:
        return None
    return Jaws(WIDTH, list(range(len(widest))), [0.0] * len(widest), widest.tolist())


def _empty_widths(successes: Sequence[Trajectory]) -> list[float]:
    if not all(WIDTH in success.signals for success in successes):
        return []
    narrowest = np.array([success.signals[WIDTH].min(axis=0) for success in successes])
    widest = np.max([success.signals[WIDTH].max(axis=0) for success in successes], axis=0)
    limits = EMPTY_SHARE * widest
    # Where most successes shut a gripper, to rest or to push, only the grasp signs can tell a miss.
    is_habit = (narrowest < limits).mean(axis=0) > 0.5
    return np.where(is_habit, -np.abs(widest) - 1, limits).tolist()
