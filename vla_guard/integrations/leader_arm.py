"""A handoff to a leader arm, for a loop that sends the commands itself, as LeRobot's does."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Chunk, Signals, read_step
from vla_guard.episodes.lerobot.action_space import find_space, space_as_yaml
from vla_guard.episodes.lerobot.axes import Axes
from vla_guard.guard import Guard
from vla_guard.handoff import Command, Control, Handoff, Request, Situation
from vla_guard.supervisor import Recorder


class LeaderArm:
    """The operator whose commands are a leader arm's poses. It is never silent, so no pause times out."""

    def __init__(self) -> None:
        self.request: Request | None = None
        self.pose: Array | None = None

    def poll(self, situation: Situation) -> Command:
        request, pose = self.request, self.pose
        self.request = self.pose = None
        if pose is None or situation.hold is None:
            return Command(request)
        space = situation.space
        grips = dict(zip(space.grippers, pose[space.gripper_axes].tolist()))
        return Command(request, (pose - situation.hold)[space.motion_axes], grips)


class Attempts:
    """One arm's attempts at a task, each judged, handed over and recorded as an episode.

    An attempt begins with the policy's first action, and lasts until a person gives its outcome.

    Args:
        guard: None only records, and pauses for nothing but a NaN.
        space: Absolute targets.
        task: The instruction.
        record: A run's folder to write, if any.
        control_rate: The policy's steps a second.

    Attributes:
        under_way: Whether an attempt has begun and not ended.
    """

    def __init__(
        self, guard: Guard | None, space: ActionSpace, task: str, record: Path | None, control_rate: float
    ) -> None:
        self.guard = guard or Guard.for_faults(space)
        self.guard.declare_space(space)
        if self.guard.provenance:
            self.guard.provenance.check_rate(control_rate)
        self.under_way = False
        self._task = task
        self._left_alone = guard is None
        self._leader = LeaderArm()
        self._signals: Signals = {}
        self._recorder = Recorder(record, space=space, control_rate=control_rate) if record else None
        self._handoff = Handoff(self.guard, self._leader, space=space, recorder=self._recorder)

    def observe(self, signals: Signals) -> None:
        """Give what was measured before the next action."""
        self._signals = signals

    def admit(self, action: Array, pose: Array) -> bool:
        """Judge the policy's action, and say whether it may be sent.

        Args:
            action: Shape (dof,).
            pose: Where the arm is, shape (dof,), which holds it if the very first action is refused.
        """
        if not self.under_way:
            if self._recorder:
                self._recorder.start(self._task, left_alone=self._left_alone)
            self._handoff.reset(self._task, last_action=pose)
            self.under_way = True
        if self._poll() is Control.AUTONOMOUS:
            self._handoff.decide(Chunk([read_step(action)]))
        return self._handoff.control is Control.AUTONOMOUS

    def correct(self, action: Array) -> None:
        """Record an action, shape (dof,), that the leader arm gave."""
        if not self.under_way:
            return
        if self._handoff.control is Control.AUTONOMOUS:
            self._poll(Request.PAUSE)
        self._leader.pose = action
        self._poll(Request.TAKE_OVER)
        self._handoff.decide()

    def hand_back(self) -> None:
        """A person lets the policy go on after a pause. This clears any alarm."""
        if not self.under_way:
            return
        if self._handoff.control is Control.AUTONOMOUS:
            # They paused it themselves and may have moved the scene, so the episode counts as assisted.
            self._poll(Request.PAUSE)
            self._handoff.decide()
        self._poll(Request.HAND_BACK)

    def end(self, success: bool) -> None:
        """Finish the attempt. The policy's next action begins another."""
        if self.under_way and self._recorder:
            given_up = self._handoff.control is Control.PAUSED and not success
            self._recorder.end(success, stopped=given_up)
        self.under_way = False

    def close(self) -> None:
        """An attempt with no outcome is kept as a crash, which is neither a success nor a failure."""
        if self._recorder:
            self._recorder.close()

    def _poll(self, request: Request | None = None) -> Control:
        self._leader.request = request
        return self._handoff.poll(None, None, **self._signals)


def space_for_robot(names: Sequence[str], pose: Array, robot: str, given: ActionSpace | None) -> ActionSpace:
    """The action space of a LeRobot robot, with a guard's or the user's checked against its motors.

    Args:
        names: The robot's action keys, in the policy's order.
        pose: Its present position on those axes, shape (dof,).
        robot: Its type.
        given: The space of the guard, or the user's.
    """
    if given is None:
        space, doubts = find_space(Axes(list(names), [pose[np.newaxis]]), None, robot)
        if doubts:
            guess = space_as_yaml(space)
            raise InputError(f"{' '.join(doubts)} Check this, and pass it as --strategy.space=FILE:\n{guess}")
        return space
    reordered = set(given.names) == set(names) and list(given.names) != list(names)
    if not given.absolute or given.dof != len(names) or reordered:
        raise InputError(f"This robot takes targets for {list(names)}, in that order, and not {given}.")
    return given
