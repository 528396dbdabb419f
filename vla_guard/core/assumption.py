"""Actions with no declared space are taken as relative moves and one gripper, last. Are they?"""

from collections.abc import Sequence

import numpy as np

from vla_guard.core.actions import OPEN, Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import OPENVLA_OPEN, ActionSpace

DECLARE = "Declare what the actions mean, with space=ActionSpace(...) or --space (docs/action-spaces.md)."
# Policies with a continuous gripper overshoot -1 and +1 a little.
LARGEST_GRIP = 1.25
# Moves are in metres and radians, or scaled to about 1. Joint targets are often in degrees.
LARGEST_MOVE = 1.5
# From one step to the next, real moves change by 12% to 32% of their size, and targets by 2% to 4%.
TARGET_CHANGE = 0.05
# Part of an episode says less: a steady approach is smooth too, and so are a frozen arm's tiny moves.
LIVE_TARGET_CHANGE, SMALLEST_POSE = 0.025, 0.05
# Targets wander over many times one step's change. Noise about a steady move covers about five.
TARGET_RANGE = 12
STEPS_TO_TELL = 15
# A gripper shows itself sooner than a target does, by staying at an end of its range while the arm moves.
STEPS_TO_TELL_A_GRIPPER = 3
NEAR_AN_END = 0.1


class LiveSpace:
    """An action space that, if it was only assumed, follows what the actions show of their gripper.

    Attributes:
        space: As far as is known.
    """

    def __init__(self, space: ActionSpace) -> None:
        self.space = space
        self._is_settled = not space.assumed

    def see(self, action: Sequence[float]) -> None:
        """Take the next action, shape (dof,)."""
        if self._is_settled:
            return
        grip = action[-1]
        (gripper,) = self.space.grippers.values()
        if abs(grip - OPENVLA_OPEN) < 1e-6:
            self.space = ActionSpace.assume(self.space.dof, (1, 0))
        elif grip == OPEN:
            self.space = ActionSpace.assume(self.space.dof)
            self._is_settled = True
        elif gripper.open == OPEN and grip != 0:
            # OpenVLA sends only its two values. A continuous gripper may hit one of them later, by chance.
            self._is_settled = True


def guess_space(episodes: Sequence[Array]) -> ActionSpace:
    """The assumed space of these episodes' actions, with a gripper of 0s and 1s recognised as such."""
    dof = episodes[0].shape[1]
    grips = np.concatenate([actions[:, -1] for actions in episodes])
    if not is_zero_or_one(grips) or not grips.min() < 0.5 < grips.max():
        return ActionSpace.assume(dof)
    # Either value may mean open, but episodes begin with an open hand.
    begins_high = np.mean([actions[0, -1] > 0.5 for actions in episodes]) >= 0.5
    one_is_open = begins_high or np.isclose(grips, OPENVLA_OPEN).any()
    return ActionSpace.assume(dof, (1, 0) if one_is_open else (0, 1))


def check_episodes(episodes: Sequence[Array]) -> None:
    """Refuse to fit a guard to episodes, each of shape (steps, dof), that plainly break the assumption."""
    actions = np.concatenate(episodes)
    grips = actions[:, -1]
    if np.mean([look_like_targets(episode[:, :-1]) for episode in episodes]) > 0.5:
        raise InputError(f"These actions look like absolute targets, not like moves. {DECLARE}")
    never_negative = grips.min() >= 0 and np.ptp(grips) > 0
    if np.abs(grips).max() > LARGEST_GRIP or (never_negative and not is_zero_or_one(grips)):
        raise InputError(
            f"The last axis runs from {grips.min():g} to {grips.max():g}, so it is no gripper of "
            f"-1 (open) and +1 (closed), nor one of 0 and 1. {DECLARE}"
        )
    _check_where_the_gripper_is(actions)


def check_history(actions: Array) -> None:
    """Refuse to pause an arm whose actions so far, shape (steps, dof), plainly break the assumption."""
    motion = actions[:, :-1]
    if (
        look_like_targets(motion, LIVE_TARGET_CHANGE)
        and np.median(np.abs(motion).max(axis=1)) > SMALLEST_POSE
    ):
        raise InputError(f"The actions look like absolute targets, which zeros would move. {DECLARE}")
    if len(actions) >= STEPS_TO_TELL_A_GRIPPER:
        _check_where_the_gripper_is(actions)


def check_action(action: Array) -> None:
    """Refuse to pause or steer an arm whose action, shape (dof,), plainly breaks the assumption."""
    if np.abs(action[:-1]).max(initial=0) > LARGEST_MOVE or abs(action[-1]) > LARGEST_GRIP:
        shown = ", ".join(f"{value:g}" for value in action)
        raise InputError(
            f"The action [{shown}] is not a small move followed by a gripper from -1 to 1, so zeros "
            f"might not hold this arm still. {DECLARE}"
        )


def look_like_targets(motion: Array, largest_change: float = TARGET_CHANGE) -> bool:
    """Whether one episode's motion axes, shape (steps, axes), drift smoothly and away from zero."""
    if len(motion) < STEPS_TO_TELL or not motion.size:
        return False
    change = np.abs(np.diff(motion, axis=0)).mean()
    smooth = change < largest_change * np.abs(motion).mean()
    wanders = np.ptp(motion, axis=0).mean() > TARGET_RANGE * change
    keeps_its_sign = max((motion > 0).mean(axis=0).max(), (motion < 0).mean(axis=0).max()) > 0.9
    return bool(smooth and wanders and keeps_its_sign)


def _check_where_the_gripper_is(actions: Array) -> None:
    motion, last = actions[:, :-1], actions[:, -1]
    if not _moves_freely(actions).any():
        return
    for axis, commands in enumerate(motion.T):
        if _looks_like_a_gripper(commands):
            raise InputError(f"Axis {axis} looks like a gripper, and is not the last axis. {DECLARE}")
    near_an_end = (np.abs(np.abs(last) - 1) < NEAR_AN_END) | (last == 0)
    # Unlike noise, motion changes little from one step to the next.
    is_smooth = np.abs(np.diff(last)).mean() < last.std()
    if _moves_freely(actions)[-1] and near_an_end.mean() < 0.5 and is_smooth:
        raise InputError(f"The last axis looks like motion, and not like a gripper. {DECLARE}")


def _moves_freely(actions: Array) -> Array:
    """For each axis, whether it takes any value between its extremes."""
    return ((actions > actions.min(axis=0)) & (actions < actions.max(axis=0))).any(axis=0)


def is_zero_or_one(grips: Array) -> bool:
    """Whether a gripper's commands, shape (steps,), are written as 0 and 1."""
    near_either = np.minimum(np.abs(grips), np.abs(grips - 1)) < 0.005
    return bool(grips.min() > -0.5 and near_either.mean() >= 0.9)


def _looks_like_a_gripper(commands: Array) -> bool:
    """Always at -1 or +1, or switching between 0 and 1, and seldom switching."""
    signed = np.all(np.abs(np.abs(commands) - 1) < 0.03)
    zero_or_one = np.all((commands == 0) | (np.abs(commands - 1) < 0.005)) and commands.any()
    switches = np.abs(np.diff(commands)) > 0.5
    return bool((signed or zero_or_one) and switches.mean() < 0.1)
