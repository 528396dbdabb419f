"""The recorded episodes that the starting weights and the ready guards are made from."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vla_guard import read_episodes
from vla_guard.episodes import Dataset

SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10")


def read_suites(reference: Path) -> dict[str, Dataset]:
    """OpenVLA's episodes of each suite, from the folder that docs/development.md describes."""
    return {suite: read_episodes(reference / "episodes" / f"{suite}.parquet") for suite in SUITES}


def read_pi05(reference: Path) -> Dataset:
    """pi0.5's episodes of LIBERO-10, of whose chunks five actions were executed."""
    return replace(read_episodes(reference / "episodes" / "pi05-libero_10.parquet"), chunk_steps=5)


def with_near_repeats(data: Dataset) -> Dataset:
    """`data` and two more of each episode: one rounded to 3 decimals, and one with a token changed.

    The copies do not say which initial state they came from, so only their actions give them away.
    """
    rng = np.random.default_rng(0)
    copies = []
    for episode in data.episodes:
        changed = episode.actions.copy()
        changed[rng.integers(len(episode)), 0] += 0.1
        copies += [
            replace(episode, actions=actions, scene=None) for actions in (episode.actions.round(3), changed)
        ]
    return replace(data, episodes=data.episodes + copies)
