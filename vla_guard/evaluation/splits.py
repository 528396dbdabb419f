"""The folds of a cross-validation.

Siblings are episodes that share an initial state, or that began alike. Their scores go together, so a family
of siblings is always kept on one side of a split.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from vla_guard.calibration.repeats import find_relatives
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode, failed

TASK_FOLDS = 5
# A threshold rests on the few highest successes, so a small data set can spare only a tenth.
SMALL_SET_FOLDS, LARGE_SET_FOLDS, LARGE_SET = 10, 4, 300

# For each episode, a number that it shares with its siblings.
Families = dict[Episode, int]


class Split(NamedTuple):
    """Episodes to calibrate on, and other episodes to score."""

    train: list[Episode]
    test: list[Episode]


def find_families(episodes: list[Episode], dataset: Dataset) -> Families:
    """The family of each of `episodes`. Copies and near-copies of an earlier episode are left out."""
    if not episodes:
        return {}
    starts = [episode.scene and (episode.scene.suite, episode.scene.init_state) for episode in episodes]
    numbers, is_repeat = find_relatives(
        dataset.trajectories(episodes), dataset.action_space.motion_axes, starts
    )
    return {episode: int(numbers[index]) for index, episode in enumerate(episodes) if not is_repeat[index]}


def sibling_groups(episodes: list[Episode], families: Families, seed: int) -> list[list[Episode]]:
    """`episodes` by family, with the families in a random order."""
    groups = defaultdict(list)
    for episode in episodes:
        groups[families[episode]].append(episode)
    listed = list(groups.values())
    return [listed[index] for index in np.random.default_rng(seed).permutation(len(listed))]


def episode_splits(
    episodes: list[Episode], families: Families, seed: int, count: int | None = None
) -> list[Split]:
    """Random folds that are even in outcomes and tasks. Each episode is scored in exactly one.

    Args:
        count: How many. It defaults to as many as the size of the data calls for.
    """
    count = count or (SMALL_SET_FOLDS if len(episodes) < LARGE_SET else LARGE_SET_FOLDS)
    groups = sibling_groups(episodes, families, seed)
    # Sorting and then taking every count-th family spreads outcomes and tasks evenly over the folds.
    groups.sort(key=lambda group: (failed(group).mean(), group[0].key))
    folds = [groups[first::count] for first in range(min(count, len(groups)))]
    return [hold_out(episodes, {episode for group in fold for episode in group}) for fold in folds]


def task_splits(episodes: list[Episode], seed: int) -> list[Split]:
    """Folds that leave whole tasks out."""
    tasks = np.random.default_rng(seed).permutation(sorted({episode.key for episode in episodes})).tolist()
    folds = [set(tasks[first::TASK_FOLDS]) for first in range(min(TASK_FOLDS, len(tasks)))]
    return [hold_out(episodes, {episode for episode in episodes if episode.key in fold}) for fold in folds]


def hold_out(episodes: list[Episode], held_out: set[Episode]) -> Split:
    train = [episode for episode in episodes if episode not in held_out]
    return Split(train, [episode for episode in episodes if episode in held_out])


def count_successes(episodes: list[Episode]) -> int:
    return sum(bool(episode.success) for episode in episodes)
