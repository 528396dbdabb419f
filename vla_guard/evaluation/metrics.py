"""The measures of a score and its threshold, with their confidence intervals."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest

from vla_guard.calibration.alarms import auroc, mean_or_nan, peaks, share_saved, steps_after_alarm
from vla_guard.core.actions import Array
from vla_guard.episodes.record import Episode
from vla_guard.evaluation.results import Counts, Curve, Interval, Measures
from vla_guard.evaluation.scored import ScoredEpisodes

RESAMPLES = 500
# The trade-off is traced at this many thresholds, up to at least this false-alarm rate.
CURVE_POINTS, CURVE_END = 60, 0.3

# Computes a figure from the episodes with the given indices.
Statistic = Callable[[Array], float]


def measure(scored: ScoredEpisodes) -> Measures:
    """Every measure that docs/evaluation.md defines. One that needs a missing outcome is NaN."""
    failed, alarmed, lengths = scored.failed, scored.alarmed, scored.lengths
    tasks = _dense_ranks([episode.key for episode in scored.episodes])
    whole = peaks(scored.comparable)
    whole_ranks = _dense_ranks(peaks(scored.comparable_within_task))
    truncated_ranks = _dense_ranks(_truncated_peaks(scored.comparable_within_task, tasks))
    saved_steps = steps_after_alarm(scored.alarms, lengths)
    caught_at = scored.alarms[failed & alarmed]

    statistics: dict[str, Statistic] = {
        "steps_saved": lambda rows: mean_or_nan(scored.saved[rows][failed[rows]]),
        "auroc": lambda rows: auroc(whole[rows], failed[rows]),
        "auroc_within_task": lambda rows: within_task_auroc(whole_ranks[rows], failed[rows], tasks[rows]),
        "auroc_truncated": lambda rows: within_task_auroc(truncated_ranks[rows], failed[rows], tasks[rows]),
    }
    intervals = {name: bootstrap(statistic, failed) for name, statistic in statistics.items()}
    intervals["false_alarm_rate"] = exact_interval(alarmed[~failed].sum(), (~failed).sum())
    intervals["recall"] = exact_interval(alarmed[failed].sum(), failed.sum())
    everything = np.arange(len(failed))
    return Measures(
        episodes=len(failed),
        failures=int(failed.sum()),
        steps_saved=statistics["steps_saved"](everything),
        false_alarm_rate=mean_or_nan(alarmed[~failed]),
        recall=mean_or_nan(alarmed[failed]),
        alarm_step=float(np.median(caught_at)) if len(caught_at) else np.nan,
        all_steps_saved=float(saved_steps.sum() / lengths.sum()),
        success_rate_unstopped=mean_or_nan(~failed),
        success_rate_stopped=mean_or_nan(~failed & ~alarmed),
        auroc=statistics["auroc"](everything),
        auroc_within_task=statistics["auroc_within_task"](everything),
        auroc_truncated=statistics["auroc_truncated"](everything),
        auroc_truncated_pooled=auroc(_truncated_peaks(scored.comparable, tasks), failed),
        intervals=intervals,
    )


def count_alarms(episodes: Sequence[Episode], alarmed: ArrayLike) -> Counts:
    """Labelled `episodes` by outcome. `alarmed` says for each whether it alarmed."""
    success = np.array([episode.success for episode in episodes], dtype=bool)
    alarms = np.asarray(alarmed, dtype=bool)
    return Counts(
        episodes=len(success),
        successes=int(success.sum()),
        failures=int((~success).sum()),
        false_alarms=int(alarms[success].sum()),
        caught=int(alarms[~success].sum()),
    )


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


def bootstrap(statistic: Statistic, failed: Array) -> Interval:
    """A seeded 95% percentile interval. Successes and failures are resampled apart, so both stay present."""
    rng = np.random.default_rng(0)
    classes = (np.flatnonzero(failed), np.flatnonzero(~failed))
    draws = np.hstack([rng.choice(rows, (RESAMPLES, len(rows))) for rows in classes if len(rows)])
    values = np.array([statistic(rows) for rows in draws])
    if np.isnan(values).all():
        return [np.nan, np.nan]
    return np.nanpercentile(values, [2.5, 97.5]).tolist()


def exact_interval(events: int, trials: int) -> Interval:
    """The 95% Clopper-Pearson interval of a rate. A bootstrap would give 0 to 0 for no events."""
    if not trials:
        return [np.nan, np.nan]
    interval = binomtest(int(events), int(trials)).proportion_ci()
    return [float(interval.low), float(interval.high)]


def trade_off(scored: ScoredEpisodes, up_to: float = CURVE_END) -> Curve:
    """Steps saved as the threshold comes down past the successes, until a share `up_to` of them alarm."""
    successes = np.sort(peaks(scored.comparable)[~scored.failed])[::-1]
    failures = list(compress(scored.comparable, scored.failed))
    if not len(successes) or not failures:
        return Curve(false_alarm_rate=[], steps_saved=[])
    most_alarms = min(up_to * len(successes), len(successes) - 1)
    levels = successes[np.unique(np.linspace(0, most_alarms, CURVE_POINTS).astype(int))]
    # Shape (failures, levels). A miss gets the step after the last, which saves nothing.
    alarms = np.array([np.maximum.accumulate(trace).searchsorted(levels, "right") for trace in failures])
    saved = share_saved(alarms, scored.lengths[scored.failed, None])
    return Curve(
        false_alarm_rate=[float(np.mean(successes > level)) for level in levels],
        steps_saved=saved.mean(axis=0).tolist(),
    )


def _dense_ranks(values: ArrayLike) -> Array:
    """Each value's place among the distinct values, from 0."""
    return np.unique(values, return_inverse=True)[1]


def _truncated_peaks(traces: list[Array], tasks: Array) -> Array:
    """Each trace's peak when it is cut to the length of its task's shortest."""
    shortest = np.full(tasks.max() + 1, np.iinfo(int).max)
    np.minimum.at(shortest, tasks, [len(trace) for trace in traces])
    return peaks([trace[:length] for trace, length in zip(traces, shortest[tasks])])
