"""The scores that the study compares with the guard: the paper's, its baselines, and the user's own."""

import bisect
import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from vla_guard.calibration.search import tune
from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode, failed
from vla_guard.evaluation.comparison import GUARD
from vla_guard.evaluation.scored import as_known_live
from vla_guard.evaluation.timers import TASK_TIMER, TIMER
from vla_guard.guard import Rule
from vla_guard.scoring import FlipScorer, Scorer, WindowScorer
from vla_guard.scoring.kinds import OwnScores

TUNED = "SW+ATR+BO"

# The paper's settings for its untuned rows.
SW_WINDOW, SW_ATR_WINDOW, ATR_ALPHA = 70, 60, 0.9
# CVaR is the mean of the highest one step in this many.
CVAR_ONE_IN = 20
# Among sign changes, a repeated grasp says the most and a reversed rotation the least.
FLIP_WINDOW, GRASP_WEIGHT, ROTATION_WEIGHT = 30, 3.0, 0.5
# Tuning takes this many successes, and as many failures.
FEWEST_TO_TUNE = 2


@dataclass(frozen=True)
class Method:
    """A way to score episodes.

    Attributes:
        scorer: Gives a value for each step.
        dataset: Says what the episodes' actions mean.
        pool: Turns those values into a score of the episode so far. Without one they are the score.
        whole_episode: Whether the paper takes the last score of an episode, and not the highest.
        learn: For a method that must be fitted, makes the scorer from some episodes.
    """

    scorer: Scorer
    dataset: Dataset
    pool: Callable[[Array], Array] | None = None
    whole_episode: bool = False
    learn: Callable[[list[Episode]], Scorer] | None = None

    def reads(self, episode: Episode) -> bool:
        """Whether `episode` has the entropies and signals that this method needs."""
        if not self.scorer.needs_entropy and not self.scorer.signals:
            return True
        (trajectory,) = self.dataset.trajectories([episode])
        return Rule(self.scorer, math.inf).can_read(trajectory.signals, trajectory.entropy is not None)

    @property
    def inputs(self) -> str:
        """What it needs beyond the actions, in words."""
        return " and ".join([*["entropies"] * self.scorer.needs_entropy, *self.scorer.signals])

    def fitted(self, episodes: list[Episode]) -> "Method":
        """This method after learning from `episodes`."""
        return replace(self, scorer=self.learn(episodes), learn=None) if self.learn else self

    def trace(self, episode: Episode) -> Array:
        """The score at each step, shape (steps,)."""
        (trajectory,) = self.dataset.trajectories([episode])
        values = self.scorer.for_task(trajectory.task).score(trajectory)
        return self.pool(values) if self.pool else values

    def live_trace(self, episode: Episode) -> Array:
        """`trace`, as a guard would know it before each step or chunk is executed."""
        return as_known_live(self.trace(episode), self.dataset.chunk_steps)

    def paper_scores(self, episodes: list[Episode]) -> Array:
        """One score for each whole episode, shape (episodes,)."""
        traces = (as_known_live(self.trace(episode), None) for episode in episodes)
        return np.array([trace[-1] if self.whole_episode else trace.max() for trace in traces])


def study_methods(dataset: Dataset, own_scores: OwnScores, seed: int) -> dict[str, Method]:
    """Every method but the guard and the timers, by its name in the tables."""
    built_in = {"sign flips": _sign_flips(dataset)} | _entropy_methods(dataset, seed)
    own: dict[str, Method] = {}
    for score in own_scores:
        if score.kind in (GUARD, TIMER, TASK_TIMER, *built_in, *own):
            raise InputError(f"Two methods are named {score.kind!r}. Give your score's class another kind.")
        own[score.kind] = _own_method(score() if isinstance(score, type) else score, dataset)
    return own | built_in


def prefix_means(values: Array) -> Array:
    return values.cumsum() / np.arange(1, len(values) + 1)


def prefix_cvar(values: Array) -> Array:
    """The mean of the highest 5% of each prefix, rounded up to whole steps."""
    ascending: list[float] = []
    means = []
    for value in values.tolist():
        bisect.insort(ascending, value)
        highest = ascending[-math.ceil(len(ascending) / CVAR_ONE_IN) :]
        means.append(sum(highest) / len(highest))
    return np.array(means)


def _sign_flips(dataset: Dataset) -> Method:
    space = dataset.action_space
    weights = np.ones(space.dof)
    weights[np.isin(space.names, ("roll", "pitch", "yaw"))] = ROTATION_WEIGHT
    weights[space.gripper_axes] = GRASP_WEIGHT
    return Method(FlipScorer(FLIP_WINDOW, weights.tolist()), dataset)


def _entropy_methods(dataset: Dataset, seed: int) -> dict[str, Method]:
    """The paper's Table 1, and the pooling baselines that it mentions."""

    def tuned(episodes: list[Episode]) -> Scorer:
        failures = failed(episodes)
        if min(failures.sum(), (~failures).sum()) < FEWEST_TO_TUNE:
            raise InputError(f"tuning takes {FEWEST_TO_TUNE} failures and as many successes in every fold")
        return tune(dataset.trajectories(episodes), seed)

    step_mean = WindowScorer(1)
    return {
        "mean": Method(step_mean, dataset, prefix_means, whole_episode=True),
        "max": Method(step_mean, dataset),
        "CVaR": Method(step_mean, dataset, prefix_cvar, whole_episode=True),
        "log-sum-exp": Method(step_mean, dataset, np.logaddexp.accumulate),
        "SW": Method(WindowScorer(SW_WINDOW), dataset),
        "ATR": Method(WindowScorer(1, ATR_ALPHA), dataset, prefix_means, whole_episode=True),
        "SW+ATR": Method(WindowScorer(SW_ATR_WINDOW, ATR_ALPHA), dataset),
        TUNED: Method(step_mean, dataset, learn=tuned),
    }


def _own_method(scorer: Scorer, dataset: Dataset) -> Method:
    def learn(episodes: list[Episode]) -> Scorer:
        # A fit may change the scorer in place, and would then carry one fold's episodes into the next.
        return copy.deepcopy(scorer).fit(dataset.trajectories(episodes), dataset.action_space)

    return Method(scorer, dataset, learn=None if type(scorer).fit is Scorer.fit else learn)
