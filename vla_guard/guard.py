"""Score, to verdict, to callback."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError, needs_extra
from vla_guard.core.provenance import Provenance
from vla_guard.gripper import GripperReader
from vla_guard.scoring.scorer import Scorer, read_step, task_key, value_fault

if TYPE_CHECKING:
    from vla_guard.policies.guarded import GuardedPolicy

# How the reason begins when a step could not be trusted or scored.
FAULT = "fault:"


class Verdict(NamedTuple):
    """What the guard makes of the latest action, before it is executed.

    `step` counts from 0, and is -1 before the first action. `reason` is set with `alarm`.
    `familiar` is False for a task that calibration never saw, which only task-independent scores judge.
    """

    step: int
    score: float
    threshold: float
    alarm: bool = False
    reason: str | None = None
    entropy: Array | None = None
    familiar: bool = True

    def as_json(self) -> dict[str, Any]:
        """Plain data, with None for the infinities and NaNs that JSON lacks."""

        def finite(value: float) -> float | None:
            return value if math.isfinite(value) else None

        entropy = None if self.entropy is None else [finite(nats) for nats in self.entropy.tolist()]
        numbers = {"score": finite(self.score), "threshold": finite(self.threshold), "entropy": entropy}
        return {**self._asdict(), **numbers}


class Fallback(NamedTuple):
    """The task-independent score, for any task outside `known_tasks` and after a person has steered."""

    scorer: Scorer
    threshold: float
    known_tasks: frozenset[str]


Callback = Callable[[Verdict], object]


class Guard:
    """Alarms when the score is strictly above `threshold`, or when a step cannot be scored.

    An alarm latches until `reset` or `resume`, and `on_alarm` is called once for it. One guard
    follows one robot; `copy` makes another.
    """

    def __init__(
        self,
        scorer: Scorer,
        threshold: float,
        on_alarm: Callback | None = None,
        *,
        fallback: Fallback | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        if not isinstance(scorer, Scorer):
            raise InputError(f"scorer must be a vla_guard.scoring.Scorer, not a {type(scorer).__name__}.")
        if math.isnan(threshold):
            raise InputError("The threshold is NaN. `vla-guard calibrate` finds one.")
        if on_alarm is not None and not callable(on_alarm):
            raise InputError(f"on_alarm must be a function that takes a Verdict, not {on_alarm!r}.")
        self.scorer, self.threshold, self.on_alarm = scorer, float(threshold), on_alarm
        self.fallback, self.provenance = fallback, provenance
        self.reset()

    @classmethod
    def load(cls, path: str | Path, on_alarm: Callback | None = None) -> "Guard":
        """Read a guard file. It holds only data, so one from a stranger can run no code."""
        from vla_guard.guard_file import read_guard

        return read_guard(Path(path)).copy(on_alarm)

    def save(self, path: str | Path) -> None:
        from vla_guard.guard_file import write_guard

        write_guard(self, Path(path))

    def copy(self, on_alarm: Callback | None = None) -> "Guard":
        """The same calibration with state, and a callback, of its own."""
        return Guard(
            self.scorer, self.threshold, on_alarm, fallback=self.fallback, provenance=self.provenance
        )

    def wrap(self, model: Any, *, allow_other_model: bool = False) -> "GuardedPolicy":
        """`model`, with a `predict_action` that also updates this guard."""
        with needs_extra("model"):
            from vla_guard.policies.guarded import GuardedPolicy

        return GuardedPolicy(model, self, allow_other_model)

    @property
    def needs_entropy(self) -> bool:
        return self.scorer.needs_entropy or bool(self.fallback and self.fallback.scorer.needs_entropy)

    def scorer_for(self, task: str | None) -> tuple[Scorer, float, bool]:
        """A fresh scorer for `task`, its threshold, and whether calibration saw the task."""
        key = None if task is None else task_key(task)
        if self.fallback:
            if key is None and len(self.fallback.known_tasks) == 1:
                (key,) = self.fallback.known_tasks
            if key not in self.fallback.known_tasks:
                return self.fallback.scorer.for_task(key), self.fallback.threshold, False
        return self.scorer.for_task(key), self.threshold, True

    def reset(self, task: str | None = None) -> None:
        """Start an episode. `task` is its instruction; without it, only task-independent scores apply."""
        if task is not None and not isinstance(task, str):
            raise InputError(f"task must be the instruction as text, not a {type(task).__name__}.")
        self.task = task
        self._active, threshold, familiar = self.scorer_for(task)
        self._dof = self.provenance.dof if self.provenance else self._active.dof
        open_value = self.provenance.gripper_open if self.provenance else None
        self._gripper = None if open_value is None else GripperReader(open_value)
        self.verdict = Verdict(-1, 0.0, threshold, familiar=familiar)

    def resume(self) -> None:
        """Clear the alarm after a person has steered, and score afresh from here.

        The detour has taken the arm off every recorded path, so the task-independent score takes over.
        """
        scorer, threshold = self.fallback[:2] if self.fallback else (self.scorer, self.threshold)
        self._active = scorer.for_task(None)
        self.verdict = Verdict(self.verdict.step, 0.0, threshold, familiar=self.verdict.familiar)

    def update(
        self,
        action: ArrayLike,
        entropy: ArrayLike | None = None,
        *,
        fault: str | None = None,
        converted: bool = False,
    ) -> Verdict:
        """Judge the action that is about to be executed.

        `fault` says why the step cannot be trusted, and raises the alarm. `converted` promises that
        the gripper is already -1 for open and +1 for closed.
        """
        values, nats = read_step(action, entropy, self._dof, self._active.needs_entropy and not fault)
        self._dof = len(values)
        fault = fault or value_fault(values, nats)
        if self._gripper and not (converted or fault):
            values[-1] = self._gripper.executed(values[-1])
        score = math.inf if fault else self._active.advance(values, nats)

        last = self.verdict
        step, reason = last.step + 1, last.reason
        fires = not last.alarm and bool(fault or not score <= last.threshold)
        if fires:
            reason = f"{FAULT} {fault}" if fault else self._reason(step)
        kept = None if nats is None else np.array(nats)
        # Latched first, so that a callback which raises or hangs cannot leave the alarm unset.
        self.verdict = verdict = Verdict(
            step, score, last.threshold, last.alarm or fires, reason, kept, last.familiar
        )
        if fires and self.on_alarm:
            self.on_alarm(verdict)
        return verdict

    def _reason(self, step: int) -> str:
        text, steps = self._active.explain()
        unfamiliar = "" if self.verdict.familiar else " (calibration never saw this task)"
        return f"{text}, since step {step - steps + 1}{unfamiliar}"
