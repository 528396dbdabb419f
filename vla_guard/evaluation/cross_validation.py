"""Cross-validation: each method gets its threshold from some episodes, and is measured on the others."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from vla_guard.calibration import calibrate
from vla_guard.calibration.thresholds import conformal_threshold, successes_needed
from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode, has_entropy
from vla_guard.evaluation.methods import Method
from vla_guard.evaluation.scored import Scale, ScoredEpisodes
from vla_guard.evaluation.splits import Families, Split, count_successes, hold_out, sibling_groups
from vla_guard.scoring.kinds import OwnScores


def can_calibrate(splits: list[Split], rate: float) -> bool:
    """Whether every fold keeps enough successes to bound false alarms at `rate`."""
    return all(count_successes(split.train) >= successes_needed(rate) for split in splits)


def guard_on(split: Split, dataset: Dataset, rate: float, seed: int, scores: OwnScores) -> ScoredEpisodes:
    """The test episodes, under the guard that `calibrate` makes of the training episodes."""
    training = replace(dataset, episodes=split.train)
    # As `calibrate` would on all the episodes, it goes without entropies if any lacks them.
    if not has_entropy(split.test):
        training = training.without_entropy()
    guard = calibrate(training, rate, seed=seed, scores=scores).guard
    return ScoredEpisodes.by(guard, split.test, dataset)


def cross_validated(
    method: Method, splits: list[Split], families: Families, rate: float, seed: int
) -> ScoredEpisodes:
    """`method` on the test episodes that it can read, with a conformal threshold from the others.

    Raises:
        InputError: If some fold has too few episodes to fit it or to set its threshold.
    """
    reads, unfitted_trace = cache(method.reads), cache(method.live_trace)
    folds = []
    for split in splits:
        train, test = (list(filter(reads, side)) for side in split)
        if count_successes(train) < successes_needed(rate):
            raise InputError(f"its threshold takes {successes_needed(rate)} successes with {method.inputs}")
        trace: Callable[[Episode], Array] = unfitted_trace
        if method.learn:
            to_fit, train = _spare_for_threshold(train, families, rate, seed)
            trace = method.fitted(to_fit).live_trace
        success_peaks = np.array([trace(episode).max() for episode in train if episode.success])
        thresholds = np.full(len(test), conformal_threshold(success_peaks, rate))
        scale = Scale.THRESHOLD if method.learn else Scale.ALL
        folds.append(ScoredEpisodes(test, [trace(episode) for episode in test], thresholds, scale))
    return ScoredEpisodes.join(folds)


def _spare_for_threshold(episodes: list[Episode], families: Families, rate: float, seed: int) -> Split:
    """Episodes to fit on, and others with about half of the successes to set the threshold."""
    wanted = max(count_successes(episodes) // 2, successes_needed(rate))
    spared: set[Episode] = set()
    successes = 0
    for group in sibling_groups(episodes, families, seed):
        if successes < wanted and count_successes(group):
            spared.update(group)
            successes += count_successes(group)
    if successes == count_successes(episodes):
        raise InputError(f"the threshold takes {wanted} successes, which leaves none to fit on")
    return hold_out(episodes, spared)
