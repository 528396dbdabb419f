"""When an episode's time is up: it has finished, or it has outlasted every success."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import TARGET, Trajectory, Vector
from vla_guard.core.verdict import AlarmKind
from vla_guard.scoring.ending import Ending, RestTracker, without_steps
from vla_guard.scoring.scorer import Explanation, Scorer, above_level, positive

# A policy that is handed back after the deadline gets this share of the whole time once more.
EXTENSION = 0.5


class DeadlineScorer(Scorer):
    """Another score, which rises above `level` once the deadline has passed, so that none is blind for ever.

    While an episode is finished, the clock stops and the other score keeps its value. Both go on if the
    policy moves again.

    Args:
        parts: The other score, alone in a list.
        steps: How many an episode may take.
        level: The guard's threshold, so that the first step of overtime alarms.
        endings: For each `task_key` whose successes end at rest, its `Ending` or the fields of that.
    """

    kind = "deadline"
    _rest: RestTracker | None
    _score: float

    def __init__(
        self,
        parts: Sequence[Scorer],
        steps: int,
        level: float,
        endings: Mapping[str, Ending | Mapping[str, Any]] | None = None,
    ) -> None:
        if len(parts) != 1 or not math.isfinite(level):
            raise InputError("A deadline takes one score, and a finite level.")
        (self.inner,) = parts
        self.steps, self.level = int(positive("steps", steps)), float(level)
        self.endings = {
            task: given if isinstance(given, Ending) else Ending(**given)
            for task, given in (endings or {}).items()
        }
        self.dof, self.signals = self.inner.dof, self.inner.signals
        if TARGET not in self.signals and any(ending.from_targets for ending in self.endings.values()):
            self.signals = (*self.signals, TARGET)
        self.needs_entropy = self.inner.needs_entropy
        self._ending: Ending | None = None
        self._start()

    def reset(self) -> None:
        self.inner.reset()
        self._start()

    def for_task(self, key: str | None) -> "DeadlineScorer":
        scorer = DeadlineScorer([self.inner.for_task(key)], self.steps, self.level, self.endings)
        scorer._ending = None if key is None else self.endings.get(key)
        scorer._start()
        return scorer

    def resume(self, elapsed_steps: int) -> None:
        """The clock runs on across a hand-back, as a benchmark's step limit does."""
        self.inner.resume(elapsed_steps)
        self._elapsed = elapsed_steps
        if elapsed_steps >= self.steps:
            self._deadline = elapsed_steps + math.ceil(EXTENSION * self.steps)

    def advance(self, action: Vector, entropy: Vector | None, **signals: Array) -> float:
        if self._rest and self._rest.advance(action, signals):
            return self._score
        if self.endings:
            signals = self.inner.select(signals)
        self._score = self.inner.advance(action, entropy, **signals)
        self._elapsed += 1
        if self._elapsed > self._deadline:
            self._only_late = self._score <= self.level
            overtime = (self._elapsed - self._deadline) / self.steps
            # With the score first, max keeps a NaN.
            self._score = max(self._score, above_level(self.level, overtime))
        return self._score

    def is_finished(self) -> bool:
        return self._rest.finished if self._rest else self.inner.is_finished()

    def trace(self, actions: Array, entropy: Array | None, **signals: Array) -> Array:
        working, latest = self._while_working(Trajectory("", False, actions, entropy, signals))
        return self._with_overtime(self.inner.score(working))[latest]

    def evidence(self, trajectory: Trajectory) -> dict[str, Array]:
        working, latest = self._while_working(trajectory)
        pieces = self.inner.evidence(working)
        if len(working) > self.steps:
            scores = self.inner.score(working)
            pieces["deadline"] = self._with_overtime(scores) - scores
        return {name: piece[latest] for name, piece in pieces.items()}

    def evidence_meanings(self) -> dict[str, str]:
        return self.inner.evidence_meanings() | {"deadline": "The attempt has outlasted every success."}

    def explain(self) -> Explanation:
        if self._only_late:
            text = f"the attempt has taken {self._elapsed} steps, which is longer than any success"
            return Explanation(text, kind=AlarmKind.DEADLINE)
        return self.inner.explain()

    def settings(self) -> dict[str, Any]:
        endings = {task: asdict(ending) for task, ending in self.endings.items()}
        return {"steps": self.steps, "level": self.level, "endings": endings, "parts": [self.inner]}

    def _start(self) -> None:
        self._elapsed, self._deadline, self._only_late = 0, self.steps, False
        self._score = 0.0
        self._rest = RestTracker(self._ending) if self._ending else None

    def _while_working(self, trajectory: Trajectory) -> tuple[Trajectory, Array]:
        """The episode without its finished steps, and for each step of the whole, the latest one kept."""
        if self._ending is None:
            return trajectory, np.arange(len(trajectory))
        finished = self._ending.finished(trajectory)
        return without_steps(trajectory, finished), np.cumsum(~finished) - 1

    def _with_overtime(self, scores: Array) -> Array:
        overtime = (np.arange(1, len(scores) + 1) - self.steps) / self.steps
        return np.where(overtime > 0, np.maximum(scores, above_level(self.level, overtime)), scores)
