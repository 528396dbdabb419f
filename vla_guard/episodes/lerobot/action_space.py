"""The action space that a LeRobot robot's type and axis names settle, where they do."""

import math
import re
from collections.abc import Sequence

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.presets import SO101
from vla_guard.core.space import ActionSpace

# LeRobot's drivers for these arms always take joint targets, and a gripper from 0 (closed) to 100 (open).
# Other types settle nothing: a YAM's units are an option, and many arms are saved as "aloha".
_FIXED_UNITS = re.compile(r"(bi_)?(so|so100|so101|koch|omx)_follower|so100|so101|lekiwi(_client)?")
_MOTOR = re.compile(rf"((main|left|right|arm)_)?(?P<motor>{'|'.join(SO101.names)})(\.pos)?")
_WHEELS = ("x.vel", "y.vel", "theta.vel")


def space_from_metadata(
    robot: str | None, names: Sequence[str], state_names: Sequence[str], actions: Array
) -> ActionSpace | None:
    """The robot's action space, or None if the user must declare it.

    Args:
        robot: LeRobot's `robot_type`.
        names: The action's axes.
        state_names: The axes of the signal `joints`.
        actions: Actions or poses of this robot, shape (steps, dof). They can only rule the space out.
    """
    motors = {name: _MOTOR.fullmatch(name) for name in names if name not in _WHEELS}
    if not _FIXED_UNITS.fullmatch(robot or "") or not all(motors.values()):
        return None
    # Simulated copies keep the type and the names, and work in radians.
    if np.abs(actions).max() < 2 * math.pi:
        return None
    return ActionSpace(
        list(names),
        absolute=True,
        grippers={name: (100, 0) for name, motor in motors.items() if motor and motor["motor"] == "gripper"},
        feedback="joints" if list(state_names) == list(names) else None,
        moves=[name for name in names if name in _WHEELS],
    )


def axes_of(space: ActionSpace, names: Sequence[str]) -> list[str] | None:
    """Those of a robot's `names` that `space` calls its axes, in its order, or None if it uses others.

    LeRobot calls a motor's target `MOTOR.pos`, and a space may leave the ending out.
    """
    by_motor = {name.removesuffix(".pos"): name for name in names} | {name: name for name in names}
    return [by_motor[name] for name in space.names] if set(space.names) <= set(by_motor) else None
