"""From a score to a rule: a threshold and a deadline that together keep to one false-alarm rate."""

import math
from dataclasses import dataclass, replace

import numpy as np

from vla_guard.calibration.candidates import CandidateScore
from vla_guard.calibration.ranking import mean_or_nan
from vla_guard.calibration.records import Records
from vla_guard.calibration.thresholds import (
    alarms_allowed,
    conformal_threshold,
    held_out_false_alarms,
    new_task_margin,
)
from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.guard import Rule
from vla_guard.scoring import DeadlineScorer, Scorer

# One new success in n + 1 is the longest yet, so a deadline at the longest success uses up one of the
# false alarms that the rate allows. It is set there once the rate allows this many.
ALARMS_TO_SPARE_ONE = 3
# Until then it is later by this factor, which hardly a success reaches. An unknown task may be longer still.
SLACK, NEW_TASK_SLACK = 1.2, 1.5


@dataclass(frozen=True)
class Candidate:
    """A score with its threshold, and how it did on episodes that were left out of its fit.

    Attributes:
        name: In tables.
        rule: What a guard holds of it.
        false_alarms: The share of successes that alarmed, each under a threshold set without it.
        recall: The share of failures that alarmed. NaN if there are none.
        steps_saved: The mean share of a failure that came after its alarm. NaN if there are none.
    """

    name: str
    rule: Rule
    false_alarms: float
    recall: float
    steps_saved: float

    @property
    def scorer(self) -> Scorer:
        return self.rule.scorer

    @property
    def threshold(self) -> float:
        return self.rule.threshold


def bound(score: CandidateScore, rate: float) -> Candidate:
    """`score` alone under its conformal threshold."""
    threshold = conformal_threshold(score.peaks, rate)
    rule = Rule(score.scorer, threshold, score.tasks, tuple(score.peaks.tolist()))
    families = score.records.families[score.successes]
    return assess(score, rule, held_out_false_alarms(score.peaks, families, rate))


def bound_with_deadline(score: CandidateScore, rate: float, tasks: frozenset[str] | None) -> Candidate:
    """`score` and a deadline, for `tasks` or, with a margin, for any task."""
    records, peaks = score.records, score.peaks.copy()
    lengths, families = records.lengths[score.successes], records.families[score.successes]
    longest = int(records.lengths[records.success].max())
    is_other = records.success & (records.families != families[lengths.argmax()])
    runner_up = int(records.lengths[is_other].max(initial=0)) or longest
    if tasks is not None and alarms_allowed(len(peaks), rate) >= ALARMS_TO_SPARE_ONE:
        deadline = longest
        if lengths.max() > runner_up:
            # As a new episode, this success would have missed the others' deadline.
            peaks[lengths.argmax()] = np.inf
    else:
        slack = max(NEW_TASK_SLACK if tasks is None else SLACK, longest / runner_up)
        deadline = _before_the_step_limit(math.floor(slack * longest), longest, records)
    false_alarms = held_out_false_alarms(peaks, families, rate)
    if tasks is None:
        peaks += new_task_margin(peaks, records.tasks[score.successes], rate)
    threshold = conformal_threshold(peaks, rate)
    scorer = DeadlineScorer([score.scorer], deadline, threshold)
    return assess(score, Rule(scorer, threshold, tasks, tuple(peaks.tolist())), false_alarms)


def assess(score: CandidateScore, rule: Rule, false_alarms: float) -> Candidate:
    """How early `rule`, which holds `score`, alarms on the held-out failures."""
    failures = np.flatnonzero(score.failures).tolist()
    lengths = score.records.lengths[failures]
    waits = np.array([score.steps_to_alarm(index, np.array(rule.threshold)) for index in failures])
    if isinstance(rule.scorer, DeadlineScorer):
        waits = np.minimum(waits, rule.scorer.steps)
    return Candidate(
        score.name, rule, false_alarms, mean_or_nan(waits < lengths), mean_or_nan(saved(waits, lengths))
    )


def saved(waits: Array, lengths: Array) -> Array:
    """The share of each episode that comes after an alarm which `waits` steps preceded."""
    return np.maximum(1 - (waits + 1) / lengths, 0)


def with_rate(rule: Rule, rate: float) -> Rule:
    """`rule` for another false-alarm rate, from the peaks that it keeps."""
    if not rule.success_peaks:
        raise InputError("This guard does not keep its successes' scores. Calibrate on the episodes again.")
    threshold = conformal_threshold(np.array(rule.success_peaks), rate)
    if math.isinf(threshold):
        raise InputError(
            f"At a rate of {rate:g}, this guard's deadline alone takes all the false alarms that its "
            f"{len(rule.success_peaks)} successes allow. Calibrate on the episodes again."
        )
    scorer = rule.scorer
    if isinstance(scorer, DeadlineScorer):
        scorer = DeadlineScorer([scorer.inner], scorer.steps, threshold)
    return replace(rule, scorer=scorer, threshold=threshold)


def _before_the_step_limit(deadline: int, longest_success: int, records: Records) -> int:
    """Where most failures are cut off at one length, a deadline is of use only well before that."""
    lengths = records.lengths[records.fair_failures]
    limit = int(lengths.max(initial=0))
    if limit <= longest_success or 2 * (lengths == limit).sum() <= len(lengths):
        return deadline
    return min(deadline, (longest_success + limit) // 2)
