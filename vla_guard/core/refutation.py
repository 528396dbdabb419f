"""Values never say what an action means, but they can show that an action space is wrong."""

import math
from collections.abc import Sequence

import numpy as np

from vla_guard.core.actions import CLOSED, Array
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Vector

# What OpenVLA's `predict_action` returns for an open gripper: the centre of its top bin. Closed is 0.
OPENVLA_OPEN = 254 / 255
# On the standard scale. Continuous grippers overshoot, but not by half of their whole travel.
FURTHEST_GRIP = 2.0

# From one step to the next, real deltas change by 12% to 32% of their size, and targets by 2% to 4%.
TARGET_CHANGE = 0.05
# Part of an episode says less: a steady approach is smooth too, and so are a frozen arm's tiny deltas.
PARTIAL_TARGET_CHANGE, SMALLEST_POSE = 0.025, 0.05
# Targets wander over many times one step's change. Noise about a steady delta covers about five.
TARGET_RANGE = 12
FEWEST_STEPS = 15


def refute_episodes(space: ActionSpace, episodes: Sequence[Array]) -> str | None:
    """How whole episodes' actions, each of shape (steps, dof), contradict `space`, if they do."""
    if not space.absolute:
        like_targets = [_look_like_targets(rows[:, space.motion_axes], TARGET_CHANGE) for rows in episodes]
        if np.mean(like_targets) > 0.5:
            return "These actions look like absolute targets, and not like deltas."
    actions = np.concatenate(episodes)
    for axis, (name, gripper) in zip(space.gripper_axes, space.grippers.items()):
        commands = actions[:, axis]
        too_far = np.abs(gripper.standardise(commands)).max() > FURTHEST_GRIP
        # A gripper from -1 to 1 that is worked, and never goes below 0, is on another scale.
        is_signed = min(gripper) == -1 and name not in space.relative_grippers
        if too_far or (is_signed and abs(commands.min()) < 0.1 and np.ptp(commands) > 0):
            return (
                f"The {name} command runs from {commands.min():g} to {commands.max():g}, "
                f"but {gripper.open:g} is read as open and {gripper.closed:g} as closed."
            )
    return None


def refute_deltas(space: ActionSpace, actions: Array) -> bool:
    """Whether an episode's actions so far, shape (steps, dof), are targets, which zeros would move."""
    motion = actions[:, space.motion_axes]
    if space.absolute or not _look_like_targets(motion, PARTIAL_TARGET_CHANGE):
        return False
    return bool(np.median(np.abs(motion).max(axis=1)) > SMALLEST_POSE)


def refute_first_action(space: ActionSpace, action: Vector) -> str | None:
    """How an episode's first action contradicts `space`, if it does."""
    for axis, (name, gripper) in zip(space.gripper_axes, space.grippers.items()):
        if gripper.closed == CLOSED and math.isclose(action[axis], OPENVLA_OPEN, abs_tol=1e-6):
            return (
                f"the {name} command is OpenVLA's own for open, and would be read as closed; "
                "convert it with vla_guard.to_executed, or declare the space openvla or bridge"
            )
    return None


def _look_like_targets(motion: Array, largest_change: float) -> bool:
    """Whether one episode's motion axes, shape (steps, axes), drift smoothly and away from zero."""
    if len(motion) < FEWEST_STEPS or not motion.size:
        return False
    change = np.abs(np.diff(motion, axis=0)).mean()
    smooth = change < largest_change * np.abs(motion).mean()
    wanders = np.ptp(motion, axis=0).mean() > TARGET_RANGE * change
    keeps_its_sign = max((motion > 0).mean(axis=0).max(), (motion < 0).mean(axis=0).max()) > 0.9
    return bool(smooth and wanders and keeps_its_sign)
