"""One stretch of an episode under one rule: each step in, a score or a fault out."""

import math
from typing import NamedTuple

import numpy as np

from vla_guard.core.errors import InputError
from vla_guard.core.profile import MismatchCheck
from vla_guard.core.provenance import Provenance
from vla_guard.core.space import ActionSpace, StepStandardiser
from vla_guard.core.step import TARGET, Step, is_usable
from vla_guard.core.verdict import AlarmKind
from vla_guard.scoring.scorer import Explanation, Scorer


class Fault(NamedTuple):
    """Why a step cannot be trusted or scored."""

    cause: str
    kind: AlarmKind = AlarmKind.FAULT


class LiveScore:
    """Feeds a scorer, and turns all that can go wrong with that into a fault, never a low score.

    Args:
        scorer: A fresh copy, which this object then owns.
        space: How to read the actions.
        provenance: What the actions and signals are compared with.
        from_start: False when a person has had the arm, so that it is not in its starting state.

    Attributes:
        finished: As in `Verdict`, after the latest step.
    """

    def __init__(
        self, scorer: Scorer, space: ActionSpace, provenance: Provenance | None, from_start: bool
    ) -> None:
        self.scorer = scorer
        self.finished = False
        self._space = space
        self._standardise = StepStandardiser(space)
        self._sizes = provenance.signal_sizes if provenance else {}
        self._mismatch_check = None
        if provenance and provenance.profile:
            self._mismatch_check = MismatchCheck(provenance.profile, scorer.signals, from_start)

    def advance(self, step: Step) -> tuple[float, Fault | None]:
        """The score after `step` and, if the step cannot be trusted, why not."""
        cause = step.fault or self._missing_input(step)
        if cause:
            return math.inf, Fault(cause)
        signals = step.signals
        if self._space.absolute:
            signals = {**signals, TARGET: np.array(step.action)}
        standard = self._standardise(step.action)
        mismatch = None
        if self._mismatch_check:
            mismatch = self._mismatch_check.advance(self._space, step.action, standard, signals)
        fault = Fault(mismatch, AlarmKind.MISMATCH) if mismatch else None
        try:
            score = float(self.scorer.advance(standard, step.entropy, **self.scorer.select(signals)))
            self.finished = self.scorer.is_finished()
        except Exception as error:
            return math.inf, fault or Fault(f"the score raised {type(error).__name__}: {error}")
        if math.isnan(score):
            return math.inf, fault or Fault("the score is NaN")
        return score, fault

    def explain(self, step: int) -> tuple[AlarmKind, str]:
        """The kind of alarm at `step`, and its reason. An alarm is never lost for want of words."""
        try:
            explanation = self.scorer.explain()
            # A user's score may return a plain pair.
            if not isinstance(explanation, Explanation):
                explanation = Explanation(*explanation)
            return AlarmKind(explanation.kind), explanation.at(step)
        except Exception as error:
            return AlarmKind.SCORE, f"the score is above its threshold (its explain() raised {error!r})"

    def _missing_input(self, step: Step) -> str | None:
        if self.scorer.needs_entropy and step.entropy is None:
            return "the entropies stopped in the middle of the episode"
        for name in self.scorer.signals:
            if name == TARGET:
                continue
            if name not in step.signals:
                return f"the signal {name} stopped in the middle of the episode"
            values = step.signals[name].tolist()
            if len(values) != self._sizes.get(name, len(values)):
                raise InputError(f"{name} must hold {self._sizes[name]} numbers, not {len(values)}.")
            if not is_usable(values):
                return f"the signal {name} is NaN, infinite or absurdly large"
        return None
