"""The scores that a study compares."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.episodes.record import Episode
from vla_guard.scoring import Scorer, TimerScorer, WindowScorer

GUARD, TIMER, TASK_TIMER, TUNED = "guard", "timer", "per-task timer", "SW+ATR+BO"

Trace = Callable[[Episode], Array]


class Method(NamedTuple):
    """`trace` scores every prefix of an episode. The paper takes the peak, or else the last value."""

    trace: Trace
    whole_episode: bool = False

    def paper_scores(self, episodes: list[Episode]) -> Array:
        traces = map(self.trace, episodes)
        return np.array([trace[-1] if self.whole_episode else trace.max() for trace in traces])


def streaming(scorer: Scorer) -> Method:
    return Method(lambda episode: scorer.trace(episode.actions, episode.entropy))


def timers(episodes: list[Episode]) -> dict[str, Method]:
    """The plain timer, and one that runs in units of each task's median success among `episodes`."""
    lengths = defaultdict(list)
    for episode in episodes:
        if episode.success:
            lengths[episode.key].append(len(episode))
    medians = {key: np.median(values) for key, values in lengths.items()}
    overall = np.median(np.concatenate(list(lengths.values()))) if lengths else 1.0
    timer = streaming(TimerScorer())
    return {TIMER: timer, TASK_TIMER: Method(lambda e: timer.trace(e) / medians.get(e.key, overall))}


def entropy_methods() -> dict[str, Method]:
    """The paper's Table 1 with its published parameters, and the pooling baselines that it mentions."""
    step_mean, reweighted = streaming(WindowScorer(1)).trace, streaming(WindowScorer(1, 0.9)).trace
    return {
        "mean": Method(lambda e: prefix_means(step_mean(e)), whole_episode=True),
        "max": Method(step_mean),
        # Cached, as it is the one that is not vectorised.
        "CVaR": Method(cache(lambda e: prefix_cvar(step_mean(e))), whole_episode=True),
        "log-sum-exp": Method(lambda e: np.logaddexp.accumulate(step_mean(e))),
        "SW": streaming(WindowScorer(70)),
        "ATR": Method(lambda e: prefix_means(reweighted(e)), whole_episode=True),
        "SW+ATR": streaming(WindowScorer(60, 0.9)),
    }


def prefix_means(values: Array) -> Array:
    return values.cumsum() / np.arange(1, len(values) + 1)


def prefix_cvar(values: Array) -> Array:
    """The mean of the highest 5% of each prefix, rounded up to whole steps."""
    top: list[float] = []
    rest: list[float] = []
    total, means = 0.0, []
    for count, value in enumerate(values.tolist(), start=1):
        dropped = heapq.heappushpop(top, value)
        heapq.heappush(rest, -dropped)
        total += value - dropped
        if len(top) < math.ceil(count / 20):
            promoted = -heapq.heappop(rest)
            heapq.heappush(top, promoted)
            total += promoted
        means.append(total / len(top))
    return np.array(means)
