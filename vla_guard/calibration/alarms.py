"""When whole episodes' scores would have raised the alarm, what that saves, and how they rank."""

from collections.abc import Sequence

import numpy as np

from vla_guard.core.actions import Array

NO_ALARM = -1


def peaks(traces: Sequence[Array]) -> Array:
    """Each episode's highest score."""
    return np.array([trace.max() for trace in traces])


def alarm_steps(traces: Sequence[Array], thresholds: Array | float) -> Array:
    """For each episode, the first step strictly above its threshold, or NO_ALARM."""
    above = (~(trace <= limit) for trace, limit in zip(traces, np.broadcast_to(thresholds, len(traces))))
    return np.array([high.argmax() if high.any() else NO_ALARM for high in above], dtype=int)


def steps_after_alarm(alarms: Array, lengths: Array) -> Array:
    """The steps that stopping at each alarm saves. This is the one definition of steps saved.

    The alarm's own step is not saved, since the policy had already computed its action. A miss saves 0.

    Args:
        alarms: Each episode's alarm step, counted from 0, or NO_ALARM.
        lengths: The steps that each episode takes when it is not stopped.
    """
    return np.where(alarms == NO_ALARM, 0, np.maximum(lengths - (alarms + 1), 0))


def share_saved(alarms: Array, lengths: Array) -> Array:
    """`steps_after_alarm` as a share of each episode: 1 - (steps up to and including the alarm) / length."""
    return steps_after_alarm(alarms, lengths) / lengths


def auroc(scores: Array, failed: Array) -> float:
    """The chance that a failure outscores a success, a tie counting half. NaN without both classes."""
    successes, failures = np.sort(scores[~failed]), scores[failed]
    if not len(successes) or not len(failures):
        return np.nan
    beaten = successes.searchsorted(failures, "left") + successes.searchsorted(failures, "right")
    return float(beaten.mean() / (2 * len(successes)))


def mean_or_nan(values: Array) -> float:
    """The mean, or NaN for no values."""
    return float(values.mean()) if len(values) else np.nan
