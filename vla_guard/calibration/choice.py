"""Whether another score should replace the default.

Picking whichever score saves most at its own threshold would favour the one whose few highest successes
happen to be low, and new successes would then alarm more often than the rate allows. So scores are compared
at thresholds in the bulk of the successes, which the few that set the real threshold hardly move.
"""

from collections.abc import Sequence

import numpy as np

from vla_guard.calibration.alarms import share_saved
from vla_guard.calibration.candidates import CandidateScore
from vla_guard.core.actions import Array

BULK_QUANTILES = (0.7, 0.75, 0.8, 0.85)
FAILURES_TO_CHOOSE = 5
# A rival must save more than the default by two standard errors over the failures, and on top by
# MARGIN + THRESHOLD_LUCK / sqrt(successes), since the real thresholds may rank the two otherwise.
MARGIN, THRESHOLD_LUCK = 0.02, 0.5


def choose(default: CandidateScore, rivals: Sequence[CandidateScore]) -> CandidateScore:
    """The rival with the clearest lead over `default`, or `default` if none has a clear one."""
    leads = [_assured_lead(rival, default) for rival in rivals]
    return rivals[int(np.argmax(leads))] if max(leads, default=0.0) > MARGIN else default


def _assured_lead(rival: CandidateScore, default: CandidateScore) -> float:
    failures = np.flatnonzero(rival.failures & default.failures)
    if len(failures) < FAILURES_TO_CHOOSE:
        return 0.0
    leads = _saved_in_bulk(rival, failures) - _saved_in_bulk(default, failures)
    doubt = 2 * leads.std(ddof=1) / np.sqrt(len(leads)) + THRESHOLD_LUCK / np.sqrt(len(rival.peaks))
    return float(leads.mean() - doubt)


def _saved_in_bulk(score: CandidateScore, failures: Array) -> Array:
    thresholds = np.quantile(score.peaks, BULK_QUANTILES, method="higher")
    waits = np.array([score.steps_to_alarm(index, thresholds) for index in failures])
    return share_saved(waits, score.records.lengths[failures, None]).mean(axis=1)
