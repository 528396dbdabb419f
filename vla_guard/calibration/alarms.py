"""When whole episodes' scores would have raised the alarm, and what that would have saved."""

from collections.abc import Sequence

import numpy as np

from vla_guard.core.actions import Array

NO_ALARM = -1


def peaks(traces: Sequence[Array]) -> Array:
    return np.array([trace.max() for trace in traces])


def alarm_steps(traces: Sequence[Array], thresholds: Array | float) -> Array:
    """For each episode, the first step strictly above its threshold, or NO_ALARM."""
    above = (~(trace <= limit) for trace, limit in zip(traces, np.broadcast_to(thresholds, len(traces))))
    return np.array([high.argmax() if high.any() else NO_ALARM for high in above], dtype=int)


def share_saved(alarms: Array, lengths: Array) -> Array:
    """For each episode, 1 - (steps up to and including the alarm) / length. A miss saves 0."""
    return np.where(alarms == NO_ALARM, 0.0, 1 - (alarms + 1) / lengths)
