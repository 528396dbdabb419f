"""How well scores rank failures above successes. Calibration maximises it; evaluation reports it."""

import numpy as np

from vla_guard.core.actions import Array


def auroc(scores: Array, failed: Array) -> float:
    """The chance that a failure outscores a success, a tie counting half. NaN without both classes."""
    successes, failures = np.sort(scores[~failed]), scores[failed]
    if not len(successes) or not len(failures):
        return np.nan
    beaten = successes.searchsorted(failures, "left") + successes.searchsorted(failures, "right")
    return float(beaten.mean() / (2 * len(successes)))


def mean_or_nan(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan
