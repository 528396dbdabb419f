"""A supervisor whose operator holds a leader arm, for a loop that sends the commands itself."""

from collections.abc import Sequence

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.refutation import refute_episodes
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import how_to_declare
from vla_guard.core.step import Chunk, read_step
from vla_guard.episodes.lerobot.action_space import axes_of, space_from_metadata
from vla_guard.guard import Guard
from vla_guard.supervisor import Command, Control, Request, Situation, Supervisor


class _LeaderArm:
    """An operator that passes on what the loop saw a person do. It is never silent, so no pause times out."""

    def __init__(self) -> None:
        self.command = Command()

    def poll(self, situation: Situation) -> Command:
        command, self.command = self.command, Command()
        return command


class LeaderArmSupervisor(Supervisor):
    """Judges the policy's actions before the loop sends them, and is told of a person's afterwards.

    In every method, `signals` are what was measured before the action, each of shape (size,).

    Args:
        guard: With an action space of targets.
        control_rate: The policy's steps a second. A guard that was calibrated at another is refused.
    """

    def __init__(self, guard: Guard, control_rate: float) -> None:
        if guard.provenance:
            guard.provenance.check_rate(control_rate)
        self._leader = _LeaderArm()
        super().__init__(guard, self._leader)

    def admit(self, action: Array, signals: dict[str, Array]) -> bool:
        """Judge the policy's action, shape (dof,), and say whether it may be sent."""
        if self.poll(None, None, **signals) is Control.AUTONOMOUS:
            self.decide(Chunk([read_step(action)]))
        return self.control is Control.AUTONOMOUS

    def hold(self, signals: dict[str, Array]) -> Array | None:
        """The action that keeps the arm where it is, shape (dof,), or None if its measurement is no use."""
        self.poll(None, None, **signals)
        return self.situation().hold

    def correct(self, action: Array, signals: dict[str, Array]) -> None:
        """Record an action, shape (dof,), that the leader arm gave."""
        self._ask(Command(Request.TAKE_OVER, action=action))
        self.poll(None, None, **signals)
        self.decide()

    def hand_back(self) -> None:
        """A person lets the policy go on. This clears any alarm, and makes the episode an assisted one."""
        self._ask(Command(Request.HAND_BACK))
        self.consult()

    def _ask(self, command: Command) -> None:
        # A person's own pause counts only from here, since pausing to mark the outcome is no help.
        if self.control is Control.AUTONOMOUS:
            self.pause()
        self._leader.command = command


def space_for_robot(
    robot: str, names: Sequence[str], state_names: Sequence[str], pose: Array, given: ActionSpace | None
) -> ActionSpace:
    """The action space of a LeRobot robot, with a guard's or the user's checked against its motors.

    Args:
        robot: Its type.
        names: Its action keys, in the policy's order.
        state_names: The keys of its state vector, which is the signal `joints`.
        pose: Where it is now, shape (dof,).
        given: The space of the guard, or the user's.

    Returns:
        A space with `feedback`. That is "pose" where the state holds more than the action's axes.
    """
    declare = how_to_declare(names).replace("--space (space= in Python)", "--strategy.space")
    space = given or space_from_metadata(robot, names, state_names, pose[np.newaxis])
    if space is None:
        raise InputError(f"The type {robot} does not say which commands open the gripper. {declare}")
    in_order = axes_of(space, names) in (None, list(names))
    if not (space.absolute and space.dof == len(names) and in_order):
        raise InputError(f"This robot takes targets for {list(names)}, in that order, and not {space}.")
    speeds = [names[axis] for axis in space.target_axes if not names[axis].endswith(".pos")]
    if speeds:
        raise InputError(f"{', '.join(speeds)} take speeds, so the action space must list them as `moves`.")
    contradiction = refute_episodes(space, [pose[np.newaxis]])
    if contradiction:
        raise InputError(f"{contradiction} {declare}")
    state_is_pose = list(state_names) == list(names) or space.feedback == "joints"
    return space.replace(feedback="joints" if state_is_pose else "pose")
