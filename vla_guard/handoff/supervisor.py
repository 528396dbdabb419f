"""The road that every step takes, whoever drives: the guard, the choice of action, the record, the arm."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import AXES, Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Signals, Step, read_signals, read_step
from vla_guard.episodes.log import Driver, EpisodeLog
from vla_guard.episodes.recorder import Recorder
from vla_guard.guard import Guard
from vla_guard.handoff.layout import Layout
from vla_guard.handoff.operator import Control, Situation

OnAlarm = Literal["log", "stop"]


class Supervisor:
    """Stands between a policy and one arm, and lets no action through that its guard has not judged.

    A loop calls `step` or, if it batches the policy's work, `poll` and then `decide`. `Handoff` is a
    supervisor that can also give the arm to a person.

    Args:
        guard: Judges every action of the policy.
        on_alarm: "stop" ends the episode before the alarming action. "log" only records the alarm.
        recorder: Gets every step. Start and end its episodes yourself.

    Attributes:
        control: Who moves the arm now.
        steps: How many actions of this episode were executed, whoever chose them.
        last_action: The latest of them, shape (dof,).
    """

    _signals: Signals

    def __init__(self, guard: Guard, on_alarm: OnAlarm = "stop", *, recorder: Recorder | None = None) -> None:
        if on_alarm not in ("log", "stop"):
            raise InputError(f'on_alarm is "log" or "stop", not {on_alarm!r}.')
        self.guard = guard
        self.on_alarm = on_alarm
        self._recorder = recorder
        if recorder:
            recorder.follow(guard)
        self._begin(None)

    def reset(self, task: str | None = None, *, log: EpisodeLog | None = None) -> None:
        """Start an episode, for the guard too.

        Args:
            task: Its instruction.
            log: Where to record it, if there is no `recorder`.
        """
        self.guard.reset(task)
        self._begin(log)

    @property
    def log(self) -> EpisodeLog | None:
        return self._recorder.log if self._recorder else self._log

    def situation(self) -> Situation:
        """How things stand, for an operator or a page."""
        space = self.guard.space or ActionSpace.assume(self.guard.dof or len(AXES))
        return Situation(
            self.control, self.guard.verdict, self.guard.task, self.steps, space, None, episode=self._episode
        )

    def step(
        self,
        policy: Callable[[], ArrayLike],
        image: Array | None = None,
        layout: Layout | None = None,
        **signals: Any,
    ) -> Array | None:
        """The action to execute now, shape (dof,), or None once the episode is over.

        Args:
            policy: Called only when it has control. It returns an action as it would be executed, and
                may be a wrapped model's call, whose action is then not judged twice.
            image: For the operator: RGB, shape (height, width, 3).
            layout: For the scripted operator.
            signals: What was measured before this action, as for `Guard.observe`.
        """
        if self.poll(image, layout, **signals) is not Control.AUTONOMOUS:
            return self.decide()
        self.guard.observe(**self._signals)
        return self.admit(policy())

    def poll(self, image: Array | None = None, layout: Layout | None = None, **signals: Any) -> Control:
        """The first half of `step`: take the measurements, and say who has control."""
        self._signals = read_signals(signals)
        if self._recorder:
            self._recorder.hand_over()
        self._heed_alarm()
        self._consult(image, layout)
        if self.log is not None:
            self.log.observe(self._signals)
            if self.guard.last_step:
                # A hand-back has cleared an alarm, or a callback raised before one could be recorded.
                self.log.note_verdict(self.guard.verdict, self.guard.last_step.action)
        self.guard.skip_to(self.steps)
        return self.control

    def admit(self, action: ArrayLike) -> Array | None:
        """The second half of `step`, for an action that a wrapped model may have judged already."""
        if self.guard.chunk_steps and np.ndim(action) == 2:
            raise InputError(
                "One action is executed at a time. Pass each new chunk to guard.update, and then its "
                "actions here one by one."
            )
        given = read_step(action)
        judged, verdict = self.guard.confirm(given)
        proposed = self._as_executed(np.array(given.action), judged)
        if self._recorder:
            self._recorder.hand_over()
        if self.log is not None:
            self.log.propose(judged, verdict)
        executed = self._execute(proposed)
        if executed is not None and self.control is Control.AUTONOMOUS:
            return np.array(given.action)
        return executed

    def decide(self, step: Step | None = None) -> Array | None:
        """The second half of `step`. `step` is the policy's, not yet judged, or None if it was not asked."""
        actions = self.decide_chunk([step] if step else [])
        return None if actions is None else actions[0]

    def decide_chunk(self, steps: Sequence[Step], count: int = 1) -> Array | None:
        """`decide`, for actions that are all judged before any is executed.

        Args:
            steps: The part of the policy's chunk that would be executed. Empty if it was not asked.
            count: How many actions to return when there are no `steps`.

        Returns:
            Shape (actions, dof), or None once the episode is over.
        """
        count = len(steps) or count
        judged = []
        for step in steps if self.control is Control.AUTONOMOUS else ():
            verdict = self.guard.judge(step._replace(signals=self._signals | step.signals))
            judged.append((self.guard.last_step or step, verdict))
            if verdict.alarm and self.on_alarm != "log":
                # None of the chunk is executed, and the record keeps the action that alarmed.
                judged = judged[-1:]
                break
        if self._recorder:
            self._recorder.hand_over()
        actions = []
        for index in range(count):
            proposed = None
            if index < len(judged):
                proposed = np.array(judged[index][0].action)
                if self.log is not None:
                    self.log.propose(*judged[index])
            action = self._execute(proposed)
            if action is None:
                return None
            actions.append(action)
        return np.array(actions)

    def _begin(self, log: EpisodeLog | None) -> None:
        self.control = Control.AUTONOMOUS
        self.steps = 0
        self.last_action: Array | None = None
        self._log = log
        self._episode = object()
        self._signals = {}

    def _execute(self, proposed: Array | None) -> Array | None:
        self._heed_alarm()
        action, driver = self._choose(proposed)
        if action is None:
            self.control = Control.ABORTED
            if self.log is not None:
                self.log.stop()
            return None
        if self.log is not None:
            self.log.observe(self._signals)
            self.log.execute(action, driver)
        self.last_action = action
        self.steps += 1
        # The caller may edit what it gets, and a later hold must not change with that.
        return action.copy()

    def _as_executed(self, given: Array, judged: Step) -> Array:
        """`given` in the guard's space. A loop may convert a wrapped model's gripper only afterwards."""
        return np.array(judged.action) if judged.model_output else given

    def _heed_alarm(self) -> None:
        """Take control from the policy if the guard has alarmed."""
        if self.on_alarm == "stop":
            self.control = Control.ABORTED if self.guard.verdict.alarm else Control.AUTONOMOUS

    def _consult(self, image: Array | None, layout: Layout | None) -> None:
        """Let a person have their say, where there is one."""

    def _choose(self, proposed: Array | None) -> tuple[Array | None, Driver]:
        """The action to execute, or None to end the episode, and whose it is."""
        if self.control is Control.ABORTED:
            return None, "policy"
        if proposed is None:
            raise InputError("The policy has control, so decide() needs its step.")
        return proposed, "policy"
