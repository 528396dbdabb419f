"""The one owner of an episode, whoever drives it."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import AXES, Array
from vla_guard.core.errors import InputError
from vla_guard.core.layout import Layout
from vla_guard.core.space_file import how_to_declare
from vla_guard.core.step import Chunk, Signals, Step, is_usable, read_signals, read_step
from vla_guard.core.verdict import AlarmKind
from vla_guard.episodes.record import Episode
from vla_guard.guard.guard import Guard, Judged
from vla_guard.scoring.scorer import positive
from vla_guard.supervisor.arm import JAW_TOLERANCE, ArmState, NoHold
from vla_guard.supervisor.control import UNKNOWN_UNITS, ControlState
from vla_guard.supervisor.log import Driver, EpisodeLog
from vla_guard.supervisor.operator import (
    Command,
    Control,
    Display,
    Executed,
    Messenger,
    Operator,
    Retrier,
    Situation,
)
from vla_guard.supervisor.proposals import Proposal, Proposals, first_alarm
from vla_guard.supervisor.recording import Recording

DEFAULT_TIMEOUT = 60.0
_DRIVERS: dict[Control, Driver] = {
    Control.PAUSED: "waiting",
    Control.HUMAN: "operator",
    Control.RETRYING: "retry",
}
# How a notification goes on after the alarm's reason.
_CONSEQUENCES = {
    Control.AUTONOMOUS: "The episode runs on",
    Control.PAUSED: "The arm waits for an operator",
    Control.HUMAN: "An operator has the arm",
    Control.ABORTED: "The episode is stopped",
}


class Supervisor:
    """Stands between a policy and one arm, and lets no action through that its guard has not judged.

    An episode is `reset`, its steps, then `end`. A step is `step` or, where the policy's work is batched or
    awaited, `poll` and then `decide`. An alarm stops the episode, or pauses it if there is an operator.
    An episode that is left alone runs past the score's alarms, but an action with a fault is never executed.

    Args:
        guard: Judges every action of the policy. With an operator it needs a declared action space.
        operator: Polled at every step.
        timeout: Seconds of silence, from an operator who is needed, after which the episode is aborted.
        notify: Told of each alarm, once it is clear that no retry sees to it.
        remote: As for `ArmState`.
        clock: Gives the time in seconds.

    Attributes:
        steps: How many actions of this episode were executed, whoever chose them.
        recording: The episode's record. After `end`, steps are still supervised, but are not kept.
        arm: What is known of the arm. Only an operator needs that.
    """

    def __init__(
        self,
        guard: Guard,
        operator: Operator | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        notify: Messenger | None = None,
        remote: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.guard = guard
        self.operator = operator
        self.timeout = positive("timeout", timeout)
        self.recording = Recording()
        self.arm: ArmState | None = None
        if operator is not None:
            if guard.space is None:
                names = guard.scored_space(guard.dof or len(AXES)).names
                raise InputError(f"Holding an arm takes a declared action space. {how_to_declare(names)}")
            self.arm = ArmState(guard.space, remote)
            guard.calls_back_in_thread = True
        self._display = operator if isinstance(operator, Display) else None
        self._retrier = operator if isinstance(operator, Retrier) else None
        self._notify = notify
        self._clock = clock
        self._start_control()
        guard.listeners.add(self)

    def _start_control(self) -> None:
        """Forget all that belongs to one episode's control."""
        self.steps = 0
        self._state = ControlState(self.timeout, self._clock)
        self._command = Command()
        self._signals: Signals = {}
        self._last_judged: Step | None = None
        self._measured_at: int | None = None
        self._image: Array | None = None
        self._executed: Executed | None = None
        self._left_in_queue: list[Proposal] = []
        self._pauses = 0
        self._was_steered = self._has_called = False

    @property
    def control(self) -> Control:
        """Who moves the arm now."""
        return self._state.control

    @property
    def ending(self) -> str | None:
        """Why the episode was aborted, unless the guard alone stopped it."""
        return self._state.ending

    @property
    def needs_attention(self) -> bool:
        """Whether an alarm stands that no retry sees to."""
        if not self.guard.verdict.alarm or self.control is Control.RETRYING:
            return False
        return not (self._retrier and self._retrier.ends_pause(self.situation()))

    def reset(
        self, task: str | None = None, *, left_alone: bool | None = None, last_action: ArrayLike | None = None
    ) -> None:
        """Start an episode, and clear any alarm. One that was not ended is saved with no label.

        Args:
            task: The instruction.
            left_alone: True lets the episode run on whatever its score, so that it can set a threshold.
            last_action: The command that the arm is under, shape (dof,). Without it, a pause before the
                policy's first action has no hold, and ends the episode.
        """
        command = None if last_action is None else np.array(last_action, dtype=np.float64)
        if command is not None and command.shape != (self.guard.dof or command.size,):
            raise InputError(f"last_action must have shape ({self.guard.dof},), not {command.shape}.")
        if command is not None and not is_usable(command.tolist()):
            raise InputError(f"last_action must hold finite numbers, not {command.tolist()}.")
        recording = self.recording
        if recording.log is None or recording.has_steps or not recording.awaits_reset:
            self.begin_record(task or "", left_alone)
        else:
            # A recorder has just begun this episode's record.
            recording.left_alone = recording.left_alone if left_alone is None else left_alone
            recording.proposals, recording.observed = Proposals(), {}
        recording.awaits_reset = False
        self.guard.reset(task)
        self._start_control()
        if self.arm:
            self.arm.reset(command)

    def begin_record(self, task: str, left_alone: bool | None = None) -> None:
        """Start an episode's record alone, for a loop that resets the guard itself."""
        if self.recording.has_steps:
            self.end()
        self.recording.begin(task, left_alone)

    def end(
        self, success: bool | None = None, *, stopped: bool | None = None, error: str | None = None
    ) -> Episode:
        """Finish the record, and save it. If saving raises, nothing is lost, and this can be called again.

        Args:
            success: Whether the task was done, or None if nobody has said.
            stopped: Whether an alarm cut the episode short. Left out, that is so if it did not succeed,
                and the policy had no action after the one that alarmed.
            error: What crashed the episode, if anything did.
        """
        log, guard = self.recording.open_log(), self.guard
        if stopped is None:
            stopped = not success and self._ends_at_alarm(log)
        log.stopped = stopped or self.control is Control.ABORTED
        log.ending = self.ending
        log.interrupted |= guard.interrupted and self.operator is None
        log.scored, log.had_operator = not guard.faults_only, self.operator is not None
        if self.recording.left_alone is None and guard.faults_only and self.operator is None:
            self.recording.left_alone = True
        return self.recording.finish(success, error)

    def abort(self, ending: str | None) -> None:
        """Give the arm no more actions in this episode.

        Args:
            ending: Why, for the operator and the record.
        """
        self._state.abort(ending)
        self._control_changed()

    def pause(self) -> None:
        """Take control from whoever has it. The arm is held if there is an operator, and else stopped."""
        if self.control is Control.ABORTED:
            return
        if self.operator is None:
            self._state.abort(None)
        else:
            self._state.pause()
        self._control_changed()

    def doubt_arm(self) -> None:
        """A remote client may have homed the arm, so its last actions no longer say where it has been."""
        self._executed = None
        if self.arm:
            self.arm.doubt()

    def situation(self) -> Situation:
        """How things stand, for an operator or a page."""
        guard, arm = self.guard, self.arm
        try:
            hold = arm.hold(steering=self.control is not Control.PAUSED) if arm else None
        except NoHold:
            hold = None
        return Situation(
            control=self.control,
            verdict=guard.verdict,
            task=guard.task,
            step=self.steps,
            space=guard.scored_space(guard.dof or len(AXES)),
            hold=hold,
            episode=self._state,
            seconds_left=self._state.seconds_left,
            ending=self.ending,
            fastest=arm.fastest if arm else None,
            signals=self._signals,
            pauses=self._pauses,
            measured_at=self._measured_at,
            executed=self._executed,
            closed=arm.closed() if arm else {},
        )

    def step(
        self,
        policy: Callable[[], ArrayLike],
        image: Array | None = None,
        layout: Layout | None = None,
        **signals: Any,
    ) -> Array | None:
        """The action to execute now, whoever has control. It never waits for the operator.

        Args:
            policy: Called only when it has control. It returns an action as it would be executed, and
                may be a wrapped model's call, whose action is then not judged twice.
            image: For the operator: RGB, shape (height, width, 3).
            layout: A simulator's true poses, for the scripted operator.
            signals: What was measured before this action, as for `Guard.observe`.

        Returns:
            Shape (dof,), or None once the episode is over.
        """
        if self.poll(image, layout, **signals) is not Control.AUTONOMOUS:
            actions = self.decide()
            return None if actions is None else actions[0]
        self.guard.observe(**self._signals)
        action = policy()
        if self.guard.chunk_steps and np.ndim(action) == 2:
            raise InputError(
                "One action is executed at a time. Pass each new chunk to guard.update, and then its "
                "actions here one by one."
            )
        given = read_step(action)
        actions = self._execute([self._confirm(given)], 1)
        if actions is None:
            return None
        return np.array(given.action) if self.control is Control.AUTONOMOUS else actions[0]

    def poll(self, image: Array | None = None, layout: Layout | None = None, **signals: Any) -> Control:
        """The first half of `step`: take the measurements, and say who has control.

        Args:
            image: For the operator: RGB, shape (height, width, 3).
            layout: A simulator's true poses, for the scripted operator.
            signals: What was measured before this action.
        """
        recording = self.recording
        # Here the supervisor says what is executed, and not a recorder's wrapped model.
        for proposal in recording.proposals.waiting:
            proposal.added = False
        recording.observe(read_signals(signals))
        self._signals, recording.observed = recording.observed, {}
        self._measured_at, self._image = self.steps, image
        if self.arm:
            self.arm.measure(self._signals)
        self._heed_alarm(self.recording.proposals.waiting)
        self.consult(image, layout)
        return self.control

    def consult(self, image: Array | None = None, layout: Layout | None = None) -> None:
        """Follow the operator's latest command. `poll` does so, and a server does between polls too."""
        if self.operator is None:
            return
        command = self.operator.poll(self.situation()._replace(image=image, layout=layout))
        self._command = command or Command()
        before, verdict = self.control, self.guard.verdict
        self._state.follow(command, may_retry=not verdict.is_fault)
        if self.control is not before:
            if self.control is Control.AUTONOMOUS:
                self._hand_back(after_retry=before is Control.RETRYING)
            self._control_changed()
        self._call_someone()

    def decide(self, chunk: Chunk | None = None, count: int = 1) -> Array | None:
        """The second half of `step`. A chunk is judged whole before any of it is executed.

        Args:
            chunk: The policy's answer, not yet judged, or None if it was not asked.
            count: How many actions to return when there is no `chunk`.

        Returns:
            Shape (actions, dof), or None once the episode is over.
        """
        count = len(chunk.steps) if chunk else count
        if chunk is None or self.control is not Control.AUTONOMOUS:
            return self._execute([], count)
        steps = [step._replace(signals=self._signals | step.signals) for step in chunk.steps]
        self.guard.judge(Chunk(steps, chunk.tail), self._jump(steps[0]))
        return self._execute(self.recording.proposals.take(count), count)

    def hear_signals(self, signals: Signals) -> None:
        """Called by the guard with each `observe`, since a loop may give its measurements to it alone."""
        if self.arm:
            self.recording.observed = self.recording.observed | signals

    def hear_verdicts(self, judged: Sequence[Judged]) -> None:
        """Called by the guard with each action or chunk that it has judged."""
        log = self.recording.log
        if log is not None and self.operator is None:
            # Another supervisor of the same guard, such as a handoff, has paused the arm.
            log.interrupted |= self.guard.interrupted
        self.recording.hear(judged)
        self._last_judged = judged[-1].step

    def _takes_control(self, kind: AlarmKind | None) -> bool:
        """Whether an alarm of this kind takes control from the policy."""
        return kind is not None and (kind.is_fault or not self.recording.left_alone)

    def _heed_alarm(self, proposals: Sequence[Proposal]) -> None:
        verdict = self.guard.verdict
        if self.control is not Control.AUTONOMOUS or not self._takes_control(verdict.kind):
            return
        if alarming := first_alarm(proposals):
            self.recording.note_verdict(alarming)
        if verdict.kind is AlarmKind.MISMATCH and self.operator is not None:
            # The action space has just proved wrong, so its hold could do anything.
            self.abort(UNKNOWN_UNITS)
        else:
            self.pause()

    def _ends_at_alarm(self, log: EpisodeLog) -> bool:
        alarming = self.recording.alarming
        if self.control is Control.PAUSED:
            return self.guard.verdict.alarm
        if not (alarming and alarming.verdict) or log.alarm_is_on:
            return False
        return self._takes_control(alarming.verdict.kind)

    def _control_changed(self) -> None:
        if self.control is Control.PAUSED:
            self._pauses += 1
            if self.arm:
                self.arm.pause()
        if self._display:
            self._display.show(self.situation())
        self._call_someone()

    def _call_someone(self) -> None:
        """Send one notification for the standing alarm, unless a retry sees to it."""
        if self._notify is None or self._has_called or not self.needs_attention:
            return
        if self.control is Control.PAUSED and self.situation().hold is None:
            # The episode is about to be aborted, and the message must say that.
            return
        self._has_called = True
        consequence = _CONSEQUENCES[self.control] + (f" ({self.ending})" if self.ending else "")
        reason = f"{self.guard.verdict.reason}. {consequence}."
        self._notify.send(reason, task=self.guard.task, image=self._image)

    def _hand_back(self, after_retry: bool) -> None:
        if after_retry:
            self.guard.restart()
        # After a mere pause the arm is where the policy left it, so the score goes on as it was.
        elif self._was_steered or self.guard.verdict.alarm:
            self.guard.resume()
        self._has_called = False
        if self.guard.last_step is None:
            self._left_in_queue = self.recording.proposals.take(1)
            self.recording.proposals = Proposals()
        self.guard.skip_to(self.steps + len(self.recording.proposals.waiting))
        if (log := self.recording.log) is not None:
            log.clear_alarm()
            log.interrupted = True
            log.assisted |= not after_retry

    def _jump(self, step: Step) -> str | None:
        return self.arm.jump(step.action) if self.arm and self._was_steered else None

    def _confirm(self, given: Step) -> Proposal:
        """The judgement of the very action that is about to be executed, which is made exactly once.

        A wrapped model or `guard.update` may have judged it already, alone or in a chunk. If they judged
        another action, that is a fault.
        """
        proposal = next(iter(self.recording.proposals.take(1)), None)
        if proposal and proposal.verdict and self.guard.last_step is not self._last_judged:
            # The guard has been reset or resumed since.
            proposal = None
        if proposal and proposal.is_action(given):
            self._check_gripper_was_converted(given, proposal.step)
            given = proposal.step
            fault = self._jump(given)
            if proposal.verdict and not fault:
                return proposal
        elif proposal and proposal.verdict:
            fault = "the action was changed after it was judged"
        elif self._was_steered and any(left.is_action(given) for left in self._left_in_queue):
            fault = "the action is from before the steering; clear any queued actions when the arm is steered"
        else:
            fault = self._jump(given)
        self.recording.proposals = Proposals()
        self.guard.skip_to(self.steps)
        self.guard.judge(Chunk([given]), fault)
        return self.recording.proposals.take(1)[0]

    def _check_gripper_was_converted(self, given: Step, judged: Step) -> None:
        if self.arm is None or judged.model_output is None:
            return
        space = self.arm.space
        grips, expected = space.standardise(np.array([given.action, judged.action]))[:, space.gripper_axes]
        if np.any(np.abs(grips - expected) > JAW_TOLERANCE):
            raise InputError(
                "The policy returned the model's own gripper, 1 open and 0 closed, but holds and steering "
                f"are those of {space}. Convert it in the policy, as vla_guard.to_executed does."
            )

    def _execute(self, proposals: list[Proposal], count: int) -> Array | None:
        """Choose `count` actions, shape (count, dof), and record them. None ends the episode."""
        # Whatever was observed during this step is stale by the next.
        self.recording.observed = {}
        if proposals:
            self._signals = proposals[0].step.signals | self._signals
            if self.arm:
                self.arm.measure(self._signals)
        self._heed_alarm(proposals + self.recording.proposals.waiting)
        self._call_someone()
        if self.control is Control.ABORTED:
            return None
        by_policy = self.control is Control.AUTONOMOUS
        if by_policy and not proposals:
            raise InputError("The policy has control, so decide() needs its chunk.")
        try:
            actions = [one.step.action for one in proposals] if by_policy else self._hold_or_steer(count)
        except NoHold as cause:
            self.abort(str(cause))
            return None
        if not by_policy:
            # None of the chunk is executed, and the record keeps the action that alarmed.
            proposals = [first_alarm(proposals) or proposals[0]] if proposals else []
        for index, action in enumerate(actions):
            proposal = proposals[index] if index < len(proposals) else None
            self.recording.record(action, _DRIVERS.get(self.control, "policy"), self._signals, proposal)
        self._was_steered &= not by_policy
        self.steps += len(actions)
        if self.arm:
            self._executed = Executed(np.array(actions), self.control)
            self.arm.sent(self._executed.actions, by_policy)
        return np.array(actions)

    def _hold_or_steer(self, count: int) -> list[list[float]]:
        arm = self.arm
        assert arm is not None, "without an operator, an alarm aborts the episode"
        self.guard.interrupted = True
        arm.check_deltas()
        actions, hold = [], arm.hold(steering=self.control is not Control.PAUSED)
        steered = 0 if self.control is Control.PAUSED else self._command.steps or count
        for index in range(count):
            action = arm.steer(hold, self._command) if index < steered else hold
            self._was_steered |= not np.array_equal(action, hold)
            actions.append(action.tolist())
            hold = arm.space.hold(action)
        return actions
