"""One guard on some episodes: beside the timers, and against its own calibration."""

import math
from typing import Any

from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode
from vla_guard.evaluation.comparison import Comparison
from vla_guard.evaluation.deployment import matched_timers
from vla_guard.evaluation.drift import Seen, as_recorded, find_drift
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.guard import Guard


class GuardCheck:
    """Runs on construction.

    Args:
        guard: The one to check.
        dataset: As `match_guard` gives it.
        episodes: Its successes and failures that were left alone, each once. There may be none.
        was_in_charge: Whether the recorded alarms are this guard's.

    Attributes:
        overall: The guard beside the timers, if there are episodes to measure them on.
        sections: The results' "suites".
        own_episodes: How many of `episodes` the guard was calibrated on.
        drift: The notice, if the alarms no longer fit the calibration.
        notes: What a reader must know of the figures.
    """

    def __init__(self, guard: Guard, dataset: Dataset, episodes: list[Episode], was_in_charge: bool) -> None:
        self.overall: Comparison | None = None
        self.sections: list[dict[str, Any]] = []
        self.notes: list[str] = []
        calibrated_on = set(guard.provenance.episodes) if guard.provenance else set()
        self.own_episodes = sum(episode.fingerprint in calibrated_on for episode in episodes)
        if self.own_episodes:
            self.notes.append(
                f"{self.own_episodes} of these {len(episodes)} episodes are the guard's own calibration "
                "episodes, so its figures here are optimistic. Evaluate it on episodes that it has not seen."
            )

        seen = []
        if was_in_charge:
            seen = as_recorded(guard, [episode for episode in dataset.episodes if not episode.left_alone])
        if episodes:
            scored = ScoredEpisodes.by(guard, episodes, dataset)
            self._compare(guard, scored, dataset.chunk_steps)
            pairs = zip(episodes, scored.alarmed.tolist())
            seen += [Seen.of(guard, episode, alarmed) for episode, alarmed in pairs]
        self.drift = find_drift(guard, seen)

    def _compare(self, guard: Guard, scored: ScoredEpisodes, chunk_steps: int | None) -> None:
        self.overall = Comparison(scored, matched_timers(scored, chunk_steps))
        is_new = [not guard.knows(episode.task) for episode in scored.episodes]
        new_tasks = None
        if any(is_new):
            unfamiliar = scored.subset(is_new)
            new_tasks = Comparison(unfamiliar, matched_timers(unfamiliar, chunk_steps))
            self.notes.append(
                f"{sum(is_new)} episodes are of tasks that calibration never saw, "
                "which only the task-independent scores judge."
            )
        self.sections.append(self.overall.as_section("all episodes", new_tasks))


def raised_the_alarms(guard: Guard, episodes: list[Episode]) -> bool:
    """Whether there are recorded alarms, and all are at thresholds of `guard`'s, which no other shares."""
    alarms = [alarm for episode in episodes for alarm in episode.alarms if not alarm.kind.is_fault]
    return bool(alarms) and all(
        any(math.isclose(threshold, rule.threshold) for rule in guard.rules)
        for threshold in {alarm.threshold for alarm in alarms}
    )
