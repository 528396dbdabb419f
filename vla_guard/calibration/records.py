"""The episodes of one calibration, and what each may be used for."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from vla_guard.calibration.repeats import find_relatives
from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import ARM_STATE, Trajectory
from vla_guard.episodes.dataset import Dataset

# A failure shorter than this share of a typical success was aborted, and shows nothing of any score.
ABORTED_SHARE = 0.5
# Siblings' scores go together, so a large family is worth less than as many unrelated episodes.
SIBLINGS_THAT_COUNT = 2


@dataclass(eq=False)
class Records:
    """Episodes without their repeats. Every array has shape (episodes,) unless it says otherwise.

    Attributes:
        trajectories: The policy's unaided successes and failures.
        space: What their actions mean.
        families: A number that each shares with its siblings.
        left_alone: Whether each was going to run to its end whatever its score.
        suites: The benchmark suite of each, or None.
        full_lengths: The steps of each as it was recorded. `lengths` leaves out any that were cut.
        repeats: The names of the episodes that were dropped as repeats.
        simulated: Whether `vla-guard run` played them, in a simulator that ends each success by itself.
    """

    trajectories: list[Trajectory]
    space: ActionSpace
    families: Array
    left_alone: Array
    suites: Array
    full_lengths: Array
    repeats: list[str | int] = field(default_factory=list)
    simulated: bool = False

    @classmethod
    def of(cls, dataset: Dataset) -> "Records":
        """Raises InputError if no episode was left alone, or the actions are not what their space says."""
        labelled = dataset.labelled()
        dataset.check_space()
        known = set(labelled)
        # Those left alone come first, so that of two repeats it is they that are kept.
        episodes = labelled + [e for e in dataset.unaided() if e.success and e not in known]
        trajectories = dataset.trajectories(episodes)
        check_signal_sizes(trajectories)
        space = dataset.action_space
        starts = [e.scene and (e.scene.suite, e.scene.init_state) for e in episodes]
        families, is_repeat = find_relatives(trajectories, space.motion_axes, starts)
        kept = np.flatnonzero(~is_repeat)
        return cls(
            trajectories=[trajectories[index] for index in kept],
            space=space,
            families=families[kept],
            left_alone=kept < len(labelled),
            suites=np.array([episodes[index].suite for index in kept], dtype=object),
            full_lengths=np.array([len(episodes[index]) for index in kept]),
            repeats=[episodes[index].name for index in np.flatnonzero(is_repeat)],
            simulated=all(episode.scene and episode.model for episode in episodes),
        )

    @cached_property
    def success(self) -> Array:
        return np.array([trajectory.success for trajectory in self.trajectories], dtype=bool)

    @cached_property
    def lengths(self) -> Array:
        return np.array([len(trajectory) for trajectory in self.trajectories])

    @cached_property
    def first_steps(self) -> Array:
        """Where each episode begins in an array that has all their steps end to end."""
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def tasks(self) -> Array:
        """Each episode's `task_key`."""
        return np.array([trajectory.task for trajectory in self.trajectories], dtype=object)

    @cached_property
    def fair_successes(self) -> Array:
        """True for the successes that may set a threshold."""
        return self.success & self.left_alone

    @cached_property
    def fair_failures(self) -> Array:
        """True for the failures on which scores are compared."""
        ran_long_enough = self.lengths >= ABORTED_SHARE * np.median(self.lengths[self.success])
        return ~self.success & self.left_alone & ran_long_enough

    @cached_property
    def has_entropy(self) -> bool:
        return all(trajectory.entropy is not None for trajectory in self.trajectories)

    @cached_property
    def signals(self) -> set[str]:
        """The names of the signals that every episode has."""
        return set.intersection(*(set(trajectory.signals) for trajectory in self.trajectories))

    @cached_property
    def patchy_signals(self) -> set[str]:
        """The signals of the arm's state that some episodes have and others lack."""
        somewhere = set().union(*(trajectory.signals for trajectory in self.trajectories))
        return somewhere.intersection([*ARM_STATE, self.space.feedback]) - self.signals

    def best_measured(self) -> "Records":
        """The episodes that have all of `patchy_signals`."""
        return self.subset(
            np.array([self.patchy_signals <= each.signals.keys() for each in self.trajectories])
        )

    def subset(self, kept: Array) -> "Records":
        """The episodes at which `kept` is True."""
        return Records(
            self.select(kept),
            self.space,
            self.families[kept],
            self.left_alone[kept],
            self.suites[kept],
            self.full_lengths[kept],
        )

    def in_tasks(self, tasks: Collection[str]) -> Array:
        """True for the episodes of these tasks."""
        return np.array([task in tasks for task in self.tasks], dtype=bool)

    def count_successes(self, among: Array | bool = True) -> int:
        """How many of the fair successes count towards a bound on false alarms."""
        sizes = np.bincount(self.families[self.fair_successes & among])
        return int(np.minimum(sizes, SIBLINGS_THAT_COUNT).sum())

    def select(self, chosen: Array) -> list[Trajectory]:
        """The trajectories that a mask, or an array of indices, picks."""
        return [self.trajectories[index] for index in np.arange(len(self.trajectories))[chosen]]

    def steps_of(self, index: int) -> slice:
        """Where an episode lies in an array that has all their steps end to end."""
        return slice(self.first_steps[index], self.first_steps[index] + self.lengths[index])

    def folds(self, count: int, seed: int) -> Array:
        """A random fold for each episode: the same for siblings, and even in each outcome and task."""
        _, firsts, family_of = np.unique(self.families, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(seed).permutation(len(firsts)).tolist()
        order = sorted(
            shuffled, key=lambda family: (self.success[firsts[family]], self.tasks[firsts[family]])
        )
        return np.argsort(order)[family_of] % count


def check_signal_sizes(trajectories: list[Trajectory]) -> None:
    """Refuse episodes in which one signal has different sizes."""
    sizes: dict[str, int] = {}
    for trajectory in trajectories:
        for name, rows in trajectory.signals.items():
            if sizes.setdefault(name, rows.shape[1]) != rows.shape[1]:
                raise InputError(
                    f"The signal {name} has {sizes[name]} numbers in some episodes, "
                    f"and {rows.shape[1]} in others."
                )
