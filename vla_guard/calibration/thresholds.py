"""From episodes' peak scores to the level above which a guard alarms."""

import math
from fractions import Fraction

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError

# An interpolated threshold aims at this share of the rate. The rest is left for the deadline, and for the
# error of leave-one-out scores.
INTERPOLATED_SHARE = 0.9


def successes_needed(rate: float) -> int:
    """The fewest successes that can bound false alarms at `rate`."""
    if not 1e-6 <= rate < 1:
        raise InputError(f"The false-alarm rate is a share between 0 and 1, such as 0.05, not {rate}.")
    return math.ceil(1 / _exact(rate)) - 1


def alarms_allowed(successes: int, rate: float) -> int:
    """Of these successes and one new one, how many may alarm."""
    return math.floor((successes + 1) * _exact(rate))


def conformal_threshold(peaks: Array, rate: float, interpolate: bool = False) -> float:
    """A new success peaks strictly above this with probability at most `rate`.

    A new success is as likely to take any rank among the n old ones, so it tops the k-th highest with
    probability k / (n + 1).

    Args:
        peaks: The highest score of each success, from a score that did not learn from it.
        rate: The share of successes that may alarm.
        interpolate: A whole rank leaves some of `rate` unused: 38 successes give 2.6% for 5%. This uses
            most of the rest, by going part of the way to the next peak down. The bound then assumes that
            higher peaks are rarer than lower ones.
    """
    needed = successes_needed(rate)
    if len(peaks) < needed:
        raise InputError(
            f"A false-alarm rate of {rate:g} takes at least {needed} successes, and there are "
            f"{len(peaks)}. Record more episodes, or raise --false-alarms."
        )
    level = _level(peaks, rate, interpolate)
    # Counts tie, and a tie must not alarm because the streaming form rounded its last bit upwards.
    return level + 1e-9 * max(abs(level), 1e-3)


def new_task_margin(peaks: Array, tasks: Array, rate: float) -> float:
    """By how much the conformal threshold proves too low on tasks that are left out of it.

    It is the least rise with which at most `rate` of the successes alarm, each under the threshold of the
    other tasks. It is zero if there is only one task.
    """
    names, task_of = np.unique(tasks, return_inverse=True)
    if len(names) < 2:
        return 0.0
    levels = np.array([_level(peaks[task_of != task], rate) for task in range(len(names))])
    excess = np.sort(peaks - levels[task_of])[::-1]
    return max(float(excess[math.floor(len(peaks) * _exact(rate))]), 0.0)


def held_out_false_alarms(peaks: Array, families: Array, rate: float, interpolate: bool = False) -> float:
    """The share of successes that alarm, each under the threshold that those outside its family set."""
    # A success that is not among the highest few has too many above it, whoever is left out.
    largest_family = np.unique(families, return_counts=True)[1].max()
    suspects = np.argsort(-peaks)[: alarms_allowed(len(peaks), rate) + largest_family + 1]
    others = [peaks[families != families[index]] for index in suspects]
    alarms = sum(
        len(rest) and peaks[i] > _level(rest, rate, interpolate) for i, rest in zip(suspects, others)
    )
    return float(alarms / len(peaks))


def youden_threshold(scores: Array, failed: Array) -> float:
    """The highest level that maximises recall minus false alarms, midway between two scores."""
    levels = np.unique(scores)[::-1]
    caught, wronged = (
        len(group) - np.sort(group).searchsorted(levels, "right")
        for group in (scores[failed], scores[~failed])
    )
    best = int(np.argmax(caught * (~failed).sum() - wronged * failed.sum()))
    return float(levels[max(best - 1, 0)] + levels[best]) / 2


def _level(peaks: Array, rate: float, interpolate: bool = False) -> float:
    """The conformal level or, where the peaks are too few for one, the highest."""
    allowed = alarms_allowed(len(peaks), rate)
    highest_first = np.sort(peaks)[::-1]
    level = float(highest_first[max(allowed, 1) - 1])
    if interpolate and 1 <= allowed < len(peaks) and math.isfinite(level):
        unused = max((len(peaks) + 1) * rate * INTERPOLATED_SHARE - allowed, 0)
        level -= unused * (level - float(highest_first[allowed]))
    return level


def _exact(rate: float) -> Fraction:
    # In floats, 20 * (1 - 0.05) can land a hair above 19 and round up to the wrong rank.
    return Fraction(rate).limit_denominator(10**9)
