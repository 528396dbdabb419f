"""The paper's method on 250 made-up episodes, mean of 5 seeds. The baseline is bayesian-optimization with
its defaults, 10 + 40 evaluations and a numpy objective that scores one episode at a time."""

import time
import warnings

import numpy as np
from bayes_opt import BayesianOptimization
from sklearn.metrics import roc_auc_score

from scripts.benchmark.timing import compare
from scripts.synthetic import make_dataset
from vla_guard import WindowScorer, calibrate
from vla_guard.calibration.search import ALPHAS, BETAS, WINDOWS
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import failed
from vla_guard.scoring import Scorer


def calibration_auroc(data: Dataset, scorer: Scorer) -> float:
    return roc_auc_score(
        failed(data.episodes), [scorer.trace(e.actions, e.entropy).max() for e in data.episodes]
    )


def baseline(data: Dataset, seed: int) -> float:
    """The best AUROC that the library's own search finds."""

    def objective(window: float, alpha: float, **beta: float) -> float:
        return calibration_auroc(
            data, WindowScorer(round(window), alpha, [beta[name] for name in sorted(beta)])
        )

    space = {"window": WINDOWS, "alpha": ALPHAS} | {f"beta{axis}": BETAS for axis in range(7)}
    optimiser = BayesianOptimization(objective, space, random_state=seed, verbose=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        optimiser.maximize(10, 40)
    return float(optimiser.space.target.max())


def ours(data: Dataset, seed: int) -> float:
    return calibration_auroc(data, calibrate(data, method="paper", seed=seed).guard.scorer)


def run() -> None:
    figures = np.zeros((5, 2, 2))
    for seed, row in enumerate(figures):
        data = make_dataset(250, limit=220, tasks=10, seed=seed)
        # A third of the labels are made wrong, or every search would reach an AUROC of 1.
        data.episodes[::3] = [episode.labelled(not episode.success) for episode in data.episodes[::3]]
        for side, search in zip(row, (ours, baseline)):
            started = time.perf_counter()
            side[:] = search(data, seed), time.perf_counter() - started
    (our_auroc, our_time), (their_auroc, their_time) = figures.mean(axis=0)
    compare("calibrate", our_time, their_time)
    print(f"- calibration AUROC: {our_auroc:.4f} against {their_auroc:.4f}")
