"""Fits the evidence score once for each set of signals that a control loop might give."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vla_guard.calibration.candidates import CandidateScore
from vla_guard.calibration.clue_tables import ClueTable
from vla_guard.calibration.records import Records
from vla_guard.calibration.weights import Samples, Weights, adjust
from vla_guard.core.actions import Array
from vla_guard.core.step import TARGET, Trajectory
from vla_guard.scoring import EvidenceScorer
from vla_guard.scoring.clues import CLUES, ROUTE_CLUES
from vla_guard.scoring.norms import travel_axes

NAME = "evidence"
MEASURED_STATES = ("position", "joints")
# With fewer, adjusting the weights loses as often as it gains.
FAILURES_TO_ADJUST, SUCCESSES_TO_ADJUST = 12, 60
FOLDS = 5
# Of the successes, and of the failures. More would cost time and change little.
MOST_SAMPLES = 300
# Calibration searches the routes in single precision. Raised by this, its scores are never below live ones.
SINGLE_PRECISION = 1e-3


class Inputs(NamedTuple):
    """What one form of the score reads, beside the actions."""

    table: ClueTable
    width: bool
    entropy: bool = False

    @property
    def key(self) -> str:
        """Under which its starting weights are kept."""
        measured = self.table.norms.state in MEASURED_STATES
        parts = {"routes": bool(self.table.routes), "actions": True, "state": measured, "width": self.width}
        return " + ".join(part for part, is_read in parts.items() if is_read)

    @property
    def clues(self) -> list[str]:
        """Those that it can measure."""
        unseen = {"empty_grasp": not self.width, "doubt": not self.entropy}
        unseen |= dict.fromkeys(ROUTE_CLUES, not self.table.routes)
        return [clue for clue in CLUES if not unseen.get(clue)]

    @property
    def name(self) -> str:
        state = self.table.norms.state
        read = {state: state in MEASURED_STATES, "width": self.width, "entropy": self.entropy}
        signals = ", ".join(str(name) for name, is_read in read.items() if is_read) or "actions alone"
        return f"{NAME}{'' if self.table.routes else ', any task'} ({signals})"


def inputs_with_routes(records: Records, demonstrations: Sequence[Trajectory], seed: int) -> list[Inputs]:
    """The richest first. Empty if no task has the successes for routes."""
    space = records.space
    commanded = TARGET if space.absolute and set(travel_axes(space)) <= set(space.target_axes) else None
    states = [*(name for name in MEASURED_STATES if name in records.signals), commanded]
    found = []
    for state in states:
        table = ClueTable.with_routes(records, state, demonstrations, seed)
        # Each form stores the routes again, so the width alone gets one only if nothing else was measured.
        if table.norms.empty_widths and (state != commanded or len(states) == 1):
            found.append(Inputs(table, width=True))
        found.append(Inputs(table, width=False))
    return [inputs for inputs in found if inputs.table.routes]


def inputs_for_any_task(records: Records) -> list[Inputs]:
    """The richest first."""
    table = ClueTable.for_any_task(records)
    return [Inputs(table, width) for width in (True, False) if table.norms.empty_widths or not width]


def fit_evidence(inputs: Inputs, starting: Weights, seed: int) -> list[CandidateScore]:
    """The score for `inputs`, after one that also reads entropies if they have earned a weight."""
    table, records = inputs.table, inputs.table.records
    failures, successes = table.measured & records.fair_failures, table.measured & records.fair_successes
    if not table.routes or failures.sum() < FAILURES_TO_ADJUST or successes.sum() < SUCCESSES_TO_ADJUST:
        weights = _as_array(starting[inputs.key])
        return [_candidate(inputs, weights, weights @ table.values)]
    plain = _adjusted(inputs, starting, failures | successes, seed)
    if not records.has_entropy:
        return [plain]
    with_entropy = _adjusted(inputs._replace(entropy=True), starting, failures | successes, seed)
    return [with_entropy, plain] if with_entropy.scorer.needs_entropy else [plain]


def _adjusted(inputs: Inputs, starting: Weights, usable: Array, seed: int) -> CandidateScore:
    """Each fold is scored with weights adjusted on the other folds. The guard gets their mean.

    A peak under the mean of several weightings is at most the mean of its peaks under each, so the guard's
    score has no more of a tail than those that set its threshold.
    """
    table, records = inputs.table, inputs.table.records
    clues = [CLUES.index(clue) for clue in inputs.clues]
    folds = records.folds(FOLDS, seed)
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(usable))
    successes = shuffled[records.success[shuffled]][:MOST_SAMPLES]
    failures = shuffled[~records.success[shuffled]][:MOST_SAMPLES]
    samples = table.samples(np.concatenate([successes, failures]), clues)
    start, spreads = _as_array(starting[inputs.key])[clues], samples.spreads()
    by_fold = np.zeros((FOLDS, len(CLUES)))
    for fold, weights in enumerate(by_fold):
        others = Samples(
            samples.successes[folds[successes] != fold], samples.failures[folds[failures] != fold]
        )
        weights[clues] = start
        if len(others.successes) and len(others.failures):
            weights[clues] = adjust(start, others, spreads)
    step_folds = np.repeat(folds, records.lengths)
    held_out = (by_fold @ table.values)[step_folds, np.arange(len(step_folds))]
    return _candidate(inputs, by_fold.mean(axis=0), held_out)


def _candidate(inputs: Inputs, weights: Array, scores: Array) -> CandidateScore:
    table = inputs.table
    scorer = EvidenceScorer(dict(zip(CLUES, weights.tolist())), table.norms, table.routes)
    tasks = frozenset(table.routes) or None
    scores = scores + SINGLE_PRECISION if table.routes else scores
    return CandidateScore(inputs.name, scorer, table.records, scores, table.measured, tasks)


def _as_array(weights: Mapping[str, float]) -> Array:
    return np.array([weights.get(clue, 0.0) for clue in CLUES])
