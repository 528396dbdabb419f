"""What an action means. No other code knows a convention."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import AXES, CLOSED, OPEN, Array, axis_names
from vla_guard.core.errors import InputError

MAX_DOF = 256
# What OpenVLA's `predict_action` returns for an open gripper: the centre of its top bin. Closed is 0.
OPENVLA_OPEN = 254 / 255

# "open", "close" or a command in the gripper's own units. With several grippers, such values by name.
Grip = float | str | Mapping[str, float | str]


class Gripper(NamedTuple):
    """The commands that open and close a gripper fully, in its own units."""

    open: float
    closed: float

    def standardise(self, command: Any) -> Any:
        """A command, or an array of them, on the scale from -1 (open) to +1 (closed)."""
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
        absolute: True if the motion axes are targets (joint angles or a pose), False if they are moves.
        moves: In an absolute space, the axes that are moves or speeds all the same, such as a base's wheels.
        grippers: For each gripper's axis, the commands `(open, closed)`. Values between them are allowed.
        speeds: For each motion axis, how far an operator moves it in one step at full stick.
        assumed: Set on the space that stands in when the user declared none.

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
        absolute: bool = False,
        moves: Sequence[str] = (),
        grippers: Mapping[str, Sequence[float]] | None = None,
        speeds: Sequence[float] | None = None,
        assumed: bool = False,
    ) -> None:
        self.names = _check_names(names)
        if not isinstance(absolute, bool):
            raise InputError(f"absolute must be true or false, not {absolute!r}.")
        self.absolute = absolute
        self.grippers = _check_grippers(grippers or {}, self.names)
        self.gripper_axes = [self.names.index(name) for name in self.grippers]
        self.motion_axes = [axis for axis in range(self.dof) if axis not in self.gripper_axes]
        self.moves = _check_moves(moves, [self.names[axis] for axis in self.motion_axes])
        # Repeating a target holds its axis still, and so does a zero on any other motion axis.
        self.target_axes = [a for a in self.motion_axes if absolute and self.names[a] not in self.moves]
        self.speeds = None if speeds is None else _check_speeds(speeds, len(self.motion_axes))
        self.assumed = assumed

    @classmethod
    @lru_cache(maxsize=64)
    def assume(cls, dof: int, gripper: tuple[float, float] = (OPEN, CLOSED)) -> "ActionSpace":
        """The space of a user who declared none: relative moves, then one gripper."""
        names = axis_names(dof)
        return cls(names, grippers={names[-1]: gripper}, assumed=True)

    @classmethod
    def from_statistics(cls, statistics: Mapping[str, Any]) -> "ActionSpace":
        """The space of what an OpenVLA checkpoint's `predict_action` returns.

        Args:
            statistics: The checkpoint's `norm_stats[unnorm_key]["action"]`.

        Raises:
            InputError: If the statistics leave open whether the actions are moves or targets.
        """
        low, high = np.array(statistics["q01"]), np.array(statistics["q99"])
        gripper_axes = openvla_gripper_axes(statistics)
        low_motion, high_motion = np.delete(low, gripper_axes), np.delete(high, gripper_axes)
        # Moves go both ways about zero, and none is as large as a joint's range in radians.
        both_ways = (low_motion <= 0).all() and (high_motion >= 0).all()
        small = max(-low_motion.min(initial=0), high_motion.max(initial=0)) <= 1
        if not (gripper_axes and both_ways and small):
            raise InputError(
                "These statistics do not show which axes are grippers, or whether the rest are moves or "
                "targets. Declare the action space."
            )
        names = axis_names(len(low))
        return cls(names, grippers={names[axis]: (1, 0) for axis in gripper_axes})

    @property
    def dof(self) -> int:
        return len(self.names)

    def standardise(self, actions: Array) -> Array:
        """A whole episode's actions, shape (steps, dof), as the scores read them.

        The axes keep their order. Motion is a move in the user's units, which for targets is the change
        since the step before. Each gripper runs from -1 (open) to +1 (closed).
        """
        standard = np.array(actions, dtype=np.float64)
        if self.absolute:
            targets = standard[:, self.target_axes]
            standard[:, self.target_axes] = np.diff(targets, axis=0, prepend=targets[:1])
        for axis, gripper in zip(self.gripper_axes, self.grippers.values()):
            standard[:, axis] = self._standard_grip(gripper, standard[:, axis])
        return standard

    def standardise_step(self, action: list[float], previous: list[float] | None) -> list[float]:
        """One row of `standardise`. `previous` is the action before, or None at an episode's start."""
        standard = list(action)
        for axis in self.target_axes:
            standard[axis] -= (previous or action)[axis]
        for axis, gripper in zip(self.gripper_axes, self.grippers.values()):
            standard[axis] = self._standard_grip(gripper, action[axis])
        return standard

    def hold(self, last: ArrayLike | None) -> Array | None:
        """The action that keeps the arm where it is, and every grip as it is.

        Args:
            last: The last action executed, shape (dof,). None before an episode's first, when the
                grippers are taken to be open.

        Returns:
            Shape (dof,). None for targets with no `last`, since any guess would move the arm.
        """
        if last is None:
            return None if self.absolute else self.steer(np.zeros(self.dof), grip=self._all("open"))
        return self.steer(last)

    def steer(self, last: ArrayLike, motion: ArrayLike | None = None, grip: Grip | None = None) -> Array:
        """The action that follows `last` when a person asks for `motion` and `grip`, and for nothing else.

        Args:
            last: The last action executed, shape (dof,).
            motion: How far to move each motion axis, in its own units.
            grip: What to do with the gripper, or with several by name.
        """
        action = np.array(last, dtype=np.float64)
        action[[axis for axis in self.motion_axes if axis not in self.target_axes]] = 0
        if motion is not None:
            if np.shape(motion) != (len(self.motion_axes),):
                raise InputError(
                    f"An operator's motion must have shape ({len(self.motion_axes)},), "
                    f"not {np.shape(motion)}."
                )
            action[self.motion_axes] += np.asarray(motion, dtype=np.float64)
        for name, wish in self._by_name(grip).items():
            action[self.names.index(name)] = self._grip_command(name, wish)
        return action

    def closed(self, action: ArrayLike) -> dict[str, bool]:
        """For each gripper, whether `action` has it nearer to closed than to open."""
        commands = np.asarray(action)[self.gripper_axes]
        grippers = zip(self.grippers.items(), commands)
        return {name: bool(gripper.standardise(command) > 0) for (name, gripper), command in grippers}

    def convert(self, actions: Array, source: "ActionSpace") -> Array:
        """Actions of `source`, shape (steps, dof), with their grippers in this space's units."""
        if not self.moves_like(source):
            raise InputError(f"Actions of one space, {source}, cannot be used in another, {self}.")
        converted = np.array(actions, dtype=np.float64)
        for axis, ours, theirs in zip(self.gripper_axes, self.grippers.values(), source.grippers.values()):
            if ours != theirs:
                converted[:, axis] = ours.command(source._standard_grip(theirs, converted[:, axis]))
        return converted

    def from_openvla(self, action: ArrayLike, statistics: Mapping[str, Any]) -> Array:
        """What `predict_action` returned, shape (dof,), with its two-valued grippers in this space's units.

        Args:
            statistics: The checkpoint's `norm_stats[unnorm_key]["action"]`. A gripper that they scale
                is in the robot's units already, and is left as it is.
        """
        converted = np.array(action, dtype=np.float64)
        two_valued = openvla_gripper_axes(statistics)
        for axis, gripper in zip(self.gripper_axes, self.grippers.values()):
            if axis in two_valued and math.isfinite(converted[axis]):
                converted[axis] = gripper.open if converted[axis] > 0.5 else gripper.closed
        return converted

    def moves_like(self, other: "ActionSpace") -> bool:
        """Whether the two differ in nothing but names, speeds and their grippers' units."""
        same_grippers = (self.dof, self.gripper_axes) == (other.dof, other.gripper_axes)
        return same_grippers and (self.absolute, self.target_axes) == (other.absolute, other.target_axes)

    def means_the_same(self, other: "ActionSpace") -> bool:
        """Whether an action does the same in both."""
        return self.moves_like(other) and list(self.grippers.values()) == list(other.grippers.values())

    def as_dict(self) -> dict[str, Any]:
        """The constructor's arguments as plain data, which is how files store a space."""
        fields: dict[str, Any] = {
            "names": list(self.names),
            "absolute": self.absolute,
            "grippers": {name: list(gripper) for name, gripper in self.grippers.items()},
        }
        if self.moves:
            fields["moves"] = list(self.moves)
        if self.speeds:
            fields["speeds"] = list(self.speeds)
        if self.assumed:
            fields["assumed"] = True
        return fields

    def replace(self, **changes: Any) -> "ActionSpace":
        """A declared space like this one, with other values for some of the constructor's arguments."""
        arguments: dict[str, Any] = {**self.as_dict(), "assumed": False, **changes}
        return ActionSpace(**arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionSpace) and self.as_dict() == other.as_dict()

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        grippers = {name: tuple(gripper) for name, gripper in self.grippers.items()}
        moves = f", moves={list(self.moves)}" if self.moves else ""
        return f"ActionSpace({list(self.names)}, absolute={self.absolute}{moves}, grippers={grippers})"

    def _standard_grip(self, gripper: Gripper, command: Any) -> Any:
        standard = gripper.standardise(command)
        # A gripper that was recognised by its 0s and 1s has only two states, and 0.996 is one of them.
        if self.assumed and gripper.open != OPEN:
            return 2.0 * (standard >= 0) - 1.0
        return standard

    def _all(self, wish: str) -> dict[str, str]:
        return dict.fromkeys(self.grippers, wish)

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


