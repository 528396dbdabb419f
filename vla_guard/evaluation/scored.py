"""Episodes with their scores and thresholds, which is all that the measures need."""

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
from vla_guard.guard import Guard


class Scale(Enum):
    """Among which episodes a score means the same, whatever their thresholds."""

    ALL = "all"
    TASK = "those of one task"
    THRESHOLD = "those with one threshold"


@dataclass
class ScoredEpisodes:
    """Episodes, each with its score at every step and the threshold that applied to it.

    Attributes:
        episodes: Successes and failures that were left alone.
        traces: For each, its scores, shape (steps,).
        thresholds: Shape (episodes,).
        scale: Which traces can be ranked against each other as they are.
        guards: For each episode the guard that scored it, if guards did.
    """

    episodes: list[Episode]
    traces: list[Array]
    thresholds: Array
    scale: Scale = Scale.THRESHOLD
    guards: list[Guard] = field(default_factory=list)

    @classmethod
    def by(cls, guard: Guard, episodes: list[Episode], dataset: Dataset) -> "ScoredEpisodes":
        """`episodes` of `dataset`, as `guard` would have scored them live."""
        traces, thresholds = [], []
        for trajectory in dataset.trajectories(episodes):
            rule = rule_for(guard, trajectory)
            trace = rule.scorer.for_task(trajectory.task).score(trajectory)
            traces.append(as_known_live(trace, dataset.chunk_steps))
            thresholds.append(rule.threshold)
        return cls(episodes, traces, np.array(thresholds), guards=[guard] * len(episodes))

    @classmethod
    def join(cls, folds: list["ScoredEpisodes"]) -> "ScoredEpisodes":
        """The episodes of several folds of one method."""
        return cls(
            [episode for fold in folds for episode in fold.episodes],
            [trace for fold in folds for trace in fold.traces],
            np.concatenate([fold.thresholds for fold in folds]),
            folds[0].scale,
            [guard for fold in folds for guard in fold.guards],
        )

    def subset(self, keep: list[bool]) -> "ScoredEpisodes":
        return ScoredEpisodes(
            list(compress(self.episodes, keep)),
            list(compress(self.traces, keep)),
            self.thresholds[keep],
            self.scale,
            list(compress(self.guards, keep)),
        )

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
        return share_saved(self.alarms, np.array([len(episode) for episode in self.episodes]))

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
    # A user's score may be negative, so this is no plain ratio.
    return (trace - threshold) / (abs(threshold) or 1)
