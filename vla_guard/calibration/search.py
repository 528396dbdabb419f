"""The paper's Bayesian optimisation of (window, alpha, beta) for AUROC."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from vla_guard.calibration.alarms import auroc
from vla_guard.core.actions import Array
from vla_guard.core.step import Trajectory
from vla_guard.episodes.record import Episode, failed
from vla_guard.scoring import WindowScorer
from vla_guard.scoring.window import split_by_flips

WINDOWS, ALPHAS, BETAS = (10, 100), (0.05, 0.95), (1.0, 10.0)
RANDOM_TRIALS, GUIDED_TRIALS = 10, 80
CANDIDATES = 400


class PeakScores:
    """Every episode's highest score under any parameters, in one pass over all their steps."""

    def __init__(self, episodes: Sequence[Episode | Trajectory]) -> None:
        self.dof = episodes[0].actions.shape[1]
        lengths = np.array([len(episode) for episode in episodes])
        self._starts = lengths.cumsum() - lengths
        self._terms = np.empty((lengths.sum(), 2 * self.dof))
        for start, episode in zip(self._starts, episodes):
            assert episode.entropy is not None
            self._terms[start : start + len(episode)] = split_by_flips(episode.actions, episode.entropy)
        self._first = np.repeat(self._starts, lengths)
        self._next = np.arange(1, lengths.sum() + 1)

    def __call__(self, scorer: WindowScorer) -> Array:
        sums = np.zeros(len(self._terms) + 1)
        np.cumsum(self._terms @ scorer.weights(self.dof).ravel(), out=sums[1:])
        windows = sums[1:] - sums[np.maximum(self._next - scorer.window, self._first)]
        return np.maximum.reduceat(windows, self._starts) / scorer.window


def tune(episodes: Sequence[Episode | Trajectory], seed: int = 0) -> WindowScorer:
    """The parameters with the highest AUROC on `episodes` that a Gaussian process finds."""
    # Slow to import, and only needed when there are entropies and failures.
    from bayes_opt import BayesianOptimization
    from bayes_opt.acquisition import UpperConfidenceBound
    from sklearn.gaussian_process.kernels import Matern

    peak_scores, labels = PeakScores(episodes), failed(episodes)

    class SampledBound(UpperConfidenceBound):
        """Compares random candidates, where the default spends most of its time on gradient descent."""

        def suggest(self, gp: Any, target_space: Any, *args: Any, **kwargs: Any) -> Array:
            gp.fit(target_space.params, target_space.target)
            rng, best = kwargs["random_state"], target_space.params[target_space.target.argmax()]
            # Near the best point and far from it. Clipping lands some on the edges, where optima often are.
            reach = rng.choice([0.1, 0.3, 1.0], (CANDIDATES, 1))
            points = np.clip(best + reach * rng.normal(size=(CANDIDATES, len(best))), 0, 1)
            # A repeat would teach nothing, and the library refuses it.
            points = points[[point not in target_space for point in points]]
            return points[self.base_acq(*gp.predict(points, return_std=True)).argmax()]

    names = [f"{index:03}" for index in range(2 + peak_scores.dof)]
    # Not given the objective, since its reference cycles would keep every step's terms in memory.
    optimiser = BayesianOptimization(
        None, dict.fromkeys(names, (0.0, 1.0)), SampledBound(kappa=1.0), random_state=seed, verbose=0
    )
    optimiser.set_gp_params(kernel=Matern(len(names) ** 0.5 / 2, nu=2.5), optimizer=None, alpha=1e-3)
    for point in chain(
        optimiser.random_sample(RANDOM_TRIALS), (optimiser.suggest() for _ in range(GUIDED_TRIALS))
    ):
        optimiser.register(
            point, auroc(peak_scores(_scorer_at([float(point[name]) for name in names])), labels)
        )
    return _scorer_at(optimiser.space.params[optimiser.space.target.argmax()].tolist())


def _scorer_at(point: list[float]) -> WindowScorer:
    """From the unit cube to the paper's search space."""
    window, alpha, *beta = (
        round(low + share * (high - low), 3)
        for share, (low, high) in zip(point, [WINDOWS, ALPHAS, *[BETAS] * len(point)])
    )
    return WindowScorer(round(window), alpha, beta)
