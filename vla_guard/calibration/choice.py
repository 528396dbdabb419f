"""Compares combinations of scores by leave-one-out cross-validation, and picks one."""

from dataclasses import dataclass

import numpy as np

from vla_guard.calibration.alarms import NO_ALARM, alarm_steps, share_saved
from vla_guard.calibration.parts import Part, highest
from vla_guard.calibration.ranking import mean_or_nan
from vla_guard.calibration.thresholds import conformal_threshold, successes_needed
from vla_guard.episodes.record import Episode

# Richest first. Each is the default when the data has what it takes, and the ones above it are ruled out.
COMBINATIONS = [
    ("path", "entropy", "flips", "timer"),
    ("path", "flips", "timer"),
    ("path", "tuned entropy", "timer"),
    ("path", "entropy", "timer"),
    ("path", "timer"),
    ("entropy", "flips", "timer"),
    ("flips", "timer"),
    ("tuned entropy", "timer"),
    ("entropy", "timer"),
    ("tuned entropy",),
    ("entropy",),
    ("timer",),
]
# What a rival must save beyond the default. A smaller lead is mostly luck in the few highest successes.
MARGIN = 0.02


@dataclass(frozen=True)
class Candidate:
    """A score with its threshold. `saved` has the share saved of each failure, by the episode's index."""

    name: str
    part: Part
    threshold: float
    false_alarms: float
    recall: float
    saved: dict[int, float]

    @property
    def steps_saved(self) -> float:
        return mean_or_nan(np.array(list(self.saved.values())))


def assess(name: str, part: Part, episodes: list[Episode], threshold: float) -> Candidate:
    failures = [index for index in part.traces if not episodes[index].success]
    alarms = alarm_steps([part.traces[index] for index in failures], threshold)
    saved = share_saved(alarms, np.array([len(episodes[index]) for index in failures]))
    false_alarms = mean_or_nan(np.array(list(part.success_peaks(episodes).values())) > threshold)
    return Candidate(
        name, part, threshold, false_alarms, mean_or_nan(alarms != NO_ALARM), dict(zip(failures, saved))
    )


def candidates(parts: dict[str, Part], episodes: list[Episode], rate: float) -> list[Candidate]:
    """Every combination that `parts` can make and that has enough successes for its threshold."""
    found = []
    for names in COMBINATIONS:
        if parts.keys() >= set(names):
            part = highest([parts[name] for name in names], episodes)
            successes = np.array(list(part.success_peaks(episodes).values()))
            if len(successes) >= successes_needed(rate):
                found.append(assess(" + ".join(names), part, episodes, conformal_threshold(successes, rate)))
    return found


def choose(options: list[Candidate]) -> Candidate:
    """The first option, unless another clearly saves more. The timer, which is last, if that is no better."""
    default, timer = options[0], options[-1]
    leads = [_lead(option, default) for option in options]
    best = options[int(np.argmax(leads))] if max(leads) > MARGIN else default
    return timer if _lead(best, timer) <= 0 else best


def _lead(one: Candidate, other: Candidate) -> float:
    """On the failures that both score. NaN if there are none, and then no comparison with it holds."""
    return mean_or_nan(
        np.array([one.saved[index] - other.saved[index] for index in one.saved.keys() & other.saved])
    )
