"""A model's prediction as a step in the robot's own action space."""

import math
from collections.abc import Mapping
from typing import Any

from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Step, read_step
from vla_guard.policies.tokens import Prediction


def step_from(prediction: Prediction, statistics: Mapping[str, Any], space: ActionSpace) -> Step:
    """The step that the guard judges and the recorder keeps.

    Args:
        prediction: The model's.
        statistics: The checkpoint's `norm_stats[unnorm_key]["action"]`. A gripper that they scale is in
            the robot's units already, and any other is converted from OpenVLA's 1 (open) and 0 (closed).
        space: The robot's.
    """
    action = prediction.action.tolist()
    if space.dof != len(action):
        raise InputError(f"The action space has {space.dof} axes, but the model has {len(action)}.")
    converted = list(action)
    two_valued = two_valued_axes(statistics)
    for axis, gripper in zip(space.gripper_axes, space.grippers.values()):
        if axis in two_valued and math.isfinite(action[axis]):
            converted[axis] = gripper.open if action[axis] > 0.5 else gripper.closed
    step = read_step(converted, prediction.entropy, {"features": prediction.features}, prediction.fault)
    return step._replace(model_output=action)


def two_valued_axes(statistics: Mapping[str, Any]) -> list[int]:
    """The axes on which a checkpoint answers 1 for open and 0 for closed, as OpenVLA's data sets do."""
    low, high = statistics["q01"], statistics["q99"]
    if "mask" in statistics and not all(statistics["mask"]):
        # Training leaves these axes unscaled, and does so to grippers and absolute axes alone.
        unscaled = [axis for axis, scaled in enumerate(statistics["mask"]) if not scaled]
        return [axis for axis in unscaled if low[axis] >= 0 and high[axis] <= 1]
    return [len(low) - 1] if (low[-1], high[-1]) == (0, 1) else []
