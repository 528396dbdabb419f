"""Who has control: autonomous, paused, human, then resumed or aborted."""

import time
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import AXES, Array
from vla_guard.core.assumption import DECLARE, LiveSpace, check_action, check_history
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import SpaceLike, as_space
from vla_guard.core.step import Step, is_usable
from vla_guard.episodes.log import Driver, EpisodeLog
from vla_guard.episodes.recorder import Recorder
from vla_guard.guard import Guard
from vla_guard.handoff.layout import Layout
from vla_guard.handoff.operator import Command, Control, Display, Operator, Request, Situation
from vla_guard.handoff.supervisor import Supervisor
from vla_guard.scoring.scorer import positive

DEFAULT_TIMEOUT = 60.0
# Why an episode was cut short, as `Handoff.ending` and the record have it.
ABORTED, NOBODY_ANSWERED, NOTHING_TO_HOLD = "aborted", "nobody answered", "no target to hold"
EARLIER_ALARM, UNKNOWN_UNITS = "an alarm from before", "the actions are not as calibrated"
# How many of the policy's first actions are kept, to check an assumed action space against.
_HISTORY = 200
# On the standard scale. OpenVLA's 0.996 is as open as 1.
_SAME_GRIP = 0.1


class Handoff(Supervisor):
    """A supervisor that pauses the arm at an alarm and lets an operator steer. No call waits for them.

    Args:
        guard: Judges every action of the policy.
        operator: Polled at every step.
        timeout: Seconds of silence, from an operator who is needed, after which the episode is aborted.
        space: What the actions mean, and so what holds the arm still. It defaults to the guard's. With
            none, actions must be relative moves and one gripper, last; any that plainly are not are refused.
        recorder: Gets every step, and who chose it. Start and end its episodes yourself.
        clock: Gives the time in seconds.

    Attributes:
        ending: Why the episode was aborted, once it is.
    """

    ending: str | None

    def __init__(
        self,
        guard: Guard,
        operator: Operator,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        space: SpaceLike | None = None,
        recorder: Recorder | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.operator = operator
        self.timeout = positive("timeout", timeout)
        self._clock = clock
        self._display = operator if isinstance(operator, Display) else None
        self._fastest: Array | None = None
        guard.declare_space(as_space(space))
        super().__init__(guard, recorder=recorder)
        if guard.verdict.alarm:
            # Only a reset clears an alarm, and nothing is known of what holds the arm.
            self.control, self.ending = Control.ABORTED, EARLIER_ALARM
        else:
            self.reset(guard.task)

    def reset(
        self, task: str | None = None, *, log: EpisodeLog | None = None, last_action: ArrayLike | None = None
    ) -> None:
        """Start an episode, for the guard too.

        Args:
            task: Its instruction.
            log: Where to record it, if there is no `recorder`.
            last_action: The command that the arm is under, shape (dof,), for a pause before the first
                action. Without it the grippers are held open, and an arm of absolute targets, which
                nothing is known to hold, has its episode aborted.
        """
        super().reset(task, log=log)
        if last_action is not None:
            self.last_action = np.array(last_action, dtype=np.float64)
            if self.last_action.shape != (self.guard.dof or self.last_action.size,):
                raise InputError(f"last_action must have shape (dof,), not {self.last_action.shape}.")
            self._learn_from(self.last_action)

    @property
    def space(self) -> ActionSpace:
        """What the actions mean, as far as is known."""
        return self._space.space

    def situation(self) -> Situation:
        """How things stand, for an operator or a page."""
        needed = self.control in (Control.PAUSED, Control.HUMAN)
        return Situation(
            control=self.control,
            verdict=self.guard.verdict,
            task=self.guard.task,
            step=self.steps,
            space=self.space,
            hold=self.space.hold(self.last_action),
            episode=self._episode,
            seconds_left=self._heard_at + self.timeout - self._clock() if needed else None,
            ending=self.ending,
            fastest=self._fastest,
        )

    def _begin(self, log: EpisodeLog | None) -> None:
        super()._begin(log)
        self._space = LiveSpace(self.guard.space or ActionSpace.assume(self.guard.dof or len(AXES)))
        self.ending = None
        self._command = Command()
        self._heard_at = self._clock()
        self._taking_over = False
        self._steered = False
        self._policy_drove = False
        self._policy_actions: list[Array] = []

    def _heed_alarm(self) -> None:
        if self.control is Control.AUTONOMOUS and self.guard.verdict.alarm:
            self.control = Control.PAUSED
            self._heard_at = self._clock()
            self._show()

    def _show(self) -> None:
        if self._display:
            self._display.show(self.situation())

    def _consult(self, image: Array | None, layout: Layout | None) -> None:
        if self.log is not None:
            self.log.handoff = True
        command = self.operator.poll(self.situation()._replace(image=image, layout=layout))
        self._command = command or Command()
        if self.control is Control.ABORTED:
            return
        if command is not None:
            self._heard_at = self._clock()
        before = self.control
        self._follow(self._command.request or (Request.TAKE_OVER if self._taking_over else None))
        if self.control is not before:
            self._show()
        needed = self.control in (Control.PAUSED, Control.HUMAN)
        if needed and self._clock() - self._heard_at > self.timeout:
            self._abort(NOBODY_ANSWERED)

    def _follow(self, request: Request | None) -> None:
        moving = self.control is Control.AUTONOMOUS
        # A moving arm pauses for a step first, or it would jump as the person takes it.
        self._taking_over = request == Request.TAKE_OVER and moving
        if request == Request.ABORT:
            self._abort(ABORTED)
        elif request == Request.PAUSE or self._taking_over:
            self.control = Control.PAUSED
        elif request == Request.TAKE_OVER:
            self.control = Control.HUMAN
        elif request == Request.HAND_BACK and not moving:
            # After a mere pause the arm is where the policy left it, so the score goes on as it was.
            if self._steered or self.guard.verdict.alarm:
                self.guard.resume()
            self._steered = False
            self.control = Control.AUTONOMOUS

    def _abort(self, ending: str) -> None:
        self.control = Control.ABORTED
        self.ending = ending
        if self.log is not None:
            self.log.stop(ending)
        self._show()

    def _choose(self, proposed: Array | None) -> tuple[Array | None, Driver]:
        if proposed is not None:
            self._learn_from(proposed)
        self._note_speed(proposed if self.control is Control.AUTONOMOUS else None)
        if self.control in (Control.AUTONOMOUS, Control.ABORTED):
            return super()._choose(proposed)
        self.guard.interrupted = True
        if self.guard.mismatch:
            # The action space has just proved wrong, so its hold could do anything.
            self._abort(UNKNOWN_UNITS)
            return None, "waiting"
        # Calibration has held the assumption against whole episodes, and the guard holds these against those.
        was_checked = self.guard.provenance and self.guard.provenance.profile
        if self._policy_actions and not was_checked:
            check_history(np.array(self._policy_actions))
        hold = self.space.hold(self.last_action)
        if hold is None:
            self._abort(NOTHING_TO_HOLD)
            return None, "waiting"
        if self.control is Control.PAUSED:
            return hold, "waiting"
        action = self._steer(hold)
        self._steered |= not np.array_equal(action, hold)
        return action, "operator"

    def _steer(self, hold: Array) -> Array:
        _, motion, grip = self._command
        if self.space.assumed:
            motion = None if motion is None else np.clip(motion, -1, 1)
            if isinstance(grip, str | Mapping):
                self._check_gripper_is_known()
        action = self.space.steer(hold, motion, grip)
        return action if is_usable(action.tolist()) else hold

    def _note_speed(self, action: Array | None) -> None:
        """Keep the policy's largest moves. `action` is the policy's, or None if another is executed."""
        follows_policy, self._policy_drove = self._policy_drove, action is not None
        if action is None:
            return
        move = action.copy()
        if self.space.absolute:
            # The jump from where a person left the arm says nothing of the policy's speed.
            if not follows_policy or self.last_action is None:
                return
            move[self.space.target_axes] -= self.last_action[self.space.target_axes]
        sizes = np.abs(move[self.space.motion_axes])
        self._fastest = sizes if self._fastest is None else np.maximum(self._fastest, sizes)

    def _learn_from(self, action: Array) -> None:
        """Hold an assumed space against what the policy really sends."""
        if not self.space.assumed:
            return
        if len(action) != self.space.dof:
            self._space = LiveSpace(ActionSpace.assume(len(action)))
        if is_usable(action.tolist()):
            check_action(action)
            self._space.see(action.tolist())
            if len(self._policy_actions) < _HISTORY:
                self._policy_actions.append(action)

    def _as_executed(self, given: Array, judged: Step) -> Array:
        space, axes = self.space, self.space.gripper_axes
        if space.assumed or judged.model_output is None:
            return given
        grips, expected = space.standardise(np.array([given, judged.action]))[:, axes]
        if np.any(np.abs(grips - expected) > _SAME_GRIP):
            raise InputError(
                "The policy returned the model's own gripper, 1 open and 0 closed, but holds and steering "
                f"are those of {space}. Convert it in the policy, as vla_guard.to_executed does."
            )
        return given

    def _check_gripper_is_known(self) -> None:
        grips = [action[-1] for action in self._policy_actions]
        is_signed = self.space == ActionSpace.assume(self.space.dof)
        if is_signed and grips and min(grips) >= 0 and set(grips) != {1}:
            raise InputError(f"The policy's gripper was never negative, so -1 might not open it. {DECLARE}")
