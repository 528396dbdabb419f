"""With no guard given: what `calibrate` would make, and every other method, cross-validated by suite."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from vla_guard.calibration.thresholds import successes_needed
from vla_guard.core.errors import InputError
from vla_guard.core.wording import counted
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode, has_entropy
from vla_guard.evaluation.comparison import GUARD, Comparison, Findings
from vla_guard.evaluation.cross_validation import can_calibrate, cross_validated, guard_on
from vla_guard.evaluation.methods import TUNED, Method, study_methods
from vla_guard.evaluation.paper import PaperStudy, transfer
from vla_guard.evaluation.progress import Progress, tracked
from vla_guard.evaluation.published import SUITES, suite_name
from vla_guard.evaluation.results import PaperResults
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.evaluation.splits import (
    SMALL_SET_FOLDS,
    Families,
    Split,
    count_successes,
    episode_splits,
    task_splits,
)
from vla_guard.evaluation.timers import cross_validated_timers
from vla_guard.scoring.kinds import OwnScores

NO_SUITE = "this data set"


@dataclass
class Study:
    """Cross-validates every method on each suite, and repeats the paper's study there.

    `families` holds the episodes to measure on. The other fields are as for `evaluate`.
    """

    dataset: Dataset
    families: Families
    rate: float
    seed: int
    scores: OwnScores
    progress: Progress | None

    def run(self) -> Findings:
        """Raises InputError if no suite has enough successes."""
        self._findings = findings = Findings(target=self.rate)
        self._papers: list[PaperStudy] = []
        suites = self._large_enough_suites()
        methods = self._readable_methods()
        comparisons = [self._study(suite, members, methods) for suite, members in suites.items()]
        findings.overall = comparisons[0]
        if len(comparisons) > 1:
            names = comparisons[0].scored
            pooled = {name: ScoredEpisodes.join([one.scored[name] for one in comparisons]) for name in names}
            findings.overall = Comparison(pooled.pop(GUARD), pooled)
        findings.transfer = transfer(self._papers)
        return findings

    def _large_enough_suites(self) -> dict[str, list[Episode]]:
        by_suite = defaultdict(list)
        for episode in self.families:
            by_suite[_suite_of(episode)].append(episode)
        too_small = [
            suite
            for suite, members in sorted(by_suite.items())
            if not can_calibrate(episode_splits(members, self.families, self.seed), self.rate)
        ]
        needed = math.ceil(successes_needed(self.rate) / (1 - 1 / SMALL_SET_FOLDS))
        counts = [
            f"{suite} has {counted(count_successes(by_suite[suite]), 'success')}" for suite in too_small
        ]
        problem = (
            f"Too few successes to study: {', and '.join(counts)}. A false-alarm rate of {self.rate:g} takes "
            f"about {needed} from different initial states, since a tenth are held out at a time."
        )
        if len(too_small) == len(by_suite):
            raise InputError(f"{problem} Record more episodes, raise --false-alarms, or give a --guard.")
        if too_small:
            self._findings.notes.append(problem)
        return {suite: by_suite[suite] for suite in sorted(by_suite) if suite not in too_small}

    def _study(self, suite: str, episodes: list[Episode], methods: dict[str, Method]) -> Comparison:
        known_tasks = self._compare(
            f"{suite}, by method", episode_splits(episodes, self.families, self.seed), methods
        )
        new_tasks = None
        splits = task_splits(episodes, self.seed)
        if can_calibrate(splits, self.rate):
            # Calibration counts a large family for less, and so may still find its successes too few.
            with suppress(InputError):
                new_tasks = self._compare(f"{suite}, on tasks left out of calibration", splits, methods)
        if new_tasks is None:
            self._findings.notes.append(
                f"{suite} has too few tasks or successes to leave tasks out of calibration."
            )
        results = known_tasks.as_suite(suite, new_tasks)
        results["paper"] = self._as_the_paper(suite, episodes, methods)
        self._findings.suites.append(results)
        return known_tasks

    def _readable_methods(self) -> dict[str, Method]:
        """The methods that can read any of the episodes. A note names the others."""
        methods = study_methods(self.dataset, self.scores, self.seed)
        lacking = {
            name: f"the data has no {method.inputs}"
            for name, method in methods.items()
            if not any(map(method.reads, self.families))
        }
        self._note_left_out("The study", lacking)
        return {name: method for name, method in methods.items() if name not in lacking}

    def _compare(self, title: str, splits: list[Split], methods: dict[str, Method]) -> Comparison:
        guards = [
            guard_on(split, self.dataset, self.rate, self.seed, self.scores)
            for split in tracked(splits, f"{title}: calibrating", self.progress)
        ]
        timers = cross_validated_timers(splits, self.rate, self.dataset.chunk_steps)
        comparison = Comparison(ScoredEpisodes.join(guards), timers)
        plotted = {TUNED, *(score.kind for score in self.scores)}
        left_out = {}
        for name in tracked(list(methods), f"{title}: other methods", self.progress):
            try:
                scored = cross_validated(methods[name], splits, self.families, self.rate, self.seed)
            except InputError as error:
                left_out[name] = str(error)
                continue
            comparison.add(name, scored, plotted=name in plotted)
        self._note_left_out(f'The table "{title}"', left_out)
        return comparison

    def _as_the_paper(
        self, suite: str, episodes: list[Episode], methods: dict[str, Method]
    ) -> PaperResults | None:
        with_entropy = [episode for episode in episodes if has_entropy([episode])]
        halves = episode_splits(with_entropy or episodes, self.families, self.seed, count=2)[0]
        try:
            study = PaperStudy(suite, halves, methods)
        except InputError as error:
            self._findings.notes.append(f"{suite} has too few episodes for the paper's Table 1: {error}.")
            return None
        self._note_left_out(f"The paper's Table 1 for {suite}", study.left_out)
        self._papers.append(study)
        return study.results()

    def _note_left_out(self, table: str, causes: dict[str, str]) -> None:
        for cause in dict.fromkeys(causes.values()):
            names = ", ".join(name for name in causes if causes[name] == cause)
            self._findings.notes.append(f"{table} has no row for {names}: {cause.rstrip('.')}.")


def _suite_of(episode: Episode) -> str:
    """The episode's suite as the paper spells it. Each LIBERO checkpoint names its own in its statistics."""
    if episode.suite:
        return suite_name(episode.suite)
    from_model = suite_name(episode.model.unnorm_key) if episode.model else NO_SUITE
    return from_model if from_model in SUITES else NO_SUITE
