"""Fits the evidence score once for each set of signals that a control loop might give."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vla_guard.calibration.candidates import CandidateScore
from vla_guard.calibration.clue_tables import ClueTable
from vla_guard.calibration.records import Records
from vla_guard.calibration.sign_limits import with_signs
from vla_guard.calibration.weights import Samples, Weights, adjust
from vla_guard.core.actions import Array
from vla_guard.core.step import TARGET, Trajectory
from vla_guard.scoring import EvidenceScorer
from vla_guard.scoring.clues import CLUES, ROUTE_CLUES
from vla_guard.scoring.norms import WIDTH, commands_places
from vla_guard.scoring.signs import GRASP_SIGNS, JAM, SIGNS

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
    """What one form of the score reads, beside the actions and its table's state."""

    table: ClueTable
    width: bool
    servos: bool = False
    entropy: bool = False

    @property
    def key(self) -> str:
        """The name under which its starting weights are kept."""
        measured = self.table.norms.state not in (None, TARGET)
        parts = {"routes": bool(self.table.routes), "actions": True, "state": measured, "width": self.width}
        return " + ".join(part for part, is_read in parts.items() if is_read)

    @property
    def clues(self) -> list[str]:
        """The clues that it weighs."""
        unseen = {"empty_grasp": not self.width, "doubt": not self.entropy}
        unseen |= dict.fromkeys(ROUTE_CLUES, not self.table.routes)
        # Beside routes of measured places, this added nothing on suites that were left out of the fit.
        unseen["lost_time"] = self.table.norms.state not in (None, TARGET)
        return [clue for clue in CLUES if not unseen.get(clue)]

    @property
    def signs(self) -> list[str]:
        """The signs that it can measure."""
        jaws = self.table.norms.jaws
        reads_jaws = self.table.routes and jaws and (self.width or jaws.signal != WIDTH)
        return [*(GRASP_SIGNS if reads_jaws else ()), *([JAM] if self.servos else [])]

    @property
    def name(self) -> str:
        """Its name in tables."""
        norms = self.table.norms
        state = norms.servos.signal if self.servos and norms.servos else norms.state
        read = {state: state not in (None, TARGET), "width": self.width, "entropy": self.entropy}
        signals = ", ".join(str(name) for name, is_read in read.items() if is_read) or "actions alone"
        return f"{NAME}{'' if self.table.routes else ', any task'} ({signals})"


def inputs_with_routes(records: Records, demonstrations: Sequence[Trajectory], seed: int) -> list[Inputs]:
    """The forms for known tasks, the richest first. Empty if no task has the successes for routes."""
    space = records.space
    commanded = TARGET if commands_places(space) else None
    measured = dict.fromkeys(name for name in (space.feedback, *MEASURED_STATES) if name in records.signals)
    found = []
    for state in (*measured, commanded):
        table = ClueTable.with_routes(records, state, demonstrations, seed)
        servos = table.norms.servos is not None
        # Each form stores the routes again, so the width alone gets one only if nothing else was measured.
        if table.norms.empty_widths and (state != commanded or not measured):
            found.append(Inputs(table, width=True, servos=servos))
        found.append(Inputs(table, width=False, servos=servos))
    return [inputs for inputs in found if inputs.table.routes]


def inputs_for_any_task(records: Records) -> list[Inputs]:
    """The forms that need no routes, the richest first."""
    table = ClueTable.for_any_task(records)
    widths = (True, False) if table.norms.empty_widths else (False,)
    servos = (True, False) if table.norms.servos else (False,)
    return [Inputs(table, width, with_servos) for with_servos in servos for width in widths]


def fit_evidence(inputs: Inputs, starting: Weights, rate: float, seed: int) -> list[CandidateScore]:
    """The score for `inputs`, after one that also reads entropies if they have earned a weight."""
    table = inputs.table
    signs = {name: table.signs[SIGNS.index(name)] for name in inputs.signs}
    return [with_signs(score, signs, table.norms, rate) for score in weigh_clues(inputs, starting, seed)]


def weigh_clues(inputs: Inputs, starting: Weights, seed: int) -> list[CandidateScore]:
    """`fit_evidence`, without the signs."""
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
