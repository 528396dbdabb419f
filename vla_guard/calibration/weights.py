"""How much each clue counts: weights learnt beforehand, and how failures adjust them.

The aim is steps saved itself, made smooth so that it has a gradient:

    threshold  q, at which the successes' mean of sigmoid(peak - q) is SMOOTH_RATE
    saved      the failures' mean, over their steps, of sigmoid(highest score so far - q)
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import Array

STARTING_WEIGHTS = Path(__file__).with_name("starting_weights.json")
SMOOTH_RATE = 0.06
# Each episode is looked at in this many evenly spaced steps.
MOMENTS = 32
# A clue that the episodes hardly show must not get a huge weight for nothing.
SMALLEST_SPREAD = 0.05
# How strongly adjusted weights are pulled back to where they start, over the number of failures.
STIFFNESS = 0.1
ROUNDS = 8
_NEWTON_STEPS = 4

# For each set of inputs, such as "routes + state + width", the weight of each clue.
Weights = Mapping[str, Mapping[str, float]]


@cache
def starting_weights() -> Weights:
    """Those that ship. `python -m scripts.ready_guards` learns them again."""
    return json.loads(STARTING_WEIGHTS.read_text())


class Samples(NamedTuple):
    """The clues of some episodes, each of shape (episodes, MOMENTS, clues)."""

    successes: Array
    failures: Array

    def spreads(self) -> Array:
        """How much each clue varies, shape (clues,). A failure's second half is beyond all doubt."""
        steps = np.concatenate([self.successes, self.failures[:, : MOMENTS // 2]], axis=None)
        return np.maximum(steps.reshape(-1, self.successes.shape[-1]).std(axis=0), SMALLEST_SPREAD)

    def smooth_saved(self, weights: Array) -> tuple[float, Array]:
        """The smooth steps saved under `weights`, and its gradient, shape (clues,)."""
        clues = len(weights)
        scores = (self.successes.reshape(-1, clues) @ weights).reshape(-1, MOMENTS)
        at_peaks = self.successes[np.arange(len(scores)), scores.argmax(axis=1)]
        threshold, pull = _smooth_quantile(at_peaks @ weights)

        failures = self.failures.reshape(-1, clues)
        scores = (failures @ weights).reshape(-1, MOMENTS)
        highest = np.maximum.accumulate(scores, axis=1)
        rows = np.arange(scores.size).reshape(scores.shape)
        highest_rows = np.maximum.accumulate(np.where(scores == highest, rows, 0), axis=1)
        alarmed = _sigmoid(highest - threshold).ravel()
        slopes = alarmed * (1 - alarmed) / scores.size
        by_row = np.bincount(highest_rows.ravel(), slopes, minlength=scores.size)
        return float(alarmed.mean()), by_row @ failures - slopes.sum() * (pull @ at_peaks)


def adjust(start: Array, samples: Samples, spreads: Array) -> Array:
    """`start` after a few ever shorter steps towards saving more on `samples`. No weight goes below zero.

    Stopping early is the point: a few dozen failures cannot be trusted to move the weights far.

    Args:
        spreads: Of the clues. Steps are measured in weight * spread.
    """
    stiffness = STIFFNESS / len(samples.failures)
    origin = start * spreads
    point, heading = origin, np.zeros(len(start))
    for length in np.linspace(1, 0, ROUNDS, endpoint=False):
        gradient = samples.smooth_saved(point / spreads)[1] / spreads - 2 * stiffness * (point - origin)
        heading = (heading + gradient) / 2
        point = np.maximum(point + length * heading / (np.linalg.norm(heading) + 1e-12), 0)
    return point / spreads


def _smooth_quantile(peaks: Array) -> tuple[float, Array]:
    """The smooth threshold, and how much of a rise in each peak it follows."""
    rank = len(peaks) - 1 - int(SMOOTH_RATE * len(peaks))
    threshold = np.partition(peaks, rank)[rank]
    for _ in range(_NEWTON_STEPS):
        above = _sigmoid(peaks - threshold)
        slopes = above * (1 - above) + 1e-12
        threshold += min(max((above.sum() - SMOOTH_RATE * len(peaks)) / slopes.sum(), -2), 2)
    return float(threshold), slopes / slopes.sum()


def _sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(values / 2)
