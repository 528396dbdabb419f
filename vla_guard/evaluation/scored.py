"""Episodes with their scores and thresholds, which is all that the measures need."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import compress

import numpy as np

from vla_guard.calibration.alarms import NO_ALARM, alarm_steps, share_saved
from vla_guard.core.actions import Array
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.matching import rule_for
from vla_guard.episodes.record import Episode, failed
from vla_guard.guard import Guard, Rule


class Scale(Enum):
    """Which episodes' raw scores can be ranked against each other."""

    ALL = "any two"
    TASK = "those of one task"
    THRESHOLD = "those under one threshold"


@dataclass
class ScoredEpisodes:
    """Episodes, each with its score at every step and the threshold that applied to it.

    Attributes:
        episodes: Successes and failures that ran to their end whatever their score.
        traces: Each episode's scores, shape (steps,).
        thresholds: Shape (episodes,).
        scale: Which traces can be ranked against each other as they are.
        guards: The guard that scored each episode. It is empty for a bare score, such as a timer.
        rules: The rule of that guard's that applied to each episode.
    """

    episodes: list[Episode]
    traces: list[Array]
    thresholds: Array
    scale: Scale = Scale.THRESHOLD
    guards: list[Guard] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)

    @classmethod
    def by(cls, guard: Guard, episodes: list[Episode], dataset: Dataset) -> "ScoredEpisodes":
        """`episodes` of `dataset`, as `guard` would have scored them live."""
        traces, rules = [], []
        for trajectory in dataset.trajectories(episodes):
            rule = rule_for(guard, trajectory)
            trace = rule.scorer.for_task(trajectory.task).score(trajectory)
            traces.append(as_known_live(trace, dataset.chunk_steps))
            rules.append(rule)
        thresholds = np.array([rule.threshold for rule in rules])
        return cls(episodes, traces, thresholds, guards=[guard] * len(episodes), rules=rules)

    @classmethod
    def join(cls, folds: list["ScoredEpisodes"]) -> "ScoredEpisodes":
        """The episodes of several folds of one method."""
        return cls(
            [episode for fold in folds for episode in fold.episodes],
            [trace for fold in folds for trace in fold.traces],
            np.concatenate([fold.thresholds for fold in folds]),
            folds[0].scale,
            [guard for fold in folds for guard in fold.guards],
            [rule for fold in folds for rule in fold.rules],
        )

    def subset(self, keep: Sequence[bool]) -> "ScoredEpisodes":
        """The episodes for which `keep` is true, without their guards and rules."""
        episodes, traces = list(compress(self.episodes, keep)), list(compress(self.traces, keep))
        return ScoredEpisodes(episodes, traces, self.thresholds[list(keep)], self.scale)

    @cached_property
    def lengths(self) -> Array:
        return np.array([len(episode) for episode in self.episodes])

    @cached_property
    def alarms(self) -> Array:
        """The step of each episode's alarm, or NO_ALARM."""
        return alarm_steps(self.traces, self.thresholds)

    @cached_property
    def alarmed(self) -> Array:
        return self.alarms != NO_ALARM

    @cached_property
    def failed(self) -> Array:
        return failed(self.episodes)

    @cached_property
    def saved(self) -> Array:
        """The share of each episode's steps that come after its alarm."""
        return share_saved(self.alarms, self.lengths)

    @cached_property
    def comparable(self) -> list[Array]:
        """The traces on one scale. Under different thresholds, that is their distance from the threshold."""
        if self.scale is Scale.ALL or len(set(self.thresholds)) == 1:
            return self.traces
        return [_relative(trace, threshold) for trace, threshold in zip(self.traces, self.thresholds)]

    @property
    def comparable_within_task(self) -> list[Array]:
        return self.traces if self.scale is Scale.TASK else self.comparable


def as_known_live(trace: Array, chunk_steps: int | None) -> Array:
    """For each step, the highest score that a guard knows before that step is executed.

    A chunk is judged whole, so an alarm anywhere in it comes before its first step. A NaN is an alarm.
    """
    trace = np.where(np.isnan(trace), np.inf, trace)
    if not chunk_steps:
        return trace
    chunk_peaks = np.maximum.reduceat(trace, np.arange(0, len(trace), chunk_steps))
    return np.repeat(chunk_peaks, chunk_steps)[: len(trace)]


def _relative(trace: Array, threshold: float) -> Array:
    if not np.isfinite(threshold):
        return np.full(len(trace), -threshold)
    # A user's score may be negative, so a plain ratio could reverse the order.
    return (trace - threshold) / (abs(threshold) or 1)
