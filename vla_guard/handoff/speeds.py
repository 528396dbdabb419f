"""How far a person moves each axis in one step at full stick."""

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.presets import LIBERO
from vla_guard.core.space import ActionSpace

# A person at full stick moves at this share of the policy's fastest move.
SHARE_OF_FASTEST = 0.5
POSITION, ROTATION = slice(0, 3), slice(3, 6)


def is_pose(space: ActionSpace) -> bool:
    """Whether the motion axes are the hand's x, y, z, roll, pitch and yaw."""
    return [space.names[axis] for axis in space.motion_axes] == list(LIBERO.names[:-1])


def operator_speeds(
    space: ActionSpace, fastest: Array | None, speed: float | None = None, turn: float | None = None
) -> Array:
    """The commands at full stick, shape (motion axes,), in the axes' own units.

    Units differ a hundredfold between arms. So what nobody declared is taken from the policy's own
    moves, and an axis of which nothing is known does not move.

    Args:
        space: Its `speeds` are used, if it declares any.
        fastest: The policy's largest move on each motion axis so far, shape (motion axes,).
        speed: Overrides the speed of a pose's x, y and z, or of every axis of another space.
        turn: Overrides the speed of a pose's roll, pitch and yaw.
    """
    if fastest is None:
        fastest = np.zeros(len(space.motion_axes))
    if space.speeds:
        speeds = np.array(space.speeds)
    elif is_pose(space):
        # The three axes of a position share a unit, as do those of a rotation.
        largest = np.repeat([fastest[POSITION].max(), fastest[ROTATION].max()], 3)
        speeds = np.minimum(largest, np.array(LIBERO.speeds))
    else:
        speeds = SHARE_OF_FASTEST * fastest
    if speed:
        speeds[POSITION if is_pose(space) else slice(None)] = speed
    if turn and is_pose(space):
        speeds[ROTATION] = turn
    return speeds
