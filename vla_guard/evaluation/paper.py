"""The paper's study: tune and set Youden's threshold on one half of a suite, and report on the other."""

from dataclasses import replace
from itertools import permutations

import numpy as np
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

from vla_guard.calibration.alarms import auroc
from vla_guard.calibration.search import PeakScores
from vla_guard.calibration.thresholds import youden_threshold
from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.episodes.record import failed
from vla_guard.evaluation import published
from vla_guard.evaluation.methods import TUNED, Method
from vla_guard.evaluation.metrics import bootstrap
from vla_guard.evaluation.results import PaperResults, PaperRow, Sweeps, Transfer
from vla_guard.evaluation.splits import Split
from vla_guard.evaluation.timers import TASK_TIMER, TIMER, usual_lengths
from vla_guard.scoring import WindowScorer

WINDOWS = list(range(10, 101, 10))
ALPHAS = [tenths / 10 for tenths in range(1, 10)]


class PaperStudy:
    """The paper's Table 1 and figures, on one suite.

    Args:
        suite: Its name, by which the published figures are found.
        halves: The episodes to tune on, and those to report on.
        methods: Those that cannot read every episode, or cannot be fitted, are left out.

    Attributes:
        left_out: For each method that could not be fitted, the reason.

    Raises:
        InputError: Unless each half has a success and a failure.
    """

    def __init__(self, suite: str, halves: Split, methods: dict[str, Method]) -> None:
        self.suite = suite
        self.train, self.test = halves
        if any(len(set(failed(half))) < 2 for half in halves):
            raise InputError("each half needs a success and a failure")
        self.failed = failed(self.test)
        self.left_out: dict[str, str] = {}
        self.methods: dict[str, Method] = {}
        self.test_scores: dict[str, Array] = {}
        self.table: dict[str, PaperRow] = {}

        for name, method in methods.items():
            if not all(map(method.reads, self.train + self.test)):
                continue
            try:
                self.methods[name] = fitted = method.fitted(self.train)
            except InputError as error:
                self.left_out[name] = str(error)
                continue
            self._add_row(name, fitted.paper_scores(self.train), fitted.paper_scores(self.test))
        for name, unit in ((TIMER, lambda episode: 1.0), (TASK_TIMER, usual_lengths(self.train))):
            self._add_row(
                name, *(np.array([len(episode) / unit(episode) for episode in half]) for half in halves)
            )

    def results(self) -> PaperResults:
        count = len(self.train) + len(self.test)
        if TUNED not in self.methods:
            return PaperResults(episodes=count, table=self.table)
        scores = {
            name: {
                "success": self.test_scores[name][~self.failed].tolist(),
                "failure": self.test_scores[name][self.failed].tolist(),
            }
            for name in ("mean", TUNED)
        }
        tuned = self.methods[TUNED].scorer.settings()
        return PaperResults(
            episodes=count, table=self.table, tuned=tuned, sweeps=self._sweeps(), scores=scores
        )

    def _add_row(self, name: str, train_scores: Array, scores: Array) -> None:
        threshold = youden_threshold(train_scores, failed(self.train))
        self.test_scores[name] = scores
        self.table[name] = table_row(scores, threshold, self.failed)
        self.table[name]["published"] = published.TABLE_1.get(self.suite, {}).get(name)

    def _sweeps(self) -> Sweeps:
        """Test AUROC, as in the paper's Figure 3. Nothing is chosen from these."""
        reweighted = self.methods["ATR"]
        peak_scores = PeakScores(reweighted.dataset.trajectories(self.test))

        def windowed(window: int, alpha: float | None) -> float:
            return auroc(peak_scores(WindowScorer(window, alpha)), self.failed)

        def averaged(alpha: float) -> float:
            method = replace(reweighted, scorer=WindowScorer(1, alpha))
            return auroc(method.paper_scores(self.test), self.failed)

        return {
            "windows": WINDOWS,
            "alphas": ALPHAS,
            "by_window": [windowed(window, None) for window in WINDOWS],
            "by_alpha": [averaged(alpha) for alpha in ALPHAS],
            "grid": [[windowed(window, alpha) for window in WINDOWS] for alpha in ALPHAS],
        }


def table_row(scores: Array, threshold: float, failures: Array) -> PaperRow:
    """How well one score for each episode tells the `failures`, which are the positive class."""
    flagged = scores > threshold
    precision, recall, f1, _ = precision_recall_fscore_support(
        failures, flagged, average="binary", zero_division=0
    )
    return PaperRow(
        auroc=auroc(scores, failures),
        accuracy=float(accuracy_score(failures, flagged)),
        precision=float(precision),
        recall=float(recall),
        f1=float(f1),
        intervals={"auroc": bootstrap(lambda rows: auroc(scores[rows], failures[rows]), failures)},
        published=None,
    )


def transfer(studies: list[PaperStudy]) -> list[Transfer]:
    """The paper's Table 2 for every pair of suites: AUROC on one with the parameters tuned on the other."""
    rows: list[Transfer] = []
    for source, target in permutations([study for study in studies if TUNED in study.methods], 2):
        transferred = auroc(source.methods[TUNED].paper_scores(target.test), target.failed)
        native = {name: target.table[name]["auroc"] for name in ("mean", TUNED, TIMER, TASK_TIMER)}
        rows.append(
            {
                "source": source.suite,
                "target": target.suite,
                "auroc": {"transferred": transferred, **native},
                "published": published.TRANSFER.get((source.suite, target.suite)),
            }
        )
    return rows
