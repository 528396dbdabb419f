"""One stretch of an episode under one rule: each step in, a score or a fault out."""

import math

import numpy as np

from vla_guard.core.assumption import LiveSpace
from vla_guard.core.errors import InputError
from vla_guard.core.profile import MismatchCheck
from vla_guard.core.provenance import Provenance
from vla_guard.core.step import TARGET, Step, Vector, is_usable
from vla_guard.scoring.scorer import Explanation, Scorer


class LiveScore:
    """Feeds a scorer, and turns all that can go wrong with that into a fault, never a low score.

    Args:
        scorer: A fresh copy, which this object then owns.
        space: What the actions mean.
        provenance: What the actions and signals are compared with.
        from_start: False when a person has had the arm, so that it is not in its starting state.

    Attributes:
        mismatch: How the steps have shown that they are not written as calibration's were, if they have.
    """

    def __init__(
        self, scorer: Scorer, space: LiveSpace, provenance: Provenance | None, from_start: bool
    ) -> None:
        self.scorer = scorer
        self.mismatch: str | None = None
        self._space = space
        self._sizes = provenance.signal_sizes if provenance else {}
        self._previous: Vector | None = None
        self._mismatch_check = None
        if provenance and provenance.profile and from_start:
            self._mismatch_check = MismatchCheck(provenance.profile, scorer.signals)

    def advance(self, step: Step) -> tuple[float, str | None]:
        """The score after `step` and, if the step cannot be trusted, why not."""
        signals = step.signals
        if self._space.space.absolute:
            signals = {**signals, TARGET: np.array(step.action)}
        fault = step.fault or self._missing_input(step)
        if fault:
            return math.inf, fault
        self._space.see(step.action)
        space = self._space.space
        standard = space.standardise_step(step.action, self._previous)
        self._previous = step.action
        if self._mismatch_check:
            fault = self._mismatch_check.advance(space, step.action, standard, signals)
            self.mismatch = self.mismatch or fault
        try:
            score = float(self.scorer.advance(standard, step.entropy, **self.scorer.select(signals)))
        except Exception as error:
            return math.inf, f"the score raised {type(error).__name__}: {error}"
        if math.isnan(score):
            return math.inf, "the score is NaN"
        return score, fault

    def explain(self, step: int) -> str:
        """Why the score is high at `step`. An alarm is never lost for want of words."""
        try:
            explanation = self.scorer.explain()
            # A user's score may return a plain pair.
            if not isinstance(explanation, Explanation):
                explanation = Explanation(*explanation)
            return explanation.at(step)
        except Exception as error:
            return f"the score is above its threshold (its explain() raised {error!r})"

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
