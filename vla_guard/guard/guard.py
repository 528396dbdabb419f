"""The guard: from a step to a verdict, and from an alarm to the user's callback."""

import atexit
import math
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.errors import InputError
from vla_guard.core.provenance import ModelIdentity, Provenance
from vla_guard.core.refutation import refute_first_action
from vla_guard.core.space import ActionSpace, default_space
from vla_guard.core.space_file import SpaceLike, as_space
from vla_guard.core.step import TARGET, Chunk, Signals, Step, read_actions, read_signals
from vla_guard.core.tasks import task_key
from vla_guard.core.verdict import AlarmKind, Verdict
from vla_guard.guard.batch import GuardBatch
from vla_guard.guard.file import GuardContents, find_guard, read_guard, write_guard
from vla_guard.guard.live_score import Fault, LiveScore
from vla_guard.guard.notices import Notices
from vla_guard.guard.rules import Rule, choose_rule, known_tasks
from vla_guard.policies.guarded import GuardedPolicy
from vla_guard.scoring.kinds import OwnScores
from vla_guard.scoring.scorer import Scorer
from vla_guard.scoring.timer import TimerScorer

Callback = Callable[[Verdict], object]
# Seconds that a program's exit waits for a callback that runs in a thread.
CALLBACK_GRACE = 5.0


class Judged(NamedTuple):
    """A step, with all the signals that the guard was given for it, and the verdict on it."""

    step: Step
    verdict: Verdict


class Listener(Protocol):
    """What a guard needs of a supervisor."""

    def hear_signals(self, signals: Signals) -> None: ...

    def hear_verdicts(self, judged: Sequence[Judged]) -> None: ...


