"""Each episode as the report shows it: its score, its alarms and their evidence, all of one guard."""

import math
import random
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from vla_guard.calibration.alarms import NO_ALARM, alarm_steps
from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Trajectory
from vla_guard.core.verdict import AlarmKind
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.matching import rule_for
from vla_guard.episodes.record import INTERFERED, Alarm, Episode, Outcome
from vla_guard.evaluation.progress import Progress, tracked
from vla_guard.evaluation.scored import ScoredEpisodes, as_known_live
from vla_guard.guard import Guard, Rule
from vla_guard.guard.live_score import LiveScore

# The results that a reader most wants to see come first. They get their evidence and pictures first.
RESULTS = (
    *("false alarm", "missed", "stopped", "retried", "handed over", "caught"),
    *("crashed", "failure", "unlabelled", "success"),
)
# An episode's evidence and the reason for its alarm cost several times its score, so only this many get them.
MOST_EXPLAINED = 500


class ShownAlarm(NamedTuple):
    """An alarm in the report. One that has not been explained has no `kind`."""

    step: int
    reason: str = "the score is above its threshold"
    kind: AlarmKind | None = None


@dataclass
class EpisodeDetail:
    """One episode as the report shows it.

    Attributes:
        result: One of RESULTS. Only an episode that the measures count is "caught", "missed" or a
            "false alarm", so that the list agrees with the tables.
        scores: Shape (steps,), with NaN where the policy was not asked, and one more entry for an action
            that was stopped. None if nothing scored the episode.
        threshold: Infinite if it is not known.
    """

    episode: Episode
    result: str
    scores: Array | None = None
    rule: Rule | None = None
    alarms: list[ShownAlarm] = field(default_factory=list)
    evidence: dict[str, Array] = field(default_factory=dict)
    remark: str | None = None
    threshold: float = math.inf


