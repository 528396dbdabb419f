"""What there is to tell of each episode: its score, its evidence, and why it alarmed."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.matching import rule_for
from vla_guard.episodes.record import Episode, Outcome
from vla_guard.evaluation.reasons import reason_for
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.guard import Guard


@dataclass
class Story:
    """One episode as the report shows it.

    Attributes:
        episode: The record.
        scores: Shape (steps,), with NaN where the policy was not asked. An action that was stopped
            has the last. None if nothing scored the episode.
        threshold: None if it is not known.
        alarms: The step and the reason of each.
        evidence: What the score is made of, by name, each from step 0.
    """

    episode: Episode
    scores: Array | None
    threshold: float | None
    alarms: list[tuple[int, str]]
    evidence: dict[str, Array] = field(default_factory=dict)

    @property
    def result(self) -> str:
        """The outcome and the guard's part in it, in a word or two."""
        outcome = self.episode.outcome
        if outcome is Outcome.ASSISTED:
            return "handed over"
        if not self.episode.unaided or self.scores is None:
            return outcome.value
        if outcome is Outcome.SUCCESS:
            return "false alarm" if self.alarms else "success"
        return "caught" if self.alarms else "missed"


class Storyteller:
    """Tells an episode as it was measured, or else as it was recorded.

    Args:
        dataset: All the episodes.
        scored: Those that were measured.
        in_charge: The guard that raised the recorded alarms, where that is known.
    """

    def __init__(self, dataset: Dataset, scored: ScoredEpisodes | None, in_charge: Guard | None) -> None:
        self.dataset = dataset
        self._scored = scored
        self._in_charge = in_charge
        self._index = {episode: index for index, episode in enumerate(scored.episodes if scored else ())}

    def tell(self, episode: Episode) -> Story:
        is_on_record = self._in_charge is not None and episode.scores is not None
        if self._scored is None or episode not in self._index or is_on_record:
            return self._as_recorded(episode)
        scored, index = self._scored, self._index[episode]
        guard = scored.guards[index]
        alarms = []
        if scored.alarmed[index]:
            alarms.append((int(scored.alarms[index]), reason_for(guard, episode, self.dataset)))
        threshold, evidence = self._evidence(guard, episode)
        return Story(episode, scored.traces[index], threshold, alarms, evidence)

    def _as_recorded(self, episode: Episode) -> Story:
        alarms = [(alarm.step, alarm.reason) for alarm in episode.alarms]
        story = Story(episode, episode.scores, None, alarms)
        before_help = _before_any_help(episode)
        if self._in_charge and len(before_help) and episode.outcome is not Outcome.CRASHED:
            # An episode that ended in a fault may lack what the guard reads.
            with suppress(InputError):
                story.threshold, story.evidence = self._evidence(self._in_charge, before_help)
        if episode.alarms:
            story.threshold = episode.alarms[0].threshold
        if story.scores is not None and episode.alarms and episode.alarms[-1].step == len(episode):
            story.scores = np.append(story.scores, episode.alarms[-1].score)
        return story

    def _evidence(self, guard: Guard, episode: Episode) -> tuple[float, dict[str, Array]]:
        """The threshold that applies to `episode`, and the evidence behind its score."""
        (trajectory,) = self.dataset.trajectories([episode])
        rule = rule_for(guard, trajectory)
        return rule.threshold, rule.scorer.for_task(trajectory.task).evidence(trajectory)


def _before_any_help(episode: Episode) -> Episode:
    """The steps up to the first that was not the policy's. After it, a guard scores afresh."""
    if episode.intervention is None or not episode.intervention.any():
        return episode
    end = int(episode.intervention.argmax())
    return replace(
        episode,
        actions=episode.actions[:end],
        entropy=None if episode.entropy is None else episode.entropy[:end],
        signals={name: rows[:end] for name, rows in episode.signals.items()},
    )
