"""Which episodes calibrate, and which are scored."""

import numpy as np

from vla_guard.episodes.record import Episode


def folds(episodes: list[Episode], count: int, seed: int) -> list[list[int]]:
    """A random split of the episodes' indices, even in each outcome and task."""
    shuffled = np.random.default_rng(seed).permutation(len(episodes)).tolist()
    order = sorted(shuffled, key=lambda index: (episodes[index].success, episodes[index].key))
    return [sorted(order[start::count]) for start in range(count)]
