"""A model's prediction as a step in the robot's own action space."""

from collections.abc import Mapping
from typing import Any

from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Step, read_step
from vla_guard.policies.tokens import Prediction


def step_from(prediction: Prediction, statistics: Mapping[str, Any], space: ActionSpace | None) -> Step:
    """The step that the guard judges and the recorder keeps.

    Args:
        statistics: Those that scaled the action, which show where its grippers are.
        space: The robot's. With none, the gripper becomes -1 for open and +1 for closed.
    """
    dof = len(prediction.action)
    space = space or ActionSpace.assume(dof)
    if space.dof != dof:
        raise InputError(f"The action space has {space.dof} axes, but the model has {dof}.")
    action = space.from_openvla(prediction.action, statistics)
    step = read_step(action, prediction.entropy, {"features": prediction.features}, prediction.fault)
    return step._replace(model_output=prediction.action.tolist())
