"""The default guard's rules: for known tasks and for any task, one for each set of signals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from vla_guard.calibration import paper_score
from vla_guard.calibration.bounding import Candidate, bound, bound_for_a_few, bound_with_deadline
from vla_guard.calibration.candidates import CandidateScore, as_given, own_score
from vla_guard.calibration.choice import FAILURES_TO_CHOOSE, choose
from vla_guard.calibration.default_score import Inputs, fit_evidence, inputs_for_any_task, inputs_with_routes
from vla_guard.calibration.records import Records, check_signal_sizes
from vla_guard.calibration.task_groups import task_groups
from vla_guard.calibration.thresholds import successes_needed
from vla_guard.calibration.weights import Weights
from vla_guard.core.step import Trajectory
from vla_guard.core.wording import counted
from vla_guard.scoring import FeatureScorer, Scorer, TimerScorer
from vla_guard.scoring.ending import Ending, without_steps


@dataclass
class DefaultGuard:
    """One calibration by the default method.

    Attributes:
        records: The policy's episodes.
        demonstrations: A person's, which only teach routes.
        own: The user's scores.
        weights: Where the evidence score's weights start.
        rate: The share of successes that may alarm.
        seed: Fixes the splits.
        notes: What the user should know. `fit` adds to them.
    """

    records: Records
    demonstrations: list[Trajectory]
    own: Sequence[Scorer]
    weights: Weights
    rate: float
    seed: int
    notes: list[str] = field(default_factory=list)
    _endings: dict[str, Ending] = field(default_factory=dict, init=False)

    def fit(self) -> tuple[list[Candidate], list[Candidate]]:
        """The guard's rules with the best first, and the scores that were passed over."""
        check_signal_sizes(self.records.trajectories + self.demonstrations)
        self._cut_finished_steps()
        rivals = self._rivals(self.records)
        kept = self._rules_for_known_tasks(rivals)
        self._note_tasks(frozenset(task for candidate in kept for task in candidate.rule.tasks or ()))
        any_task = self._scores(self.records, inputs_for_any_task, rivals)
        kept += [bound_with_deadline(score, self.rate, None, self._endings) for score in any_task]
        self._note_missing_inputs()
        names = {candidate.name for candidate in kept}
        return kept, [bound(rival, self.rate) for rival in rivals if rival.name not in names]

    def _cut_finished_steps(self) -> None:
        """Learn how each task ends, and drop the steps that the guard will not score."""
        records = self.records
        if records.simulated:
            # An attempt that rests there, and is not ended, has failed.
            return
        for task in sorted(set(records.tasks)):
            successes = records.select(records.success & (records.tasks == task))
            ending = Ending.of(successes, records.space) if len(successes) > 1 else None
            if ending:
                self._endings[task] = ending

        def cut(episode: Trajectory) -> Trajectory:
            ending = self._endings.get(episode.task)
            return without_steps(episode, ending.finished(episode)) if ending else episode

        self.records = replace(records, trajectories=list(map(cut, records.trajectories)))
        self.demonstrations = list(map(cut, self.demonstrations))

    def _rules_for_known_tasks(self, rivals: list[CandidateScore]) -> list[Candidate]:
        """Each group of tasks is calibrated as if it were alone, if it has the successes for that."""

        def forms(records: Records) -> list[Inputs]:
            return inputs_with_routes(records, self.demonstrations, self.seed)

        pooled = cache(lambda: self._scores(self.records, forms, rivals))
        groups = task_groups(self.records)
        if len(groups) == 1:
            return [bound_with_deadline(score, self.rate, score.tasks, self._endings) for score in pooled()]
        rules = []
        for number, group in enumerate(groups, start=1):
            records = self.records.subset(self.records.in_tasks(group))
            own = []
            if records.count_successes() >= successes_needed(self.rate):
                own = self._scores(records, forms, self._rivals(records, may_skip=True))
            found = [bound_with_deadline(score, self.rate, score.tasks, self._endings) for score in own]
            for score in [] if own else pooled():
                tasks = group.intersection(score.tasks or ())
                if tasks:
                    found.append(bound_for_a_few(score, self.rate, tasks, self._endings))
            thin = group.difference(*(candidate.rule.tasks or () for candidate in found))
            if own and thin:
                # The guard's rule for any task was set on the other groups' successes too.
                for score in self._scores(records, inputs_for_any_task, []):
                    general = bound_with_deadline(score, self.rate, None, self._endings)
                    found.append(replace(general, rule=replace(general.rule, tasks=thin)))
            rules += [replace(rule, name=f"{rule.name}, group {number}") for rule in found]
            self.notes.append(
                f"Group {number} has {counted(len(group), 'task')}, such as {min(group)!r}. "
                f"Its successes take about {np.median(records.lengths[records.success]):.0f} steps."
            )
        return rules

    def _scores(
        self, records: Records, forms: Callable[[Records], list[Inputs]], rivals: list[CandidateScore]
    ) -> list[CandidateScore]:
        """A score for each of `forms`, after a rival that clearly saves more, if one does."""
        scores = self._evidence(forms(records))
        if not scores:
            return []
        default, winner = scores[0], choose(scores[0], rivals)
        best_measured = self._best_measured(records)
        if best_measured:
            richer = self._evidence(forms(best_measured))
            scores[:0] = [score for score in richer if records.patchy_signals & set(score.scorer.signals)]
        if winner is default:
            return scores
        name = winner.name if default.tasks else f"{winner.name}, any task"
        return [replace(winner, name=name, tasks=default.tasks), *scores]

    def _evidence(self, forms: list[Inputs]) -> list[CandidateScore]:
        """The evidence score in each form for which there are enough successes."""
        fits = (fit_evidence(inputs, self.weights, self.rate, self.seed) for inputs in forms)
        return [score for fit in fits for score in fit if len(score.peaks) >= successes_needed(self.rate)]

    def _rivals(self, records: Records, may_skip: bool = False) -> list[CandidateScore]:
        """The scores that may replace the default.

        Args:
            may_skip: Leave out a user's score that these episodes are too few to fit, rather than refuse.
        """
        needed, scorers = successes_needed(self.rate), list(self.own)
        has_enough = records.count_successes() >= 2 * needed
        can_spare_half = has_enough and records.fair_failures.sum() >= 2 * FAILURES_TO_CHOOSE
        if can_spare_half and records.signals >= set(FeatureScorer.signals):
            scorers.append(FeatureScorer())
        if may_skip and not has_enough:
            scorers = [scorer for scorer in scorers if type(scorer).fit is Scorer.fit]
        rivals = [own_score(scorer, records, needed, self.seed) for scorer in scorers]
        if records.has_entropy:
            rivals += paper_score.candidates(records, self.rate, self.seed)
        return [*rivals, as_given("timer", TimerScorer(), records)]

    def _best_measured(self, records: Records) -> Records | None:
        """The episodes with every signal, if they are most. A few without must not cost the rest theirs."""
        if not records.patchy_signals:
            return None
        measured = records.best_measured()
        enough = max(successes_needed(self.rate), records.count_successes() / 2)
        return measured if measured.count_successes() >= enough else None

    def _note_missing_inputs(self) -> None:
        records = self.records
        if records.patchy_signals and not self._best_measured(records):
            names = " and ".join(sorted(records.patchy_signals))
            self.notes.append(f"Too few successes have {names} for the guard to read that.")
        if not records.has_entropy and any(each.entropy is not None for each in records.trajectories):
            self.notes.append("Some episodes have no entropies, so the paper's score is not a candidate.")

    def _note_tasks(self, known: frozenset[str]) -> None:
        records = self.records
        thin = set(records.tasks) - known
        if not known:
            self.notes.append(
                f"Routes take {successes_needed(self.rate)} successes in tasks that have two or more from "
                "different starts. Without them the guard alarms later."
            )
        elif thin:
            self.notes.append(
                f"There are no routes for {counted(len(thin), 'task')}, such as {min(thin)!r}. "
                "Record 2 successes of each, from different starts."
            )
        unused = {shown.task for shown in self.demonstrations} - set(records.tasks[records.success])
        if unused:
            self.notes.append(
                f"The demonstrations of {counted(len(unused), 'task')}, such as {min(unused)!r}, are left "
                "out. It takes a successful rollout with the same instruction to show the policy's tempo."
            )
