"""From episodes' peak scores to the level above which a guard alarms."""

import math
from fractions import Fraction

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError


def successes_needed(rate: float) -> int:
    """The fewest successes that can bound false alarms at `rate`."""
    if not 1e-6 <= rate < 1:
        raise InputError(f"The false-alarm rate is a share between 0 and 1, such as 0.05, not {rate}.")
    return math.ceil(1 / _exact(rate)) - 1


def conformal_threshold(successes: Array, rate: float) -> float:
    """A new success peaks strictly above this with probability at most `rate`."""
    if len(successes) < (needed := successes_needed(rate)):
        raise InputError(
            f"A false-alarm rate of {rate:g} takes at least {needed} successes, and there are "
            f"{len(successes)}. Record more episodes, or raise --false-alarms."
        )
    rank = math.ceil((len(successes) + 1) * (1 - _exact(rate)))
    level = float(np.partition(successes, rank - 1)[rank - 1])
    # Counts tie, and a tie must not alarm because the streaming form rounded its last bit upwards.
    return level + 1e-9 * max(abs(level), 1e-3)


def new_task_threshold(successes: Array, tasks: Array, rate: float) -> float:
    """The conformal threshold, raised by as much as it proves too low on tasks left out of it."""
    excess = []
    for task in np.unique(tasks):
        others = successes[tasks != task]
        if len(others) >= successes_needed(rate) and (threshold := conformal_threshold(others, rate)) > 1e-9:
            excess.extend(successes[tasks == task] / threshold)
    margin = conformal_threshold(np.array(excess), rate) if len(excess) >= successes_needed(rate) else 1.0
    return conformal_threshold(successes, rate) * max(margin, 1.0)


def youden_threshold(scores: Array, failed: Array) -> float:
    """The highest level that maximises recall minus false alarms, midway between two scores."""
    levels = np.unique(scores)[::-1]
    caught, wronged = (
        len(group) - np.sort(group).searchsorted(levels, "right")
        for group in (scores[failed], scores[~failed])
    )
    best = int(np.argmax(caught * (~failed).sum() - wronged * failed.sum()))
    return float(levels[max(best - 1, 0)] + levels[best]) / 2


def _exact(rate: float) -> Fraction:
    # In floats, 20 * (1 - 0.05) can land a hair above 19 and round up to the wrong rank.
    return Fraction(rate).limit_denominator(10**9)
