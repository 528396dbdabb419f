"""How far each sign may go before it alarms: well past what successes did."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vla_guard.calibration.candidates import CandidateScore
from vla_guard.calibration.choice import FAILURES_TO_CHOOSE
from vla_guard.calibration.thresholds import alarms_allowed, conformal_threshold, successes_needed
from vla_guard.core.actions import Array
from vla_guard.scoring import EvidenceScorer
from vla_guard.scoring.norms import Norms
from vla_guard.scoring.signs import GRASP_SIGNS, JAM

# A limit is this many times the highest success, so that a new success seldom reaches it.
MARGIN = 1.5
# Successes often show none of a sign at all, and noise must not alarm.
LOWEST_LIMITS = {**dict.fromkeys(GRASP_SIGNS, 0.2), JAM: 1.5}
# A failure seldom gets past these. Where successes push a limit there, the sign is not watched.
HIGHEST_LIMITS = {"empty_hold": 0.7, "empty_carry": 0.7}
# Beside the empty_grasp clue, a sign must be the first to alarm in this share of the failures.
EARLIER_SHARE = 0.2
# For every so many false alarms that the rate allows, one more odd success is passed over.
ALARMS_FOR_AN_OUTLIER = 4


def with_signs(
    score: CandidateScore, signs: Mapping[str, Array], norms: Norms, rate: float
) -> CandidateScore:
    """The evidence score `score`, with a limit on each of `signs`.

    Args:
        signs: By name, the held-out values at all episodes' steps end to end.
        norms: They say where the signs are measured.
        rate: The share of successes that may alarm.
    """
    assert isinstance(score.scorer, EvidenceScorer)
    records, successes = score.records, score.successes
    families = records.families[successes]
    is_failure = np.repeat(~records.success, records.lengths)
    ever_holds = any(routes.ever_hold for routes in score.scorer.routes.values())
    limits, scores, past_a_limit = {}, score.scores, np.zeros(len(successes), dtype=bool)
    for name, values in signs.items():
        peaks = np.maximum.reduceat(values, records.first_steps)[successes]
        limit = _limit(name, peaks, rate)
        if name in GRASP_SIGNS and (limit > HIGHEST_LIMITS[name] or not ever_holds):
            continue
        alarming = is_failure & (values > limit)
        if name in GRASP_SIGNS and _clue_is_enough(score, alarming, rate):
            continue
        limits[name] = limit
        scores = np.where(alarming, np.inf, scores)
        # Would a success have alarmed as a new episode, under the limit that the others set?
        for index in np.flatnonzero(peaks > LOWEST_LIMITS[name]):
            past_a_limit[index] |= peaks[index] > _limit(name, peaks[families != families[index]], rate)
    scorer = EvidenceScorer(score.scorer.weights, norms, score.scorer.routes, limits)
    return replace(score, scorer=scorer, scores=scores, past_a_limit=past_a_limit)


def _clue_is_enough(score: CandidateScore, alarming: Array, rate: float) -> bool:
    """Whether the sum sees empty grasps already, and failures show that a sign would only add false alarms.

    Args:
        alarming: True at the steps of failures at which the sign is past its limit, shape (all steps,).
    """
    assert isinstance(score.scorer, EvidenceScorer)
    failures = np.flatnonzero(score.failures).tolist()
    has_clue = any(width > 0 for width in score.scorer.norms.empty_widths)
    if not has_clue or len(failures) < FAILURES_TO_CHOOSE or len(score.peaks) < successes_needed(rate):
        return False
    threshold = np.array(conformal_threshold(score.peaks, rate))
    earlier = [
        alarming[score.records.steps_of(i)][: score.steps_to_alarm(i, threshold)].any() for i in failures
    ]
    return bool(np.mean(earlier) < EARLIER_SHARE)


def _limit(name: str, peaks: Array, rate: float) -> float:
    outliers = alarms_allowed(len(peaks), rate) // ALARMS_FOR_AN_OUTLIER
    highest = np.sort(peaks)[: len(peaks) - outliers].max(initial=0)
    return max(MARGIN * float(highest), LOWEST_LIMITS[name])
