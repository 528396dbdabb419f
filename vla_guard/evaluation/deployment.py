"""Methods as they would be deployed: a threshold set on some episodes, alarms counted on others."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from vla_guard.calibration import calibrate
from vla_guard.calibration.alarms import NO_ALARM, peaks
from vla_guard.calibration.thresholds import conformal_threshold, successes_needed
from vla_guard.core.errors import InputError
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode, failed
from vla_guard.evaluation.methods import GUARD, TASK_TIMER, TIMER, TUNED, Method, timers
from vla_guard.evaluation.metrics import ScoredEpisodes
from vla_guard.evaluation.splits import folds

# Episodes to calibrate on, and episodes to score.
Split = tuple[list[Episode], list[Episode]]
Results = Iterator[tuple[str, ScoredEpisodes]]

TASK_FOLDS = 5


def episode_splits(episodes: list[Episode], seed: int) -> list[Split]:
    # A threshold rests on the few highest successes, so a small data set can spare only a tenth.
    count = min(10 if len(episodes) < 300 else 4, len(episodes))
    return [_split(episodes, set(fold)) for fold in folds(episodes, count, seed)]


def task_splits(episodes: list[Episode], seed: int) -> list[Split]:
    keys = np.random.default_rng(seed).permutation(sorted({episode.key for episode in episodes})).tolist()
    groups = (set(keys[start::TASK_FOLDS]) for start in range(min(TASK_FOLDS, len(keys))))
    return [_split(episodes, {i for i, e in enumerate(episodes) if e.key in group}) for group in groups]


def can_calibrate(splits: list[Split], rate: float) -> bool:
    return all((~failed(train)).sum() >= successes_needed(rate) for train, _ in splits)


def cross_validate(
    dataset: Dataset, splits: list[Split], untuned: dict[str, Method], rate: float, seed: int
) -> Results:
    """Each method in turn, so that few methods' traces are in memory at a time."""
    guards, tuned = [], []
    for train, test in splits:
        calibration = calibrate(replace(dataset, episodes=train), rate, seed=seed)
        guards.append(ScoredEpisodes.by(calibration.guard, test, dataset))
        if untuned:
            with suppress(InputError):
                paper = calibrate(replace(dataset, episodes=train), rate, seed=seed, method="entropy")
                tuned.append(ScoredEpisodes.by(paper.guard, test, dataset))
        del calibration
    yield GUARD, ScoredEpisodes.join(guards)
    for name in (TIMER, TASK_TIMER):
        yield (
            name,
            ScoredEpisodes.join(
                [_thresholded(timers(train)[name], train, test, rate) for train, test in splits]
            ),
        )
    for name, method in untuned.items():
        once = Method(cache(method.trace))
        yield name, ScoredEpisodes.join([_thresholded(once, train, test, rate) for train, test in splits])
    if len(tuned) == len(splits):
        yield TUNED, ScoredEpisodes.join(tuned)


def matched_timers(guard: ScoredEpisodes) -> Results:
    """The timers, each allowed as many false alarms on these successes as the guard raised.

    The failures, on which steps saved is measured, have no part in setting their thresholds.
    """
    allowed = int((guard.alarms[~guard.failed] != NO_ALARM).sum())
    for name, method in timers(guard.episodes).items():
        traces = list(map(method.trace, guard.episodes))
        levels = [*np.sort(peaks(traces)[~guard.failed])[::-1], 0.0]
        yield name, ScoredEpisodes(guard.episodes, traces, np.full(len(traces), levels[allowed]))


def _thresholded(method: Method, train: list[Episode], test: list[Episode], rate: float) -> ScoredEpisodes:
    threshold = conformal_threshold(np.array([method.trace(e).max() for e in train if e.success]), rate)
    return ScoredEpisodes(test, list(map(method.trace, test)), np.full(len(test), threshold), same_scale=True)


def _split(episodes: list[Episode], held_out: set[int]) -> Split:
    return [e for index, e in enumerate(episodes) if index not in held_out], [
        episodes[i] for i in sorted(held_out)
    ]
