"""Actions as LIBERO executes them: six deltas, then the gripper, -1 open and +1 closed.

The scores read every gripper on that scale. `ActionSpace` describes any other arm.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

OPEN, CLOSED = -1.0, 1.0
AXES = ("x", "y", "z", "roll", "pitch", "yaw", "gripper")


def axis_names(dof: int) -> tuple[str, ...]:
    return AXES if dof == len(AXES) else tuple(f"axis {index}" for index in range(dof))


def to_executed(action: Any) -> Array:
    """Convert OpenVLA's output to the action that LIBERO executes.

    Args:
        action: Shape (..., 7), with the gripper last: 1 open, 0 closed.

    Returns:
        A copy, with the gripper -1 open and +1 closed.
    """
    is_tensor = hasattr(action, "detach")
    executed = np.array(action.tolist() if is_tensor else action, dtype=np.float64)
    executed[..., -1] = np.sign(0.5 - executed[..., -1])
    return executed


def hold_still(grip: float, dof: int = len(AXES)) -> Array:
    """The action that moves nothing and keeps the gripper at `grip`."""
    action = np.zeros(dof)
    action[-1] = grip
    return action
