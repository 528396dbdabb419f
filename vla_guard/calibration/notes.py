"""What the user should know of a calibration."""

import math

from vla_guard.calibration.records import Records
from vla_guard.calibration.thresholds import alarms_allowed
from vla_guard.core.wording import counted, some_of
from vla_guard.guard import Rule

# A success that peaks this many times as high as any other costs the guard much of its lead.
FAR_ABOVE = 1.3


def notes_on_records(records: Records) -> list[str]:
    notes = []
    if records.repeats:
        count, names = counted(len(records.repeats), "episode"), some_of(records.repeats)
        notes.append(f"Left out as exact or near repeats of others: {count} ({names}).")
    if not records.left_alone.all():
        notes.append(
            f"{(~records.left_alone).sum()} successes would have been stopped had they scored higher. They "
            f"teach the routes, and the {records.fair_successes.sum()} left alone set the threshold."
        )
    return notes


def notes_on_threshold(best: Rule, rate: float) -> list[str]:
    """With few successes, the threshold is the highest one's peak, however unusual that one was."""
    peaks = sorted(best.success_peaks)
    if len(peaks) < 2 or alarms_allowed(len(peaks), rate) > 1 or not peaks[-1] > FAR_ABOVE * peaks[-2] > 0:
        return []
    return [
        f"One unusual success sets the threshold: it peaks at {peaks[-1]:.3g}, and the next at "
        f"{peaks[-2]:.3g}. With {math.ceil(2 / rate) - 1} successes it would be passed over, and the guard "
        "would alarm earlier."
    ]
