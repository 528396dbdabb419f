"""What an action means. No other code knows a convention."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import CLOSED, OPEN, Array, axis_names
from vla_guard.core.errors import InputError
from vla_guard.core.step import Vector, check_signal_name

MAX_DOF = 256

# "open", "close" or a command in the gripper's own units. With several grippers, such values by name.
Grip = float | str | Mapping[str, float | str]


class Gripper(NamedTuple):
    """The commands that open and close a gripper fully, in its own units."""

    open: float
    closed: float

    def standardise(self, command: Any) -> Any:
        """A command, or an array of them, on the standard scale from -1 (open) to +1 (closed)."""
        middle = (self.open + self.closed) / 2
        return (command - middle) / (self.closed - middle)

    def command(self, standard: Any) -> Any:
        """The inverse of `standardise`."""
        middle = (self.open + self.closed) / 2
        return middle + standard * (self.closed - middle)


class ActionSpace:
    """The axes of an action: which move the arm, which work a gripper, and how.

    Args:
        names: One for each axis, in the action's order.
        absolute: True if the motion axes are targets (joint angles or a pose). False if they are deltas
            or velocities, so that zero moves nothing.
        grippers: For each gripper's axis, the commands `(open, closed)`. Values between them are allowed.
        feedback: The signal that measures these axes, in the same order and units, such as "joints".
            A paused arm of targets is held at that measurement.
        moves: In an absolute space, the axes that are deltas or velocities, such as a base's wheels.
        relative_grippers: The grippers whose command is a change, so that zero keeps the grip. Their
            `(open, closed)` are the changes that open and close them fully, such as `(1, -1)`.
        binary_grippers: The grippers that the robot opens or closes fully, whichever command is nearer.
        speeds: For each motion axis, how far an operator moves it in one step at full stick.

    Example:
        >>> arm = ActionSpace(["pan", "lift", "jaw"], absolute=True, grippers={"jaw": (100, 0)})
        >>> arm.hold([12, -85, 22]).tolist()
        [12.0, -85.0, 22.0]
        >>> arm.steer([12, -85, 22], motion=[1, 0], grip="close").tolist()
        [13.0, -85.0, 0.0]
    """

    def __init__(
        self,
        names: Sequence[str],
        *,
        absolute: bool,
        grippers: Mapping[str, Sequence[float]] | None = None,
        feedback: str | None = None,
        moves: Sequence[str] = (),
        relative_grippers: Sequence[str] = (),
        binary_grippers: Sequence[str] = (),
        speeds: Sequence[float] | None = None,
    ) -> None:
        self.names = _check_names(names)
        if not isinstance(absolute, bool):
            raise InputError(f"absolute must be true (targets) or false (deltas), not {absolute!r}.")
        self.absolute = absolute
        self.grippers = _check_grippers(grippers or {}, self.names)
        if feedback is not None:
            check_signal_name(str(feedback))
        self.feedback = feedback

        motion_names = [name for name in self.names if name not in self.grippers]
        self.moves = _check_subset("moves", moves, motion_names)
        self.relative_grippers = _check_subset("relative_grippers", relative_grippers, list(self.grippers))
        absolute_grippers = [name for name in self.grippers if name not in self.relative_grippers]
        self.binary_grippers = _check_subset("binary_grippers", binary_grippers, absolute_grippers)
        for name in self.relative_grippers:
            if self.grippers[name].open != -self.grippers[name].closed:
                raise InputError(f"The relative gripper {name!r} needs opposite changes, such as (1, -1).")
        self.speeds = None if speeds is None else _check_speeds(speeds, len(motion_names))

        self.gripper_axes = self._axes(list(self.grippers))
        self.motion_axes = self._axes(motion_names)
        self.target_axes = self._axes([name for name in motion_names if absolute and name not in self.moves])
        # The axes that keep their command. On all others, zero changes nothing.
        self.latching_axes = sorted(self.target_axes + self._axes(absolute_grippers))

    @property
    def dof(self) -> int:
        """The number of axes."""
        return len(self.names)

    def standardise(self, actions: Array) -> Array:
        """A whole episode's actions, shape (steps, dof), as the scores read them.

        The axes keep their order. Motion is a delta in the user's units, which for targets is the change
        since the step before. Each gripper runs from -1 (open) to +1 (closed). A relative gripper's
        changes are added up, from open.
        """
        standard = np.array(actions, dtype=np.float64)
        if self.absolute:
            targets = standard[:, self.target_axes]
            standard[:, self.target_axes] = np.diff(targets, axis=0, prepend=targets[:1])
        for axis, name in zip(self.gripper_axes, self.grippers):
            grips = self.standard_grip(name, standard[:, axis])
            if name in self.relative_grippers:
                grips = np.clip(OPEN + 2 * np.cumsum(grips), OPEN, CLOSED)
            standard[:, axis] = grips
        return standard

    def standard_grip(self, name: str, command: Any) -> Any:
        """A command to the gripper `name`, or an array of them, from -1 (open) to +1 (close)."""
        standard = self.grippers[name].standardise(command)
        return 2.0 * (standard >= 0) - 1.0 if name in self.binary_grippers else standard

    def hold(self, last: ArrayLike) -> Array:
        """The action, shape (dof,), that changes nothing for an arm that has obeyed the action `last`."""
        action = np.zeros(self.dof)
        action[self.latching_axes] = np.asarray(last, dtype=np.float64)[self.latching_axes]
        return action

    def steer(self, last: ArrayLike, motion: ArrayLike | None = None, grip: Grip | None = None) -> Array:
        """The action that follows `last` when an operator asks for `motion` and `grip`, and nothing else.

        Args:
            last: The last action executed, shape (dof,).
            motion: How far to move each motion axis, in its own units.
            grip: What to do with the gripper, or with several by name.
        """
        action = self.hold(last)
        if motion is not None:
            if np.shape(motion) != (len(self.motion_axes),):
                raise InputError(
                    f"An operator's motion must have shape ({len(self.motion_axes)},), "
                    f"not {np.shape(motion)}."
                )
            action[self.motion_axes] += np.asarray(motion, dtype=np.float64)
        for name, wish in self._by_name(grip).items():
            command = self._grip_command(name, wish)
            action[self.names.index(name)] = command
        return action

    def closed(self, action: ArrayLike) -> dict[str, bool]:
        """For each gripper, whether `action`, shape (dof,), has it nearer to closed than to open."""
        commands = np.asarray(action)[self.gripper_axes]
        grippers = zip(self.grippers.items(), commands)
        return {name: bool(gripper.standardise(command) > 0) for (name, gripper), command in grippers}

    def convert(self, actions: Array, source: "ActionSpace") -> Array:
        """Actions of `source`, shape (steps, dof), with their grippers in this space's units."""
        if not self.moves_like(source):
            raise InputError(f"Actions of one space, {source}, cannot be used in another, {self}.")
        converted = np.array(actions, dtype=np.float64)
        for axis, ours, (name, theirs) in zip(
            self.gripper_axes, self.grippers.values(), source.grippers.items()
        ):
            if ours != theirs:
                converted[:, axis] = ours.command(source.standard_grip(name, converted[:, axis]))
        return converted

    def moves_like(self, other: "ActionSpace") -> bool:
        """Whether each axis is of the same kind in both: a delta, a target or a gripper."""
        same_grippers = (self.dof, self.gripper_axes) == (other.dof, other.gripper_axes)
        return same_grippers and (self.absolute, self.latching_axes) == (other.absolute, other.latching_axes)

    def means_the_same(self, other: "ActionSpace") -> bool:
        """Whether the two move alike, and their grippers have the same units too."""
        return self.moves_like(other) and list(self.grippers.values()) == list(other.grippers.values())

    def as_dict(self) -> dict[str, Any]:
        """The constructor's arguments as plain data, which is how files store a space."""
        required = {
            "names": list(self.names),
            "absolute": self.absolute,
            "grippers": {name: list(gripper) for name, gripper in self.grippers.items()},
        }
        optional = {
            "feedback": self.feedback,
            "moves": list(self.moves),
            "relative_grippers": list(self.relative_grippers),
            "binary_grippers": list(self.binary_grippers),
            "speeds": list(self.speeds or ()),
        }
        return required | {name: value for name, value in optional.items() if value}

    def replace(self, **changes: Any) -> "ActionSpace":
        """A space like this one.

        Args:
            changes: Other values for some of the constructor's arguments.
        """
        return ActionSpace(**(self.as_dict() | changes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionSpace) and self.as_dict() == other.as_dict()

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        arguments = self.as_dict()
        names = arguments.pop("names")
        arguments.pop("speeds", None)
        return f"ActionSpace({names}, {', '.join(f'{name}={value!r}' for name, value in arguments.items())})"

    def _axes(self, names: Sequence[str]) -> list[int]:
        return [self.names.index(name) for name in names]

    def _by_name(self, grip: Grip | None) -> Mapping[str, float | str]:
        if grip is None:
            return {}
        if isinstance(grip, Mapping):
            return grip
        if len(self.grippers) != 1:
            raise InputError(f"This arm has {len(self.grippers)} grippers, so a grip must name its gripper.")
        return {next(iter(self.grippers)): grip}

    def _grip_command(self, name: str, wish: float | str) -> float:
        if name not in self.grippers:
            raise InputError(f"There is no gripper {name!r}, only: {', '.join(self.grippers)}.")
        gripper = self.grippers[name]
        if not isinstance(wish, str):
            return float(np.clip(wish, min(gripper), max(gripper)))
        if wish not in ("open", "close"):
            raise InputError(f'A grip is "open", "close" or a number, not {wish!r}.')
        return gripper.open if wish == "open" else gripper.closed


class StepStandardiser:
    """`ActionSpace.standardise`, for one episode's actions as they come."""

    def __init__(self, space: ActionSpace) -> None:
        self._space = space
        self._previous: Vector | None = None
        self._total_changes = dict.fromkeys(space.relative_grippers, 0.0)

    def __call__(self, action: Vector) -> Vector:
        space, standard = self._space, list(action)
        for axis in space.target_axes:
            standard[axis] -= (self._previous or action)[axis]
        self._previous = action
        for axis, name in zip(space.gripper_axes, space.grippers):
            standard[axis] = space.standard_grip(name, action[axis])
            if name in self._total_changes:
                self._total_changes[name] += standard[axis]
                standard[axis] = min(max(OPEN + 2 * self._total_changes[name], OPEN), CLOSED)
        return standard


@lru_cache(maxsize=64)
def default_space(dof: int, gripper_open: float | None = None) -> ActionSpace:
    """How the scores read actions that nobody declared: deltas, then one gripper, -1 when open.

    It is never stored, and nothing holds or steers an arm by it.

    Args:
        gripper_open: As in `Provenance`.
    """
    names = axis_names(dof)
    if gripper_open is None:
        return ActionSpace(names, absolute=False, grippers={names[-1]: (OPEN, CLOSED)})
    grippers = {names[-1]: (gripper_open, 1 - gripper_open)}
    return ActionSpace(names, absolute=False, grippers=grippers, binary_grippers=names[-1:])


def _check_names(names: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"An action space's names must be a list with a word for each axis, not {names!r}.")
    if not 1 <= len(names) <= MAX_DOF or len(set(names)) < len(names):
        raise InputError(f"An action space has 1 to {MAX_DOF} axes, each with a name of its own.")
    return tuple(names)


def _check_grippers(grippers: Mapping[str, Sequence[float]], names: tuple[str, ...]) -> dict[str, Gripper]:
    if not isinstance(grippers, Mapping):
        raise InputError(f"grippers must map each gripper's name to (open, closed), not {grippers!r}.")
    checked = {}
    for name, commands in grippers.items():
        if name not in names:
            raise InputError(f"The gripper {name!r} is not one of the axes: {', '.join(names)}.")
        try:
            gripper = Gripper(*map(float, commands))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The gripper {name!r} needs two numbers, (open, closed), not {commands!r}."
            ) from error
        if not 0 < abs(gripper.closed - gripper.open) < math.inf:
            raise InputError(f"The gripper {name!r} needs different, finite commands for open and closed.")
        checked[name] = gripper
    return {name: checked[name] for name in names if name in checked}


def _check_subset(argument: str, chosen: Sequence[str], allowed: list[str]) -> tuple[str, ...]:
    if not isinstance(chosen, list | tuple) or not all(name in allowed for name in chosen):
        raise InputError(f"{argument} must be a list of some of the axes {allowed}, not {chosen!r}.")
    return tuple(name for name in allowed if name in chosen)


def _check_speeds(speeds: Sequence[float], motion_axes: int) -> tuple[float, ...]:
    advice = f"speeds must hold a positive number for each of the {motion_axes} motion axes."
    try:
        checked = tuple(map(float, speeds))
    except (TypeError, ValueError) as error:
        raise InputError(advice) from error
    if len(checked) != motion_axes or not all(0 < speed < math.inf for speed in checked):
        raise InputError(advice)
    return checked
