"""The paper's study: tune and set Youden's threshold on one half of a suite, and report on the other."""

from itertools import permutations
from typing import Any

import numpy as np

from vla_guard.calibration.ranking import auroc
from vla_guard.calibration.search import PeakScores, tune
from vla_guard.calibration.thresholds import youden_threshold
from vla_guard.core.actions import Array
from vla_guard.episodes.record import Episode, failed, has_entropy
from vla_guard.evaluation import published
from vla_guard.evaluation.methods import TASK_TIMER, TIMER, TUNED, Method, prefix_means, streaming, timers
from vla_guard.evaluation.metrics import bootstrap, classification
from vla_guard.evaluation.splits import folds
from vla_guard.scoring import WindowScorer

WINDOWS = list(range(10, 101, 10))
ALPHAS = [tenths / 10 for tenths in range(1, 10)]


class PaperStudy:
    """One suite, which must hold at least two successes and two failures."""

    def __init__(self, suite: str, episodes: list[Episode], untuned: dict[str, Method], seed: int) -> None:
        self.suite = suite
        self.train, self.test = ([episodes[index] for index in half] for half in folds(episodes, 2, seed))
        self.labels = failed(self.test)
        self.tuned = tune(self.train, seed) if has_entropy(episodes) else None
        methods = untuned | ({TUNED: streaming(self.tuned)} if self.tuned else {}) | timers(self.train)
        self.scores = {name: method.paper_scores(self.test) for name, method in methods.items()}
        self.table = {
            name: self._row(name, method.paper_scores(self.train)) for name, method in methods.items()
        }

    def as_json(self) -> dict[str, Any]:
        if not self.tuned:
            return {"table": self.table}
        densities = {
            name: {
                "success": self.scores[name][~self.labels].tolist(),
                "failure": self.scores[name][self.labels].tolist(),
            }
            for name in ("mean", TUNED)
        }
        return {
            "table": self.table,
            "tuned": self.tuned.settings(),
            "sweeps": self._sweeps(),
            "scores": densities,
        }

    def _row(self, name: str, train_scores: Array) -> dict[str, Any]:
        scores, labels = self.scores[name], self.labels
        return {
            "auroc": auroc(scores, labels),
            **classification(scores > youden_threshold(train_scores, failed(self.train)), labels),
            "intervals": {"auroc": bootstrap(lambda rows: auroc(scores[rows], labels[rows]), labels)},
            "published": published.TABLE_1.get(self.suite, {}).get(name),
        }

    def _sweeps(self) -> dict[str, Any]:
        """Test AUROC, as in the paper's Figure 3. Nothing is chosen from these."""
        peak_scores = PeakScores(self.test)

        def windowed(window: int, alpha: float | None) -> float:
            return auroc(peak_scores(WindowScorer(window, alpha)), self.labels)

        def averaged(alpha: float) -> float:
            terms = map(streaming(WindowScorer(1, alpha)).trace, self.test)
            return auroc(np.array([prefix_means(episode)[-1] for episode in terms]), self.labels)

        return {
            "windows": WINDOWS,
            "alphas": ALPHAS,
            "by_window": [windowed(window, None) for window in WINDOWS],
            "by_alpha": [averaged(alpha) for alpha in ALPHAS],
            "grid": [[windowed(window, alpha) for window in WINDOWS] for alpha in ALPHAS],
        }


def transfer(studies: list[PaperStudy]) -> list[dict[str, Any]]:
    """The paper's Table 2 for every pair of suites: AUROC on one with the parameters tuned on the other."""
    return [
        {
            "source": source.suite,
            "target": target.suite,
            "auroc": {
                "transferred": auroc(streaming(source.tuned).paper_scores(target.test), target.labels),
                **{name: target.table[name]["auroc"] for name in ("mean", TUNED, TIMER, TASK_TIMER)},
            },
            "published": published.TRANSFER.get((source.suite, target.suite)),
        }
        for source, target in permutations(studies, 2)
        if source.tuned and target.tuned
    ]