@dataclass
class Details:
    """Describes every episode, on the first request.

    `guard` is the one that the report is about, and None in a study. If `acted`, the recorded scores and
    alarms are shown. Otherwise each episode is scored afresh.
    """

    dataset: Dataset
    scored: ScoredEpisodes | None
    guard: Guard | None
    acted: bool

    def __post_init__(self) -> None:
        measured = self.scored.episodes if self.scored else []
        self._rows = {episode: row for row, episode in enumerate(measured)}
        self._described: list[EpisodeDetail] = []

    def episodes(self, progress: Progress | None = None) -> list[EpisodeDetail]:
        """A detail for each episode, in the data set's order."""
        if not self._described:
            everything = tracked(self.dataset.episodes, "the report's episodes", progress)
            self._described = [self._describe(episode) for episode in everything]
            for detail in by_interest(self._described)[:MOST_EXPLAINED]:
                if detail.rule:
                    self._explain(detail, detail.rule)
        return self._described

    def _describe(self, episode: Episode) -> EpisodeDetail:
        row = self._rows.get(episode)
        detail = EpisodeDetail(episode, episode.outcome.value.replace("assisted", "handed over"))
        if self.scored and row is not None:
            detail.rule, detail.scores = self.scored.rules[row], self.scored.traces[row]
            results = ("success", "false alarm") if episode.success else ("missed", "caught")
            detail.result = results[int(self.scored.alarmed[row])]
        elif self.guard and episode.outcome is not Outcome.CRASHED and len(self._policy_steps(episode)):
            # An episode that ended in a fault may lack what the guard reads.
            with suppress(InputError):
                detail.rule = rule_for(self.guard, self._trajectory(episode))

        is_others_doing = not self.acted and episode.outcome in INTERFERED and bool(episode.alarms)
        detail.remark = (
            "under the guard that recorded it" if is_others_doing else episode.error or episode.ending
        )
        # A fault is an alarm under any guard.
        recorded = [alarm for alarm in episode.alarms if self.acted or alarm.kind.is_fault]
        detail.alarms = [ShownAlarm(alarm.step, alarm.reason, alarm.kind) for alarm in recorded]
        detail.threshold = detail.rule.threshold if detail.rule else math.inf
        if self.acted and episode.scores is not None:
            detail.threshold = recorded[0].threshold if recorded else detail.threshold
            was_stopped = episode.alarms and episode.alarms[-1].step == len(episode)
            detail.scores = np.append(episode.scores, [episode.alarms[-1].score] if was_stopped else [])
        elif detail.rule:
            self._score_afresh(detail, detail.rule)
        return detail

    def _score_afresh(self, detail: EpisodeDetail, rule: Rule) -> None:
        if detail.scores is None:
            trajectory = self._trajectory(detail.episode)
            trace = rule.scorer.for_task(trajectory.task).score(trajectory)
            detail.scores = as_known_live(trace, self.dataset.chunk_steps)
        (step,) = alarm_steps([detail.scores], rule.threshold).tolist()
        if step != NO_ALARM:
            detail.alarms = sorted([*detail.alarms, ShownAlarm(step)], key=lambda alarm: alarm.step)

    def _explain(self, detail: EpisodeDetail, rule: Rule) -> None:
        trajectory, space = self._trajectory(detail.episode), self.dataset.action_space
        detail.evidence = rule.scorer.for_task(trajectory.task).evidence(trajectory)
        detail.alarms = [
            alarm if alarm.kind else _with_reason(alarm.step, rule, trajectory, space)
            for alarm in detail.alarms
        ]

    def _trajectory(self, episode: Episode) -> Trajectory:
        return self.dataset.trajectories([self._policy_steps(episode)])[0]

    def _policy_steps(self, episode: Episode) -> Episode:
        """The episode until the policy first lost control, with the step that raised that alarm."""
        helped = episode.intervention
        end = int(helped.argmax()) if helped is not None and helped.any() else len(episode)
        played = replace(
            episode,
            actions=episode.actions[:end],
            entropy=None if episode.entropy is None else episode.entropy[:end],
            signals={name: rows[:end] for name, rows in episode.signals.items()},
        )
        for alarm in episode.alarms:
            if self.acted and end and alarm.step == end and not alarm.kind.is_fault:
                return _with_step_of(alarm, played)
        return played


def by_interest(details: list[EpisodeDetail]) -> list[EpisodeDetail]:
    """`details` in the order of RESULTS, and otherwise at random, so that the first few are a fair sample."""
    shuffled = random.Random(0).sample(details, len(details))
    return sorted(shuffled, key=lambda detail: RESULTS.index(detail.result))


def _with_step_of(alarm: Alarm, episode: Episode) -> Episode:
    """`episode` and the step that `alarm` stopped. Older runs lack its signals, so the last ones repeat."""
    entropy, signals = episode.entropy, alarm.signals or {}
    return replace(
        episode,
        actions=np.vstack([episode.actions, alarm.action]),
        entropy=None if entropy is None else np.vstack([entropy, alarm.entropy or entropy[-1]]),
        signals={
            name: np.vstack([rows, signals.get(name, rows[-1])]) for name, rows in episode.signals.items()
        },
    )


def _with_reason(alarm_step: int, rule: Rule, trajectory: Trajectory, space: ActionSpace) -> ShownAlarm:
    """What the guard would have said at `alarm_step`. Only a score that is fed step by step can say."""
    scorer = rule.scorer.for_task(trajectory.task)
    signals = scorer.select(trajectory.signals)
    for step in range(len(trajectory)):
        entropy = trajectory.entropy[step].tolist() if trajectory.entropy is not None else None
        measured = {name: rows[step] for name, rows in signals.items()}
        score = scorer.advance(trajectory.actions[step].tolist(), entropy, **measured)
        # An alarm is dated to the start of its chunk, and its cause may lie later in it.
        if step >= alarm_step and not score <= rule.threshold:
            break
    kind, reason = LiveScore(scorer, space, provenance=None, from_start=False).explain(step)
    return ShownAlarm(alarm_step, reason, kind)
