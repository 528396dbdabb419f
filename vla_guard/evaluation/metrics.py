"""What a deployment needs to know about a score and its threshold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import betaincinv

from vla_guard.calibration.alarms import NO_ALARM, alarm_steps, peaks, share_saved
from vla_guard.calibration.ranking import auroc, mean_or_nan
from vla_guard.core.actions import Array
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.matching import rule_for
from vla_guard.episodes.record import Episode, failed
from vla_guard.guard import Guard

RESAMPLES = 500


@dataclass
class ScoredEpisodes:
    """Episodes, each with its score at every step and the threshold that applied to it.

    `same_scale` says that a score means the same in all of them, even where the thresholds differ.
    """

    episodes: list[Episode]
    traces: list[Array]
    thresholds: Array
    same_scale: bool = False

    @classmethod
    def by(cls, guard: Guard, episodes: list[Episode], dataset: Dataset) -> "ScoredEpisodes":
        """`episodes` of `dataset`, as `guard` would have scored them live."""
        traces, thresholds = [], []
        for trajectory in dataset.trajectories(episodes):
            rule = rule_for(guard, trajectory)
            traces.append(rule.scorer.for_task(trajectory.task).score(trajectory))
            thresholds.append(rule.threshold)
        return cls(episodes, traces, np.array(thresholds))

    @classmethod
    def join(cls, folds: list["ScoredEpisodes"]) -> "ScoredEpisodes":
        return cls(
            [episode for fold in folds for episode in fold.episodes],
            [trace for fold in folds for trace in fold.traces],
            np.concatenate([fold.thresholds for fold in folds]),
            all(fold.same_scale for fold in folds),
        )

    @cached_property
    def alarms(self) -> Array:
        return alarm_steps(self.traces, self.thresholds)

    @cached_property
    def failed(self) -> Array:
        return failed(self.episodes)

    @cached_property
    def saved(self) -> Array:
        return share_saved(self.alarms, np.array([len(episode) for episode in self.episodes]))

    def subset(self, keep: list[bool]) -> "ScoredEpisodes":
        return ScoredEpisodes(
            list(compress(self.episodes, keep)), list(compress(self.traces, keep)), self.thresholds[keep]
        )

    @cached_property
    def comparable(self) -> list[Array]:
        """The traces on one scale. Scores under different thresholds compare as shares of them."""
        if self.same_scale or len(set(self.thresholds)) == 1:
            return self.traces
        return [trace / (threshold or 1) for trace, threshold in zip(self.traces, self.thresholds)]


def measure(scored: ScoredEpisodes, intervals: bool = True) -> dict[str, Any]:
    """Every measure by name, NaN where a class is missing, and under "intervals" their 95% intervals."""
    labels, alarmed = scored.failed, scored.alarms != NO_ALARM
    tasks = np.unique([episode.key for episode in scored.episodes], return_inverse=True)[1]
    shortest = np.full(tasks.max() + 1, np.iinfo(int).max)
    np.minimum.at(shortest, tasks, [len(episode) for episode in scored.episodes])
    whole = peaks(scored.comparable)
    cut = peaks([trace[:length] for trace, length in zip(scored.comparable, shortest[tasks])])
    whole_ranks, cut_ranks = (np.unique(scores, return_inverse=True)[1] for scores in (whole, cut))

    resampled: dict[str, Callable[[Array], float]] = {
        "auroc": lambda rows: auroc(whole[rows], labels[rows]),
        "auroc_truncated": lambda rows: within_task_auroc(cut_ranks[rows], labels[rows], tasks[rows]),
        "auroc_within_task": lambda rows: within_task_auroc(whole_ranks[rows], labels[rows], tasks[rows]),
        "steps_saved": lambda rows: mean_or_nan(scored.saved[rows][labels[rows]]),
    }
    figures: dict[str, Any] = {name: of(np.arange(len(labels))) for name, of in resampled.items()}
    caught = scored.alarms[labels & alarmed]
    figures |= {
        "auroc_truncated_pooled": auroc(cut, labels),
        "false_alarm_rate": mean_or_nan(alarmed[~labels]),
        "recall": mean_or_nan(alarmed[labels]),
        "alarm_step": float(np.median(caught)) if len(caught) else np.nan,
    }
    if intervals:
        figures["intervals"] = {name: bootstrap(of, labels) for name, of in resampled.items()} | {
            "false_alarm_rate": exact_interval(alarmed[~labels]),
            "recall": exact_interval(alarmed[labels]),
        }
    return figures


def within_task_auroc(ranks: Array, failed: Array, tasks: Array) -> float:
    """AUROC over only the pairs of a failure and a success that share a task. `ranks` are whole numbers."""
    span = ranks.max() + 1
    # One sort serves all tasks, because each has its own range of keys.
    floors = tasks * span
    successes, failures = np.sort((floors + ranks)[~failed]), (floors + ranks)[failed]
    first, last = successes.searchsorted(floors[failed]), successes.searchsorted(floors[failed] + span)
    beaten = successes.searchsorted(failures, "left") + successes.searchsorted(failures, "right") - 2 * first
    pairs = (last - first).sum()
    return float(beaten.sum() / (2 * pairs)) if pairs else np.nan


def classification(flagged: Array, failed: Array) -> dict[str, float]:
    """With failure as the positive class. As in scikit-learn, a ratio over nothing is 0."""
    hits = int((flagged & failed).sum())
    return {
        "accuracy": float(np.mean(flagged == failed)),
        "precision": hits / max(int(flagged.sum()), 1),
        "recall": hits / max(int(failed.sum()), 1),
        "f1": 2 * hits / max(int(flagged.sum() + failed.sum()), 1),
    }


def bootstrap(statistic: Callable[[Array], float], failed: Array) -> list[float]:
    """A seeded 95% percentile interval of `statistic(rows)`, drawing successes and failures apart."""
    rng, classes = np.random.default_rng(0), (np.flatnonzero(failed), np.flatnonzero(~failed))
    draws = np.hstack([rng.choice(rows, (RESAMPLES, len(rows))) for rows in classes if len(rows)])
    values = np.array([statistic(rows) for rows in draws])
    return [np.nan] * 2 if np.isnan(values).all() else np.nanpercentile(values, [2.5, 97.5]).tolist()


def exact_interval(events: Array) -> list[float]:
    """The 95% Clopper-Pearson interval of a rate. A bootstrap would give 0 to 0 for no events."""
    hits, misses = int(events.sum()), int((~events).sum())
    if not len(events):
        return [np.nan] * 2
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0.0
    return [float(low), float(betaincinv(hits + 1, misses, 0.975)) if misses else 1.0]


def trade_off(scored: ScoredEpisodes) -> dict[str, list[float]]:
    """Steps saved at each false-alarm rate up to 30%, as the threshold comes down past the successes."""
    successes = np.sort(peaks(scored.comparable)[~scored.failed])[::-1]
    failures = list(compress(scored.comparable, scored.failed))
    if not len(successes) or not failures:
        return {"false_alarm_rate": [], "steps_saved": []}
    levels = successes[np.unique(np.linspace(0, 0.3 * len(successes), 60).astype(int))]
    first_above = (np.maximum.accumulate(trace).searchsorted(levels, "right") for trace in failures)
    saved = [np.maximum(1 - (steps + 1) / len(trace), 0) for steps, trace in zip(first_above, failures)]
    rates = [float(np.mean(successes > level)) for level in levels]
    return {"false_alarm_rate": rates, "steps_saved": np.mean(saved, axis=0).tolist()}