def openvla_gripper_axes(statistics: Mapping[str, Any]) -> list[int]:
    """The axes on which a checkpoint answers 1 for open and 0 for closed, as OpenVLA's data sets do."""
    low, high = statistics["q01"], statistics["q99"]
    if "mask" in statistics and not all(statistics["mask"]):
        # Training leaves these axes unscaled, and does so to grippers and absolute axes alone.
        unscaled = [axis for axis, scaled in enumerate(statistics["mask"]) if not scaled]
        return [axis for axis in unscaled if low[axis] >= 0 and high[axis] <= 1]
    return [len(low) - 1] if (low[-1], high[-1]) == (0, 1) else []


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
            raise InputError(f"The gripper {name!r} needs two numbers, (open, closed).") from error
        if not 0 < abs(gripper.closed - gripper.open) < math.inf:
            raise InputError(f"The gripper {name!r} needs different, finite commands for open and closed.")
        checked[name] = gripper
    return {name: checked[name] for name in names if name in checked}


def _check_moves(moves: Sequence[str], motion_names: list[str]) -> tuple[str, ...]:
    if not isinstance(moves, list | tuple) or not all(name in motion_names for name in moves):
        raise InputError(f"moves must be a list of some of the motion axes: {', '.join(motion_names)}.")
    return tuple(name for name in motion_names if name in moves)


def _check_speeds(speeds: Sequence[float], motion_axes: int) -> tuple[float, ...]:
    advice = f"speeds must hold a positive number for each of the {motion_axes} motion axes."
    try:
        checked = tuple(map(float, speeds))
    except (TypeError, ValueError) as error:
        raise InputError(advice) from error
    if len(checked) != motion_axes or not all(0 < speed < math.inf for speed in checked):
        raise InputError(advice)
    return checked


# robosuite's pose controller: 1 is 5 cm or half a radian.
LIBERO = ActionSpace(AXES, grippers={"gripper": (OPEN, CLOSED)}, speeds=[0.4] * 3 + [0.15] * 3)
# The WidowX of BridgeData V2: metres and radians.
BRIDGE = ActionSpace(AXES, grippers={"gripper": (1, 0)}, speeds=[0.005] * 3 + [0.02] * 3)
