"""Methods as they would be deployed: a threshold set on some episodes, alarms counted on others."""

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
from vla_guard.evaluation.methods import TASK_TIMER, TIMER, Method, timer_trace, usual_lengths
from vla_guard.evaluation.scored import Scale, ScoredEpisodes
from vla_guard.evaluation.splits import Families, Split, count_successes, hold_out, sibling_groups
from vla_guard.scoring.kinds import OwnScores

# Keeps a tie from alarming when a length is divided by a timer's unit and multiplied by it again.
TIE_MARGIN = 1 + 1e-9


def can_calibrate(splits: list[Split], rate: float) -> bool:
    return all(count_successes(split.train) >= successes_needed(rate) for split in splits)


def guard_on(split: Split, dataset: Dataset, rate: float, seed: int, scores: OwnScores) -> ScoredEpisodes:
    """The test episodes, under the guard that `calibrate` makes of the training episodes."""
    training = replace(dataset, episodes=split.train)
    # As `calibrate` would on all the episodes, it goes without entropies if any lacks them.
    if not has_entropy(split.test):
        training = training.without_entropy()
    guard = calibrate(training, rate, seed=seed, scores=scores).guard
    return ScoredEpisodes.by(guard, split.test, dataset)


def cross_validated_timers(
    splits: list[Split], rate: float, chunk_steps: int | None
) -> dict[str, ScoredEpisodes]:
    """Both timers, with each fold's limits set for `rate` on its training episodes."""
    folds = [_timers(split, lambda peaks: conformal_threshold(peaks, rate), chunk_steps) for split in splits]
    return {name: ScoredEpisodes.join([fold[name] for fold in folds]) for name in (TIMER, TASK_TIMER)}


def matched_timers(guard: ScoredEpisodes, chunk_steps: int | None) -> dict[str, ScoredEpisodes]:
    """Both timers, each allowed as many false alarms on these successes as the guard raised.

    The failures, on which steps saved is measured, have no part in setting their limits.
    """
    allowed = int(guard.alarmed[~guard.failed].sum())

    def level(peaks: Array) -> float:
        return np.sort(peaks)[::-1][allowed] * TIE_MARGIN if allowed < len(peaks) else 0.0

    return _timers(Split(guard.episodes, guard.episodes), level, chunk_steps)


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
            raise InputError(f"a threshold takes {successes_needed(rate)} successes with {method.inputs}")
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


def _timers(
    split: Split, level: Callable[[Array], float], chunk_steps: int | None
) -> dict[str, ScoredEpisodes]:
    """`level` turns the training successes' lengths, in a timer's own unit, into its limit."""
    successes = [episode for episode in split.train if episode.success]
    traces = [timer_trace(episode, chunk_steps) for episode in split.test]
    timers = {}
    for name, unit, scale in (
        (TIMER, lambda episode: 1.0, Scale.ALL),
        (TASK_TIMER, usual_lengths(split.train), Scale.TASK),
    ):
        limit = level(
            np.array([timer_trace(success, chunk_steps)[-1] / unit(success) for success in successes])
        )
        thresholds = np.array([limit * unit(episode) for episode in split.test])
        timers[name] = ScoredEpisodes(split.test, traces, thresholds, scale)
    return timers