class Guard:
    """Judges each action before it is executed.

    It alarms when the score is strictly above the threshold, or when a step cannot be scored. The alarm
    stays until `reset` or `resume`. One guard follows one robot, from any thread; `copy` makes another.

    Args:
        scorer: The risk score.
        threshold: In the score's units. `vla_guard.calibrate` finds one.
        on_alarm: Called with the `Verdict`, once for each alarm and after it is set.
        space: What the actions mean. Without one they are read as deltas and one gripper, last.
        provenance: What the guard was calibrated on.

    Attributes:
        verdict: On the latest action.
        rules: The scores and thresholds, of which an episode's first step picks the first that fits.
        chunk_steps: For a policy that answers in chunks, how many actions of each are executed.
        last_step: The latest step judged since the last `reset` or `resume`.
        listeners: The supervisors that follow this guard.
        interrupted: Whether the policy has been out of control in this episode.
        faults_only: Whether this is the stand-in from `for_faults`.
        calls_back_in_thread: Set where an arm must get its hold without waiting for `on_alarm`.
    """

    verdict: Verdict
    last_step: Step | None

    def __init__(
        self,
        scorer: Scorer,
        threshold: float,
        on_alarm: Callback | None = None,
        *,
        space: SpaceLike | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        if on_alarm is not None and not callable(on_alarm):
            raise InputError(f"on_alarm must be a function that takes a Verdict, not {on_alarm!r}.")
        self.rules = [Rule(scorer, float(threshold))]
        self.on_alarm = on_alarm
        self.space = as_space(space)
        self.provenance = provenance
        self.chunk_steps = provenance.chunk_steps if provenance else None
        self.listeners: WeakSet[Listener] = WeakSet()
        self.faults_only = False
        self.calls_back_in_thread = False
        self._notices = Notices()
        self._lock = threading.RLock()
        self.reset()

    @classmethod
    def from_rules(
        cls,
        rules: Sequence[Rule],
        on_alarm: Callback | None = None,
        *,
        space: SpaceLike | None = None,
        provenance: Provenance | None = None,
    ) -> "Guard":
        """A guard with several rules, the best first. At least one must hold for any task."""
        general = [rule for rule in rules if rule.tasks is None]
        if not general:
            raise InputError("A guard needs a rule for tasks that it does not know.")
        guard = cls(general[0].scorer, general[0].threshold, on_alarm, space=space, provenance=provenance)
        guard.rules = list(rules)
        guard.reset()
        return guard

    @classmethod
    def for_faults(cls, space: ActionSpace | None = None) -> "Guard":
        """What stands in where there is no guard: it alarms only at a step that cannot be trusted."""
        guard = cls(TimerScorer(), math.inf, space=space)
        guard.faults_only = True
        return guard

    @classmethod
    def load(cls, source: str | Path, on_alarm: Callback | None = None, *, scores: OwnScores = ()) -> "Guard":
        """Read a guard file. It holds only data, so one from a stranger can run no code.

        Args:
            source: The file, or a suite's name for the guard that comes with vla-guard.
            on_alarm: As for the constructor.
            scores: The classes of your own scores, if the file uses any.
        """
        rules, space, provenance = read_guard(find_guard(source), scores)
        return cls.from_rules(rules, on_alarm, space=space, provenance=provenance)

    def save(self, path: str | Path) -> None:
        """Write a guard file.

        Args:
            path: New, or a guard file to replace. Any other file that is there already is refused.
        """
        write_guard(GuardContents(self.rules, self.space, self.provenance), Path(path))

    def copy(self, on_alarm: Callback | None = None) -> "Guard":
        """The same calibration for another robot, with an episode of its own.

        Args:
            on_alarm: The copy's callback.
        """
        guard = self.from_rules(self.rules, on_alarm, space=self.space, provenance=self.provenance)
        guard.chunk_steps = self.chunk_steps
        guard.faults_only = self.faults_only
        guard._notices = self._notices
        return guard

    def batch(self, size: int) -> GuardBatch:
        """Copies of this guard, with its callback, for environments that step together.

        Args:
            size: The number of environments.
        """
        return GuardBatch(self.copy(self.on_alarm) for _ in range(size))

    def wrap(self, model: Any, *, allow_other_model: bool = False) -> GuardedPolicy:
        """An OpenVLA `model` whose every action this guard judges before it is returned.

        Args:
            model: The official class, or the result of `vla_guard.openvla.load` or `Recorder.wrap`.
            allow_other_model: Go on even if the model plainly is not the one calibrated on.
        """
        return GuardedPolicy(model, guard=self, allow_other_model=allow_other_model)

    @property
    def scorer(self) -> Scorer:
        """The score of the best rule."""
        return self.rules[0].scorer

    @property
    def threshold(self) -> float:
        """The best rule's threshold. Setting it puts that one number in every rule, from the next step."""
        return self.rules[0].threshold

    @threshold.setter
    def threshold(self, threshold: float) -> None:
        with self._lock:
            self.rules = [replace(rule, threshold=float(threshold)) for rule in self.rules]
            self.verdict = self.verdict._replace(threshold=float(threshold))
            if self.provenance:
                self.provenance = replace(self.provenance, false_alarms=None)

    @property
    def needs_entropy(self) -> bool:
        """Whether any rule reads entropies."""
        return any(rule.scorer.needs_entropy for rule in self.rules)

    @property
    def signals(self) -> set[str]:
        """The names of the signals that any rule reads."""
        return {name for rule in self.rules for name in rule.scorer.signals}

    @property
    def dof(self) -> int | None:
        """The number of axes that an action must have, or None for any."""
        return (self.space or self.provenance or self.scorer).dof

    def scored_space(self, dof: int) -> ActionSpace:
        """How the scores read actions of `dof` axes: in the declared space, or else in the default one."""
        return self.space or default_space(dof, self.provenance.gripper_open if self.provenance else None)

    def declare_space(self, space: ActionSpace | None) -> None:
        """Read actions in `space`, which a handoff or a recorder beside this guard was given.

        Raises:
            InputError: If the guard was declared another space, or calibrated on other kinds of axes.
        """
        if space is None:
            return
        own = self.space
        if own is None:
            # The scores read every gripper on one scale, so only the kinds of the axes must agree.
            if self.provenance and not space.moves_like(default_space(self.provenance.dof)):
                raise InputError(
                    f"The guard was calibrated on {self.provenance.dof - 1} deltas and one gripper, and not "
                    f"on actions of {space}. Calibrate again with that space."
                )
            self.space = space
        elif own.means_the_same(space):
            self.space = space.replace(
                speeds=space.speeds or own.speeds, feedback=space.feedback or own.feedback
            )
        else:
            raise InputError(f"The guard takes actions of {own}, and was given those of {space}.")

    def check_model(self, model: ModelIdentity) -> None:
        """Raise `InputError` if `model` plainly is not the one that the guard was calibrated on."""
        if self.provenance:
            self.provenance.check_model(model)

    def key_for(self, task: str | None) -> str | None:
        """The key under which the rules know `task`. With no task, a guard of one task assumes that one."""
        if task is not None:
            return task_key(task)
        known = known_tasks(self.rules)
        return next(iter(known)) if len(known) == 1 else None

    def knows(self, task: str | None) -> bool:
        """False if some tasks have rules of their own, and `task` is not among them."""
        known = known_tasks(self.rules)
        return not known or self.key_for(task) in known

    def rule_for(self, task: str | None, signals: Collection[str], has_entropy: bool) -> Rule:
        """The rule that judges an episode of `task` that has these signals."""
        return choose_rule(self.rules, self.key_for(task), signals, has_entropy)

    def reset(self, task: str | None = None) -> None:
        """Start an episode, and clear any alarm.

        Args:
            task: The episode's instruction.
        """
        with self._lock:
            self._key = self.key_for(task)
            self.task = task
            self.interrupted = False
            self._episode_dof: int | None = None
            self._observed: Signals = {}
            self.verdict = Verdict(-1, 0.0, 0.0, familiar=self.knows(task))
            self._start_scoring(policy_steps=0, resumed=False)

    def resume(self) -> None:
        """Clear the alarm after a person has steered, and score afresh from here.

        The detour has taken the arm off every recorded path, so a task-independent rule takes over.
        """
        with self._lock:
            self._key = None
            self.interrupted = True
            self._start_scoring(self._policy_steps, resumed=True)

    def restart(self) -> None:
        """Clear the alarm after a retry has backed off, and judge a fresh attempt at the same task."""
        with self._lock:
            self._key = self.key_for(self.task)
            self.interrupted = True
            self._start_scoring(policy_steps=0, resumed=False)

    def skip_to(self, step: int) -> None:
        """Give the next action the number `step`, since the steps before it were not all the policy's."""
        with self._lock:
            if self.verdict.step != step - 1:
                self.verdict = self.verdict._replace(step=step - 1)

    def observe(self, **signals: ArrayLike | None) -> None:
        """Give what was measured before the next action, for a wrapped model's next call to use.

        Args:
            signals: `position` (the hand, shape (3,), metres), `gripper_width` (metres), `joints`,
                `features`, or your own. Those that an episode's first step has, every step must have.
        """
        measured = read_signals(signals)
        with self._lock:
            self._observed = self._observed | measured
            for listener in self.listeners or ():
                listener.hear_signals(measured)

    def update(
        self,
        action: ArrayLike,
        entropy: ArrayLike | None = None,
        *,
        executed: int | None = None,
        fault: str | None = None,
        **signals: Any,
    ) -> Verdict:
        """Judge the action, or the chunk of actions, that is about to be executed.

        Args:
            action: Shape (dof,), in the units of the guard's space, or a chunk of shape (actions, dof).
                For a batch of environments, use `batch`.
            entropy: Nats, in the shape of `action`.
            executed: How many actions of this chunk the robot will execute. It defaults to `chunk_steps`.
            fault: Why the step cannot be trusted, if you know of a reason. It raises the alarm.
            signals: As for `observe`.

        Returns:
            The verdict, which is also `guard.verdict`.
        """
        chunk = read_actions(action, self.chunk_steps if executed is None else executed, entropy, signals)
        return self.judge(chunk, fault)

    def judge(self, chunk: Chunk, fault: str | None = None) -> Verdict:
        """`update`, for actions that have been read already."""
        with self._lock:
            dof = self._episode_dof or self.dof
            if dof not in (None, len(chunk.steps[0].action)):
                raise InputError(f"action must have shape ({dof},), not ({len(chunk.steps[0].action)},).")
            fault = fault or self._tail_out_of_range(chunk)
            had_alarm = self.verdict.alarm
            judged = [self._judge_step(step, fault) for step in chunk.steps]
            self._observed = {}
            verdict = self.verdict
            for listener in self.listeners or ():
                listener.hear_verdicts(judged)
        # The alarm is set before anyone is told, so that a callback which raises or hangs cannot lose it.
        if verdict.alarm and not had_alarm and self.on_alarm:
            first_alarm = next(one.verdict for one in judged if one.verdict.alarm)
            if self.calls_back_in_thread:
                _call_in_thread(self.on_alarm, first_alarm)
            else:
                self.on_alarm(first_alarm)
        return verdict

    def _start_scoring(self, policy_steps: int, resumed: bool) -> None:
        self._score: LiveScore | None = None
        self._policy_steps = policy_steps
        self._resumed = resumed
        self.last_step = None
        # The best rule's threshold stands until a step shows which rule its signals allow.
        threshold = next(rule.threshold for rule in self.rules if rule.covers(self._key))
        self.verdict = Verdict(self.verdict.step, 0.0, threshold, familiar=self.verdict.familiar)

    def _tail_out_of_range(self, chunk: Chunk) -> str | None:
        """A chunk's tail is not scored, but a client may execute more of it than it said."""
        if not (chunk.tail and self.provenance and self.provenance.profile) or chunk.steps[0].fault:
            return None
        space, profile = self.scored_space(len(chunk.tail[0])), self.provenance.profile
        if profile.out_of_range(space, chunk.steps[0].action):
            # The whole chunk is in other units, which scoring its steps will say.
            return None
        causes = (profile.out_of_range(space, action) for action in chunk.tail)
        return next((f"in the chunk's tail, {cause}" for cause in causes if cause), None)

    def _judge_step(self, step: Step, known_fault: str | None) -> Judged:
        if self._observed or known_fault:
            step = step._replace(signals=self._observed | step.signals, fault=known_fault or step.fault)
        score, fault = self._advance(step)
        self._policy_steps += 1
        last = self.verdict
        number, kind, reason = last.step + 1, last.kind, last.reason
        # A fault outranks an earlier alarm of the score, which a loop may have chosen to run past.
        if fault and not last.is_fault:
            kind, reason = fault.kind, f"fault: {fault.cause}"
        elif score > last.threshold and not last.alarm and self._score:
            kind, reason = self._score.explain(number)
            if not last.familiar:
                reason += " (calibration never saw this task)"
        entropy = None if step.entropy is None else np.array(step.entropy)
        alarm = kind is not None
        finished = self._score is not None and self._score.finished and not fault
        self.verdict = Verdict(
            number, score, last.threshold, alarm, reason, entropy, last.familiar, kind, finished
        )
        self.last_step = step
        return Judged(step, self.verdict)

    def _advance(self, step: Step) -> tuple[float, Fault | None]:
        if self._score is not None:
            return self._score.advance(step)
        if step.fault:
            return math.inf, Fault(step.fault)
        space = self.scored_space(len(step.action))
        self._score = self._choose_score(step, space)
        score, fault = self._score.advance(step)
        # With neither a score nor a declared space, nothing is read into the actions.
        if not self._resumed and (self.space or not self.faults_only):
            contradiction = refute_first_action(space, step.action)
            fault = Fault(contradiction, AlarmKind.MISMATCH) if contradiction else fault
        return score, fault

    def _choose_score(self, step: Step, space: ActionSpace) -> LiveScore:
        """Pick the rule by what this first step gives."""
        given = [*step.signals, TARGET] if space.absolute else list(step.signals)
        rule = choose_rule(self.rules, self._key, given, step.entropy is not None)
        scorer = rule.scorer.for_task(self._key)
        if self._resumed:
            scorer.resume(self._policy_steps)
        elif not self.verdict.familiar:
            self._notices.unfamiliar_task(self.task)
        self._notices.misspelt_signals(step.signals, self.signals)
        self.verdict = self.verdict._replace(threshold=rule.threshold)
        self._episode_dof = space.dof
        return LiveScore(scorer, space, self.provenance, from_start=not self.interrupted)

    def __getstate__(self) -> dict[str, Any]:
        # A guard travels to a cluster's nodes, and neither a lock nor a supervisor can.
        return {**vars(self), "_lock": None, "listeners": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock(), listeners=WeakSet())


def _call_in_thread(callback: Callback, verdict: Verdict) -> None:
    """An alarm is often the last thing that a program does, so its exit waits a little for the callback."""

    def wait() -> None:
        thread.join(CALLBACK_GRACE)

    def call() -> None:
        # Python prints the traceback of whatever a thread raises.
        try:
            callback(verdict)
        finally:
            atexit.unregister(wait)

    thread = threading.Thread(target=call, daemon=True)
    atexit.register(wait)
    thread.start()
