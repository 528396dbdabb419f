"""What a deployment needs to know about a score and its threshold."""

from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

from vla_guard.calibration.alarms import peaks
from vla_guard.calibration.ranking import auroc, mean_or_nan
from vla_guard.core.actions import Array
from vla_guard.evaluation.scored import ScoredEpisodes

RESAMPLES = 500
# The trade-off is traced at this many thresholds, up to at least this false-alarm rate.
CURVE_POINTS, CURVE_END = 60, 0.3

# A figure of the episodes with these indices.
Statistic = Callable[[Array], float]


def measure(scored: ScoredEpisodes, intervals: bool = True) -> dict[str, Any]:
    """Every measure that docs/evaluation.md defines, by its JSON key. NaN where a class is missing.

    Args:
        intervals: Whether to add their 95% intervals, under the key "intervals".
    """
    failed, alarmed = scored.failed, scored.alarmed
    tasks = _numbered([episode.key for episode in scored.episodes])
    whole = peaks(scored.comparable)
    whole_ranks = _numbered(peaks(scored.comparable_within_task))
    truncated_ranks = _numbered(_truncated_peaks(scored.comparable_within_task, tasks))

    statistics: dict[str, Statistic] = {
        "auroc": lambda rows: auroc(whole[rows], failed[rows]),
        "auroc_truncated": lambda rows: within_task_auroc(truncated_ranks[rows], failed[rows], tasks[rows]),
        "auroc_within_task": lambda rows: within_task_auroc(whole_ranks[rows], failed[rows], tasks[rows]),
        "steps_saved": lambda rows: mean_or_nan(scored.saved[rows][failed[rows]]),
    }
    every_episode = np.arange(len(failed))
    figures: dict[str, Any] = {name: statistic(every_episode) for name, statistic in statistics.items()}
    caught_at = scored.alarms[failed & alarmed]
    figures |= {
        "auroc_truncated_pooled": auroc(_truncated_peaks(scored.comparable, tasks), failed),
        "false_alarm_rate": mean_or_nan(alarmed[~failed]),
        "recall": mean_or_nan(alarmed[failed]),
        "alarm_step": float(np.median(caught_at)) if len(caught_at) else np.nan,
    }
    if intervals:
        figures["intervals"] = {name: bootstrap(statistic, failed) for name, statistic in statistics.items()}
        figures["intervals"]["false_alarm_rate"] = exact_interval(alarmed[~failed])
        figures["intervals"]["recall"] = exact_interval(alarmed[failed])
    return figures


def within_task_auroc(ranks: Array, failed: Array, tasks: Array) -> float:
    """AUROC over only the pairs of a failure and a success that share a task.

    Args:
        ranks: Whole numbers from 0 that order the episodes' scores, shape (episodes,).
        failed: Shape (episodes,).
        tasks: Whole numbers from 0, shape (episodes,).
    """
    # Each task gets a range of keys of its own, so that one sort serves all tasks.
    span = ranks.max() + 1
    task_floor = tasks * span
    keys = task_floor + ranks
    successes = np.sort(keys[~failed])

    # For each failure, where its task's successes begin and end, and where it falls among them.
    first = successes.searchsorted(task_floor[failed])
    end = successes.searchsorted(task_floor[failed] + span)
    below = successes.searchsorted(keys[failed], "left") - first
    below_or_tied = successes.searchsorted(keys[failed], "right") - first
    pairs = (end - first).sum()
    return float((below + below_or_tied).sum() / (2 * pairs)) if pairs else np.nan


def classification(flagged: Array, failed: Array) -> dict[str, float]:
    """Accuracy, precision, recall and F1, with failure as the positive class."""
    precision, recall, f1, _ = precision_recall_fscore_support(
        failed, flagged, average="binary", zero_division=0
    )
    figures = {
        "accuracy": accuracy_score(failed, flagged),
        "precision": precision,
        "recall": recall,
        "f1": f1,
    }
    return {name: float(value) for name, value in figures.items()}


def bootstrap(statistic: Statistic, failed: Array) -> list[float]:
    """A seeded 95% percentile interval. Successes and failures are drawn apart, and may be one each."""
    rng = np.random.default_rng(0)
    classes = (np.flatnonzero(failed), np.flatnonzero(~failed))
    draws = np.hstack([rng.choice(rows, (RESAMPLES, len(rows))) for rows in classes if len(rows)])
    values = np.array([statistic(rows) for rows in draws])
    if np.isnan(values).all():
        return [np.nan, np.nan]
    return np.nanpercentile(values, [2.5, 97.5]).tolist()


def exact_interval(events: Array) -> list[float]:
    """The 95% Clopper-Pearson interval of a rate. A bootstrap would give 0 to 0 for no events."""
    if not len(events):
        return [np.nan, np.nan]
    interval = binomtest(int(events.sum()), len(events)).proportion_ci()
    return [float(interval.low), float(interval.high)]


def trade_off(scored: ScoredEpisodes, up_to: float = CURVE_END) -> dict[str, list[float]]:
    """Steps saved at each false-alarm rate `up_to`, as the threshold comes down past the successes."""
    successes = np.sort(peaks(scored.comparable)[~scored.failed])[::-1]
    failures = list(compress(scored.comparable, scored.failed))
    if not len(successes) or not failures:
        return {"false_alarm_rate": [], "steps_saved": []}
    most_alarms = min(up_to * len(successes), len(successes) - 1)
    levels = successes[np.unique(np.linspace(0, most_alarms, CURVE_POINTS).astype(int))]
    saved = []
    for trace in failures:
        alarm_at_each_level = np.maximum.accumulate(trace).searchsorted(levels, "right")
        saved.append(np.maximum(1 - (alarm_at_each_level + 1) / len(trace), 0))
    return {
        "false_alarm_rate": [float(np.mean(successes > level)) for level in levels],
        "steps_saved": np.mean(saved, axis=0).tolist(),
    }


def _numbered(values: Any) -> Array:
    """Each value's place among the distinct values, from 0."""
    return np.unique(values, return_inverse=True)[1]


def _truncated_peaks(traces: list[Array], tasks: Array) -> Array:
    """Each trace's peak when it is cut to the length of its task's shortest."""
    shortest = np.full(tasks.max() + 1, np.iinfo(int).max)
    np.minimum.at(shortest, tasks, [len(trace) for trace in traces])
    return peaks([trace[:length] for trace, length in zip(traces, shortest[tasks])])
