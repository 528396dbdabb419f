"""Scores that may become the guard, each tried on episodes that it did not learn from."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vla_guard.calibration.records import SIBLINGS_THAT_COUNT, Records
from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import Trajectory
from vla_guard.scoring import Scorer, WindowScorer

# The episodes are dealt into this many folds, of which a score that learns gets up to half.
SPLIT_FOLDS = 20


@dataclass(eq=False)
class CandidateScore:
    """A fitted score, and its leave-one-out scores of the episodes.

    Attributes:
        name: Its name in tables.
        scorer: What the guard would hold.
        records: The episodes.
        scores: Every episode's held-out scores end to end, shape (all steps,).
        held_out: True for the episodes whose scores mean something, shape (episodes,). The rest the
            score has learnt from, or cannot judge.
        tasks: The only ones that it can judge, or None.
        past_a_limit: For each of `successes`, whether a sign would have alarmed had it been a new episode.
    """

    name: str
    scorer: Scorer
    records: Records
    scores: Array
    held_out: Array
    tasks: frozenset[str] | None = None
    past_a_limit: Array | None = None

    @cached_property
    def successes(self) -> Array:
        """The indices of the episodes that set its threshold. Of many siblings, only the highest count."""
        fair = np.flatnonzero(self.held_out & self.records.fair_successes)
        families = self.records.families[fair]
        order = np.lexsort((-self.all_peaks[fair], families))
        rank_in_family = np.arange(len(fair)) - families[order].searchsorted(families[order])
        return np.sort(fair[order[rank_in_family < SIBLINGS_THAT_COUNT]])

    @property
    def failures(self) -> Array:
        """True for the episodes that show how early it alarms."""
        return self.held_out & self.records.fair_failures

    @cached_property
    def all_peaks(self) -> Array:
        """Each episode's highest score."""
        return np.maximum.reduceat(self.scores, self.records.first_steps)

    @property
    def peaks(self) -> Array:
        """The highest score of each of `successes`."""
        return self.all_peaks[self.successes]

    def steps_to_alarm(self, index: int, thresholds: Array) -> Array:
        """For each threshold, the steps of an episode before its alarm. All of them if it never alarms."""
        highest_so_far = np.maximum.accumulate(self.scores[self.records.steps_of(index)])
        return highest_so_far.searchsorted(thresholds, side="right")


def as_given(name: str, scorer: Scorer, records: Records, held_out: Array | None = None) -> CandidateScore:
    """A score that learns nothing, or nothing from the episodes in `held_out`."""
    held_out = np.ones(len(records.lengths), dtype=bool) if held_out is None else held_out
    scores = np.zeros(records.lengths.sum())
    for index in np.flatnonzero(held_out).tolist():
        trajectory = records.trajectories[index]
        scores[records.steps_of(index)] = scorer.for_task(trajectory.task).score(trajectory)
    # A guard alarms at a NaN.
    scores[np.isnan(scores)] = np.inf
    return CandidateScore(name, scorer, records, scores, held_out)


def fitted_on_a_part(
    name: str, fit: Callable[[list[Trajectory]], Scorer], records: Records, successes_needed: int, seed: int
) -> CandidateScore:
    """A score that learns from about half of the episodes, so that only the rest set its threshold.

    It gets fewer successes if the threshold needs more than half of them.

    Raises:
        InputError: If that leaves it none.
    """
    folds = records.folds(SPLIT_FOLDS, seed)
    # Every other fold, so that each task is halved.
    offered = folds % 2 == 0
    for taken_back in range(0, SPLIT_FOLDS, 2):
        if records.count_successes(~offered) < successes_needed:
            offered &= ~np.isin(records.families, records.families[records.success & (folds == taken_back)])
    # An episode that could not set the threshold anyway may teach, unless a sibling sets it.
    lessons = ~np.isin(records.families, records.families[~offered & records.left_alone])
    if not (lessons & records.success).any():
        raise InputError(
            f"The score {name} learns from some successes, and its threshold takes {successes_needed} "
            f"others. There are {records.count_successes()}. Record more episodes, or raise --false-alarms."
        )
    return as_given(name, fit(records.select(lessons)), records, held_out=~lessons)


def own_score(scorer: Scorer, records: Records, successes_needed: int, seed: int) -> CandidateScore:
    """A user's score, fitted if it has a `fit`. Their own object is left as it is."""
    missing = [name for name in scorer.signals if name not in records.signals]
    if scorer.needs_entropy and not records.has_entropy:
        missing.append("entropies")
    if missing:
        raise InputError(
            f"The score {scorer.kind} reads {' and '.join(missing)}, which not all episodes have."
        )
    scorer = copy.deepcopy(scorer)
    if type(scorer).fit is Scorer.fit:
        return as_given(scorer.kind, scorer, records)

    def fit(lessons: list[Trajectory]) -> Scorer:
        fitted = scorer.fit(lessons, records.space)
        if not isinstance(fitted, Scorer):
            raise InputError(f"{type(scorer).__name__}.fit must return the fitted score, not {fitted!r}.")
        return fitted

    return fitted_on_a_part(scorer.kind, fit, records, successes_needed, seed)


def untuned_entropy() -> WindowScorer:
    """The paper's SW+ATR setting, which takes no failures to find."""
    return WindowScorer(60, 0.9)
