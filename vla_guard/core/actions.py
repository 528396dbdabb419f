"""The one action convention: as executed in LIBERO, with the gripper last, -1 open and +1 closed."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

OPEN, CLOSED = -1.0, 1.0
AXES = ("x", "y", "z", "roll", "pitch", "yaw", "gripper")


def axis_names(dof: int) -> tuple[str, ...]:
    return AXES if dof == len(AXES) else tuple(f"axis {index}" for index in range(dof))


def to_executed(action: ArrayLike) -> Array:
    """A copy of OpenVLA's output (gripper 1 open, 0 closed) in the executed convention."""
    executed = np.array(action, dtype=np.float64)
    executed[..., -1] = np.sign(0.5 - executed[..., -1])
    return executed


def hold_still(grip: float, dof: int = len(AXES)) -> Array:
    """The action that moves nothing and keeps the gripper at `grip`."""
    action = np.zeros(dof)
    action[-1] = grip
    return action
