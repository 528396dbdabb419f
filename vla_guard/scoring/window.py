"""The paper's score (arXiv 2603.18342, Eq. 8), and the same count of sign changes without entropies."""

from collections import deque
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from vla_guard.core.actions import Array, axis_names
from vla_guard.core.errors import InputError
from vla_guard.core.step import LARGEST_VALUE, Vector
from vla_guard.core.verdict import AlarmKind
from vla_guard.scoring.scorer import Explanation, Scorer, leading

MAX_WINDOW = 1_000_000
# The running sum is an integer count of these units, so adding and removing a term never leaves a residue.
_UNITS = 2.0**70


class WindowScorer(Scorer):
    """The mean, over the last `window` steps, of  sum_d beta[d] * weight[d] * entropy[d].

    `weight[d]` is `alpha` when axis d's command changed sign at that step and 1 - `alpha` otherwise;
    zero counts as positive. No `alpha` is a weight of 1, and no `beta` is 1/D on each of D axes.
    Until the window fills, the missing steps count as zero.

    Args:
        window: In steps.
        alpha: From 0 to 1.
        beta: A weight of 0 or more for each axis.
    """

    kind = "entropy"
    needs_entropy = True
    symptom, alarm_kind = "the policy is unsure", AlarmKind.DOUBT

    def __init__(self, window: int, alpha: float | None = None, beta: Sequence[float] | None = None) -> None:
        if not isinstance(window, Integral) or not 1 <= window <= MAX_WINDOW:
            raise InputError(f"window must be a whole number from 1 to {MAX_WINDOW:,}, not {window!r}.")
        if alpha is not None and not 0 <= alpha <= 1:
            raise InputError(f"alpha must be from 0 to 1, not {alpha!r}.")
        if beta is not None and not (len(beta) and all(0 <= weight < LARGEST_VALUE for weight in beta)):
            raise InputError(f"beta must hold a weight of 0 or more for each axis, not {beta!r}.")
        self.window: int = int(window)
        self.alpha: float | None = None if alpha is None else float(alpha)
        self.beta: list[float] | None = None if beta is None else [float(weight) for weight in beta]
        self.reset()

    def reset(self) -> None:
        self.dof = len(self.beta) if self.beta else None
        self._previous: Vector | None = None
        self._recent: deque[tuple[int, Vector]] = deque()
        self._total = 0

    def advance(self, action: Vector, entropy: Vector | None) -> float:
        assert entropy is not None
        if self._previous is None:
            self.dof, self._previous = len(action), action
            self._weights = list(zip(*self.weights(len(action)).tolist()))
        terms = [
            weights[(now < 0) != (before < 0)] * nats
            for weights, now, before, nats in zip(self._weights, action, self._previous, entropy)
        ]
        units = int(sum(terms) * _UNITS)
        self._previous = action
        self._recent.append((units, terms))
        self._total += units
        if len(self._recent) > self.window:
            self._total -= self._recent.popleft()[0]
        return self._total / _UNITS / self.window

    def weights(self, dof: int) -> Array:
        """(2, dof): what a nat is worth on each axis when its sign held, and when it flipped."""
        contrast = [1.0, 1.0] if self.alpha is None else [1 - self.alpha, self.alpha]
        return np.outer(contrast, self.beta or [1 / dof] * dof)

    def trace(self, actions: Array, entropy: Array | None) -> Array:
        assert entropy is not None
        terms = split_by_flips(actions, entropy) @ self.weights(actions.shape[1]).ravel()
        return window_means(terms, self.window)

    def explain(self) -> Explanation:
        by_axis = np.sum([terms for _, terms in self._recent], axis=0)
        axes = leading(axis_names(len(by_axis)), by_axis)
        return Explanation(f"{self.symptom}, mostly on {axes}", len(self._recent), self.alarm_kind)

    def settings(self) -> dict[str, Any]:
        return {"window": self.window, "alpha": self.alpha, "beta": self.beta}


class FlipScorer(WindowScorer):
    """Sign changes per step over the last `window` steps, each axis weighted by `beta`."""

    kind = "flips"
    needs_entropy = False
    symptom, alarm_kind = "the commands keep reversing", AlarmKind.JITTER

    def __init__(self, window: int, beta: Sequence[float] | None = None) -> None:
        super().__init__(window, alpha=1.0, beta=beta)

    def advance(self, action: Vector, entropy: Vector | None) -> float:
        return super().advance(action, [1.0] * len(action))

    def trace(self, actions: Array, entropy: Array | None) -> Array:
        return super().trace(actions, np.ones_like(actions))

    def settings(self) -> dict[str, Any]:
        return {"window": self.window, "beta": self.beta}


def split_by_flips(actions: Array, entropy: Array) -> Array:
    """(steps, 2 * dof): the entropies where the sign held, then those where it flipped."""
    flipped = np.diff(actions < 0, axis=0, prepend=actions[:1] < 0)
    return np.hstack([entropy * ~flipped, entropy * flipped])


def window_means(terms: Array, window: int) -> Array:
    """Along the last axis, the sum of the last `window` terms over `window`."""
    sums = np.cumsum(terms, axis=-1)
    sums[..., window:] -= sums[..., :-window].copy()
    return sums / window
