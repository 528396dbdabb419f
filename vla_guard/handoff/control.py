"""Who has control: autonomous, paused, human, then resumed or aborted."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import AXES, OPEN, Array, hold_still
from vla_guard.core.errors import InputError
from vla_guard.guard import Guard
from vla_guard.handoff.layout import Layout
from vla_guard.handoff.operator import Command, Control, Operator, Request, Situation
from vla_guard.scoring.scorer import positive

DEFAULT_TIMEOUT = 60.0


class Handoff:
    """Stands between the policy and the arm. No call waits for the operator.

    Actions are relative moves with the gripper last, so that zeros hold the arm still. After `timeout`
    seconds of silence from an operator who is needed, the episode is aborted.
    """

    def __init__(
        self,
        guard: Guard,
        operator: Operator,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        dof: int = len(AXES),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.guard, self.operator, self.timeout = guard, operator, positive("timeout", timeout)
        self._dof, self._clock = dof, clock
        self.reset(guard.task)

    def reset(self, task: str | None = None, grip: float = OPEN) -> None:
        """Start an episode, for the guard too. `grip` is the gripper command in force."""
        self.guard.reset(task)
        self.control = Control.AUTONOMOUS
        self._grip, self._steps = grip, 0
        self._command, self._heard_at, self._taking_over = Command(), self._clock(), False

    def step(
        self, policy: Callable[[], ArrayLike], image: Array | None = None, layout: Layout | None = None
    ) -> Array | None:
        """The action to execute now, or None once the episode is aborted.

        `policy` is called only when it has control, and returns an action as it would be executed.
        If that call did not update the guard, as a wrapped model's does, this one does.
        """
        if self.poll(image, layout) is not Control.AUTONOMOUS:
            return self.decide()
        before = self.guard.verdict
        proposed = policy()
        if self.guard.verdict is before:
            self.guard.update(action=proposed)
        return self.decide(proposed)

    def poll(self, image: Array | None = None, layout: Layout | None = None) -> Control:
        """The first half of `step`: show the operator the situation, and follow its request."""
        self._pause_on_alarm()
        situation = Situation(
            self.control, self.guard.verdict, self.guard.task, self._steps, self._grip, image, layout
        )
        command = self.operator.poll(situation)
        self._command = command or Command()
        if self.control is Control.ABORTED:
            return self.control
        if command is not None:
            self._heard_at = self._clock()
        self._follow(self._command.request or (Request.TAKE_OVER if self._taking_over else None))
        if self.control is not Control.AUTONOMOUS and self._clock() - self._heard_at > self.timeout:
            self.control = Control.ABORTED
        return self.control

    def decide(self, proposed: ArrayLike | None = None) -> Array | None:
        """The second half of `step`. `proposed` is the policy's action, which the guard has judged."""
        self._pause_on_alarm()
        if self.control is Control.ABORTED:
            return None
        if self.control is Control.AUTONOMOUS and proposed is not None:
            action = np.array(proposed, dtype=np.float64)
            self._dof = len(action)
        else:
            action = self._steered() if self.control is Control.HUMAN else hold_still(self._grip, self._dof)
        self._grip, self._steps = float(action[-1]), self._steps + 1
        return action

    def _pause_on_alarm(self) -> None:
        if self.control is Control.AUTONOMOUS and self.guard.verdict.alarm:
            self.control, self._heard_at = Control.PAUSED, self._clock()

    def _follow(self, request: Request | None) -> None:
        moving = self.control is Control.AUTONOMOUS
        # A moving arm pauses for a step first, or it would jump as the person takes it.
        self._taking_over = request == Request.TAKE_OVER and moving
        if request == Request.ABORT:
            self.control = Control.ABORTED
        elif request == Request.PAUSE or self._taking_over:
            self.control = Control.PAUSED
        elif request == Request.TAKE_OVER:
            self.control = Control.HUMAN
        elif request == Request.HAND_BACK and not moving:
            self.guard.resume()
            self.control = Control.AUTONOMOUS

    def _steered(self) -> Array:
        _, motion, grip = self._command
        action = hold_still(self._grip if grip is None else grip, self._dof)
        if motion is not None:
            if np.shape(motion) != (self._dof - 1,):
                raise InputError(
                    f"An operator's motion must have shape ({self._dof - 1},), not {np.shape(motion)}."
                )
            action[:-1] = motion
        return action.clip(-1, 1) if np.isfinite(action).all() else hold_still(self._grip, self._dof)
