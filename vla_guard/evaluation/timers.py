"""The baselines that every guard is held against: one step limit for all tasks, and one for each task."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from vla_guard.calibration.thresholds import conformal_threshold
from vla_guard.core.actions import Array
from vla_guard.episodes.record import Episode
from vla_guard.evaluation.scored import Scale, ScoredEpisodes
from vla_guard.evaluation.splits import Split

TIMER, TASK_TIMER = "timer", "per-task timer"
# Keeps a tie from alarming when a length is divided by a timer's unit and multiplied by it again.
TIE_MARGIN = 1 + 1e-9


def cross_validated_timers(
    splits: list[Split], rate: float, chunk_steps: int | None
) -> dict[str, ScoredEpisodes]:
    """Both timers, with each fold's limits set for the false-alarm `rate` on its training episodes."""
    folds = [_timers(split, lambda peaks: conformal_threshold(peaks, rate), chunk_steps) for split in splits]
    return {name: ScoredEpisodes.join([fold[name] for fold in folds]) for name in (TIMER, TASK_TIMER)}


def matched_timers(guard: ScoredEpisodes, chunk_steps: int | None) -> dict[str, ScoredEpisodes]:
    """Both timers, each allowed as many false alarms on these successes as the guard raised.

    The failures, on which steps saved is measured, have no part in setting their limits.
    """
    allowed = int(guard.alarmed[~guard.failed].sum())

    def limit_for(lengths: Array) -> float:
        return np.sort(lengths)[::-1][allowed] * TIE_MARGIN if allowed < len(lengths) else 0.0

    return _timers(Split(guard.episodes, guard.episodes), limit_for, chunk_steps)


def usual_lengths(episodes: list[Episode]) -> Callable[[Episode], float]:
    """The per-task timer's unit: the median success of a task in `episodes`, or of all for a new task."""
    lengths = defaultdict(list)
    for episode in episodes:
        if episode.success:
            lengths[episode.key].append(len(episode))
    medians = {task: float(np.median(values)) for task, values in lengths.items()}
    overall = float(np.median(np.concatenate(list(lengths.values())))) if lengths else 1.0
    return lambda episode: medians.get(episode.key, overall)


def _timers(
    split: Split, limit_for: Callable[[Array], float], chunk_steps: int | None
) -> dict[str, ScoredEpisodes]:
    """`limit_for` turns the training successes' lengths, in a timer's own unit, into its limit."""
    successes = [episode for episode in split.train if episode.success]
    traces = [_elapsed(episode, chunk_steps) for episode in split.test]
    timers = {}
    for name, unit, scale in (
        (TIMER, lambda episode: 1.0, Scale.ALL),
        (TASK_TIMER, usual_lengths(split.train), Scale.TASK),
    ):
        limit = limit_for(np.array([_elapsed(each, chunk_steps)[-1] / unit(each) for each in successes]))
        thresholds = np.array([limit * unit(episode) for episode in split.test])
        timers[name] = ScoredEpisodes(split.test, traces, thresholds, scale)
    return timers


def _elapsed(episode: Episode, chunk_steps: int | None) -> Array:
    """The steps that the episode will have taken once each step, or the chunk that it is in, is over."""
    size = chunk_steps or 1
    return (np.arange(len(episode)) // size + 1.0) * size
