"""With no guard given: what `calibrate` would make, and every other method, cross-validated by suite."""

import math
from collections import defaultdict
from contextlib import suppress
from typing import Any

from vla_guard.calibration.thresholds import successes_needed
from vla_guard.core.errors import InputError
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode, has_entropy
from vla_guard.evaluation import published
from vla_guard.evaluation.comparison import HEADLINE, Comparison
from vla_guard.evaluation.deployment import can_calibrate, cross_validated, cross_validated_timers, guard_on
from vla_guard.evaluation.methods import GUARD, TUNED, Method, study_methods
from vla_guard.evaluation.paper import PaperStudy, transfer
from vla_guard.evaluation.progress import Progress, tracked
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.evaluation.splits import (
    SMALL_SET_FOLDS,
    Families,
    Split,
    count_successes,
    episode_splits,
    task_splits,
)
from vla_guard.scoring.kinds import OwnScores

NO_SUITE = "this data set"


class Study:
    """Runs on construction.

    Args:
        dataset: Says what the actions mean.
        families: Its successes and failures that were left alone, each once.
        rate: The false-alarm rate that every method is calibrated for.
        seed: Of the folds and the tuning.
        scores: The user's own.
        progress: Told how far the study is.

    Attributes:
        overall: The guard and the timers, over all suites.
        sections: The results' "suites".
        notes: What was left out, and why.

    Raises:
        InputError: If no suite has enough successes.
    """

    def __init__(
        self,
        dataset: Dataset,
        families: Families,
        rate: float,
        seed: int,
        scores: OwnScores,
        progress: Progress | None,
    ) -> None:
        self._dataset = dataset
        self._families = families
        self._rate = rate
        self._seed = seed
        self._scores = scores
        self._progress = progress
        self.notes: list[str] = []
        self._methods = self._readable(study_methods(dataset, scores, seed), list(families))
        self._papers: list[PaperStudy] = []
        self.sections: list[dict[str, Any]] = []

        suites = self._large_enough(list(families))
        comparisons = [self._study(suite, members) for suite, members in suites.items()]
        self.overall = comparisons[0]
        if len(comparisons) > 1:
            pooled = {
                name: ScoredEpisodes.join([one.scored[name] for one in comparisons]) for name in HEADLINE
            }
            self.overall = Comparison(pooled.pop(GUARD), pooled)

    def transfer(self) -> list[dict[str, Any]]:
        return transfer(self._papers)

    def _large_enough(self, episodes: list[Episode]) -> dict[str, list[Episode]]:
        by_suite = defaultdict(list)
        for episode in episodes:
            by_suite[suite_of(episode) or NO_SUITE].append(episode)
        needed = math.ceil(successes_needed(self._rate) / (1 - 1 / SMALL_SET_FOLDS))
        usable = {}
        for suite, members in sorted(by_suite.items()):
            if can_calibrate(episode_splits(members, self._families, self._seed), self._rate):
                usable[suite] = members
                continue
            self.notes.append(
                f"The study holds a tenth of a suite's initial states out, so a false-alarm rate of "
                f"{self._rate:g} takes about {needed} successes, and {suite} has {count_successes(members)}."
            )
        if not usable:
            raise InputError(
                f"{self.notes[0]} Record more episodes, raise --false-alarms, or give a --guard."
            )
        return usable

    def _study(self, suite: str, episodes: list[Episode]) -> Comparison:
        methods = self._readable(self._methods, episodes, suite)
        known_tasks = self._compare(
            f"{suite}, by initial state", episode_splits(episodes, self._families, self._seed), methods
        )
        new_tasks = None
        splits = task_splits(episodes, self._seed)
        if can_calibrate(splits, self._rate):
            # Calibration counts a large family for less, and so may still find its successes too few.
            with suppress(InputError):
                new_tasks = self._compare(f"{suite}, with tasks left out", splits, methods)
        if new_tasks is None:
            self.notes.append(f"{suite} has too few tasks or successes to leave tasks out of calibration.")
        section = known_tasks.as_section(suite, new_tasks)
        section["paper"] = self._as_the_paper(suite, episodes, methods)
        self.sections.append(section)
        return known_tasks

    def _readable(
        self, methods: dict[str, Method], episodes: list[Episode], suite: str | None = None
    ) -> dict[str, Method]:
        """The methods that can read any of `episodes`, which are one suite's or else all.

        Notes name the others, and those that can read only a part of a suite.
        """
        names_by_inputs = defaultdict(list)
        for name, method in methods.items():
            names_by_inputs[method.inputs].append(name)
        readable = set()
        for inputs, names in names_by_inputs.items():
            count = sum(map(methods[names[0]].reads, episodes))
            if count:
                readable.update(names)
            if not count:
                self.notes.append(
                    f"{suite or 'The data'} has no {inputs}, so these are left out: {', '.join(names)}."
                )
            elif suite and count < len(episodes):
                self.notes.append(
                    f"Only {count} of the {len(episodes)} episodes of {suite} have {inputs} at every step, "
                    f"so these are measured on those alone: {', '.join(names)}."
                )
        return {name: method for name, method in methods.items() if name in readable}

    def _compare(self, title: str, splits: list[Split], methods: dict[str, Method]) -> Comparison:
        guards = [
            guard_on(split, self._dataset, self._rate, self._seed, self._scores)
            for split in tracked(splits, f"{title}: calibrating", self._progress)
        ]
        timers = cross_validated_timers(splits, self._rate, self._dataset.chunk_steps)
        comparison = Comparison(ScoredEpisodes.join(guards), timers)
        plotted = {TUNED, *(score.kind for score in self._scores)}
        left_out = {}
        for name in tracked(list(methods), f"{title}: other methods", self._progress):
            try:
                scored = cross_validated(methods[name], splits, self._families, self._rate, self._seed)
            except InputError as error:
                left_out[name] = str(error)
                continue
            comparison.add(name, scored, plotted=name in plotted)
        self._note_left_out(f'The table "{title}"', left_out)
        return comparison

    def _as_the_paper(
        self, suite: str, episodes: list[Episode], methods: dict[str, Method]
    ) -> dict[str, Any] | None:
        with_entropy = [episode for episode in episodes if has_entropy([episode])]
        halves = episode_splits(with_entropy or episodes, self._families, self._seed, count=2)[0]
        try:
            study = PaperStudy(suite, halves, methods)
        except InputError as error:
            self.notes.append(f"{suite} has too few episodes for the paper's Table 1: {error}.")
            return None
        self._note_left_out(f"The paper's Table 1 for {suite}", study.left_out)
        self._papers.append(study)
        return study.as_json()

    def _note_left_out(self, table: str, causes: dict[str, str]) -> None:
        for cause in dict.fromkeys(causes.values()):
            names = ", ".join(name for name in causes if causes[name] == cause)
            self.notes.append(f"{table} has no row for {names}: {cause.rstrip('.')}.")


def suite_of(episode: Episode) -> str | None:
    """The episode's suite as the paper spells it. The model's statistics may name it where it is missing."""
    if episode.suite:
        return published.suite_name(episode.suite)
    from_model = published.suite_name(episode.model.unnorm_key) if episode.model else None
    return from_model if from_model in published.SUITES else None
