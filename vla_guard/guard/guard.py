"""Step, to verdict, to callback."""

import math
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.assumption import LiveSpace
from vla_guard.core.errors import InputError
from vla_guard.core.provenance import ModelIdentity, Provenance
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import SpaceLike, as_space
from vla_guard.core.step import TARGET, Signals, Step, read_chunk, read_signals, read_step
from vla_guard.core.tasks import task_key
from vla_guard.core.verdict import FAULT, Verdict
from vla_guard.guard.file import GuardContents, find_guard, read_guard, write_guard
from vla_guard.guard.live_score import LiveScore
from vla_guard.guard.notices import Notices
from vla_guard.guard.rules import Rule, choose_rule, known_tasks
from vla_guard.policies.guarded import GuardedPolicy
from vla_guard.scoring.kinds import OwnScores
from vla_guard.scoring.scorer import Scorer
from vla_guard.scoring.timer import TimerScorer

Callback = Callable[[Verdict], object]
Judged = tuple[Step, Verdict]

# An action that differs by more than a cast to half precision is another action.
SAME_ACTION_TOLERANCE = 1e-3


class Guard:
    """Judges each action before it is executed.

    It alarms when the score is strictly above the threshold, or when a step cannot be scored. The alarm
    stays until `reset` or `resume`. One guard follows one robot, from any thread; `copy` makes another.

    Args:
        scorer: The risk score.
        threshold: In the score's units. `vla_guard.calibrate` finds one.
        on_alarm: Called with the `Verdict`, once for each alarm and after it is set.
        space: What the actions mean. Without one they are relative moves and one gripper, last.
        provenance: What the guard was calibrated on.

    Attributes:
        verdict: On the latest action.
        rules: The scores and thresholds, of which an episode's first step picks the first that fits.
        chunk_steps: For a policy that answers in chunks, how many actions of each are executed.
        last_step: The latest step judged in this episode.
        listener: Told of every judged step. A recorder beside the guard sets it.
        interrupted: Whether a person has paused or steered this episode.
    """

    verdict: Verdict
    _episode_space: LiveSpace | None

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
        self.listener: Callable[[Step, Verdict], object] | None = None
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
        return cls(TimerScorer(), math.inf, space=space)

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
        """Write a guard file. Any other file that is there already is refused, not replaced."""
        write_guard(GuardContents(self.rules, self.space, self.provenance), Path(path))

    def copy(self, on_alarm: Callback | None = None) -> "Guard":
        """The same calibration with an episode, and a callback, of its own."""
        guard = self.from_rules(self.rules, on_alarm, space=self.space, provenance=self.provenance)
        guard.chunk_steps = self.chunk_steps
        guard._notices = self._notices
        return guard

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

    def declare_space(self, space: ActionSpace | None) -> None:
        """Read actions in `space`, which a handoff or a recorder beside this guard was given.

        Raises:
            InputError: If the guard was declared another space, or calibrated on other kinds of axes.
        """
        if space is None or space.assumed:
            return
        own = self.space
        if own is None and self.provenance:
            own = ActionSpace.assume(self.provenance.dof)
        # The scores read every gripper on one scale, so an assumed gripper's units may be put right.
        if own and not (own.moves_like(space) if own.assumed else own.means_the_same(space)):
            raise InputError(f"The guard takes actions of {own}, and was given those of {space}.")
        self.space = space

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
        """Start an episode, and clear any alarm. `task` is its instruction."""
        with self._lock:
            self._key = self.key_for(task)
            self.task = task
            self.last_step: Step | None = None
            self.interrupted = False
            self._score: LiveScore | None = None
            self._episode_space = None
            self._observed: Signals = {}
            # Judged by `update` or a wrapped model, and waiting for `confirm` to match them to what is sent.
            self._unconfirmed: list[Judged] = []
            self._policy_steps = 0
            self._resumed = False
            self.verdict = Verdict(-1, 0.0, self._expected_threshold(), familiar=self.knows(task))

    def resume(self) -> None:
        """Clear the alarm after a person has steered, and score afresh from here.

        The detour has taken the arm off every recorded path, so a task-independent rule takes over.
        """
        with self._lock:
            self._key = self._score = None
            self._unconfirmed = []
            self._resumed = self.interrupted = True
            threshold = self._expected_threshold()
            self.verdict = Verdict(self.verdict.step, 0.0, threshold, familiar=self.verdict.familiar)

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

    def update(
        self, action: ArrayLike, entropy: ArrayLike | None = None, *, fault: str | None = None, **signals: Any
    ) -> Verdict:
        """Judge the action that is about to be executed.

        Args:
            action: Shape (dof,), in the units of the guard's space. If `chunk_steps` is set it may be a
                chunk of shape (actions, dof), whose first `chunk_steps` are judged before any is executed.
            entropy: Nats, in the shape of `action`.
            fault: Why the step cannot be trusted, if you know of a reason. It raises the alarm.
            signals: As for `observe`.
        """
        if not self.chunk_steps or np.ndim(action) != 2:
            return self.judge(read_step(action, entropy, signals, fault))
        with self._lock:
            signals, self._observed = self._observed | signals, {}
        judged = []
        for step in read_chunk(action, self.chunk_steps, entropy, signals):
            self.judge(step._replace(fault=fault or step.fault))
            judged += self._unconfirmed
        self._unconfirmed = judged
        return self.verdict

    def judge(self, step: Step) -> Verdict:
        """`update`, for a step that has been read already."""
        with self._lock:
            if self._observed:
                step = step._replace(signals=self._observed | step.signals)
            score, fault = self._advance(step)
            self._observed = {}
            self._policy_steps += 1
            last = self.verdict
            entropy = None if step.entropy is None else np.array(step.entropy)
            verdict = Verdict(
                last.step + 1, score, last.threshold, last.alarm, last.reason, entropy, last.familiar
            )
            raises_alarm = not last.alarm and (fault or score > last.threshold)
            if raises_alarm:
                verdict = verdict._replace(alarm=True, reason=self._reason(verdict, fault))
            # Set before anyone is told, so that a callback which raises or hangs cannot lose the alarm.
            self.verdict, self.last_step = verdict, step
            self._unconfirmed = [(step, verdict)]
            if self.listener:
                self.listener(step, verdict)
        if raises_alarm and self.on_alarm:
            self.on_alarm(verdict)
        return verdict

    @property
    def mismatch(self) -> str | None:
        """How this episode has shown that it is not written as calibration's were, if it has."""
        return self._score.mismatch if self._score else None

    @property
    def awaits_confirmation(self) -> bool:
        """Whether an action was judged, and has not been through `confirm`."""
        return bool(self._unconfirmed)

    def confirm(self, step: Step) -> Judged:
        """The judgement of the very action that is about to be executed, which is made exactly once.

        A wrapped model or `update` may have judged it already, alone or in a chunk. If they judged
        another action, that is a fault.
        """
        with self._lock:
            if self._unconfirmed:
                judged, verdict = self._unconfirmed.pop(0)
                if _is_same_action(step, judged):
                    # An alarm anywhere in a chunk stops all of it.
                    return judged, self.verdict if self.verdict.alarm else verdict
                self.skip_to(self.verdict.step)
                step = step._replace(fault=step.fault or "the action was changed after it was judged")
        try:
            verdict = self.judge(step)
        finally:
            self._unconfirmed = []
        return self.last_step or step, verdict

    def _expected_threshold(self) -> float:
        """That of the task's best rule. It stands until a step shows which rule its signals allow."""
        return next(rule.threshold for rule in self.rules if rule.covers(self._key))

    def _advance(self, step: Step) -> tuple[float, str | None]:
        dof = self._episode_space.space.dof if self._episode_space else self.dof
        if dof not in (None, len(step.action)):
            raise InputError(f"action must have shape ({dof},), not ({len(step.action)},).")
        if self._score is None:
            if step.fault:
                return math.inf, step.fault
            self._score = self._begin_scoring(step)
        return self._score.advance(step)

    def _begin_scoring(self, step: Step) -> LiveScore:
        """Pick the rule by what this step gives."""
        space = self._episode_space or LiveSpace(self.space or ActionSpace.assume(len(step.action)))
        given = [*step.signals, TARGET] if space.space.absolute else list(step.signals)
        rule = choose_rule(self.rules, self._key, given, step.entropy is not None)
        scorer = rule.scorer.for_task(self._key)
        if self._resumed:
            scorer.resume(self._policy_steps)
        elif not self.verdict.familiar:
            self._notices.unfamiliar_task(self.task)
        self._notices.misspelt_signals(step.signals, self.signals)
        self.verdict = self.verdict._replace(threshold=rule.threshold)
        self._episode_space = space
        return LiveScore(scorer, space, self.provenance, from_start=not self._resumed)

    def _reason(self, verdict: Verdict, fault: str | None) -> str:
        if fault or self._score is None:
            return f"{FAULT} {fault}"
        reason = self._score.explain(verdict.step)
        return reason if verdict.familiar else f"{reason} (calibration never saw this task)"

    def __getstate__(self) -> dict[str, Any]:
        # A guard travels to a cluster's nodes, and neither a lock nor a recorder can.
        return {**vars(self), "_lock": None, "listener": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())


def _is_same_action(step: Step, judged: Step) -> bool:
    """A wrapped model's action counts with its gripper converted or as the model returned it."""
    return any(
        len(form) == len(step.action) and np.allclose(step.action, form, SAME_ACTION_TOLERANCE, atol=1e-6)
        for form in (judged.action, judged.model_output or judged.action)
    )
