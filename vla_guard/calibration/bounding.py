"""From a score to a rule: a threshold, signs and a deadline that together keep to one false-alarm rate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from vla_guard.calibration.alarms import NO_ALARM, mean_or_nan, share_saved
from vla_guard.calibration.candidates import CandidateScore
from vla_guard.calibration.records import Records
from vla_guard.calibration.sign_limits import MARGIN
from vla_guard.calibration.thresholds import (
    alarms_allowed,
    conformal_threshold,
    held_out_false_alarms,
    new_task_margin,
)
from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.guard import Rule
from vla_guard.scoring import DeadlineScorer, EvidenceScorer, Scorer
from vla_guard.scoring.ending import Ending
from vla_guard.scoring.scorer import above_level

# One new success in n + 1 is the longest yet, so a deadline at the longest success uses up one of the
# false alarms that the rate allows. It is set there once the rate allows this many.
ALARMS_TO_SPARE_ONE = 3
# Until then it is later by this factor, which hardly a success reaches. An unknown task may be longer still.
SLACK, NEW_TASK_SLACK = 1.2, 1.5

# By task, for the tasks whose successes end at rest.
Endings = Mapping[str, Ending]


@dataclass(frozen=True)
class Candidate:
    """A score with its threshold, and how it did on episodes that were left out of its fit.

    Attributes:
        name: Its name in tables.
        rule: The score and threshold, as a guard holds them.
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
        """The rule's score."""
        return self.rule.scorer

    @property
    def threshold(self) -> float:
        """The level above which the rule alarms."""
        return self.rule.threshold


def bound(score: CandidateScore, rate: float) -> Candidate:
    """`score` alone under its conformal threshold."""
    threshold = conformal_threshold(score.peaks, rate)
    rule = Rule(score.scorer, threshold, score.tasks, tuple(score.peaks.tolist()))
    families = score.records.families[score.successes]
    return assess(score, rule, held_out_false_alarms(score.peaks, families, rate))


def bound_with_deadline(
    score: CandidateScore, rate: float, tasks: frozenset[str] | None, endings: Endings
) -> Candidate:
    """`score`, its signs and a deadline under one bound, for `tasks` or, with a margin, for any task."""
    records, peaks = score.records, score.peaks.copy()
    lengths, families = records.lengths[score.successes], records.families[score.successes]
    if tasks is None:
        peaks += new_task_margin(peaks, records.tasks[score.successes], rate)
    if score.past_a_limit is not None:
        # Each of these uses up one of the false alarms that the rate allows. If they use up all, the sum
        # of clues gets the signs' own margin over the highest success, and then seldom alarms by itself.
        peaks[score.past_a_limit] = above_level(peaks.max(), MARGIN - 1)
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
        deadline = _before_the_step_limit(math.floor(slack * longest), records)
    rule = _rule(score.scorer, peaks, rate, deadline, tasks, endings)
    false_alarms = held_out_false_alarms(peaks, families, rate, _interpolates(score.scorer))
    return assess(score, rule, false_alarms)


def bound_for_a_few(score: CandidateScore, rate: float, tasks: frozenset[str], endings: Endings) -> Candidate:
    """The rule for a group of tasks that has too few successes for a threshold of its own.

    It borrows the threshold of all tasks, raised to stay clear of its own successes. Its deadline
    allows as much over its typical length as any task's success took over that task's.
    """
    records, pooled = score.records, bound_with_deadline(score, rate, tasks, endings)
    is_ours = records.in_tasks(tasks)
    highest = score.all_peaks[is_ours & score.held_out & records.success].max(initial=0)
    peaks = np.array(pooled.rule.success_peaks) + max(above_level(highest, SLACK - 1) - pooled.threshold, 0)
    successes = {
        task: records.lengths[records.success & (records.tasks == task)] for task in score.tasks or tasks
    }
    overrun = max(lengths.max() / np.median(lengths) for lengths in successes.values())
    typical = max(np.median(successes[task]) for task in tasks)
    deadline = _before_the_step_limit(math.floor(SLACK * overrun * typical), records.subset(is_ours))
    rule = _rule(score.scorer, peaks, rate, deadline, tasks, endings)
    return assess(replace(score, held_out=score.held_out & is_ours), rule, pooled.false_alarms)


def assess(score: CandidateScore, rule: Rule, false_alarms: float) -> Candidate:
    """How early `rule`, which holds `score`, alarms on the held-out failures."""
    failures, records = np.flatnonzero(score.failures).tolist(), score.records
    alarms = np.array(
        [score.steps_to_alarm(index, np.array(rule.threshold)) for index in failures], dtype=np.int64
    )
    if isinstance(rule.scorer, DeadlineScorer):
        alarms = np.minimum(alarms, rule.scorer.steps)
    alarms[alarms >= records.lengths[failures]] = NO_ALARM
    saved = share_saved(alarms, records.full_lengths[failures])
    return Candidate(score.name, rule, false_alarms, mean_or_nan(alarms != NO_ALARM), mean_or_nan(saved))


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
        return _rule(
            scorer.inner, np.array(rule.success_peaks), rate, scorer.steps, rule.tasks, scorer.endings
        )
    return replace(rule, threshold=threshold)


def _rule(
    scorer: Scorer, peaks: Array, rate: float, deadline: int, tasks: frozenset[str] | None, endings: Endings
) -> Rule:
    """The conformal threshold of `peaks`, with the deadline and the signs set to alarm at that level."""
    threshold = conformal_threshold(peaks, rate, _interpolates(scorer))
    if isinstance(scorer, EvidenceScorer):
        routes = {task: routes for task, routes in scorer.routes.items() if task in (tasks or ())}
        scorer = EvidenceScorer(scorer.weights, scorer.norms, routes, scorer.limits, threshold)
    own_endings = {task: ending for task, ending in endings.items() if tasks is None or task in tasks}
    timed = DeadlineScorer([scorer], deadline, threshold, own_endings)
    return Rule(timed, threshold, tasks, tuple(peaks.tolist()))


def _interpolates(scorer: Scorer) -> bool:
    """Whether the threshold gets what a whole rank leaves of the rate. Signs and new tasks need it more."""
    return isinstance(scorer, EvidenceScorer) and bool(scorer.routes) and not scorer.limits


def _before_the_step_limit(deadline: int, records: Records) -> int:
    """Where most failures are cut off at one length, a deadline is of use only well before that."""
    longest_success = int(records.lengths[records.success].max())
    lengths = records.lengths[records.fair_failures]
    limit = int(lengths.max(initial=0))
    if limit <= longest_success or 2 * (lengths == limit).sum() <= len(lengths):
        return deadline
    return min(deadline, (longest_success + limit) // 2)
