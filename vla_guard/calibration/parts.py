"""Fits each score to the episodes, and scores each episode as if it had been left out of the fit."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from vla_guard.calibration.alarms import peaks
from vla_guard.calibration.search import tune
from vla_guard.core.actions import AXES, Array
from vla_guard.episodes.record import Episode, failed
from vla_guard.scoring import FlipScorer, HighestScorer, PathScorer, Scorer, WindowScorer
from vla_guard.scoring.motion import describe, travel_axes
from vla_guard.scoring.path import MAX_PATHS, MAX_POINTS, NEIGHBOURS, STORED

FLIP_WINDOW = 30
# Position, speed, gripper state, number of grasps and timing, each in units of its spread over successes.
PATH_WEIGHTS = (1.0, 0.5, 0.25, 0.1, 0.2)
HEAD_START_SHARE = 0.3


class Part(NamedTuple):
    """A fitted score, and its held-out trace for each episode that it can score, by the episode's index.

    `tuned_on` are the episodes that `scorer` learnt from, which therefore may not set its threshold.
    """

    scorer: Scorer
    traces: dict[int, Array]
    tuned_on: frozenset[int] = frozenset()

    def success_peaks(self, episodes: list[Episode]) -> dict[int, float]:
        usable = (index for index in self.traces if episodes[index].success and index not in self.tuned_on)
        return {index: float(self.traces[index].max()) for index in usable}


def fixed(scorer: Scorer, episodes: list[Episode]) -> Part:
    return Part(scorer, {index: scorer.trace(e.actions, e.entropy) for index, e in enumerate(episodes)})


def flips(dof: int) -> FlipScorer:
    """A repeated grasp says the most, and a reversed rotation the least."""
    motion = [1.0] * 3 + [0.5] * 3 if dof == len(AXES) else [1.0] * (dof - 1)
    return FlipScorer(FLIP_WINDOW, [*motion, 3.0])


def untuned_entropy() -> WindowScorer:
    """The paper's SW+ATR setting, which takes no failures to find."""
    return WindowScorer(60, 0.9)


def folds(episodes: list[Episode], count: int, seed: int) -> list[list[int]]:
    """A random split of the episodes' indices, even in each outcome and task."""
    shuffled = np.random.default_rng(seed).permutation(len(episodes)).tolist()
    order = sorted(shuffled, key=lambda index: (episodes[index].success, episodes[index].key))
    return [sorted(order[start::count]) for start in range(count)]


def tuned_entropy(episodes: list[Episode], seed: int) -> Part:
    """Each half is scored by parameters tuned on the other. Those tuned on the first half are kept."""
    first, second = folds(episodes, 2, seed)
    kept, other = (tune([episodes[index] for index in half], seed) for half in (first, second))
    ours, theirs = fixed(kept, episodes), fixed(other, episodes)
    rescale = typical_peak(ours, episodes) / typical_peak(theirs, episodes)
    traces = ours.traces | {index: theirs.traces[index] * rescale for index in first}
    return Part(kept, traces, frozenset(first))


def paths(episodes: list[Episode], seed: int) -> Part | None:
    """None if no task has enough different successes to leave one out."""
    by_task: dict[str, dict[str, Episode]] = defaultdict(dict)
    # Keyed by fingerprint, since a success's twin would put it at distance zero.
    for index in np.random.default_rng(seed).permutation(len(episodes)):
        if (episode := episodes[index]).success and len(by_task[episode.key]) < MAX_PATHS:
            by_task[episode.key][episode.fingerprint] = episode
    features = {
        key: [describe(episode.actions) for episode in kept.values()]
        for key, kept in sorted(by_task.items())
        if len(kept) > NEIGHBOURS
    }
    if not features:
        return None
    dof = episodes[0].dof
    weights = _feature_weights(np.concatenate([path for task in features.values() for path in task]), dof)
    scorer = PathScorer(dof, weights.tolist(), {key: _store(task, weights) for key, task in features.items()})
    traces = {}
    for index, episode in enumerate(episodes):
        if episode.key in features:
            stored = list(by_task[episode.key])
            own = stored.index(episode.fingerprint) if episode.fingerprint in stored else None
            traces[index] = scorer.for_task(episode.key).trace(episode.actions, None, without=own)
    return Part(scorer, traces)


def highest(parts: list[Part], episodes: list[Episode]) -> Part:
    if len(parts) == 1:
        return parts[0]
    scales = [typical_peak(part, episodes) for part in parts]
    traces = {
        index: np.max([part.traces[index] / scale for part, scale in zip(parts, scales)], axis=0)
        for index in range(len(episodes))
        if all(index in part.traces for part in parts)
    }
    tuned_on = frozenset().union(*(part.tuned_on for part in parts))
    return Part(HighestScorer([part.scorer for part in parts], scales), traces, tuned_on)


def typical_peak(part: Part, episodes: list[Episode]) -> float:
    is_failure = failed(episodes)
    highs = peaks([trace for index, trace in part.traces.items() if not is_failure[index]])
    # Where most successes score nothing, the median is no yardstick.
    return float(next(scale for scale in (np.median(highs), highs.max(), 1.0) if scale > 1e-9))


def _feature_weights(features: Array, dof: int) -> Array:
    """Axes of one quantity share a spread, so that an axis that barely moves does not magnify noise."""
    sizes = [travel_axes(dof)] * 2 + [1] * 3
    variances = np.split(features.var(axis=0), np.cumsum(sizes)[:-1])
    spreads = np.array([np.sqrt(group.mean()) if len(group) else 0 for group in variances])
    return np.repeat(PATH_WEIGHTS / np.where(spreads > 1e-6, spreads, 1), sizes)


def _store(task: list[Array], weights: Array) -> dict[str, object]:
    stride = -(-sum(map(len, task)) // (MAX_POINTS - 2 * len(task)))
    thinned = (path[sorted({*range(0, len(path), stride), len(path) - 1})] for path in task)
    largest = float(np.finfo(STORED).max)
    return {
        "head_start": HEAD_START_SHARE * float(np.median([len(path) for path in task])),
        "paths": [(path * weights).clip(-largest, largest).astype(STORED).tobytes() for path in thinned],
    }
