"""The default guard's rules: for known tasks and for any task, one for each set of signals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from vla_guard.calibration import paper_score
from vla_guard.calibration.bounding import Candidate, bound, bound_with_deadline
from vla_guard.calibration.candidates import CandidateScore, as_given, own_score
from vla_guard.calibration.choice import FAILURES_TO_CHOOSE, choose
from vla_guard.calibration.default_score import Inputs, fit_evidence, inputs_for_any_task, inputs_with_routes
from vla_guard.calibration.records import Records, check_signal_sizes
from vla_guard.calibration.thresholds import successes_needed
from vla_guard.calibration.weights import Weights
from vla_guard.core.step import Trajectory
from vla_guard.scoring import FeatureScorer, Scorer, TimerScorer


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

    def fit(self) -> tuple[list[Candidate], list[Candidate]]:
        """The guard's rules with the best first, and the scores that were passed over."""
        check_signal_sizes(self.records.trajectories + self.demonstrations)
        rivals, best_measured = self._rivals(), self._best_measured()
        kept = self._rules(
            lambda some: inputs_with_routes(some, self.demonstrations, self.seed), rivals, best_measured
        )
        self._note_tasks(kept[-1].rule.tasks if kept else None)
        kept += self._rules(inputs_for_any_task, rivals, best_measured)
        names = {candidate.name for candidate in kept}
        return kept, [bound(rival, self.rate) for rival in rivals if rival.name not in names]

    def _rules(
        self,
        forms: Callable[[Records], list[Inputs]],
        rivals: list[CandidateScore],
        best_measured: Records | None,
    ) -> list[Candidate]:
        """A rule for each of `forms`, after one for a rival that clearly saves more."""
        scores = self._evidence(forms(self.records))
        if not scores:
            return []
        rules, default = [], scores[0]
        winner = choose(default, rivals)
        if winner is not default:
            name = winner.name if default.tasks else f"{winner.name}, any task"
            rules.append(bound_with_deadline(replace(winner, name=name), self.rate, default.tasks))
        if best_measured:
            richer = self._evidence(forms(best_measured))
            scores = [s for s in richer if self.records.patchy_signals & set(s.scorer.signals)] + scores
        return rules + [bound_with_deadline(score, self.rate, score.tasks) for score in scores]

    def _evidence(self, forms: list[Inputs]) -> list[CandidateScore]:
        """The evidence score in each form for which there are enough successes."""
        scores = [score for inputs in forms for score in fit_evidence(inputs, self.weights, self.seed)]
        return [score for score in scores if len(score.peaks) >= successes_needed(self.rate)]

    def _rivals(self) -> list[CandidateScore]:
        """The scores that may replace the default."""
        records, needed = self.records, successes_needed(self.rate)
        scorers, failures = list(self.own), records.fair_failures.sum()
        can_spare_half = records.count_successes() >= 2 * needed and failures >= 2 * FAILURES_TO_CHOOSE
        if can_spare_half and records.signals >= set(FeatureScorer.signals):
            scorers.append(FeatureScorer())
        rivals = [own_score(scorer, records, needed, self.seed) for scorer in scorers]
        if records.has_entropy:
            rivals += paper_score.candidates(records, self.rate, self.seed)
        else:
            self.notes.append(
                "Entropies are not recorded for all episodes, so the paper's score is not a candidate."
            )
        if not failures:
            self.notes.append("With no failures to compare scores on, the default is used.")
        return [*rivals, as_given("timer", TimerScorer(), records)]

    def _best_measured(self) -> Records | None:
        """The episodes with every signal, if they are most. A few without must not cost the rest theirs."""
        if not self.records.patchy_signals:
            return None
        measured = self.records.best_measured()
        if measured.count_successes() >= max(successes_needed(self.rate), self.records.count_successes() / 2):
            return measured
        names = " and ".join(sorted(self.records.patchy_signals))
        self.notes.append(f"Too few successes have {names} for the guard to read that.")
        return None

    def _note_tasks(self, known: frozenset[str] | None) -> None:
        records = self.records
        thin = set(records.tasks) - (known or set())
        if known is None:
            self.notes.append(
                f"Routes take {successes_needed(self.rate)} successes in tasks that have two or more from "
                "different starts. Without them the guard alarms later."
            )
        elif thin:
            self.notes.append(
                f"{len(thin)} tasks have under 2 successes from different starts, and get no routes."
            )
        unused = {shown.task for shown in self.demonstrations} - set(records.tasks[records.success])
        if unused:
            self.notes.append(
                f"The demonstrations of {len(unused)} tasks, such as {min(unused)!r}, are left out. It takes "
                "a successful rollout with the same instruction to show the policy's tempo."
            )
